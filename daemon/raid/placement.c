#include "raid/placement.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "raid/raid.h"
#include "raid/spread.h"

/* A span's seated drives, with the extents that each has for new segments. */
struct span {
    struct spread spread;
    uint8_t ids[POOL_MAX_DRIVES];
    uint64_t capacity;
    double free_share;
};

enum horizon { NOW, SOON };

static uint64_t free_on(const struct raid *raid, const struct seating *seating, unsigned id,
                        enum horizon horizon)
{
    const struct extent_stock *stocks = raid->placement.stocks, *own = &stocks[id];
    uint64_t count = own->free + seating->extents[id] - own->total, owed = 0;
    if (horizon == SOON)
        count += own->leaving_columns + own->vacated;
    for (unsigned i = 0; i < seating->unseated_count; i++) {
        const struct extent_stock *old = &stocks[seating->unseated[i]];
        if (seating->seats[seating->unseated[i]] == id)
            owed += old->columns - (horizon == SOON ? MIN(old->columns, old->leaving_columns) : 0);
    }
    return count - MIN(count, owed);
}

uint64_t placement_room_on(const struct raid *raid, unsigned id)
{
    const struct seating *seating = &raid->placement.seating;
    return seating->spans[id] == NO_SPAN ? 0 : free_on(raid, seating, id, NOW);
}

static void list_span(const struct seating *seating, unsigned number,
                      const struct geometry *geometry, struct span *span)
{
    struct spread *spread = &span->spread;
    spread->count = 0;
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++) {
        if (seating->spans[id] != number)
            continue;
        spread->domains[spread->count] = seating->domains[id];
        span->ids[spread->count++] = id;
    }
    spread_set_shape(spread, geometry_width(geometry), geometry->parity_columns);
}

static void survey(const struct raid *raid, const struct seating *seating, unsigned number,
                   const struct geometry *geometry, enum horizon horizon, struct span *span)
{
    uint64_t total = 0, unused = 0;
    list_span(seating, number, geometry, span);
    for (unsigned i = 0; i < span->spread.count; i++) {
        total += seating->extents[span->ids[i]];
        unused += span->spread.stocks[i] = free_on(raid, seating, span->ids[i], horizon);
    }
    span->capacity = spread_capacity(&span->spread);
    span->free_share = (double)unused / (double)MAX(total, 1);
}

static void survey_span(const struct raid *raid, unsigned number, enum horizon horizon,
                        struct span *span)
{
    survey(raid, &raid->placement.seating, number,
           number == CACHE_SPAN ? &raid->cache_geometry : &raid->layout.geometry, horizon, span);
}

static void recount_span(struct raid *raid, unsigned number)
{
    struct span span;
    survey_span(raid, number, NOW, &span);
    if (number == CACHE_SPAN) {
        raid->free_cache_segments = span.capacity;
        return;
    }
    raid->free_segments += span.capacity - raid->placement.span_capacities[number];
    raid->placement.span_capacities[number] = span.capacity;
}

static unsigned span_of_seat(const struct raid *raid, unsigned id)
{
    const struct seating *seating = &raid->placement.seating;
    return seating->seats[id] == NO_SEAT ? NO_SPAN : seating->spans[seating->seats[id]];
}

void placement_recount(struct raid *raid, unsigned id)
{
    if (span_of_seat(raid, id) != NO_SPAN)
        recount_span(raid, span_of_seat(raid, id));
}

/* Leaves the cache drives as they are. */
static void seat_drives(struct seating *seating, const struct drive_set *set,
                        const struct layout *layout)
{
    uint8_t by_slot[POOL_MAX_DRIVES];
    memset(by_slot, NO_SEAT, sizeof by_slot);
    drive_set_for_each(drive, set)
        if (drive_is_seated(drive))
            by_slot[drive->slot] = drive->id;

    seating->unseated_count = 0;
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++) {
        const struct drive *drive = set->drives[id];
        if (seating->spans[id] == CACHE_SPAN)
            continue;
        bool holds_data = drive && drive->role == DRIVE_DATA;
        seating->spans[id] = holds_data && drive_is_seated(drive) ? drive->span : NO_SPAN;
        seating->seats[id] = holds_data ? by_slot[drive->slot] : NO_SEAT;
        seating->extents[id] = holds_data ? layout_extents_on(layout, drive->size_bytes) : 0;
        seating->domains[id] = holds_data ? drive->domain.number : 0;
        if (seating->seats[id] != id && seating->seats[id] != NO_SEAT)
            seating->unseated[seating->unseated_count++] = id;
    }
}

static void find_rationed(struct seating *seating, const struct layout *layout)
{
    memset(seating->is_rationed, 0, sizeof seating->is_rationed);
    for (unsigned number = 0; number < layout->spans; number++) {
        struct span span;
        const struct spread *spread = &span.spread;
        list_span(seating, number, &layout->geometry, &span);
        for (unsigned i = 0; spread->limit < spread->width && i < spread->count; i++)
            seating->is_rationed[span.ids[i]] =
                spread_count_in(spread, spread->domains[i]) > spread->limit;
    }
}

static void extend_stock(struct extent_stock *stock, uint64_t extents)
{
    size_t had = divide_up(stock->total, 64), words = divide_up(extents, 64);
    stock->in_use = alloc_resize(stock->in_use, MAX(words, 1), sizeof *stock->in_use);
    memset(&stock->in_use[had], 0, (words - had) * sizeof *stock->in_use);
    stock->free += extents - stock->total;
    stock->total = extents;
}

void placement_set_layout(struct raid *raid, const struct layout *layout)
{
    struct placement *placement = &raid->placement;
    raid->layout = *layout;
    seat_drives(&placement->seating, raid->set, layout);
    find_rationed(&placement->seating, layout);
    drive_set_for_each(drive, raid->set) {
        struct extent_stock *stock = &placement->stocks[drive->id];
        if (drive->role != DRIVE_DATA)
            continue;
        if (!stock->in_use)
            *stock = (struct extent_stock){ .free = -(uint64_t)drive->retired_count,
                                            .first_block = DRIVE_RESERVED_BYTES / BLOCK_BYTES,
                                            .extent_rows = layout->geometry.rows };
        extend_stock(stock, placement->seating.extents[drive->id]);
    }
    raid->free_segments = 0;
    memset(placement->span_capacities, 0, sizeof placement->span_capacities);
    for (unsigned number = 0; number < layout->spans; number++)
        recount_span(raid, number);
}

void placement_stock_cache(struct raid *raid, const struct drive *drive, uint64_t offset,
                           uint64_t extents)
{
    struct placement *placement = &raid->placement;
    struct extent_stock *stock = &placement->stocks[drive->id];
    *stock = (struct extent_stock){ .first_block = offset / BLOCK_BYTES,
                                    .extent_rows = raid->cache_geometry.rows };
    extend_stock(stock, extents);
    placement->seating.spans[drive->id] = CACHE_SPAN;
    placement->seating.seats[drive->id] = drive->id;
    placement->seating.extents[drive->id] = extents;
    placement->seating.domains[drive->id] = drive->domain.number;
    recount_span(raid, CACHE_SPAN);
}

void placement_drop_stock(struct raid *raid, unsigned id)
{
    struct placement *placement = &raid->placement;
    assert(!placement->stocks[id].held);
    free(placement->stocks[id].in_use);
    placement->stocks[id] = (struct extent_stock){ 0 };
    placement->seating.spans[id] = NO_SPAN;
    placement->seating.seats[id] = NO_SEAT;
}

void placement_free(struct placement *placement)
{
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++)
        free(placement->stocks[id].in_use);
    for (struct link *link; (link = list_take_first(&placement->vacated));)
        free(link);
}

uint64_t placement_count_free(const struct raid *raid, const struct drive_set *set,
                              const struct layout *layout)
{
    struct seating seating = raid->placement.seating;
    seat_drives(&seating, set, layout);
    uint64_t count = 0;
    for (unsigned number = 0; number < layout->spans; number++) {
        struct span span;
        survey(raid, &seating, number, &layout->geometry, NOW, &span);
        count += span.capacity;
    }
    return count;
}

double placement_kept_share(const struct drive_set *set, const struct segment *segment)
{
    unsigned width = geometry_width(&segment->geometry), kept = 0;
    for (unsigned i = 0; i < width; i++) {
        const struct drive *drive = set->drives[segment->columns[i].drive_id];
        const struct drive *holder = drive->leaving ? drive_set_holder(set, drive->slot) : drive;
        kept += holder && drive_is_seated(holder);
    }
    return (double)kept / width;
}

static uint64_t extent_of(const struct raid *raid, struct column column)
{
    const struct extent_stock *stock = &raid->placement.stocks[column.drive_id];
    return (column.first_block - stock->first_block) / stock->extent_rows;
}

static bool is_in_use(const struct extent_stock *stock, uint64_t extent)
{
    return stock->in_use[extent / 64] >> extent % 64 & 1;
}

static bool is_retired(const struct drive *drive, uint64_t extent)
{
    for (unsigned i = 0; i < drive->retired_count; i++)
        if (drive->retired[i] == extent)
            return true;
    return false;
}

bool placement_is_retired(const struct raid *raid, struct column column)
{
    const struct drive *drive = raid->set->drives[column.drive_id];
    return drive->retired_count && is_retired(drive, extent_of(raid, column));
}

bool placement_extent_at(const struct raid *raid, const struct drive *drive, uint64_t offset,
                         uint32_t *extent)
{
    const struct extent_stock *stock = &raid->placement.stocks[drive->id];
    if (drive->role != DRIVE_DATA || !stock->total || offset / BLOCK_BYTES < stock->first_block)
        return false;
    *extent = extent_of(raid, (struct column){ offset / BLOCK_BYTES, drive->id });
    return *extent < stock->total;
}

void placement_retire(struct raid *raid, struct drive *drive, uint32_t extent)
{
    struct extent_stock *stock = &raid->placement.stocks[drive->id];
    drive->retired[drive->retired_count++] = extent;
    stock->free -= !is_in_use(stock, extent);
    placement_recount(raid, drive->id);
}

/* False if it was so already. */
static bool flip(struct raid *raid, struct column column, bool in_use)
{
    struct extent_stock *stock = &raid->placement.stocks[column.drive_id];
    uint64_t extent = extent_of(raid, column);
    if (is_in_use(stock, extent) == in_use)
        return false;
    stock->in_use[extent / 64] ^= UINT64_C(1) << extent % 64;
    stock->held += in_use ? 1 : -1;
    if (!placement_is_retired(raid, column))
        stock->free += in_use ? -1 : 1;
    return true;
}

void placement_mark_extent(struct raid *raid, struct column column, bool in_use)
{
    flip(raid, column, in_use);
    placement_recount(raid, column.drive_id);
}

void placement_mark(struct raid *raid, const struct segment *segment, bool in_use)
{
    unsigned width = geometry_width(&segment->geometry);
    for (unsigned i = 0; i < width; i++)
        if (flip(raid, segment->columns[i], in_use)) /* Or it is the second half of an extent. */
            raid->placement.stocks[segment->columns[i].drive_id].columns += in_use ? 1 : -1;
    for (unsigned i = 0, last = NO_SPAN; i < width; i++) {
        unsigned number = span_of_seat(raid, segment->columns[i].drive_id);
        if (number != last && number != NO_SPAN)
            recount_span(raid, last = number);
    }
}

bool placement_is_free(const struct raid *raid, struct column column, uint32_t rows)
{
    if (column.drive_id >= POOL_MAX_DRIVES)
        return false;
    const struct extent_stock *stock = &raid->placement.stocks[column.drive_id];
    return rows && rows <= stock->extent_rows && column.first_block >= stock->first_block &&
           (column.first_block - stock->first_block) % stock->extent_rows + rows <=
               stock->extent_rows &&
           extent_of(raid, column) < stock->total && !is_in_use(stock, extent_of(raid, column));
}

bool placement_is_crowded(const struct raid *raid, const struct segment *segment, unsigned column)
{
    const struct seating *seating = &raid->placement.seating;
    unsigned id = segment->columns[column].drive_id, staying = 0;
    if (!seating->is_rationed[id])
        return false;
    for (unsigned i = 0; i < column; i++) {
        unsigned other = segment->columns[i].drive_id;
        staying +=
            seating->spans[other] != NO_SPAN && seating->domains[other] == seating->domains[id];
    }
    return staying >= segment->geometry.parity_columns;
}

/* NO_SPAN if no other has room. */
static unsigned emptiest_span(const struct raid *raid, unsigned except)
{
    unsigned emptiest = NO_SPAN;
    double free_share = 0;
    for (unsigned number = 0; number < raid->layout.spans; number++) {
        struct span span;
        survey_span(raid, number, NOW, &span);
        if (number != except && span.capacity && span.free_share > free_share) {
            emptiest = number;
            free_share = span.free_share;
        }
    }
    return emptiest;
}

/* Drives fill in proportion, and absent ones are passed over, unless that would strand space.
 * Gives the ids of the drives, and how many they are. */
static unsigned choose_drives(const struct raid *raid, unsigned number, unsigned *chosen)
{
    struct span span;
    survey_span(raid, number, NOW, &span);
    assert(span.capacity);

    struct spread trial = span.spread;
    double rank[POOL_MAX_DRIVES] = { 0 };
    for (unsigned i = 0; i < trial.count; i++)
        rank[i] = (raid->set->drives[span.ids[i]]->state == DRIVE_ONLINE) +
                  (double)trial.stocks[i] / (double)raid->placement.stocks[span.ids[i]].total;
    spread_take_best(&trial, rank, chosen);
    if (spread_capacity(&trial) + 1 != span.capacity)
        spread_take_thriftily(&span.spread, chosen);
    for (unsigned place = 0; place < trial.width; place++)
        chosen[place] = span.ids[chosen[place]];
    return trial.width;
}

static uint64_t next_free_extent(const struct extent_stock *stock, uint64_t extent)
{
    while (extent < stock->total && is_in_use(stock, extent))
        extent += stock->in_use[extent / 64] == UINT64_MAX ? 64 - extent % 64 : 1;
    return extent;
}

/* Another host's late writes are aimed at the lowest free extents, and at whole rows. A pick by
 * chance from the upper half seldom meets one, and then on a single drive, which parity mends. */
static uint64_t extents_to_pass_over(const struct extent_stock *stock, const struct drive *drive)
{
    if (!late_writes_are_suspected(drive) || !stock->free)
        return 0;
    return stock->free / 2 + loop_random() % (stock->free - stock->free / 2);
}

/* The lowest is the fast end of a disk, and the part of a sparse file that is already there. But
 * where a late write may land, ours would wait. */
struct column placement_choose_extent(const struct raid *raid, const struct drive *drive)
{
    const struct extent_stock *stock = &raid->placement.stocks[drive->id];
    struct column best = { .drive_id = drive->id };
    uint64_t best_ns = NEVER, seen = 0, passed_over = extents_to_pass_over(stock, drive);
    for (uint64_t extent = 0; (best_ns || seen <= passed_over) &&
                              (extent = next_free_extent(stock, extent)) < stock->total;
         extent++) {
        if (is_retired(drive, extent))
            continue;
        uint64_t block = stock->first_block + extent * stock->extent_rows;
        uint64_t clear_ns = late_writes_end_ns(drive, block * BLOCK_BYTES,
                                               (uint64_t)stock->extent_rows * BLOCK_BYTES);
        if (clear_ns < best_ns || !clear_ns) {
            best.first_block = block;
            best_ns = clear_ns;
        }
        seen++;
    }
    assert(best_ns != NEVER);
    return best;
}

static unsigned choose_in_span(const struct raid *raid, unsigned number, struct column *columns)
{
    unsigned chosen[POOL_MAX_WIDTH], width = choose_drives(raid, number, chosen);
    /* Turning them by chance spreads parity and headers, whatever the order of allocation. */
    uint64_t turn = loop_random() >> 1;
    for (unsigned i = 0; i < width; i++)
        columns[i] = placement_choose_extent(raid, raid->set->drives[chosen[(turn + i) % width]]);
    return width;
}

unsigned placement_choose(const struct raid *raid, enum segment_kind kind, struct column *columns)
{
    unsigned first = kind == SEGMENT_CACHE ? CACHE_SPAN : emptiest_span(raid, NO_SPAN);
    unsigned count = choose_in_span(raid, first, columns);
    unsigned second = kind == SEGMENT_TRUNK && layout_trunk_spans(&raid->layout) > 1
                          ? emptiest_span(raid, first)
                          : NO_SPAN;
    return second == NO_SPAN ? count : count + choose_in_span(raid, second, &columns[count]);
}

void placement_note_leaving(struct raid *raid, const struct segment *segment)
{
    for (unsigned i = 0; i < geometry_width(&segment->geometry); i++)
        raid->placement.stocks[segment->columns[i].drive_id].leaving_columns +=
            !placement_is_retired(raid, segment->columns[i]);
}

void placement_forget_leaving(struct raid *raid)
{
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++)
        raid->placement.stocks[id].leaving_columns = 0;
}

void placement_foresee(const struct raid *raid, struct prospect *prospect)
{
    const struct seating *seating = &raid->placement.seating;
    *prospect = (struct prospect){ 0 };
    for (unsigned number = 0; number < raid->layout.spans; number++) {
        struct span span;
        survey_span(raid, number, SOON, &span);
        prospect->free_segments += span.capacity;
        if (span.spread.count < span.spread.width)
            continue;
        struct stock_value values[POOL_MAX_DRIVES];
        spread_appraise(&span.spread, values);
        for (unsigned i = 0; i < span.spread.count; i++) {
            prospect->worth[span.ids[i]] = values[i].worth;
            prospect->has_surplus[span.ids[i]] = values[i].is_surplus;
        }
    }
    for (unsigned i = 0; i < seating->unseated_count; i++)
        prospect->worth[seating->unseated[i]] =
            prospect->worth[seating->seats[seating->unseated[i]]];
}
