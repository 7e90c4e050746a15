#include "pool/defragment.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "map/read_ahead.h"
#include "pool/internal.h"

/* A stretch is rewritten if reading it takes so many jumps. Two stray blocks make four. */
enum { STRETCH_BLOCKS = 256, WORTHY_JUMPS = 4 };
/* With all its versions. The rest of a stretch that has more counts as the next one. */
enum { MAX_STRETCH_CELLS = 4 * STRETCH_BLOCKS };
/* A pass reads the whole map, so it waits until hosts have written one block in this many. */
enum { BLOCKS_PER_WRITTEN = 128 };

/* After each stretch, so that going through a tidy map takes a small part of a core. */
#define REST_NS MILLISECOND_NS

static bool has_work(const struct pool *pool)
{
    uint64_t written = pool->log.applied_blocks - pool->defragmenter.began_at_blocks;
    return !pool->defragmenter.is_done || written > pool->space.used_blocks / BLOCKS_PER_WRITTEN;
}

static bool has_other_cares(const struct pool *pool)
{
    drive_set_for_each(drive, &pool->set)
        if (drive->role == DRIVE_DATA && drive->state != DRIVE_ONLINE)
            return true;
    return pool->upkeep.healer.is_mending || pool->upkeep.healer.has_errands || space_aim(pool) ||
           space_spare_segments(pool) <= pool->space.reserves.floor;
}

/* Where nothing is known of the drives yet, the first rewrite finds out whether they seek. */
uint64_t defragment_due_ns(const struct pool *pool)
{
    const struct traffic *traffic = &pool->set.traffic;
    uint64_t idle_ns = pool->options.timeouts.defragment_ns;
    return !idle_ns || traffic->seek_votes < 0 || !has_work(pool) || has_other_cares(pool)
               ? NEVER
               : traffic->hosts_seen_ns + idle_ns;
}

/* Lists the cells of the next stretch that has any, or of none if the map is sparse there. */
static size_t WAITS list_stretch(struct pool *pool, struct map_entry *cells)
{
    struct defragmenter *self = &pool->defragmenter;
    if (self->next_key >= self->read_until)
        self->read_until =
            map_read_ahead(pool->map, &pool->mover.gatherer, self->next_key, NULL, NULL);

    uint64_t stretch = self->next_key / KEY_STEP / STRETCH_BLOCKS;
    size_t count = 0;
    while (count < MAX_STRETCH_CELLS && self->next_key != UINT64_MAX) {
        map_scan(pool->map, &self->next_key, &cells[count]);
        if (cells[count].key / KEY_STEP / STRETCH_BLOCKS != stretch) {
            if (cells[count].address != ADDRESS_NONE)
                self->next_key = cells[count].key; /* It starts the next stretch. */
            break;
        }
        count += address_is_cell(cells[count].address);
    }
    return count;
}

static int compare_by_layer(const void *first, const void *second)
{
    const struct map_entry *a = first, *b = second;
    return (int)key_layer(a->key) - (int)key_layer(b->key) ?: entries_compare(a, b);
}

/* The cells of one commit, or of two in a row, are as good as neighbours. */
static bool is_scattered(const struct map_entry *cells, size_t count)
{
    unsigned jumps = 0;
    for (size_t i = 1; i < count; i++) {
        struct cell from = cell_at(cells[i - 1].address), to = cell_at(cells[i].address);
        jumps += from.segment_id != to.segment_id ||
                 MAX(from.row, to.row) - MIN(from.row, to.row) > STRIPE_MAX_CELLS;
    }
    return jumps >= WORTHY_JUMPS;
}

/* Each layer is laid out by itself, so that no snapshot's order undoes its volume's. */
void WAITS defragment_step(struct pool *pool)
{
    struct defragmenter *self = &pool->defragmenter;
    if (self->is_done)
        *self = (struct defragmenter){ .began_at_blocks = pool->log.applied_blocks };

    AUTO_FREE struct map_entry *cells = alloc_resize(NULL, MAX_STRETCH_CELLS, sizeof *cells);
    size_t count = list_stretch(pool, cells);
    qsort(cells, count, sizeof *cells, compare_by_layer);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && key_layer(cells[end].key) == key_layer(cells[first].key))
            end++;
        if (is_scattered(&cells[first], end - first))
            pool->counters->defragmented_blocks +=
                evacuator_rewrite(&pool->mover, &cells[first], end - first);
    }
    self->is_done = self->next_key == UINT64_MAX;
    fiber_sleep(REST_NS);
}
