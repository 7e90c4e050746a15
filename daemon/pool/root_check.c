#include "pool/root_check.h"

#include "common/names.h"
#include "pool/plan.h"
#include "raid/layout.h"
#include "raid/parity.h"

/* No count gets there, so none wraps round or passes for NEVER. */
#define MAX_COUNT (UINT64_C(1) << 62)
#define MAX_POOL_BYTES (POOL_MAX_DRIVES * DRIVE_MAX_BYTES)

static bool is_power_of_two_in(uint64_t value, uint64_t least, uint64_t most)
{
    return value >= least && value <= most && !(value & (value - 1));
}

static bool shape_is_sound(uint64_t level, uint64_t spans, uint64_t width, uint64_t strip_bytes)
{
    return level >= RAID_0 && level <= RAID_60 && spans && spans <= POOL_MAX_DATA_DRIVES && width &&
           width <= POOL_MAX_WIDTH &&
           is_power_of_two_in(strip_bytes, STRIP_MIN_BYTES, STRIP_MAX_BYTES);
}

static bool plan_is_sound(const struct stored_plan *plan)
{
    uint64_t width = (uint64_t)plan->data_columns + plan->parity_columns;
    return shape_is_sound(plan->level, plan->spans, width, plan->strip_bytes) &&
           plan->working_width > plan->parity_columns && plan->working_width <= width &&
           parity_suits(plan->data_columns, plan->parity_columns) &&
           plan->former_tolerance < POOL_MAX_WIDTH &&
           is_power_of_two_in(plan->extent_bytes, MIN_EXTENT_BYTES,
                              (uint64_t)MAX_SEGMENT_ROWS * BLOCK_BYTES) &&
           plan->segment_count <= MAX_SEGMENT_ID && plan->raw_bytes <= MAX_POOL_BYTES &&
           plan->nominal_bytes <= MAX_POOL_BYTES && plan->usable_bytes <= MAX_POOL_BYTES &&
           plan->granted_bytes <= MAX_POOL_BYTES;
}

static bool upkeep_is_sound(const struct stored_upkeep *upkeep)
{
    for (unsigned kind = 0; kind < TASK_KINDS; kind++)
        if (upkeep->tasks[kind].state > TASK_CANCELLED)
            return false;
    return upkeep->share_percent <= 100 && upkeep->discards <= 1 &&
           upkeep->scrub_days <= MAX_SCRUB_DAYS && upkeep->reshape_cause <= RESHAPE_REMOVAL &&
           (upkeep->reshape_cause == RESHAPE_FOR_GOOD ||
            shape_is_sound(upkeep->former_level, upkeep->former_spans, upkeep->former_width,
                           upkeep->former_strip_bytes));
}

static bool checkpoint_is_sound(const struct stored_checkpoint *checkpoint)
{
    return checkpoint->log_sequence < MAX_COUNT && checkpoint->resumed_sequence < MAX_COUNT &&
           (!checkpoint->log_segment.id || checkpoint->log_row <= checkpoint->log_segment.rows);
}

static bool is_span(unsigned span)
{
    return span < POOL_MAX_DATA_DRIVES || span == NO_SPAN;
}

static bool retired_are_sound(const struct stored_member *member, uint64_t extent_bytes)
{
    struct layout layout = { .geometry.rows = extent_bytes / BLOCK_BYTES };
    if (member->retired_count > MAX_RETIRED_EXTENTS)
        return false;
    for (unsigned i = 0; i < member->retired_count; i++) {
        if (member->retired[i] >= layout_extents_on(&layout, member->size_bytes))
            return false;
        for (unsigned earlier = 0; earlier < i; earlier++)
            if (member->retired[earlier] == member->retired[i])
                return false;
    }
    return true;
}

static bool member_is_sound(const struct stored_member *member, const struct stored_plan *plan)
{
    if (member->role == DRIVE_DATA &&
        (member->size_bytes > DRIVE_MAX_BYTES || !is_span(member->span) ||
         !is_span(member->former_span) || (!member->leaving && member->span >= plan->spans)))
        return false;
    /* These would be looked for in a formation, which has no cache drives. */
    if (member->role == DRIVE_CACHE && (member->shunned || member->displaced))
        return false;
    return member->id < POOL_MAX_DRIVES && member->slot < POOL_MAX_DRIVES &&
           member->role >= DRIVE_DATA && member->role <= DRIVE_SPARE &&
           (!member->writes_back || (member->role == DRIVE_CACHE && member->span == CACHE_SPAN)) &&
           member->trouble <= TROUBLE_DIVERGED && member->size_bytes >= 2 * DRIVE_RESERVED_BYTES &&
           member->size_bytes <= INT64_MAX && !member->path[DRIVE_PATH_MAX_BYTES] &&
           !member->serial[DRIVE_SERIAL_MAX_BYTES] && !member->domain[NAME_MAX_BYTES] &&
           member->domain_number < POOL_MAX_DRIVES && member->covered <= 1 &&
           retired_are_sound(member, plan->extent_bytes);
}

static bool members_are_sound(const struct root *root)
{
    bool slot_is_held[POOL_MAX_DRIVES] = { 0 };
    unsigned holders = 0;
    for (unsigned i = 0; i < root->member_count; i++) {
        const struct stored_member *member = &root->members[i];
        if (!member_is_sound(member, &root->plan) || (i && member->id <= member[-1].id))
            return false;
        if (member->role != DRIVE_DATA || member->leaving)
            continue;
        if (slot_is_held[member->slot] || ++holders > POOL_MAX_DATA_DRIVES)
            return false;
        slot_is_held[member->slot] = true;
    }
    return true;
}

bool root_is_sound(const struct root_head *head)
{
    const struct root *root = (const struct root *)head;
    return head->length >= root_length(0) && root->member_count &&
           root->member_count <= POOL_MAX_DRIVES &&
           head->length == root_length(root->member_count) && head->epoch < MAX_COUNT &&
           head->promised_epoch < MAX_COUNT && head->generation < MAX_COUNT &&
           root->clock < MAX_COUNT && !root->name[NAME_MAX_BYTES] &&
           !root->owner.name[NAME_MAX_BYTES] &&
           !name_check("pool", root->name, &(struct error){ 0 }) &&
           root->cache.copies <= POOL_MAX_CACHE_DRIVES && plan_is_sound(&root->plan) &&
           upkeep_is_sound(&root->upkeep) && checkpoint_is_sound(&root->checkpoint) &&
           members_are_sound(root);
}
