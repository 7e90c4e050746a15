/* Which block each slot of the cache holds, and which blocks were lately turned away. */
#pragma once

#include "common/base.h"

#define NO_SLOT UINT32_MAX

enum { INDEX_NAME_BITS = 62, INDEX_MAX_HEAT = 3 };

struct index_entry {
    uint64_t name : INDEX_NAME_BITS; /* 0 in an empty slot. */
    uint64_t heat : 2;               /* The cache's to use. 0 in an empty slot. */
    uint32_t next;                   /* In its bucket. */
} PACKED;

struct ghost_set {
    uint16_t marks[4];
};

struct cache_index {
    struct index_entry *entries; /* By slot. */
    uint32_t *buckets;
    struct ghost_set *ghosts;
    uint32_t bucket_count, ghost_set_count;
    uint64_t ghosts_added;
};

/* The memory that an index takes. */
size_t index_bytes(uint64_t slot_count);

void index_create(struct cache_index *index, uint32_t slot_count);
void index_destroy(struct cache_index *index);

/* A hash of the key, never 0. Two keys with one name would only displace each other. */
uint64_t index_name(uint64_t key, uint64_t salt);

/* NO_SLOT if no slot has the name. */
uint32_t index_find(const struct cache_index *index, uint64_t name);
/* The slot is empty, and no other has the name. */
void index_insert(struct cache_index *index, uint32_t slot, uint64_t name);
void index_remove(struct cache_index *index, uint32_t slot);

/* A ghost is the trace of a name without a slot. On average it lasts until three quarters as many
 * others have been added as there are slots. One name in 16,000 seems to have one, but has not. */
void index_add_ghost(struct cache_index *index, uint64_t name);
bool index_has_ghost(const struct cache_index *index, uint64_t name);
