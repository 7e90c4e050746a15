/* The volumes that are attached at every boot. Each has a file in the state directory: the record
 * of a device that does not exist yet, with the options as they were asked for. */
#pragma once

#include "export/attach/record.h"

/* Both are durable on 0. Removing one that is not there gives -ENOENT. */
int WAITS persistent_save(const char *state_directory, const struct attach_record *record);
int WAITS persistent_remove(const char *state_directory, const struct attach_record *record);

/* Free the array. */
size_t WAITS persistent_load_all(const char *state_directory, struct attach_record **records);
