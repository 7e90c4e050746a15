/* Opens and closes a pool of this controller's, and keeps its record true. On the main thread.
 * The caller has locked the pool's `changes`. */
#pragma once

#include "controller/scan.h"

/* Formats the record's members, which are open as `devices` on the pool's worker. If that
 * fails, the worker is stopped. */
int WAITS opening_create(struct kept_pool *kept, const struct pool_shape *shape,
                         struct device **devices, struct error *error);

/* What may be lost, if the pool cannot be opened otherwise. */
struct accepted_losses {
    bool damaged_log, cache; /* The user has agreed to these. */
    bool other_host;         /* And to what its owner may yet write. */
    bool locked_drives;      /* Those that its last owner's requests still keep locked. */
};

/* Opens the pool on `members`, or if that is NULL, on those that a scan finds. */
int WAITS opening_open(struct kept_pool *kept, const struct sightings *members,
                       struct accepted_losses accepted, struct error *error);

/* For a takeover: opens it without a scan, on just the drives that its last owner was using.
 * -EAGAIN if the record may be out of date. */
int WAITS opening_resume(struct kept_pool *kept, struct error *error);

void opening_mark_found(struct pool_record *record, const struct sightings *found);

/* Results are service_close's. */
int WAITS opening_close(struct kept_pool *kept, enum service_ending ending, struct error *error);

/* Closes a pool that has failed or lost its drives, so that it can be opened again. */
void WAITS opening_close_stopped(struct kept_pool *kept);

/* Brings the record of an open pool up to date and saves it. True if the pool has stopped. */
bool WAITS opening_note(struct kept_pool *kept);
/* Gives up what a takeover could have used of a closed one, and unless it is suspended, its memory.
 */
void opening_note_closed(struct kept_pool *kept);

/* Saves the roster. A failure is logged, and the keeper tries again. */
void WAITS opening_save(struct kept_pool *kept);

/* Removes a closed pool from the roster and its file. */
void WAITS opening_forget(struct kept_pool *kept);
