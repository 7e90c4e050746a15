#include "pool/root.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/domain.h"
#include "pool/root_check.h"
#include "raid/raid.h"

static_assert(sizeof(struct root) <= ROOT_MAX_BYTES, "a root of the most drives fits its slots");

struct root *root_create(void)
{
    size_t length = root_length(POOL_MAX_DRIVES);
    return memset(alloc_blocks(length / BLOCK_BYTES), 0, length);
}

struct root *root_parse(const struct root_head *head)
{
    return root_is_sound(head) ? memcpy(root_create(), head, head->length) : NULL;
}

void root_set_plan(struct root *root, const struct pool_plan *plan)
{
    root->plan = (struct stored_plan){
        .level = plan->shape.level,
        .spans = plan->shape.spans,
        .data_columns = plan->data_columns,
        .parity_columns = plan->parity_columns,
        .strip_bytes = plan->shape.strip_bytes,
        .extent_bytes = plan->extent_bytes,
        .segment_count = plan->segment_count,
        .raw_bytes = plan->raw_bytes,
        .nominal_bytes = plan->nominal_bytes,
        .usable_bytes = plan->usable_bytes,
        .granted_bytes = plan->usable_bytes,
        .working_width = plan->shape.width,
    };
}

struct pool_plan root_plan(const struct root *root)
{
    const struct stored_plan *plan = &root->plan;
    return (struct pool_plan){
        .shape = { plan->level, plan->strip_bytes, plan->data_columns + plan->parity_columns,
                   plan->spans },
        .data_columns = plan->data_columns,
        .parity_columns = plan->parity_columns,
        .survives_drives = plan->parity_columns,
        .extent_bytes = plan->extent_bytes,
        .segment_count = plan->segment_count,
        .raw_bytes = plan->raw_bytes,
        .nominal_bytes = plan->nominal_bytes,
        .usable_bytes = plan->usable_bytes,
    };
}

void root_set_members(struct root *root, const struct drive_set *set)
{
    memset(root->members, 0, root->member_count * sizeof *root->members);
    root->member_count = 0;
    drive_set_for_each(drive, set) {
        struct stored_member *member = &root->members[root->member_count++];
        *member = (struct stored_member){
            .tag = drive->tag,
            .size_bytes = drive->size_bytes,
            .missed_from = drive->missed_from,
            .missed_until = drive->missed_until,
            .id = drive->id,
            .span = drive->span,
            .role = drive->role,
            .online = drive->state == DRIVE_ONLINE,
            .writes_back = drive->writes_back,
            .leaving = drive->leaving,
            .slot = drive->slot,
            .former_span = drive->former_span,
            .trouble = drive->trouble,
            .barred = drive->barred,
            .strikes = drive->strikes,
            .vacant = drive->vacant,
            .shunned = drive->shunned,
            .displaced = drive->displaced,
            .retired_count = drive->retired_count,
            .domain_number = drive->domain.number,
            .covered = drive->domain.is_covered,
        };
        memcpy(member->retired, drive->retired, sizeof member->retired);
        memcpy(member->serial, drive->serial, strlen(drive->serial));
        memcpy(member->path, drive->path, strlen(drive->path));
        if (drive->domain.is_given)
            memcpy(member->domain, drive->domain.name, strlen(drive->domain.name));
    }
    root->clock = set->clock;
    root->plan.former_tolerance = set->former_tolerance;
    root->head.length = root_length(root->member_count);
}

const struct stored_member *root_find_member(const struct root *root,
                                             const struct drive_label *label)
{
    for (unsigned i = 0; i < root->member_count; i++)
        if (root->members[i].id == label->drive_id && root->members[i].tag == label->drive_tag)
            return &root->members[i];
    return NULL;
}

void root_load_members(const struct root *root, struct drive_set *set)
{
    set->clock = root->clock + 1;
    set->tolerance = root->plan.parity_columns;
    set->former_tolerance = root->plan.former_tolerance;
    set->cache_tolerance = MAX(root->cache.copies, 1) - 1;
    for (unsigned i = 0; i < root->member_count; i++) {
        const struct stored_member *member = &root->members[i];
        struct drive *drive = drive_set_add(set, member->id, member->role);
        drive->tag = member->tag;
        drive->size_bytes = member->size_bytes;
        drive->missed_from = member->missed_from;
        drive->missed_until = member->missed_until;
        drive->span = member->span;
        drive->writes_back = member->writes_back;
        drive->leaving = member->leaving;
        drive->slot = member->slot;
        drive->former_span = member->former_span;
        drive->barred = member->barred;
        drive->state = member->barred ? DRIVE_FAILED : DRIVE_MISSING;
        drive->trouble = member->barred ? member->trouble : TROUBLE_NONE;
        drive->strikes = member->strikes;
        drive->out_since_ns = loop_now_ns();
        drive->vacant = member->vacant;
        drive->shunned = member->shunned;
        drive->displaced = member->displaced;
        drive->retired_count = member->retired_count;
        memcpy(drive->retired, member->retired, sizeof drive->retired);
        memcpy(drive->serial, member->serial, sizeof drive->serial);
        memcpy(drive->path, member->path, sizeof drive->path);
        domain_name(drive, member->domain);
        drive->domain.number = member->domain_number;
        drive->domain.is_covered = member->covered;
    }
}

static bool is_ancestor(const struct root *older, const struct root *newer)
{
    for (unsigned i = 0; i < HISTORY_EPOCHS; i++)
        if (newer->history[i].tag == older->epoch_tag)
            return older->head.generation <= newer->history[i].last_generation;
    return newer->epoch_tag == older->epoch_tag;
}

static bool share_a_drive(const struct root *first, const struct root *second)
{
    for (const struct stored_member *a = first->members; a < first->members + first->member_count;
         a++)
        for (unsigned i = 0; a->online && a->role == DRIVE_DATA && i < second->member_count; i++)
            if (second->members[i].online && second->members[i].tag == a->tag)
                return true;
    return false;
}

bool roots_have_diverged(const struct root *older, const struct root *newer)
{
    /* A drive that both count as online has seen both. If it did not pass the older one on, then
     * that was never written in full, and nothing was promised on the strength of it. */
    return !is_ancestor(older, newer) && !share_a_drive(older, newer);
}

struct storing {
    const struct root *root;
    enum drive_role role;
};

static int WAITS store_on_drive(struct drive *drive, void *argument)
{
    const struct storing *storing = argument;
    if (drive->role != storing->role)
        return 0;
    int err = root_write(drive, &storing->root->head) ?: drive_flush(drive);
    return err == -ENOSPC && drive_is_vital(drive) ? err : 0;
}

int WAITS root_store(const struct root *root, struct drive_set *set, enum drive_role role)
{
    return drive_set_apply(set, store_on_drive, &(struct storing){ root, role });
}
