/* Passphrases, from a key file or the terminal. They are never taken from the command line. */
#pragma once

#include "cli/commands.h"

/* Adds "key" and "new_key" to the invocation's arguments, as its command and its options
 * "key_file", "new_key_file" and "encrypt" call for. Does nothing for other commands. */
int keys_add(const struct invocation *invocation, struct error *error);

/* Sets argument `name` to the key in a file. */
int keys_read_file(const char *path, json_t *arguments, const char *name, struct error *error);
