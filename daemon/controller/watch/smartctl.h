/* Asks smartctl, and sysfs, about one drive. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "common/error.h"
#include "common/limits.h"

struct smartctl_call {
    const char *program; /* A path, or a name on the PATH. */
    const char *path;
    uint64_t deadline_ns;
    const bool *cancelled; /* May become true meanwhile. */
    /* Set if the process, though killed, is stuck in the kernel. The caller must reap it. */
    pid_t straggler;
};

/* Gives a new object with those keys of smart_describe that the drive has answered: none if it
 * sleeps, or has no SMART. The message is part of a sentence.
 *   -ENOENT  there is no such program */
int WAITS smartctl_ask(struct smartctl_call *call, json_t **facts, struct error *error);

struct sysfs_look {
    char path[DRIVE_PATH_MAX_BYTES + 1];
    /* These start empty, and stay so if the disk has none. */
    char serial[DRIVE_SERIAL_MAX_BYTES + 1];
    char model[80];
};

/* Sends nothing to the drive. -ENOTBLK if the path leads to something else than a block device. */
int WAITS sysfs_ask(struct sysfs_look *look);
