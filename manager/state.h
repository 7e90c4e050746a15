/* The files in the manager's state directory. */
#pragma once

#include "manager/manager.h"

/* Free it. */
char *state_path(const struct manager *manager, const char *name);

/* Makes it durable which files there are. */
void state_sync(const struct manager *manager);

/* Replaces a file, durably and all at once, with what `write` gives. Logs a failure. */
bool state_save(const struct manager *manager, const char *name,
                void (*write)(FILE *file, const void *context), const void *context);
bool state_save_json(const struct manager *manager, const char *name, const json_t *json);

/* An empty object if there is no such file. One that is damaged is logged, and counts as none. */
json_t *state_load_json(const struct manager *manager, const char *name);
