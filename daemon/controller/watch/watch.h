/* What a controller does beside its pools: the event log, SMART, global spares and chores. */
#pragma once

#include <jansson.h>

#include "common/base.h"

struct controller;
struct kept_pool;

/* Call it before pair_start. It cannot fail. Events are kept from now on. */
void WAITS watch_start(struct controller *controller);

/* Call it once `stopping` is set, every pool is closed and every command has ended, but before the
 * pair is closed and the roster released. Events noted until then are written. It does nothing
 * without watch_start. */
void WAITS watch_stop(struct controller *controller);

/* A pool's record or the settings have changed. Harmless at any time. */
void watch_notice(struct controller *controller);

/* A command has changed a pool. */
void watch_notice_change(const struct kept_pool *kept);

/* Returns when the events noted so far would survive a kill, or cannot be written. */
void WAITS watch_flush_events(struct controller *controller);

/* What SMART last said of the drive at `path`, as a new object with the keys model, serial, health
 * ("ok" or "failing"), wear_percent, temperature_celsius and power_on_hours, each null if unknown.
 * NULL if nothing is known. For any thread; it never waits. */
json_t *smart_describe(struct controller *controller, const char *path);
