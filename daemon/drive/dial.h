/* The connection to an NBD server: making it, and what TCP knows of it. */
#pragma once

#include "common/error.h"

struct nbd_handle;
struct uri;

/* Blocks until the export is ready. The patience and the errors are those of device_open_within.
 * The connection breaks if the server's host is silent for a few seconds. When it breaks, or its
 * process dies, what it has yet to deliver is dropped. */
int dial(const char *uri, uint64_t patience_ns, struct nbd_handle **nbd, struct error *error);

/* As nbd_aio_connect_uri, for a URI that has passed tls_check_keys. libnbd is given the parts and
 * not the text, so that it uses the very files that were checked. */
int dial_begin(struct nbd_handle *nbd, const struct uri *uri);

/* For a connection that a watchdog looks after: it outlasts a minute of silence. */
void dial_be_patient(struct nbd_handle *nbd);

/* True if the server's host has stopped acknowledging. That of a server which hangs still does. */
bool dial_is_cut_off(struct nbd_handle *nbd);

/* Frees the handle, which has no requests. */
void dial_hang_up(struct nbd_handle *nbd);
