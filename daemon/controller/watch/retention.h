/* Carries out what schedule.h decides, for one pool. */
#pragma once

#include "controller/service.h"

/* Lasts from pass to pass. Starts zeroed. */
struct retention {
    unsigned number;  /* Of the volume at which the pass goes on. */
    bool has_tried;   /* To take that one's snapshot. */
    uint64_t next_at; /* When the next pass is due, in Unix seconds; or NEVER. */
    uint64_t refused_tags[VOLUME_NUMBERS]; /* Of the volumes whose last snapshot was refused. */
};

void retention_begin_pass(struct retention *retention);

/* A visitor, for a pool that is locked for a change. It takes or destroys one snapshot at most, so
 * that commands get their turn. -EAGAIN until the pass is over. */
int WAITS retention_step(struct service *service, void *retention);
