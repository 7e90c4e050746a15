/* Help, made from the table of commands. */
#pragma once

#include <stdio.h>

#include "cli/commands.h"

/* Lists the commands of one noun, or with NULL all of them. */
void help_print_commands(FILE *out, const char *noun);

void help_print_command(FILE *out, const struct command *command);

/* Appends a line such as "Usage: lunctl volume create POOL/VOLUME --size SIZE [OPTION...]". */
void help_append_usage(const struct command *command, struct error *error);
