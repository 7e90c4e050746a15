/* Makes the text of a settings file safe for libconfig, keeping each thing on its line.
 *
 * Left to itself, libconfig 1.5 wraps 4294967296 to 0, reads level 00 as 0, drops the rest of a
 * file after an unclosed quote or comment, and exits if told to include a directory. It refuses a
 * byte-order mark, 10G, a comma that ends a list, and a last comment with no newline. */
#pragma once

#include "common/error.h"

/* A number reaches libconfig as a string that starts with this. */
#define SETTINGS_NUMBER_MARK '\x01'

/* `text` has a NUL after its `length`. Free the result, after an error too, which is about `*line`.
 */
int settings_text_prepare(const char *text, size_t length, char **prepared, unsigned *line,
                          struct error *error);
