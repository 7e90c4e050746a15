/* The other end of an accepted socket. */
#pragma once

#include "common/relay.h"
#include "export/nbd.h"

/* Sets the terms' `initiator`, and their `peer`, which is always ASCII. Fails if the client of a
 * TCP socket has gone. */
int nbd_peer_identify(int fd, struct nbd_terms *terms);

/* Makes them those of the client that the peer relays. */
int nbd_peer_identify_relayed(const struct relay_note *note, struct nbd_terms *terms);
