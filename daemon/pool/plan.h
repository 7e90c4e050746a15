/* How a pool's segments are shared out. */
#pragma once

#include "pool/pool.h"
#include "raid/raid.h"

#define MIN_EXTENT_BYTES (512 * KIB)

/* The mover can always count on this many free segments. */
enum { MOVER_RESERVE_SEGMENTS = 4 };

/* A segment fuller than this is not worth cleaning: headers would eat the gain. The usable size
 * leaves the average below it, so a pool that is out of segments always has one that is. */
enum { CLEANABLE_PERCENT = 94 };

struct layout plan_layout(const struct pool_plan *plan);

bool level_is_mirrored(enum raid_level level);
bool level_is_spanned(enum raid_level level);
unsigned level_min_width(enum raid_level level);
unsigned plan_default_width(enum raid_level level, unsigned span_drives);

/* The steps of pool_plan, for a pool that changes. Each fills in what is zero, or says why not.
 * `span_drives` are those of the smallest span. */
int plan_choose_spans(struct pool_shape *shape, unsigned drive_count, struct error *error);
int plan_choose_columns(struct pool_plan *plan, unsigned span_drives, struct error *error);
int plan_check_drive_size(uint64_t bytes, struct error *error);

struct plan_drives {
    unsigned count;
    struct plan_drive {
        uint64_t size_bytes;
        unsigned span, retired_extents, domain;
    } items[POOL_MAX_DATA_DRIVES];
};

/* Works out the sizes of a plan that has its shape, its columns and its extent. */
void plan_fit(struct pool_plan *plan, const struct plan_drives *drives);

/* Marks, by number, the domains in which a new segment could get more columns than it has parities.
 * True if there are any. */
bool plan_find_exposed(const struct pool_plan *plan, const struct plan_drives *drives,
                       bool exposed[POOL_MAX_DRIVES]);
bool plan_is_exposed(const struct pool_plan *plan, const struct plan_drives *drives);

/* The usable size, if so many more segments have to stay free. */
uint64_t plan_usable_bytes(const struct pool_plan *plan, int64_t extra_segments);

/* True if the catalog could not list them all. */
bool plan_has_too_many_segments(const struct pool_plan *plan);

/* Segments set aside for the map and the catalog, at their worst. */
struct page_allowance {
    uint64_t leaves, trunk;
};

struct page_allowance plan_page_allowance(const struct pool_plan *plan, uint64_t usable_bytes);

/* What masks add to that: they are entries without a block. */
struct page_allowance plan_mask_allowance(const struct pool_plan *plan, uint64_t masks);
uint64_t plan_mask_segments(const struct pool_plan *plan, uint64_t masks);

/* Segments that could be free in a full pool, beyond the mover's reserve. */
uint64_t plan_slack_segments(const struct pool_plan *plan);
