/* Takes events from any thread into a bounded queue, and from there to the file. */
#pragma once

#include "common/error.h"
#include "controller/watch/event_file.h"
#include "runtime/sync.h"

struct scribe;

/* These are for the main thread. It is the process's sink until it is stopped. */
struct scribe *WAITS scribe_start(const char *state_dir, const char *controller);
/* Writes what is queued, and frees it. No other call may be under way. */
void WAITS scribe_stop(struct scribe *scribe);

/* Writes what is queued. What cannot be written stays queued. */
void WAITS scribe_flush(struct scribe *scribe);

/* A new array of what the file holds. */
int WAITS scribe_read(struct scribe *scribe, const struct event_query *query, json_t **events,
                      struct error *error);
