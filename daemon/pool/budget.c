/* How a pool's memory is divided. */
#include "pool/pool.h"

struct pool_budget pool_budget(size_t memory_bytes)
{
    unsigned commits = memory_bytes < 128 * MIB ? 2 : 4;
    /* The stripes of the log, its bypass, the mover, the destager and checkpoints, and what else
     * does not scale. */
    size_t fixed_bytes = (2 * commits + 4) * 5 * MIB / 2 + 5 * MIB;
    size_t percent = (MAX(memory_bytes, POOL_MIN_MEMORY_BYTES) - fixed_bytes) / 100;
    return (struct pool_budget){
        .export_bytes = 23 * percent,
        .map_cache_bytes = 20 * percent,
        .map_table_bytes = 12 * percent,
        .cache_index_bytes = 20 * percent,
        .mover_bytes = 512 * KIB,
        .dead_cells_bytes = 2 * percent,
        .gather_bytes = MAX(percent / 3, 256 * KIB),
        .staging_bytes = 2 * percent,
        .repair_bytes = 2 * MIB,
        .mend_bytes = MAX(5 * percent, 2 * MIB),
        .bounce_bytes = MAX(3 * percent, 2 * MIB),
        .commits_in_flight = commits,
        .log_bytes = POOL_DEFAULT_LOG_BYTES,
    };
}

uint64_t pool_memory_for_cache(uint64_t cache_index_bytes)
{
    uint64_t too_little = POOL_MIN_MEMORY_BYTES - MIB, enough = 16 * TIB;
    while (enough - too_little > MIB) {
        uint64_t middle = round_down((too_little + enough) / 2, MIB);
        *(pool_budget(middle).cache_index_bytes >= cache_index_bytes ? &enough : &too_little) =
            middle;
    }
    return enough;
}
