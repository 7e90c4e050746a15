#include "pool/reserves.h"

enum { TAKEOVER_SEGMENTS = 3 };

/* What masks, and segments of an earlier layout, add to the needs of this one. */
struct legacy {
    /* A segment of pages counts in full towards the allowance, but may hold or give back less. */
    double leaves, trunk;
    unsigned widest_columns;
};

static struct legacy survey_legacy(const struct raid *raid, const struct drive_set *set,
                                   const struct layout *layout)
{
    struct geometry leaf_geometry = layout_page_geometry(layout);
    double width = geometry_width(&layout->geometry), trunk_spans = layout_trunk_spans(layout);
    struct legacy legacy = { .widest_columns = layout->geometry.data_columns };
    raid_for_each_segment(segment, raid) {
        if (segment->kind == SEGMENT_COMMITS)
            legacy.widest_columns = MAX(legacy.widest_columns, segment->geometry.data_columns);
        if (!segment_holds_pages(segment))
            continue;
        double worth =
            placement_kept_share(set, segment) * geometry_width(&segment->geometry) / width;
        double room =
            (double)geometry_cells(&segment->geometry) / (double)geometry_cells(&leaf_geometry);
        if (segment->kind == SEGMENT_TRUNK)
            legacy.trunk += trunk_spans - MIN(worth, trunk_spans);
        else
            legacy.leaves += 1 - MIN(MIN(worth, room), 1);
    }
    return legacy;
}

static void grant(struct reserves *reserves, const struct pool_plan *plan, struct legacy legacy,
                  uint64_t bytes)
{
    struct page_allowance pages = plan_page_allowance(plan, bytes);
    reserves->leaves = (int64_t)(pages.leaves + (uint64_t)(legacy.leaves + 0.5));
    reserves->trunk = (int64_t)(pages.trunk + (uint64_t)(legacy.trunk + 0.5));
    reserves->granted_bytes = bytes;
}

struct reserves reserves_work_out(const struct raid *raid, const struct drive_set *set,
                                  const struct pool_plan *plan, uint64_t free_segments,
                                  uint64_t least_bytes, uint64_t masks)
{
    struct layout layout = plan_layout(plan);
    struct legacy legacy = survey_legacy(raid, set, &layout);
    struct page_allowance for_masks = plan_mask_allowance(plan, masks);
    legacy.leaves += (double)for_masks.leaves;
    legacy.trunk += (double)for_masks.trunk;
    int64_t extra = (int64_t)divide_up(legacy.widest_columns, plan->data_columns) - 1;
    int64_t slack = (int64_t)plan_slack_segments(plan);
    struct reserves reserves = { .mover = MOVER_RESERVE_SEGMENTS + extra,
                                 .limit_bytes = plan_usable_bytes(plan, extra) };
    /* A takeover opens a few segments at once, which a small pool has to allow for. */
    reserves.floor = reserves.mover + MIN(slack * 3 / 8 + TAKEOVER_SEGMENTS, slack / 2);
    reserves.target = reserves.floor + 1 + slack / 8;

    grant(&reserves, plan, legacy, reserves.limit_bytes);
    int64_t spare_at_limit = reserves_spare(&reserves, raid, plan, free_segments);
    uint64_t fits = MIN(divide_up(least_bytes, MIB), reserves.limit_bytes / MIB);
    for (uint64_t too_much = reserves.limit_bytes / MIB + 1; fits + 1 < too_much;) {
        uint64_t middle = (fits + too_much) / 2;
        grant(&reserves, plan, legacy, middle * MIB);
        int64_t spare = reserves_spare(&reserves, raid, plan, free_segments);
        *(spare >= reserves.mover ? &fits : &too_much) = middle;
    }
    grant(&reserves, plan, legacy, fits * MIB);
    reserves.ungranted_segments =
        reserves_spare(&reserves, raid, plan, free_segments) - spare_at_limit;
    if (!reserves.ungranted_segments)
        grant(&reserves, plan, legacy, reserves.limit_bytes);
    return reserves;
}

int64_t reserves_spare(const struct reserves *reserves, const struct raid *raid,
                       const struct pool_plan *plan, uint64_t free_segments)
{
    struct layout layout = plan_layout(plan);
    int64_t trunk_in_use = (int64_t)raid->trunk_segments * layout_trunk_spans(&layout);
    return (int64_t)free_segments - MAX(reserves->leaves - raid->leaf_segments, 0) -
           MAX(reserves->trunk - trunk_in_use, 0);
}
