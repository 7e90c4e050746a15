/* Block-sized requests through libnbd, in an order that no one would take for a stream. */
#pragma once

#include "tests/support/daemon.h"

/* Each touches blocks `first` to `first + count - 1` once, several at a time. A block's contents
 * follow from its number and `version`, and reads check them. Version 0 is zeros. */
void scatter_write(struct nbd_handle *nbd, uint64_t first, uint64_t count, uint64_t version);
void scatter_read(struct nbd_handle *nbd, uint64_t first, uint64_t count, uint64_t version);

/* Waits until all of a connection's requests have succeeded. Fails after a minute of silence. */
void await_requests(struct nbd_handle *nbd);
