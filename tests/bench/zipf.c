#include "tests/bench/zipf.h"

#include "common/alloc.h"
#include "tests/support/check.h"

/* A prime, so that its multiples reach every position. */
#define STRIDE UINT64_C(2654435761)

enum { WARMING_DRAWS_PER_POSITION = 10 };

struct zipf_rank {
    double weight_so_far;
    bool cached;
    uint64_t older, newer; /* A ring of those that are cached, through one spare rank at the end. */
};

static void evict(struct zipf *zipf, uint64_t index)
{
    struct zipf_rank *rank = &zipf->ranks[index];
    zipf->ranks[rank->older].newer = rank->newer;
    zipf->ranks[rank->newer].older = rank->older;
    rank->cached = false;
    zipf->lru_room++;
}

static void touch(struct zipf *zipf, uint64_t index)
{
    struct zipf_rank *rank = &zipf->ranks[index], *spare = &zipf->ranks[zipf->count];
    zipf->lru_hits += rank->cached;
    if (rank->cached || !zipf->lru_room)
        evict(zipf, rank->cached ? index : spare->newer);
    *rank = (struct zipf_rank){ rank->weight_so_far, true, spare->older, zipf->count };
    zipf->ranks[spare->older].newer = index;
    spare->older = index;
    zipf->lru_room--;
}

uint64_t zipf_next(struct zipf *zipf, uint64_t *random_state)
{
    uint64_t low = 0, high = zipf->count - 1;
    double drawn = random_next(random_state) * 0x1p-64 * zipf->ranks[high].weight_so_far;
    while (low < high) {
        uint64_t middle = (low + high) / 2;
        if (zipf->ranks[middle].weight_so_far < drawn)
            low = middle + 1;
        else
            high = middle;
    }
    touch(zipf, low);
    return low * STRIDE % zipf->count;
}

void zipf_create(struct zipf *zipf, uint64_t count, uint64_t lru_size, uint64_t *random_state)
{
    *zipf = (struct zipf){ NEW_ARRAY(struct zipf_rank, count + 1), count, lru_size };
    zipf->ranks[count].older = zipf->ranks[count].newer = count;
    double weight = 0;
    for (uint64_t i = 0; i < count; i++)
        zipf->ranks[i].weight_so_far = weight += 1.0 / (i + 1);
    for (uint64_t i = 0; i < WARMING_DRAWS_PER_POSITION * count; i++)
        zipf_next(zipf, random_state);
    zipf->lru_hits = 0;
}
