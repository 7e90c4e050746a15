/* Who asks for a LUN, and what the pool's grants allow it. */
#pragma once

#include "pool/hosts.h"

enum initiator_kind {
    INITIATOR_SELF,    /* lund's own work. It needs no grant, and is no host. */
    INITIATOR_LOCAL,   /* A client of a Unix socket. All of these are one host. */
    INITIATOR_DEVICE,  /* The volume's attached device, which is a host of its own. */
    INITIATOR_NETWORK, /* Needs a grant. Each address is a host, also within one range. */
};

/* Plain data. */
struct initiator {
    enum initiator_kind kind;
    struct address_range address; /* Zero unless it is INITIATOR_NETWORK. */
};

bool initiator_equal(const struct initiator *first, const struct initiator *second);

/* The pool's hosts that cover an initiator. True until the next wait. */
struct host_match {
    bool needs_grant;
    unsigned count;
    uint8_t slots[MAX_HOSTS];
};

struct host_match access_match(const struct pool *pool, const struct initiator *initiator);

/* Grants add up: this is the most that any of those hosts has. A snapshot has its volume's, but
 * never more than ACCESS_READ. */
enum access access_granted(const struct host_match *match, const struct volume_record *volume);

/* The host whose grant that is, or NULL. */
const struct host_record *access_grantee(const struct pool *pool, const struct host_match *match,
                                         const struct volume_record *volume);
