/* Draws positions by Zipf's law with exponent 1, and counts the hits of a plain LRU cache on them.
 */
#pragma once

#include "common/base.h"

struct zipf {
    struct zipf_rank *ranks;
    uint64_t count;
    uint64_t lru_room, lru_hits;
};

/* The LRU starts warm. */
void zipf_create(struct zipf *zipf, uint64_t count, uint64_t lru_size, uint64_t *random_state);

/* Popular positions are scattered. */
uint64_t zipf_next(struct zipf *zipf, uint64_t *random_state);
