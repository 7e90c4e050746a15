/* Gives a device a finite speed, in virtual time. Requests are served in order of arrival. */
#pragma once

#include "drive/device.h"

struct pace {
    unsigned channels;   /* How many requests it serves at once. */
    uint64_t request_ns; /* On average: each takes from half of this to one and a half times. */
    uint64_t bytes_per_second; /* Of each channel. */
    uint64_t seek_ns; /* The same, for a request that does not start where the last one ended. */
};

/* Owns `inner`, which should take no time of its own. */
struct device *paced_device_open(struct device *inner, struct pace pace);

/* The requests that it has yet to serve. */
size_t paced_device_depth(const struct device *device);
uint64_t paced_device_seeks(const struct device *device);
