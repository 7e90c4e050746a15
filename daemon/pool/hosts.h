/* The hosts that a pool's volumes are granted to. The pool only keeps them, so that its grants
 * travel with its drives. */
#pragma once

#include "common/address.h"
#include "pool/volumes.h"

struct host_record {
    char name[NAME_MAX_BYTES + 1];
    unsigned range_count; /* At least 1. */
    struct address_range ranges[HOST_MAX_RANGES];
};

/* NULL if the slot, which is below MAX_HOSTS, is free. */
const struct host_record *pool_host(const struct pool *pool, unsigned slot);

/* Fills or changes a slot. With NULL, it frees the slot and ends all of its grants. */
int WAITS pool_set_host(struct pool *pool, unsigned slot, const struct host_record *host,
                        struct error *error);

enum access { ACCESS_NONE, ACCESS_READ, ACCESS_WRITE };

static inline enum access grants_get(const struct grants *grants, unsigned slot)
{
    return grants->bits[slot / 4] >> slot % 4 * 2 & 3;
}

static inline void grants_set(struct grants *grants, unsigned slot, enum access access)
{
    grants->bits[slot / 4] ^= (grants_get(grants, slot) ^ access) << slot % 4 * 2;
}
