#include "pool/plan.h"

#include "common/units.h"
#include "pool/catalog.h"
#include "raid/spread.h"

enum {
    DEFAULT_MAX_WIDTH = 16,
    WANTED_SEGMENTS = 1024,
    MAX_SEGMENTS = 65536,                  /* They are all in memory, and in each catalog. */
    MAX_GROWN_SEGMENTS = 4 * MAX_SEGMENTS, /* Extents keep their size when a pool grows. */
    /* The log's two, one each for the bypass, the destager and the mover, the mover's reserve, and
     * one for the cleaner to aim at. */
    WORKING_SEGMENTS = 5 + MOVER_RESERVE_SEGMENTS + 1,
    MAX_CACHE_SEGMENTS = 1024,
    MAX_FILL_PERCENT = CLEANABLE_PERCENT - 2,
    /* What cleaning costs rises steeply past this share of the nominal capacity. */
    USABLE_PERCENT = 81,
};
#define DEFAULT_STRIP_BYTES (256 * KIB)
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

bool level_is_mirrored(enum raid_level level)
{
    return rules_of[level].mirrored;
}

bool level_is_spanned(enum raid_level level)
{
    return rules_of[level].spanned;
}

unsigned level_min_width(enum raid_level level)
{
    return rules_of[level].min_width;
}

int plan_choose_spans(struct pool_shape *shape, unsigned drive_count, struct error *error)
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

unsigned plan_default_width(enum raid_level level, unsigned span_drives)
{
    return rules_of[level].mirrored ? span_drives : MIN(span_drives, DEFAULT_MAX_WIDTH);
}

static int choose_width(struct pool_shape *shape, unsigned span_drives, struct error *error)
{
    const struct level_rules *rules = &rules_of[shape->level];
    const char *level = level_name(shape->level);
    unsigned widest = MIN(span_drives, POOL_MAX_WIDTH);
    shape->width = shape->width ?: plan_default_width(shape->level, span_drives);
    if (rules->mirrored && span_drives > POOL_MAX_WIDTH)
        return error_set(error, -E2BIG,
                         "A mirror has at most %d drives. Use level 10, with more spans.",
                         POOL_MAX_WIDTH);
    if (rules->mirrored && shape->width != span_drives)
        return error_set(error, -EINVAL,
                         "Level %s keeps a copy on all %u drives of a mirror, so its width cannot "
                         "be %ju. Leave out --width.",
                         level, span_drives, (uintmax_t)shape->width);
    if (shape->width != widest && widest == rules->min_width)
        return error_set(error, -EINVAL,
                         "A width of %ju does not fit: with these drives, level %s takes a width "
                         "of %u.",
                         (uintmax_t)shape->width, level, widest);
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

int plan_choose_columns(struct pool_plan *plan, unsigned span_drives, struct error *error)
{
    int err = choose_width(&plan->shape, span_drives, error) ?: choose_strip(&plan->shape, error);
    if (err)
        return err;
    const struct level_rules *rules = &rules_of[plan->shape.level];
    plan->parity_columns = rules->mirrored ? plan->shape.width - 1 : rules->parities;
    plan->data_columns = plan->shape.width - plan->parity_columns;
    plan->survives_drives = plan->parity_columns;
    return 0;
}

typedef uint64_t stock_of_drive(const struct pool_plan *plan, const struct plan_drive *drive);

static uint64_t whole_mibs_of(const struct pool_plan *plan, const struct plan_drive *drive)
{
    return round_down(drive->size_bytes, MIB);
}

static uint64_t all_extents_of(const struct pool_plan *plan, const struct plan_drive *drive)
{
    struct layout layout = plan_layout(plan);
    return layout_extents_on(&layout, drive->size_bytes);
}

static uint64_t extents_of(const struct pool_plan *plan, const struct plan_drive *drive)
{
    uint64_t extents = all_extents_of(plan, drive);
    return extents - MIN(extents, drive->retired_extents);
}

/* Without `stock_of`, it gets no stocks. */
static void list_span(const struct pool_plan *plan, const struct plan_drives *drives, unsigned span,
                      stock_of_drive *stock_of, struct spread *spread)
{
    spread->count = 0;
    for (const struct plan_drive *drive = drives->items; drive < drives->items + drives->count;
         drive++) {
        if (drive->span != span)
            continue;
        spread->stocks[spread->count] = stock_of ? stock_of(plan, drive) : 0;
        spread->domains[spread->count++] = drive->domain;
    }
    spread_set_shape(spread, plan->shape.width, plan->parity_columns);
}

static uint64_t capacity_of_spans(const struct pool_plan *plan, const struct plan_drives *drives,
                                  stock_of_drive *stock_of)
{
    uint64_t capacity = 0;
    for (unsigned span = 0; span < plan->shape.spans; span++) {
        struct spread spread;
        list_span(plan, drives, span, stock_of, &spread);
        capacity += spread_capacity(&spread);
    }
    return capacity;
}

bool plan_find_exposed(const struct pool_plan *plan, const struct plan_drives *drives,
                       bool exposed[POOL_MAX_DRIVES])
{
    bool any = false;
    for (unsigned span = 0; span < plan->shape.spans; span++) {
        struct spread spread;
        list_span(plan, drives, span, NULL, &spread);
        for (unsigned i = 0; spread.limit > plan->parity_columns && spread.count >= spread.width &&
                             i < spread.count;
             i++)
            if (spread_count_in(&spread, spread.domains[i]) > plan->parity_columns)
                any = exposed[spread.domains[i]] = true;
    }
    return any;
}

bool plan_is_exposed(const struct pool_plan *plan, const struct plan_drives *drives)
{
    return plan_find_exposed(plan, drives, (bool[POOL_MAX_DRIVES]){ 0 });
}

static void choose_extent(struct pool_plan *plan, const struct plan_drives *drives)
{
    for (plan->extent_bytes = MIN_EXTENT_BYTES;; plan->extent_bytes *= 2) {
        uint64_t segments = capacity_of_spans(plan, drives, extents_of);
        bool could_double = segments >= 2 * WANTED_SEGMENTS &&
                            2 * plan->extent_bytes * plan->data_columns <= WANTED_MAX_SEGMENT_BYTES;
        if ((!could_double && segments <= MAX_SEGMENTS) ||
            plan->extent_bytes / BLOCK_BYTES == MAX_SEGMENT_ROWS)
            return;
    }
}

static uint64_t catalog_blocks(const struct pool_plan *plan)
{
    return catalog_max_blocks(plan, plan->segment_count + MAX_CACHE_SEGMENTS);
}

bool plan_has_too_many_segments(const struct pool_plan *plan)
{
    struct layout layout = plan_layout(plan);
    uint64_t rows = layout_trunk_geometry(&layout, 1).rows;
    return plan->segment_count > MAX_GROWN_SEGMENTS ||
           catalog_blocks(plan) > MIN((CATALOG_MAX_SEGMENTS - 1) * rows, CATALOG_MAX_BLOCKS);
}

/* Pages may take twice their room before they are gathered up. One checkpoint can then rewrite them
 * all before that is noticed, and the next one again before anything is freed. */
struct page_allowance plan_page_allowance(const struct pool_plan *plan, uint64_t usable_bytes)
{
    struct layout layout = plan_layout(plan);
    struct geometry leaf_geometry = layout_page_geometry(&layout);
    uint64_t leaves = usable_bytes / BLOCK_BYTES / (PAGE_ENTRIES / 2) + 1;
    uint64_t branches = leaves / (PAGE_ENTRIES / 2 - 1) + MAX_TREE_HEIGHT;
    uint64_t trunk =
        divide_up(4 * branches + 2 * catalog_blocks(plan), layout_trunk_geometry(&layout, 1).rows);
    return (struct page_allowance){ divide_up(4 * leaves, geometry_cells(&leaf_geometry)) + 3,
                                    (trunk + 2) * layout_trunk_spans(&layout) };
}

struct page_allowance plan_mask_allowance(const struct pool_plan *plan, uint64_t masks)
{
    struct page_allowance none = plan_page_allowance(plan, 0);
    struct page_allowance some = plan_page_allowance(plan, masks * BLOCK_BYTES);
    return (struct page_allowance){ some.leaves - none.leaves, some.trunk - none.trunk };
}

uint64_t plan_mask_segments(const struct pool_plan *plan, uint64_t masks)
{
    struct page_allowance allowance = plan_mask_allowance(plan, masks);
    return allowance.leaves + allowance.trunk;
}

/* How many segments are left over when `usable_bytes` fill them to `percent`. */
static int64_t segments_to_spare(const struct pool_plan *plan, uint64_t usable_bytes,
                                 unsigned percent)
{
    struct page_allowance pages = plan_page_allowance(plan, usable_bytes);
    uint64_t filled_bytes = plan->extent_bytes * plan->data_columns * percent / 100;
    return (int64_t)(plan->segment_count - WORKING_SEGMENTS - pages.leaves - pages.trunk -
                     divide_up(usable_bytes, filled_bytes));
}

uint64_t plan_slack_segments(const struct pool_plan *plan)
{
    return MAX(segments_to_spare(plan, plan->usable_bytes, CLEANABLE_PERCENT), 0);
}

uint64_t plan_usable_bytes(const struct pool_plan *plan, int64_t extra_segments)
{
    uint64_t fits = 0, too_much = plan->nominal_bytes / 100 * USABLE_PERCENT / MIB + 1;
    while (fits + 1 < too_much) {
        uint64_t middle = (fits + too_much) / 2;
        /* Retired extents come out of the cleaner's slack, for as long as there is any. */
        int64_t retired = (int64_t)plan->retired_segments;
        bool leaves_room =
            segments_to_spare(plan, middle * MIB, MAX_FILL_PERCENT) + retired >= extra_segments &&
            segments_to_spare(plan, middle * MIB, CLEANABLE_PERCENT) >= extra_segments;
        *(leaves_room ? &fits : &too_much) = middle;
    }
    return fits * MIB;
}

void plan_fit(struct pool_plan *plan, const struct plan_drives *drives)
{
    plan->raw_bytes = 0;
    for (unsigned i = 0; i < drives->count; i++)
        plan->raw_bytes += drives->items[i].size_bytes;
    plan->nominal_bytes = capacity_of_spans(plan, drives, whole_mibs_of) * plan->data_columns;
    plan->segment_count = capacity_of_spans(plan, drives, extents_of);
    plan->retired_segments = capacity_of_spans(plan, drives, all_extents_of) - plan->segment_count;
    plan->usable_bytes = plan_usable_bytes(plan, 0);
}

int plan_check_drive_size(uint64_t bytes, struct error *error)
{
    if (bytes < 4 * DRIVE_RESERVED_BYTES || bytes > DRIVE_MAX_BYTES)
        return error_set(error, -EINVAL, "A drive of %s will not do. Use drives from %s to %s.",
                         units_size(bytes).text, units_size(DRIVE_MIN_BYTES).text,
                         units_size(DRIVE_MAX_BYTES).text);
    return 0;
}

int pool_plan(const struct pool_shape *shape, const uint64_t *drive_bytes, const uint8_t *domains,
              unsigned drive_count, struct pool_plan *plan, struct error *error)
{
    assert(shape->level >= RAID_0 && shape->level < ARRAY_COUNT(rules_of));
    *plan = (struct pool_plan){ .shape = *shape };
    int err = plan_choose_spans(&plan->shape, drive_count, error);
    err = err ?: plan_choose_columns(plan, drive_count / plan->shape.spans, error);
    struct plan_drives drives = { drive_count };
    for (unsigned i = 0; i < drive_count && !err; i++) {
        drives.items[i] =
            (struct plan_drive){ drive_bytes[i], i / (drive_count / plan->shape.spans),
                                 .domain = domains ? domains[i] : i };
        err = plan_check_drive_size(drive_bytes[i], error);
    }
    if (err)
        return err;

    choose_extent(plan, &drives);
    plan_fit(plan, &drives);
    if (!plan->usable_bytes)
        return error_set(error, -ENOSPC, "These drives are too small for a pool. Use at least %s.",
                         units_size(DRIVE_MIN_BYTES).text);
    return 0;
}
