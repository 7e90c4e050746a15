/* What the map's keys and addresses mean. */
#pragma once

#include "common/base.h"

/* A key is a family (12 bits), a block (36 bits) and a layer (16 bits). So all versions of a block
 * are neighbours. */
enum { MAP_FAMILIES = 4096, NO_LAYER = 0xffff };
#define KEY_STEP (UINT64_C(1) << 16)
#define FAMILY_BLOCKS (UINT64_C(1) << 36)

/* The first key of a block. */
static inline uint64_t map_key(unsigned family, uint64_t block)
{
    return (family * FAMILY_BLOCKS + block) * KEY_STEP;
}

static inline unsigned key_family(uint64_t key)
{
    return key / KEY_STEP / FAMILY_BLOCKS;
}

static inline uint64_t key_block(uint64_t key)
{
    return key / KEY_STEP % FAMILY_BLOCKS;
}

static inline unsigned key_layer(uint64_t key)
{
    return key % KEY_STEP;
}

/* The addresses that are no cell. */
enum {
    ADDRESS_NONE = 0,     /* Zeros. Never stored. */
    ADDRESS_RESERVED = 1, /* Zeros, for which space is set aside. */
    ADDRESS_LOST = 2,     /* An error, until the block is written again. */
    ADDRESS_MASK = 3,     /* Zeros, which hide the version of an older layer. Only in the tree. */
};

/* In a leaf, two spare bits of the address say how the entry was counted: see layer_tally. */
#define ENTRY_COVERS (UINT64_C(1) << 38)
#define ENTRY_EXCLUSIVE (UINT64_C(1) << 39)
#define ENTRY_FLAGS (ENTRY_COVERS | ENTRY_EXCLUSIVE)
