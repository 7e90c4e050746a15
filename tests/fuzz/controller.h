/* A whole lund on a thread of this program, in a new folder under $TMPDIR, which it scans and
 * nothing else. It has the pool tank, with db of CONTROLLER_VOLUME_BYTES, its snapshots db@old and
 * db@new, and a host with a grant for 192.0.2.0/24. It is stopped when the program exits.
 *
 * Once that is set up it carries out only reports. So no input can make it open a path or a URI. */
#pragma once

#include "common/paths.h"

#define CONTROLLER_VOLUME_BYTES (4 * MIB)

const struct paths *controller_start(void);

/* Connects to one of its sockets, sends the bytes, ends its side, and reads until lund hangs up.
 * Returns the start of what came, as a string that lasts until the next call. */
const char *controller_converse(const char *socket_path, const void *data, size_t size);
