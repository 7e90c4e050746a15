/* Saves what the alerts must remember, in a thread of its own: a slow or hung disk under the state
 * directory must not hold up the alert that tells of it. */
#pragma once

#include "manager/manager.h"

/* In the order of writing. So a kill or a failure in between repeats an alert, and loses none. */
enum saved_file { SAVED_OUTBOX, SAVED_ALARMS, SAVED_FILES };

struct saver *saver_start(const struct manager *manager);

/* As state_load_json. */
json_t *saver_load(const struct saver *saver, enum saved_file file);

/* Takes a copy, and returns at once. */
void saver_put(struct saver *saver, enum saved_file file, const json_t *json);

/* Waits until all that was put is on disk. If false, the rest is tried again later. */
bool saver_flush(struct saver *saver);
