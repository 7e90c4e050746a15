#include "tests/sim/mechanic.h"

#include <inttypes.h>

#include "pool/internal.h"

#define TINY_VOLUME_BYTES (768 * KIB)
#define LONGEST_TASK_NS (400 * SECOND_NS)

void WAITS mechanic_set_up(struct rig *rig, unsigned blanks, unsigned percent_full)
{
    rig_add_blanks(rig, blanks);
    rig->options.timeouts = POOL_DEFAULT_TIMEOUTS;
    rig->options.budget.mend_bytes = 512 * KIB << below(4);
    rig_format(rig);
    uint64_t bytes =
        round_down(rig->plan.usable_bytes * percent_full / 100, BLOCK_BYTES) ?: TINY_VOLUME_BYTES;
    admin_create(&rig->slots[0], bytes, true);
    host_fill(&rig->slots[0], 0, bytes);
}

struct rig *WAITS mechanic_create_rig(struct pool_shape shape, unsigned drives)
{
    struct rig *rig;
    while ((rig = rig_create(RAID_1, RIG_SMALL))->member_count > drives)
        rig_destroy(rig);
    rig_add_blanks(rig, drives - rig->member_count);
    rig->blank_count = 0;
    rig->shape = shape;
    return rig;
}

struct rig *WAITS mechanic_start(enum raid_level level, unsigned blanks, unsigned percent_full)
{
    struct rig *rig = rig_create(level, RIG_SMALL);
    mechanic_set_up(rig, blanks, percent_full);
    return rig;
}

static struct member *pick(struct rig *rig,
                           bool (*is_wanted)(const struct member *, const struct drive *))
{
    for (unsigned i = 0, first = below(rig->member_count); i < rig->member_count; i++) {
        struct member *member = &rig->members[(first + i) % rig->member_count];
        if (is_wanted(member, rig_drive(rig, member)))
            return member;
    }
    return NULL;
}

static bool is_data(const struct member *member, const struct drive *drive)
{
    return drive && drive->role == DRIVE_DATA && !drive->leaving;
}

static bool is_blank(const struct member *member, const struct drive *drive)
{
    return !drive && !member->drive->open_handles;
}

static bool is_spare(const struct member *member, const struct drive *drive)
{
    return drive && drive->role == DRIVE_SPARE;
}

static bool is_away(const struct member *member, const struct drive *drive)
{
    return drive && drive->state != DRIVE_ONLINE && !member->drive->handle;
}

struct member *mechanic_pick_member(struct rig *rig)
{
    return pick(rig, is_data);
}

struct member *mechanic_pick_blank(struct rig *rig)
{
    return pick(rig, is_blank);
}

static struct device *open_blank(struct member *blank)
{
    trial_trace("%s is put in", blank->drive->path);
    blank->drive->faults = (struct sim_faults){ 0 };
    blank->absent = blank->troubled = blank->behind = false;
    return sim_drive_open(blank->drive);
}

static bool may_begin(struct rig *rig)
{
    if (!rig->pool || !rig_is_sound(rig))
        return false;
    *rig->error.text = 0;
    return true;
}

static int conclude(struct rig *rig, int err, enum event success)
{
    trial_progress();
    trial_trace("the change gave: %s", err ? rig->error.text : "ok");
    trial_count(!rig_is_sound(rig) ? CUT_CHANGES : err ? REFUSED_CHANGES : success, 1);
    EXPECT(!err || *rig->error.text, "a change gave %d, and no reason", err);
    rig_review_drives(rig);
    return rig_is_sound(rig) ? err : -EIO;
}

int WAITS mechanic_grow(struct rig *rig, unsigned count)
{
    if (!may_begin(rig))
        return -EIO;
    struct device *devices[RIG_MAX_DRIVES];
    unsigned found = 0;
    for (struct member *blank; found < count && (blank = mechanic_pick_blank(rig));)
        devices[found++] = open_blank(blank);
    trial_trace("grow by %u", found);
    return conclude(rig, pool_grow(rig->pool, devices, found, &rig->error), RESHAPES);
}

int WAITS mechanic_add_spare(struct rig *rig, struct member *blank)
{
    if (!may_begin(rig) || !blank)
        return -EIO;
    trial_trace("add a spare");
    struct device *device = open_blank(blank);
    return conclude(rig, pool_add_spares(rig->pool, &device, 1, &rig->error), REQUESTS);
}

int WAITS mechanic_replace(struct rig *rig, struct member *old, struct member *blank)
{
    if (!may_begin(rig))
        return -EIO;
    trial_trace("replace %s", old->drive->path);
    int err = pool_replace_drive(rig->pool, rig_drive(rig, old)->id,
                                 blank ? open_blank(blank) : NULL, &rig->error);
    return conclude(rig, err, REPLACEMENTS);
}

int WAITS mechanic_remove(struct rig *rig, struct member *member)
{
    if (!may_begin(rig))
        return -EIO;
    const struct drive *first = rig_drive(rig, member);
    unsigned ids[RIG_MAX_DRIVES], count = 0;
    drive_set_for_each(drive, &rig->pool->set)
        if (drive == first || (rig->plan.shape.level == RAID_10 && is_data(NULL, drive) &&
                               drive->span == first->span))
            ids[count++] = drive->id;
    trial_trace("remove %s, and %u more", first->path, count - 1);
    return conclude(rig, pool_remove_drives(rig->pool, ids, count, &rig->error), RESHAPES);
}

int WAITS mechanic_migrate(struct rig *rig, struct pool_shape shape)
{
    if (!may_begin(rig))
        return -EIO;
    trial_trace("migrate to level %s, width %" PRIu64 ", strip %" PRIu64,
                shape.level ? level_name(shape.level) : "as it is", shape.width, shape.strip_bytes);
    struct pool_plan plan;
    return conclude(rig, pool_migrate(rig->pool, &shape, false, &plan, NULL, &rig->error),
                    RESHAPES);
}

struct pool_shape mechanic_any_shape(struct rig *rig, enum raid_level level)
{
    return (struct pool_shape){
        .level = level,
        .strip_bytes = one_in(2) ? STRIP_MIN_BYTES << below(9) : 0,
        .width = one_in(3) ? between(level_min_width(level), level_min_width(level) + 2) : 0,
    };
}

/* The engine may not know yet, or may never. */
static bool is_a_risk(const struct member *member, const struct drive *drive)
{
    const struct sim_faults *faults = &member->drive->faults;
    return drive && (member->deceitful || !member->drive->handle || faults->write_errors ||
                     faults->flush_errors || faults->bad_until ||
                     (faults->hung_until_ns && faults->hung_until_ns + SECOND_NS > loop_now_ns()));
}

static bool is_unknown_risk(const struct member *member, const struct drive *drive)
{
    return is_a_risk(member, drive) && (drive->state == DRIVE_ONLINE || member->deceitful);
}

bool mechanic_may_lose(struct rig *rig, const struct member *candidate)
{
    const struct pool *pool = rig->pool;
    if (!pool || !rig_is_sound(rig) || rig->closing || rig->shape_is_changing ||
        pool->space.reforming || !rig_drive(rig, candidate))
        return false;
    rig_review_drives(rig);
    bool out[POOL_MAX_DRIVES] = { 0 };
    for_each_member(member, rig) {
        const struct drive *drive = rig_drive(rig, member);
        /* It may be counted on at any moment. */
        if (drive && member->deceitful && !drive_is_vital(drive))
            return false;
        if (drive)
            out[drive->id] = member == candidate || is_a_risk(member, drive) ||
                             (member->behind && pool->root_mutex.held);
    }
    return drive_set_can_spare(&pool->set, out);
}

unsigned mechanic_lose_most(struct rig *rig)
{
    unsigned count = 0;
    for (unsigned i = 0, first = below(rig->member_count); i < rig->member_count; i++) {
        struct member *member = &rig->members[(first + i) % rig->member_count];
        if (member->drive->handle && mechanic_may_lose(rig, member)) {
            count += rig_drive(rig, member)->role == DRIVE_DATA;
            faults_remove(member);
        }
    }
    return count;
}

static void strike(struct rig *rig, bool deceit)
{
    struct member *member = &rig->members[below(rig->member_count)];
    struct sim_faults *faults = &member->drive->faults;
    if (!mechanic_may_lose(rig, member))
        return;
    member->troubled = member->behind = true;
    member->mishaps++;
    deceit &= drive_is_seated(rig_drive(rig, member));
    if (deceit && one_in(3)) {
        member->deceitful = true;
        faults_deceive(member->drive);
    } else if (deceit && one_in(3)) {
        trial_trace("%s has a bad region", member->drive->path);
        member->deceitful = true;
        faults->bad_from = sim_drive_pick_written(member->drive);
        faults->bad_until = faults->bad_from + skewed(512) * BLOCK_BYTES;
    } else if (!drive_is_vital(rig_drive(rig, member))) {
        faults_remove(member);
    } else if (one_in(3)) {
        faults->hung_until_ns = loop_now_ns() + between(1, 40) * SECOND_NS;
        trial_trace("%s hangs until %" PRIu64, member->drive->path,
                    faults->hung_until_ns / SECOND_NS);
    } else {
        (one_in(3) ? faults_refuse_writes : faults_remove)(member);
    }
}

static void strike_openly(struct rig *rig)
{
    strike(rig, false);
}

static void strike_with_deceit(struct rig *rig)
{
    strike(rig, true);
}

void mechanic_begin_faults(struct rig *rig, unsigned rate, bool deceit)
{
    rig->strike = deceit ? strike_with_deceit : strike_openly;
    rig->strike_rate = rate;
}

/* These can lower the protection, which the pool allows only as far as it knows of its troubles. */
static void WAITS change_shape(struct rig *rig, struct member *member)
{
    if (pick(rig, is_unknown_risk))
        return;
    rig->shape_is_changing = true;
    if (one_in(4))
        conclude(rig, pool_cancel_task(rig->pool, TASK_RESHAPE, &rig->error), RESHAPES);
    else if (one_in(2))
        mechanic_remove(rig, member);
    else
        mechanic_migrate(rig,
                         mechanic_any_shape(rig, one_in(8) ? rig_level(loop_random())
                                                           : rig_redundant_level(loop_random())));
    rig->shape_is_changing = false;
}

static void WAITS change_task(struct rig *rig)
{
    enum task_kind kind = below(TASK_KINDS);
    trial_trace("change a task");
    if (one_in(3))
        conclude(rig, pool_start_scrub(rig->pool, &rig->error), SCRUBS);
    else if (one_in(3) && kind != TASK_RESHAPE)
        conclude(rig, pool_cancel_task(rig->pool, kind, &rig->error), REQUESTS);
    else
        conclude(rig, pool_pause_task(rig->pool, kind, one_in(3), &rig->error), REQUESTS);
}

void WAITS mechanic_do_something(struct rig *rig)
{
    if (!may_begin(rig))
        return;
    struct member *member = mechanic_pick_member(rig), *blank = mechanic_pick_blank(rig);
    struct member *away = pick(rig, is_away), *spare = pick(rig, is_spare);
    if (away && one_in(3)) {
        rig_readmit(rig, away, one_in(2));
    } else if (one_in(3)) {
        change_shape(rig, member);
    } else if (one_in(4)) {
        mechanic_grow(rig, between(1, 3));
    } else if (one_in(4)) {
        mechanic_add_spare(rig, blank);
    } else if (one_in(3)) {
        mechanic_replace(rig, member, one_in(4) ? NULL : blank);
    } else if (spare && one_in(8)) {
        conclude(rig, pool_remove_spare(rig->pool, rig_drive(rig, spare)->id, &rig->error),
                 REQUESTS);
    } else if (one_in(6) && mechanic_may_lose(rig, member)) {
        member->troubled = member->behind = member->absent = true;
        sim_drive_disconnect(member->drive);
        conclude(rig, pool_fail_drive(rig->pool, rig_drive(rig, member)->id, &rig->error),
                 DRIVE_LOSSES);
    } else {
        change_task(rig);
    }
}

bool mechanic_is_under_way(struct rig *rig, enum task_kind kind)
{
    return task_is_under_way(pool_task(rig->pool, kind).state);
}

void WAITS mechanic_await_tasks(struct rig *rig)
{
    uint64_t deadline_ns = loop_now_ns() + LONGEST_TASK_NS;
    for (uint64_t pause_ns = MILLISECOND_NS; rig->pool && !rig->dead;
         pause_ns = MIN(2 * pause_ns, SECOND_NS / 4)) {
        enum task_kind kind = 0;
        while (kind < TASK_KINDS && !mechanic_is_under_way(rig, kind))
            kind++;
        rig_review_drives(rig);
        if (kind == TASK_KINDS)
            return;
        struct task_report task = pool_task(rig->pool, kind);
        EXPECT(loop_now_ns() < deadline_ns,
               "the %s does not end: it is at %" PRIu64 " of %" PRIu64 ". %s", task_name(kind),
               task.done_bytes, task.total_bytes, task.note);
        trial_progress();
        fiber_sleep(pause_ns);
    }
}

static uint64_t count_writes(struct rig *rig)
{
    uint64_t count = 0;
    for_each_drive(member, rig)
        count += member->drive->writes + member->drive->flushes;
    return count;
}

struct check_report WAITS mechanic_check(struct rig *rig)
{
    rig_close(rig);
    uint64_t writes = count_writes(rig);
    rig->options.read_only = true;
    rig_open(rig);
    struct check_report report;
    EXPECT(!pool_check(rig->pool, &report), "the check did not end");
    rig_close(rig);
    rig->options.read_only = false;
    EXPECT(count_writes(rig) == writes, "a check has written to the drives");
    return report;
}

static void WAITS put_in_order(struct rig *rig)
{
    faults_end(rig);
    rig_close(rig);
    rig_open(rig);
    for (enum task_kind kind = 0; kind < TASK_KINDS; kind++)
        pool_pause_task(rig->pool, kind, false, &rig->error);
    /* It has lost both of its labels. */
    for_each_member(member, rig) {
        const struct drive *drive = rig_drive(rig, member);
        if (!member->deceitful || !is_away(member, drive) || drive->leaving)
            continue;
        int err = is_spare(member, drive) ? pool_remove_spare(rig->pool, drive->id, &rig->error)
                                          : mechanic_replace(rig, member, member);
        /* A spare may have got there first. */
        EXPECT(!err || err == -EBUSY, "a ruined drive stays: %s", rig->error.text);
    }
    mechanic_await_tasks(rig);
    if (rig_has_deceit(rig)) {
        EXPECT(!pool_start_scrub(rig->pool, &rig->error), "no scrub: %s", rig->error.text);
        mechanic_await_tasks(rig);
    }
}

void WAITS mechanic_finish(struct rig *rig)
{
    put_in_order(rig);
    struct pool_report report = rig_report(rig);
    EXPECT(report.state == POOL_HEALTHY && report.survives_drives == report.plan.parity_columns &&
               report.working_width == report.plan.shape.width && !report.lost_blocks,
           "the pool is in state %d, survives %u drives, and has lost %" PRIu64 " blocks",
           report.state, report.survives_drives, report.lost_blocks);
    drive_set_for_each(drive, &rig->pool->set) {
        EXPECT(!drive->leaving || drive->role == DRIVE_CACHE, "%s has not left", drive->path);
        trial_count(RETIRED_EXTENTS, drive->retired_count);
    }
    trial_count(REBUILDS, pool_task(rig->pool, TASK_REBUILD).state == TASK_DONE);

    struct check_report check = mechanic_check(rig);
    EXPECT(!check.wrong_blocks && !check.lost_blocks,
           "a check finds %" PRIu64 " wrong blocks and %" PRIu64 " lost", check.wrong_blocks,
           check.lost_blocks);
    for_each_member(member, rig)
        member->deceitful = member->behind = false;

    rig->options.timeouts.rebuild_ns = 0;
    rig_open(rig);
    while (rig->pool->root_mutex.held)
        fiber_sleep(MILLISECOND_NS);
    bool has_domains = false;
    drive_set_for_each(drive, &rig->pool->set)
        has_domains |= *drive->domain.name != '\0';
    unsigned lost = mechanic_lose_most(rig),
             least = report.plan.parity_columns * report.plan.shape.spans;
    EXPECT(lost == least || (lost > least && has_domains), "it can spare %u drives", lost);
    hosts_verify(rig);
    hosts_audit_space(rig);
    rig_destroy(rig);
}
