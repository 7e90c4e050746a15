#include "volume/volume.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/blocks.h"
#include "volume/range_lock.h"
#include "volume/streams.h"

enum { PREFETCH_BLOCKS = 64, MAX_PROBES = 65536, MIN_STREAM_WRITE_BYTES = 32 * KIB };

struct volume {
    struct pool *pool;
    const struct volume_record *record;
    struct range_locks locks;
    struct streams streams;
    struct mutex prefetching; /* Bounds the memory that prefetches take. */
};

struct volume *volume_open(struct pool *pool, unsigned number)
{
    struct volume *volume = NEW(struct volume);
    volume->pool = pool;
    volume->record = pool_volume(pool, number);
    assert(volume->record);
    return volume;
}

void volume_close(struct volume *volume)
{
    assert(list_is_empty(&volume->locks.guards));
    free(volume);
}

const struct volume_record *volume_record(const struct volume *volume)
{
    return volume->record;
}

/* The blocks that some bytes touch. */
static struct block_range blocks_of(const struct volume *volume, uint64_t offset, uint64_t length)
{
    uint64_t first = offset / BLOCK_BYTES;
    return (struct block_range){ volume->record->number, first,
                                 divide_up(offset + length, BLOCK_BYTES) - first };
}

/* Some bytes, as a part of one block, then whole blocks, then a part of another. */
struct cut {
    uint64_t head_bytes, middle_offset, middle_bytes, tail_offset, tail_bytes;
};

static struct cut cut_at_blocks(uint64_t offset, uint64_t length)
{
    struct cut cut = { .head_bytes = MIN(length, -offset % BLOCK_BYTES) };
    cut.middle_offset = offset + cut.head_bytes;
    cut.middle_bytes = round_down(length - cut.head_bytes, BLOCK_BYTES);
    cut.tail_offset = cut.middle_offset + cut.middle_bytes;
    cut.tail_bytes = offset + length - cut.tail_offset;
    return cut;
}

static bool is_cacheable(struct volume *volume, const struct request *request)
{
    bool streams = streams_note(&volume->streams, request->offset, request->length);
    /* A journal is sequential too, but its writer waits for each small piece. */
    if (request->operation == REQUEST_WRITE &&
        (request->length < MIN_STREAM_WRITE_BYTES || request->flags & REQUEST_FUA))
        streams = false;
    return !streams && !volume->record->settings.uncached;
}

static int WAITS read_part(struct volume *volume, uint64_t offset, size_t length, void *data,
                           bool cacheable)
{
    if (!length)
        return 0;
    AUTO_FREE char *block = alloc_blocks(1);
    int err = pool_read(volume->pool, blocks_of(volume, offset, length), block, cacheable);
    if (!err)
        memcpy(data, block + offset % BLOCK_BYTES, length);
    return err;
}

static int WAITS read_bytes(struct volume *volume, const struct request *request)
{
    struct cut cut = cut_at_blocks(request->offset, request->length);
    bool cacheable = is_cacheable(volume, request);
    char *data = request->data;
    if (cut.middle_bytes) {
        /* Direct I/O needs the buffer's aligned start. */
        int err = pool_read(volume->pool, blocks_of(volume, cut.middle_offset, cut.middle_bytes),
                            data, cacheable);
        if (err)
            return err;
        if (cut.head_bytes)
            memmove(data + cut.head_bytes, data, cut.middle_bytes);
    }
    return read_part(volume, request->offset, cut.head_bytes, data, cacheable)
               ?: read_part(volume, cut.tail_offset, cut.tail_bytes,
                            data + cut.head_bytes + cut.middle_bytes, cacheable);
}

/* The block that results from changing part of it, to `data` or else to zeros. The caller has the
 * block's exclusive lock, and frees `*block`. */
static int WAITS merge_part(struct volume *volume, uint64_t offset, size_t length, const void *data,
                            char **block)
{
    if (!length)
        return 0;
    *block = memset(alloc_blocks(1), 0, BLOCK_BYTES);
    /* A last block that is short has to be writable without a read too, in case it is lost. */
    if (offset % BLOCK_BYTES || offset + length != volume->record->settings.size_bytes) {
        int err = pool_read(volume->pool, blocks_of(volume, offset, length), *block, false);
        if (err)
            return err;
    }
    if (data)
        memcpy(*block + offset % BLOCK_BYTES, data, length);
    else
        memset(*block + offset % BLOCK_BYTES, 0, length);
    return 0;
}

static struct range_guard guard_of(struct volume *volume, struct block_range range, bool exclusive)
{
    return (struct range_guard){ &volume->locks, range.first, range.first + range.count,
                                 exclusive };
}

/* Comes before any lock, or a write that waits for space could hold up the trim that frees it. */
static int WAITS claim_space(struct volume *volume, const struct request *request,
                             struct block_range *range, enum claim_kind kind, struct claim *claim)
{
    uint64_t deadline_ns = loop_now_ns() + VOLUME_FULL_WAIT_NS;
    int err = pool_claim(volume->pool, range, kind, 0, &request->cancelled, claim);
    if (err != -ENOSPC || !pool_is_worth_a_wait(volume->pool, range->volume))
        return err;
    if (request->steps_aside)
        request->steps_aside(request);
    return pool_claim(volume->pool, range, kind, deadline_ns, &request->cancelled, claim);
}

static int WAITS write_bytes(struct volume *volume, const struct request *request)
{
    struct block_range range = blocks_of(volume, request->offset, request->length);
    bool cacheable = is_cacheable(volume, request);
    CLEANUP(claim_release) struct claim claim = { 0 };
    int err = claim_space(volume, request, &range, CLAIM_WRITE, &claim);
    if (err)
        return err;

    struct cut cut = cut_at_blocks(request->offset, request->length);
    CLEANUP(range_unlock)
    struct range_guard guard = guard_of(volume, range, cut.head_bytes || cut.tail_bytes);
    range_lock(&guard);

    const char *middle = (const char *)request->data + cut.head_bytes;
    AUTO_FREE char *head = NULL;
    AUTO_FREE char *tail = NULL;
    err = merge_part(volume, request->offset, cut.head_bytes, request->data, &head);
    err = err
              ?: merge_part(volume, cut.tail_offset, cut.tail_bytes, middle + cut.middle_bytes,
                            &tail);
    return err
               ?: pool_write(volume->pool, range, &(struct block_source){ head, tail, middle },
                             cacheable);
}

static bool is_zeros(const char *block)
{
    return !block[0] && !memcmp(block, block + 1, BLOCK_BYTES - 1);
}

/* A thick volume keeps its space whatever the map says. */
static bool reserves(const struct volume *volume, const struct request *request)
{
    return request->flags & REQUEST_NO_HOLE && !volume->record->settings.thick;
}

static int WAITS clear_blocks(struct volume *volume, struct block_range range, bool reserve)
{
    return reserve ? pool_reserve(volume->pool, range) : pool_punch(volume->pool, range);
}

static int WAITS zero_part(struct volume *volume, const struct request *request, uint64_t offset,
                           size_t length)
{
    if (!length)
        return 0;
    struct block_range range = blocks_of(volume, offset, length);
    bool reserve = reserves(volume, request);
    CLEANUP(claim_release) struct claim claim = { 0 };
    int err = claim_space(volume, request, &range, reserve ? CLAIM_WRITE : CLAIM_PART, &claim);
    if (err)
        return err;

    CLEANUP(range_unlock) struct range_guard guard = guard_of(volume, range, true);
    range_lock(&guard);
    AUTO_FREE char *block = NULL;
    err = merge_part(volume, offset, length, NULL, &block);
    if (err)
        return err;
    if (is_zeros(block))
        return clear_blocks(volume, range, reserve || claim.must_reserve);
    return pool_write(volume->pool, range, &(struct block_source){ block },
                      !volume->record->settings.uncached);
}

/* Zeroes the first of the blocks, and leaves the range with the others. */
static int WAITS zero_blocks(struct volume *volume, const struct request *request,
                             struct block_range *rest)
{
    bool reserve = reserves(volume, request);
    struct block_range range = *rest;
    if (reserve)
        range.count = MIN(range.count, POOL_MAX_RESERVE_BLOCKS);
    CLEANUP(claim_release) struct claim claim = { 0 };
    int err = claim_space(volume, request, &range, reserve ? CLAIM_WRITE : CLAIM_TRIM, &claim);
    if (err)
        return err;
    rest->first += range.count;
    rest->count -= range.count;
    CLEANUP(range_unlock) struct range_guard guard = guard_of(volume, range, false);
    range_lock(&guard);
    return clear_blocks(volume, range, reserve || claim.must_reserve);
}

static int WAITS zero_bytes(struct volume *volume, const struct request *request)
{
    struct cut cut = cut_at_blocks(request->offset, request->length);
    struct block_range rest = { volume->record->number, cut.middle_offset / BLOCK_BYTES,
                                cut.middle_bytes / BLOCK_BYTES };
    int err = 0;
    while (rest.count && !err)
        err = zero_blocks(volume, request, &rest);
    err = err ?: zero_part(volume, request, request->offset, cut.head_bytes);
    return err ?: zero_part(volume, request, cut.tail_offset, cut.tail_bytes);
}

static int WAITS prefetch(struct volume *volume, const struct request *request)
{
    if (volume->record->settings.uncached)
        return 0;
    struct block_range range = blocks_of(volume, request->offset, request->length);
    uint64_t end = range.first + MIN(range.count, pool_cache_blocks(volume->pool));
    WITH_MUTEX(&volume->prefetching);
    AUTO_FREE void *scratch = alloc_blocks(PREFETCH_BLOCKS);
    for (; range.first < end && !request->cancelled; range.first += range.count) {
        range.count = MIN(PREFETCH_BLOCKS, end - range.first);
        int err = pool_read(volume->pool, range, scratch, true);
        if (err)
            return err;
        fiber_yield();
    }
    return 0;
}

/* A base that ends within a block may share all of that block and show only a part, so that block
 * counts as changed. */
static int WAITS compare(struct volume *volume, const struct volume_record *base,
                         struct block_range *range, bool *changed)
{
    uint64_t base_bytes = base->settings.size_bytes, edge = base_bytes / BLOCK_BYTES;
    bool is_cut = base_bytes % BLOCK_BYTES && base_bytes < volume->record->settings.size_bytes;
    if (is_cut && range->first <= edge)
        range->count = MIN(range->count, MAX(edge - range->first, 1));
    int err = pool_compare(volume->pool, *range, base->number, changed, &range->count);
    *changed |= is_cut && range->first == edge;
    return err;
}

/* Describes the range's first blocks but for their length, and shortens it to those. */
static int WAITS probe_extent(struct volume *volume, const struct request *request,
                              struct block_range *range, struct volume_extent *extent)
{
    *extent = (struct volume_extent){ 0 };
    if (request->base)
        return compare(volume, request->base, range, &extent->changed);
    enum block_state state;
    int err = pool_probe(volume->pool, *range, &state, &range->count);
    extent->zero = state == BLOCK_HOLE || state == BLOCK_RESERVED;
    extent->hole = state == BLOCK_HOLE && !volume->record->settings.thick;
    return err;
}

static bool are_alike(const struct volume_extent *a, const struct volume_extent *b)
{
    return a->hole == b->hole && a->zero == b->zero && a->changed == b->changed;
}

static int WAITS list_extents(struct volume *volume, struct request *request)
{
    struct volume_extent *extents = request->extents;
    size_t count = 0;
    uint64_t offset = request->offset, end = offset + request->length;
    for (unsigned probes = 1; offset < end && probes <= MAX_PROBES; probes++) {
        struct block_range range = blocks_of(volume, offset, end - offset);
        struct volume_extent extent;
        int err = probe_extent(volume, request, &range, &extent);
        if (err)
            return err;

        if (!count || !are_alike(&extents[count - 1], &extent)) {
            if (count == request->extent_count)
                break;
            extents[count++] = extent;
        }
        uint64_t length = MIN(end, (range.first + range.count) * BLOCK_BYTES) - offset;
        extents[count - 1].length += length;
        offset += length;
        if (probes % PROBES_BETWEEN_YIELDS == 0)
            fiber_yield();
    }
    request->extent_count = count;
    return 0;
}

static int WAITS flush_if_asked(struct volume *volume, const struct request *request)
{
    return request->flags & REQUEST_FUA ? pool_flush_volume(volume->pool, volume->record->number)
                                        : 0;
}

int WAITS volume_execute(struct volume *volume, struct request *request)
{
    bool is_snapshot = volume->record->snapshot_of;
    if (request->operation == REQUEST_FLUSH)
        return is_snapshot ? 0 : pool_flush_volume(volume->pool, volume->record->number);
    if (is_snapshot && (request->operation == REQUEST_WRITE || request->operation == REQUEST_ZERO))
        return -EROFS;

    uint64_t size_bytes = volume->record->settings.size_bytes;
    assert(request->length && (request->offset | request->length) % SECTOR_BYTES == 0);
    assert(request->length <= size_bytes && request->offset <= size_bytes - request->length);
    switch (request->operation) {
    case REQUEST_READ:
        return read_bytes(volume, request);
    case REQUEST_WRITE:
        return write_bytes(volume, request) ?: flush_if_asked(volume, request);
    case REQUEST_ZERO:
        return zero_bytes(volume, request) ?: flush_if_asked(volume, request);
    case REQUEST_PREFETCH:
        return prefetch(volume, request);
    default:
        return list_extents(volume, request);
    }
}

void volume_cancel(struct volume *volume, struct request *request)
{
    request->cancelled = true;
    pool_wake_claims(volume->pool);
}

/* A last block that was cut short by a shrink may still hold what lay past the end. */
static int WAITS clear_past_end(struct volume *volume, struct error *error)
{
    uint64_t end = volume->record->settings.size_bytes;
    size_t length = -end % BLOCK_BYTES;
    AUTO_FREE char *rest = alloc_array(1, BLOCK_BYTES);
    int err = read_part(volume, end, length, rest, false);
    if (!err && !is_zeros(rest))
        err = zero_part(volume, &(struct request){ .cancelled = true }, end, length);
    if (err == -ENOKEY)
        return error_set(
            error, err,
            "The pool is locked, and the last block of %s has to be rewritten. Nothing "
            "was changed. Unlock the pool first.",
            volume->record->settings.name);
    if (err == -ENOSPC || err == -ECANCELED)
        return error_set(error, -ENOSPC,
                         "The pool is full, and the last block of %s has to be rewritten. Nothing "
                         "was changed. Free some space first.",
                         volume->record->settings.name);
    /* Otherwise the block is lost and shows nothing, or the pool takes no change. */
    return 0;
}

int WAITS volume_change(struct volume *volume, const struct volume_settings *settings,
                        struct error *error)
{
    bool grows = settings->size_bytes > volume->record->settings.size_bytes;
    return (grows ? clear_past_end(volume, error) : 0)
               ?: pool_change_volume(volume->pool, volume->record->number, settings, error);
}
