/* The client that nbdkit serves on the calling thread. */
#pragma once

#include "common/relay.h"

/* Says who that is, for lund to apply its grants. Also has a TCP client's connection fail when the
 * client is dead, as lund does with its own. On -1 it has told nbdkit why. */
int client_identify(bool reads_only, struct relay_note *note);

/* A duplicate of that client's socket, or -1 if it is not on TCP. */
int client_copy_socket(const struct relay_note *note);
