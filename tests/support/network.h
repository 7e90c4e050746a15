/* NBD clients on other hosts. Each address of loopback plays one: 127.0.0.2, 127.0.0.3, ::1. */
#pragma once

#include "tests/support/exports.h"

#define ON_LOOPBACK "nbd_listen = [ \"127.0.0.1:0\", \"[::1]:0\" ];\n"

/* "127.0.0.1:40112": where a lund that was started with ON_LOOPBACK listens for such a client. */
const char *network_door(struct daemon *daemon, const char *from);

/* "127.0.0.1:40112", on which nothing listens, and which stays free for a server of this test. */
const char *network_free_door(struct daemon *daemon);

/* A socket from the address `from` to `door`. */
int network_socket(const char *from, const char *door);

/* A handle that has yet to choose an export, and will send even invalid requests. Free it with
 * nbd_close. */
struct nbd_handle *network_greet(const char *from, const char *door);
/* One that is in transmission. NULL if the export is refused. */
struct nbd_handle *network_open(const char *from, const char *door, const char *export);

/* "none", "read" or "write": what the host gets of an export, checked by a read and a write. */
const char *network_access(const char *from, const char *door, const char *export);
/* The exports that the host is shown, each followed by a space. */
const char *network_list(struct daemon *daemon, const char *from, const char *door);

/* Whether a read succeeds. */
bool can_read(struct nbd_handle *nbd);
/* Says goodbye, waits for the server to hang up, and frees the handle. */
void hang_up(struct nbd_handle *nbd);

/* Grants a volume to the host "loopback", 127.0.0.1, which it makes if need be. */
void grant_to_loopback(struct daemon *daemon, const char *volume);
