/* How a relay on this host, such as the nbdkit plugin, tells lund whom it serves.
 *
 * Before the client's flags, which begin an NBD handshake, it sends RELAY_MAGIC as they are sent,
 * and then a note. lund then treats the connection as that client's. It takes a note only on a Unix
 * socket, whose clients need no grant anyway. */
#pragma once

#include "common/tcp.h"

#define RELAY_MAGIC UINT32_C(0x4c554e44) /* "LUND" */

/* In this host's byte order. */
struct relay_note {
    union socket_address client; /* Only its family counts, if that is AF_UNIX. */
    uint32_t reads_only;         /* It will not write, and so need not be the volume's writer. */
};
static_assert(sizeof(struct relay_note) == 32, "a relay and lund may be of different versions");
