/* The rates of each pool, volume and drive: every second for two minutes, and every five minutes
 * for a day. */
#pragma once

#include "manager/manager.h"

/* Past this, only one that has gone makes room for another. */
enum { HISTORY_MAX_SERIES = 4096 };

enum span { SPAN_LIVE, SPAN_DAY, SPAN_COUNT };

/* Goes on from what was last saved. */
struct history *history_open(const struct manager *manager);
void history_save(struct history *history, const struct manager *manager);

/* Takes the counters of a brief `stats`, and gives each pool, volume and drive in it a "now". */
void history_record(struct history *history, json_t *pools, uint64_t unix_seconds);

/* A HISTORY of docs/api.md. `item` is a volume or a drive of the pool, or NULL for all of it. */
json_t *history_read(struct history *history, const json_t *pool, const json_t *item,
                     enum span span, uint64_t unix_seconds);
