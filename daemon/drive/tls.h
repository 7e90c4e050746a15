/* The TLS of a connection to an NBD server: its keys, and what to do when it fails. */
#pragma once

#include "drive/uri.h"

struct nbd_handle;

/* -EKEYREJECTED unless the files that verify the server are there. Fills in the default folder of
 * certificates. `text` is the URI as it was written. */
int tls_check_keys(const char *text, struct uri *uri, struct error *error);

/* For a URI that has passed that check. Fails as libnbd's calls do. */
int tls_set_up(struct nbd_handle *nbd, const struct uri *uri);

/* For libnbd's words on a connection that failed. NULL if TLS is not the cause. */
const char *tls_find_remedy(const struct uri *uri, const char *cause);
