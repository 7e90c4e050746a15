/* The ways out. Each blocks for a few seconds at most, and gives 0 once the alerts are taken. */
#pragma once

#include "manager/manager.h"

struct bundle {
    const json_t *alerts; /* At least one, the oldest first. */
    uint64_t dropped;     /* Earlier ones, for which the queue had no room. */
};

int mail_send(const struct manager *manager, struct bundle bundle, struct error *error);
int webhook_send(const struct manager *manager, struct bundle bundle, struct error *error);
int traps_send(const struct manager *manager, struct bundle bundle, struct error *error);
