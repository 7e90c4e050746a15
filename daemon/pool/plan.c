#include "pool/plan.h"

#include "common/units.h"
#include "pool/catalog.h"

enum {
    DEFAULT_MAX_WIDTH = 16,
    WANTED_SEGMENTS = 1024,
    MAX_SEGMENTS = 65536, /* They are all in memory, and in each catalog. */
    /* The log's two, one each for the bypass, the destager and the mover, the mover's reserve, and
     * one for the cleaner to aim at. */
    WORKING_SEGMENTS = 5 + MOVER_RESERVE_SEGMENTS + 1,
    MAX_CACHE_SEGMENTS = 1024,
    MAX_FILL_PERCENT = CLEANABLE_PERCENT - 2,
    /* What cleaning costs rises steeply past this share of the nominal capacity. */
    USABLE_PERCENT = 81,
};
#define DEFAULT_STRIP_BYTES (64 * KIB)
#define MIN_EXTENT_BYTES (512 * KIB)
#define WANTED_MAX_SEGMENT_BYTES GIB

static const struct level_rules {
    unsigned parities, min_width;
    bool mirrored, spanned;
} rules_of[] = {
    [RAID_0] = { 0, 1 },
    [RAID_1] = { .min_width = 2, .mirrored = true },
    [RAID_5] = { 1, 3 },
    [RAID_6] = { 2, 4 },
    [RAID_7] = { 3, 5 },
    [RAID_00] = { 0, 1, .spanned = true },
    [RAID_10] = { .min_width = 2, .mirrored = true, .spanned = true },
    [RAID_50] = { 1, 3, .spanned = true },
    [RAID_60] = { 2, 4, .spanned = true },
};

static int choose_spans(struct pool_shape *shape, unsigned drive_count, struct error *error)
{
    const struct level_rules *rules = &rules_of[shape->level];
    const char *level = level_name(shape->level);
    unsigned least_spans = rules->spanned ? 2 : 1;
    if (drive_count > POOL_MAX_DATA_DRIVES)
        return error_set(error, -E2BIG, "A pool has at most %d drives, and %u were given.",
                         POOL_MAX_DATA_DRIVES, drive_count);
    if (drive_count < least_spans * rules->min_width)
        return error_set(error, -EINVAL, "Level %s needs at least %u drives, and %u %s given.",
                         level, least_spans * rules->min_width, drive_count,
                         drive_count == 1 ? "was" : "were");
    if (!rules->spanned && shape->spans > 1)
        return error_set(error, -EINVAL,
                         "Level %s has no spans. Leave out --spans, or use level 00, 10, 50 or 60.",
                         level);

    if (!shape->spans && rules->spanned && rules->mirrored) {
        uint64_t copies = shape->width ?: 2;
        if (drive_count % copies)
            return error_set(error, -EINVAL,
                             "Level %s mirrors drives in sets of %ju, and %u drives leave some "
                             "over. Add or leave out drives.",
                             level, (uintmax_t)copies, drive_count);
        shape->spans = drive_count / copies;
    }
    shape->spans = shape->spans ?: least_spans;
    if (shape->spans < least_spans)
        return error_set(error, -EINVAL, "Level %s needs at least 2 spans. For one, use level %c.",
                         level, level[0]);
    if (drive_count % shape->spans)
        return error_set(error, -EINVAL,
                         "%u drives do not divide into %ju equal spans. Change the drives, or "
                         "--spans.",
                         drive_count, (uintmax_t)shape->spans);
    if (drive_count / shape->spans < rules->min_width)
        return error_set(error, -EINVAL,
                         "Level %s needs at least %u drives in each span, and %ju spans would have "
                         "%ju. Add drives, or use fewer spans.",
                         level, rules->min_width, (uintmax_t)shape->spans,
                         (uintmax_t)(drive_count / shape->spans));
    return 0;
}

static int choose_width(struct pool_shape *shape, unsigned span_drives, struct error *error)
{
    const struct level_rules *rules = &rules_of[shape->level];
    const char *level = level_name(shape->level);
    unsigned widest = MIN(span_drives, POOL_MAX_WIDTH);
    shape->width = shape->width ?: rules->mirrored ? span_drives : MIN(widest, DEFAULT_MAX_WIDTH);
    if (rules->mirrored && span_drives > POOL_MAX_WIDTH)
        return error_set(error, -E2BIG,
                         "A mirror has at most %d drives. Use level 10, with more spans.",
                         POOL_MAX_WIDTH);
    if (rules->mirrored && shape->width != span_drives)
        return error_set(error, -EINVAL,
                         "Level %s keeps a copy on all %u drives of a mirror, so its width cannot "
                         "be %ju. Leave out --width.",
                         level, span_drives, (uintmax_t)shape->width);
    if (shape->width < rules->min_width || shape->width > widest)
        return error_set(error, -EINVAL,
                         "A width of %ju does not fit: with these drives, level %s takes a width "
                         "from %u to %u.",
                         (uintmax_t)shape->width, level, rules->min_width, widest);
    return 0;
}

static int choose_strip(struct pool_shape *shape, struct error *error)
{
    uint64_t bytes = shape->strip_bytes = shape->strip_bytes ?: DEFAULT_STRIP_BYTES;
    if (bytes < STRIP_MIN_BYTES || bytes > STRIP_MAX_BYTES || (bytes & (bytes - 1)))
        return error_set(error, -EINVAL,
                         "A strip of %s will not do. Use a power of two from 4K to 1M.",
                         units_exact_size(bytes).text);
    return 0;
}

struct layout plan_layout(const struct pool_plan *plan)
{
    return (struct layout){
        { plan->data_columns, plan->parity_columns, plan->extent_bytes / BLOCK_BYTES,
          plan->shape.strip_bytes / BLOCK_BYTES },
        plan->shape.spans,
    };
}

static uint64_t capacity_of_spans(const struct pool_plan *plan, const uint64_t *stocks,
                                  unsigned drive_count)
{
    unsigned span_drives = drive_count / plan->shape.spans;
    uint64_t capacity = 0;
    for (unsigned first = 0; first < drive_count; first += span_drives)
        capacity += layout_capacity(&stocks[first], span_drives, plan->shape.width);
    return capacity;
}

static uint64_t count_segments(const struct pool_plan *plan, const uint64_t *drive_bytes,
                               unsigned drive_count)
{
    struct layout layout = plan_layout(plan);
    uint64_t extents[POOL_MAX_DATA_DRIVES];
    for (unsigned i = 0; i < drive_count; i++)
        extents[i] = layout_extents_on(&layout, drive_bytes[i]);
    return capacity_of_spans(plan, extents, drive_count);
}

static void choose_extent(struct pool_plan *plan, const uint64_t *drive_bytes, unsigned drive_count)
{
    for (plan->extent_bytes = MIN_EXTENT_BYTES;; plan->extent_bytes *= 2) {
        plan->segment_count = count_segments(plan, drive_bytes, drive_count);
        bool could_double = plan->segment_count >= 2 * WANTED_SEGMENTS &&
                            2 * plan->extent_bytes * plan->data_columns <= WANTED_MAX_SEGMENT_BYTES;
        if ((!could_double && plan->segment_count <= MAX_SEGMENTS) ||
            plan->extent_bytes / BLOCK_BYTES == MAX_SEGMENT_ROWS)
            return;
    }
}

uint64_t plan_page_segments(const struct pool_plan *plan)
{
    struct layout layout = plan_layout(plan);
    struct geometry geometry = layout_page_geometry(&layout);
    uint64_t pages = plan->usable_bytes / BLOCK_BYTES / (PAGE_ENTRIES / 2 - 1) + MAX_TREE_HEIGHT;
    uint64_t catalog =
        catalog_max_blocks(plan->segment_count + MAX_CACHE_SEGMENTS, geometry_width(&geometry));
    /* Pages may take twice their room before they are gathered up. One checkpoint can then rewrite
     * them all before that is noticed, and the next one again before anything is freed. */
    return divide_up(4 * pages + 2 * catalog, geometry_cells(&geometry)) + 4;
}

/* How many segments are left over when the usable space fills them to `percent`. */
static int64_t segments_to_spare(const struct pool_plan *plan, unsigned percent)
{
    uint64_t filled_bytes = plan->extent_bytes * plan->data_columns * percent / 100;
    return (int64_t)(plan->segment_count - WORKING_SEGMENTS - plan_page_segments(plan) -
                     divide_up(plan->usable_bytes, filled_bytes));
}

uint64_t plan_slack_segments(const struct pool_plan *plan)
{
    return MAX(segments_to_spare(plan, CLEANABLE_PERCENT), 0);
}

static void choose_usable_size(struct pool_plan *plan)
{
    uint64_t fits = 0, too_much = plan->nominal_bytes / 100 * USABLE_PERCENT / MIB + 1;
    while (fits + 1 < too_much) {
        uint64_t middle = (fits + too_much) / 2;
        plan->usable_bytes = middle * MIB;
        *(segments_to_spare(plan, MAX_FILL_PERCENT) >= 0 ? &fits : &too_much) = middle;
    }
    plan->usable_bytes = fits * MIB;
}

int pool_plan(const struct pool_shape *shape, const uint64_t *drive_bytes, unsigned drive_count,
              struct pool_plan *plan, struct error *error)
{
    assert(shape->level >= RAID_0 && shape->level < ARRAY_COUNT(rules_of));
    *plan = (struct pool_plan){ .shape = *shape };
    int err = choose_spans(&plan->shape, drive_count, error);
    err = err ?: choose_width(&plan->shape, drive_count / plan->shape.spans, error);
    err = err ?: choose_strip(&plan->shape, error);
    if (err)
        return err;

    const struct level_rules *rules = &rules_of[shape->level];
    plan->parity_columns = rules->mirrored ? plan->shape.width - 1 : rules->parities;
    plan->data_columns = plan->shape.width - plan->parity_columns;
    plan->survives_drives = plan->parity_columns;
    for (unsigned i = 0; i < drive_count; i++) {
        if (drive_bytes[i] < 4 * DRIVE_RESERVED_BYTES || drive_bytes[i] > DRIVE_MAX_BYTES)
            return error_set(error, -EINVAL, "A drive of %s will not do. Use drives from %s to %s.",
                             units_size(drive_bytes[i]).text, units_size(DRIVE_MIN_BYTES).text,
                             units_size(DRIVE_MAX_BYTES).text);
        plan->raw_bytes += drive_bytes[i];
    }
    plan->nominal_bytes = capacity_of_spans(plan, drive_bytes, drive_count) * plan->data_columns;
    choose_extent(plan, drive_bytes, drive_count);
    choose_usable_size(plan);
    if (!plan->usable_bytes)
        return error_set(error, -ENOSPC, "These drives are too small for a pool. Use at least %s.",
                         units_size(DRIVE_MIN_BYTES).text);
    return 0;
}

struct pool_budget pool_budget(size_t memory_bytes)
{
    unsigned commits = memory_bytes < 128 * MIB ? 2 : 4;
    /* The stripes of the log, its bypass, the mover, the destager and checkpoints, and what else
     * does not scale. */
    size_t fixed_bytes = (2 * commits + 4) * 5 * MIB / 2 + 5 * MIB;
    size_t percent = (MAX(memory_bytes, POOL_MIN_MEMORY_BYTES) - fixed_bytes) / 100;
    return (struct pool_budget){
        .export_bytes = 28 * percent,
        .map_cache_bytes = 28 * percent,
        .map_table_bytes = 12 * percent,
        .cache_index_bytes = 20 * percent,
        .mover_bytes = 512 * KIB,
        .repair_bytes = 2 * MIB,
        .commits_in_flight = commits,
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
