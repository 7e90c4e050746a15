/* A message for the user: the cause, the state of the data, and the remedy, as whole sentences. */
#pragma once

#include "common/base.h"

struct error {
    char text[2048];
};

/* Replaces the message and returns `code`, a negative errno. The arguments may quote the old one.
 */
int error_set(struct error *error, int code, const char *format, ...) PRINTF(3, 4);

void error_append(struct error *error, const char *format, ...) PRINTF(2, 3);
