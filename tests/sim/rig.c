#include "tests/sim/rig.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/label.h"
#include "pool/internal.h"
#include "pool/members.h"
#include "raid/raid.h"
#include "tests/sim/ssds.h"
#include "tests/sim/standby.h"

#define SMALLEST_DRIVE_BYTES (24 * MIB)

enum raid_level rig_level(uint64_t seed)
{
    return RAID_0 + seed % (RAID_60 - RAID_0 + 1);
}

enum raid_level rig_redundant_level(uint64_t seed)
{
    static const enum raid_level levels[] = {
        RAID_1, RAID_5, RAID_6, RAID_7, RAID_10, RAID_50, RAID_60,
    };
    return levels[seed % ARRAY_COUNT(levels)];
}

bool rig_is_reserved(const struct sim_drive *drive, uint64_t offset)
{
    return offset < DRIVE_RESERVED_BYTES || offset >= label_far_offset(drive->size_bytes);
}

/* Loading a read cache takes hundreds of these, which would draw most cuts and faults. */
static bool reads_clean_copies(struct rig *rig, const struct sim_drive *drive,
                               const struct device_io *io)
{
    for_each_ssd(ssd, rig)
        if (ssd->drive == drive && io->operation == DEVICE_READ)
            return io->offset < label_far_offset(drive->size_bytes) -
                                    cache_segment_area_bytes(drive->size_bytes);
    return false;
}

static void observe_io(struct sim_drive *drive, const struct device_io *io)
{
    static const char *const verbs[] = { "read", "write", "flush", "discard" };
    struct rig *rig = drive->context;
    trial_trace("    %s: %s %zu blocks at block %" PRIu64, drive->path, verbs[io->operation],
                io->length / BLOCK_BYTES, io->offset / BLOCK_BYTES);
    if (rig->seeks && rig->pool)
        pool_traffic(rig->pool)->seek_votes = 8;
    if (reads_clean_copies(rig, drive, io) && !one_in(32))
        return;
    bool writes_root = io->operation == DEVICE_WRITE && rig_is_reserved(drive, io->offset);
    if (writes_root)
        rig_review_drives(rig);

    bool counts = rig->cut.point == AT_ROOT_WRITE
                      ? writes_root
                      : rig->cut.point == AT_ANY_IO || io->operation == DEVICE_FLUSH;
    if (counts && rig->cut.countdown && !--rig->cut.countdown)
        rig_cut(rig, rig->cut.kind);
    else if (one_in(writes_root ? divide_up(rig->strike_rate, 4) : rig->strike_rate))
        rig->strike(rig);
}

static struct sim_drive *create_drive(struct rig *rig, const char *path, uint64_t size_bytes)
{
    struct sim_drive *drive = sim_drive_create(path, size_bytes);
    drive->latency_ns = (one_in(5) ? 2000 : 100) * MICROSECOND_NS;
    drive->observe = observe_io;
    drive->context = rig;
    return drive;
}

static void choose_shape(struct rig *rig, enum raid_level level, bool wide)
{
    static const struct {
        unsigned narrowest, widest, most_spans;
    } ranges[] = {
        [RAID_0] = { 1, 4, 1 },  [RAID_1] = { 2, 3, 1 },  [RAID_5] = { 3, 6, 1 },
        [RAID_6] = { 4, 7, 1 },  [RAID_7] = { 5, 8, 1 },  [RAID_00] = { 2, 3, 2 },
        [RAID_10] = { 2, 2, 3 }, [RAID_50] = { 3, 4, 2 }, [RAID_60] = { 4, 5, 2 },
    };
    unsigned narrowest = ranges[level].narrowest, most_spans = ranges[level].most_spans;
    unsigned per_span = between(narrowest, ranges[level].widest);
    bool mirrored = level == RAID_1 || level == RAID_10;
    if (wide)
        per_span += skewed(mirrored ? 3 : 28);
    unsigned spans = most_spans > 1 ? between(2, most_spans) : 0;
    rig->member_count = per_span * MAX(spans, 1);
    rig->shape = (struct pool_shape){
        .level = level,
        .strip_bytes = STRIP_MIN_BYTES << below(9),
        .width = !mirrored && one_in(3) ? between(narrowest, MIN(per_span, POOL_MAX_WIDTH)) : 0,
        .spans = spans,
    };
}

void rig_set_ssd_size(struct rig *rig, uint64_t least_bytes)
{
    uint64_t spread = one_in(2) ? 0 : least_bytes / 2 / SECTOR_BYTES;
    for_each_ssd(ssd, rig) {
        AUTO_FREE char *path = alloc_printf("ssd%td", ssd - rig_ssd(rig, 0));
        if (ssd->drive)
            sim_drive_destroy(ssd->drive);
        ssd->drive = create_drive(rig, path, least_bytes + between(0, spread) * SECTOR_BYTES);
    }
}

static void choose_drives(struct rig *rig, uint64_t least_bytes)
{
    uint64_t sizes[RIG_MAX_DRIVES];
    uint64_t spread = one_in(2) ? 0 : least_bytes / 2 / SECTOR_BYTES;
    for (unsigned i = 0; i < rig->member_count; i++) {
        AUTO_FREE char *path = alloc_printf("drive%u", i);
        sizes[i] = least_bytes + between(0, spread) * SECTOR_BYTES;
        rig->members[i].drive = create_drive(rig, path, sizes[i]);
    }
    EXPECT(!pool_plan(&rig->shape, sizes, NULL, rig->member_count, &rig->plan, &rig->error),
           "a good layout was refused: %s", rig->error.text);
    rig_set_ssd_size(rig, CACHE_DRIVE_MIN_BYTES << (one_in(4) ? below(4) : 0));
}

struct rig *rig_create(enum raid_level level, enum rig_size size)
{
    struct rig *rig = NEW(struct rig);
    rig->id = (struct pool_id){ { loop_random(), loop_random() } };
    choose_shape(rig, level, size == RIG_ANY && one_in(8));
    unsigned doublings = size == RIG_ROOMY ? 4 : size == RIG_ANY && one_in(4) ? below(17) : 0;
    choose_drives(rig, SMALLEST_DRIVE_BYTES << doublings);
    for_each_image(slot, rig)
        slot->rig = rig;

    struct pool_budget *budget = &rig->options.budget;
    *budget = pool_budget(POOL_MIN_MEMORY_BYTES);
    budget->map_cache_bytes = 256 * KIB;
    budget->map_table_bytes = 16 * KIB << below(7);
    budget->cache_index_bytes = 256 * KIB;
    budget->mover_bytes = 256 * KIB << below(3);
    budget->commits_in_flight = between(1, 4);

    trial_trace("RAID %s, %u+%u on %u drives, strip %" PRIu64 ", %" PRIu64
                " segments, extent %" PRIu64 ", usable %" PRIu64 ", table %zu",
                level_name(level), rig->plan.data_columns, rig->plan.parity_columns,
                rig->member_count, rig->shape.strip_bytes, rig->plan.segment_count,
                rig->plan.extent_bytes, rig->plan.usable_bytes, budget->map_table_bytes);
    return rig;
}

void rig_encrypt(struct rig *rig)
{
    rig->options.passphrase = &rig->passphrase;
    rig->options.key_cost = 1;
}

void rig_share(struct rig *rig)
{
    static const struct host_id host = { "first", 1 };
    rig->options.host = &host;
    for_each_drive(member, rig)
        member->drive->shared = true;
}

void rig_add_blanks(struct rig *rig, unsigned count)
{
    uint64_t largest = 0;
    for_each_member(member, rig)
        largest = MAX(largest, member->drive->size_bytes);
    memmove(rig_ssd(rig, count), rig_ssd(rig, 0), RIG_SSDS * sizeof(struct member));
    for (rig->blank_count += count; count; count--) {
        AUTO_FREE char *path = alloc_printf("drive%u", rig->member_count);
        rig->members[rig->member_count++] = (struct member){ create_drive(
            rig, path, largest + below(2) * below(largest / MIB) * MIB) };
    }
}

static void expect_no_plaintext(struct rig *rig, const struct sim_drive *drive)
{
    for (uint64_t i = 0, offset; i < sim_drive_written_blocks(drive); i++) {
        const void *block = sim_drive_peek(drive, sim_drive_written_offset(drive, i));
        for_each_image(slot, rig)
            EXPECT(!slot->model || !model_recognise(slot->model, block, &offset),
                   "%s holds data in the clear", drive->path);
    }
}

void WAITS rig_destroy(struct rig *rig)
{
    rig_close(rig);
    for_each_drive(member, rig)
        if (rig->options.passphrase)
            expect_no_plaintext(rig, member->drive);
    latch_wait(&rig->outage);
    timer_stop(&rig->room_returns);
    standby_destroy(rig);
    for_each_image(slot, rig) {
        model_destroy(slot->model);
        model_destroy(slot->next_model);
    }
    for_each_drive(member, rig) {
        trial_count(FULL_FILE_SYSTEMS, member->drive->refusals);
        trial_count(DISCARDS, member->drive->discards);
        sim_drive_destroy(member->drive);
    }
    free(rig);
}

bool rig_is_sound(const struct rig *rig)
{
    return !rig->dead && !rig->overwhelmed && !rig->ruined;
}

bool rig_has_deceit(struct rig *rig)
{
    for_each_drive(member, rig)
        if (member->deceitful && (rig->may_write_back || member < rig_ssd(rig, 0)))
            return true;
    return false;
}

struct pool_report rig_report(const struct rig *rig)
{
    struct pool_report report;
    pool_describe(rig->pool, &report);
    return report;
}

const struct drive *rig_drive(const struct rig *rig, const struct member *member)
{
    const struct drive *found = NULL;
    for (unsigned id = 0, gap = 0; id < POOL_MAX_DRIVES && gap < 16 && !found; id++) {
        const struct drive *drive = pool_drive(rig->pool, id);
        gap = drive ? 0 : gap + 1;
        if (drive && !strcmp(drive->path, member->drive->path))
            found = drive;
    }
    return found;
}

int WAITS rig_readmit(struct rig *rig, struct member *member, bool by_order)
{
    trial_trace("%s is offered", member->drive->path);
    member->drive->faults.write_errors = member->drive->faults.flush_errors = 0;
    member->absent = false;
    member->troubled = member->behind = true;
    member->whole_since = NEVER;
    uint64_t mishaps = member->mishaps;
    int err = pool_readmit_drive(rig->pool, sim_drive_open(member->drive), by_order, &rig->error);
    trial_trace("%s was offered: %s", member->drive->path, err ? rig->error.text : "ok");
    trial_count(RETURNS, !err);
    member->troubled = err || mishaps != member->mishaps;
    return err;
}

void rig_review_drives(struct rig *rig)
{
    if (!rig->pool || rig->dead)
        return;
    struct pool_report report = rig_report(rig);
    rig->options.known_generation = report.generation;
    if (!rig_is_sound(rig))
        return;
    EXPECT(!report.stopped || rig->closing, "the pool has failed within its tolerance");
    EXPECT(!rig->pool->map->damaged || rig_has_deceit(rig) || report.discarded_since ||
               report.read_only || rig->options.accept_damaged_log,
           "the map or its counts are wrong on honest drives");
    /* Retired extents can cost a tiny pool some of its size. */
    rig->overcommitted |= report.plan.usable_bytes < rig->plan.usable_bytes &&
                          report.plan.raw_bytes == rig->plan.raw_bytes &&
                          report.plan.nominal_bytes == rig->plan.nominal_bytes;
    rig->plan = report.plan;
    ssds_review(rig);

    for_each_member(member, rig) {
        if (member->absent || member->troubled || member->deceitful)
            continue;
        const struct drive *drive = rig_drive(rig, member);
        if (!drive || drive->barred)
            continue;
        EXPECT(drive->state == DRIVE_ONLINE, "%s is out for no fault of its own", drive->path);
        if (!member->behind || drive->missed_until)
            continue;
        /* It counts only once a root says so. */
        member->whole_since = MIN(member->whole_since, report.generation);
        if (report.generation > member->whole_since) {
            trial_trace("%s has caught up", drive->path);
            trial_count(CATCH_UPS, 1);
            member->behind = false;
        }
    }
}

void WAITS rig_await_catch_up(struct rig *rig)
{
    for (uint64_t pause_ns = MILLISECOND_NS;; pause_ns = MIN(2 * pause_ns, SECOND_NS)) {
        rig_review_drives(rig);
        bool waiting = false;
        for_each_member(member, rig)
            waiting |= member->behind && !member->absent && !member->troubled && !member->deceitful;
        if (!waiting || !rig_is_sound(rig))
            return;
        fiber_sleep(pause_ns);
    }
}

static bool settings_are_equal(const struct volume_settings *a, const struct volume_settings *b)
{
    return !strcmp(a->name, b->name) && a->size_bytes == b->size_bytes && a->thick == b->thick &&
           a->when_full == b->when_full && a->uncached == b->uncached &&
           !memcmp(&a->limits, &b->limits, sizeof a->limits);
}

static const struct volume_record *find_snapshot(const struct slot *slot, const char *name)
{
    if (!slot->of->model)
        return NULL;
    AUTO_FREE char *whole = alloc_printf("%s@%s", slot->of->settings.name, name);
    return pool_find_volume(slot->rig->pool, whole);
}

static const struct volume_record *find_record(const struct slot *slot, const char *name,
                                               struct volume_settings *found)
{
    const struct volume_record *record = NULL;
    if (*name)
        record = slot->of ? find_snapshot(slot, name) : pool_find_volume(slot->rig->pool, name);
    *found = record ? record->settings : (struct volume_settings){ 0 };
    if (record && slot->of) {
        *found = (struct volume_settings){ .size_bytes = found->size_bytes };
        snprintf(found->name, sizeof found->name, "%s", name);
    }
    return record;
}

static void review_next_model(struct slot *slot, const struct volume_record *record)
{
    struct model *unused = slot->next_model;
    if (unused && record &&
        (!slot->model ||
         slot->rig->pool->volumes[record->number]->layer->id != slot->former_layer)) {
        unused = slot->model;
        slot->tag = unused ? slot->tag : record->tag;
        slot->model = slot->next_model;
    }
    model_destroy(unused);
    slot->next_model = NULL;
}

void rig_review_slot(struct slot *slot)
{
    struct pool *pool = slot->rig->pool;
    struct volume_settings found;
    const struct volume_record *record = find_record(slot, slot->intended.name, &found)
                                             ?: find_record(slot, slot->settings.name, &found);
    EXPECT(settings_are_equal(&found, &slot->settings) ||
               settings_are_equal(&found, &slot->intended),
           "volume \"%s\" is neither as it was nor as it was to become", slot->settings.name);
    slot->settings = slot->intended = found;
    slot->fenced = false;
    review_next_model(slot, record);

    if (!record) {
        slot->shares = false;
        model_destroy(slot->model);
        slot->model = NULL;
        return;
    }
    if (!slot->model) {
        slot->model = model_create(slot->start, found.size_bytes);
        slot->tag = record->tag;
    }
    EXPECT(record->tag == slot->tag, "volume \"%s\" has changed its tag", found.name);
    model_resize(slot->model, found.size_bytes);
    if (!slot->volume)
        slot->volume = volume_open(pool, record->number);
}

static void review_volumes(struct rig *rig)
{
    int strays = (int)(rig->pool->volume_count + rig->pool->snapshot_count);
    unsigned taken = 0, missed = 0;
    for_each_image(slot, rig) {
        bool was_being_taken = slot->of && slot->next_model;
        rig_review_slot(slot);
        *(slot->model ? &taken : &missed) += was_being_taken;
        if (slot->model) {
            model_make_durable(slot->model);
            strays--;
        }
    }
    EXPECT(!strays, "the pool has %d volumes that it should not", strays);
    EXPECT(!taken || !missed, "of snapshots that were taken together, only some are there");
}

static void expect_drives_closed(struct rig *rig)
{
    for_each_drive(member, rig)
        EXPECT(!member->drive->open_handles, "%s was left open", member->drive->path);
}

static unsigned WAITS boot(struct rig *rig, struct device **devices)
{
    assert(!rig->pool);
    latch_wait(&rig->outage);
    standby_prepare_open(rig);
    rig->dead = rig->closing = rig->overwhelmed = false;
    unsigned count = 0;
    for_each_drive(member, rig) {
        member->troubled = member->drive->faults.hung_until_ns > loop_now_ns();
        member->whole_since = NEVER;
        member->drive->faults.write_errors = member->drive->faults.flush_errors = 0;
        /* An SSD that has left is offered too, and must not be believed. */
        if (!member->absent && (member < rig_ssd(rig, 0) - rig->blank_count ||
                                sim_drive_written_blocks(member->drive)))
            devices[count++] = sim_drive_open(member->drive);
    }
    return count;
}

static int WAITS take_over(struct rig *rig, struct pool *pool, int err)
{
    trial_progress();
    trial_trace("opened: %s", err ? rig->error.text : "ok");
    if (err) {
        expect_drives_closed(rig);
        return err;
    }
    rig->pool = pool;
    rig->at_open = rig_report(rig);
    if (!rig_is_sound(rig) && !rig->ruined) {
        rig_close(rig);
        return -ENODEV;
    }
    standby_note_open(rig);
    ssds_review_at_open(rig);
    review_volumes(rig);
    for_each_member(member, rig)
        if (rig_drive(rig, member) && !rig_drive(rig, member)->missed_until)
            member->whole_since = 0;
    rig_review_drives(rig);
    /* Those that have failed too often are given another chance. */
    for_each_drive(member, rig) {
        const struct drive *drive = rig_drive(rig, member);
        if (drive && drive->barred && !member->absent && !rig->options.read_only &&
            rig_is_sound(rig) && !member->drive->handle)
            rig_readmit(rig, member, true);
    }
    if (!rig_is_sound(rig) && !rig->ruined) {
        rig_close(rig);
        return -ENODEV;
    }
    return 0;
}

bool WAITS rig_format(struct rig *rig)
{
    struct device *devices[RIG_MAX_DRIVES];
    struct pool *pool = NULL;
    unsigned count = boot(rig, devices);
    int err = pool_create(rig->id, "tank", &rig->shape, devices, count, &rig->options, &pool,
                          &rig->error);
    EXPECT(!err || rig->dead, "the pool was not created: %s", rig->error.text);
    return !take_over(rig, pool, err);
}

int WAITS rig_try_open(struct rig *rig)
{
    struct device *devices[RIG_MAX_DRIVES + RIG_SSDS];
    unsigned count = boot(rig, devices);
    /* Members are known by their labels, so their order must not matter. */
    for (unsigned i = 1; i < count; i++) {
        unsigned other = below(i + 1);
        struct device *device = devices[i];
        devices[i] = devices[other];
        devices[other] = device;
    }

    trial_trace("open with %u drives", count);
    struct pool *pool = NULL;
    int err = pool_open(rig->id, devices, count, &rig->options, &pool, &rig->error);
    trial_count(CUT_RECOVERIES, rig->dead);
    return take_over(rig, pool, err);
}

bool WAITS rig_open(struct rig *rig)
{
    uint64_t room_ns = rig->room_returns.deadline_ns;
    bool lacks_room = loop_now_ns() < room_ns;
    int err = rig_try_open(rig);
    if (err == -ENOSPC && lacks_room && rig_is_sound(rig)) {
        fiber_sleep(room_ns - MIN(room_ns, loop_now_ns()));
        err = rig_try_open(rig);
    }
    EXPECT(!err || !rig_is_sound(rig), "the pool does not open: %s", rig->error.text);
    return !err;
}

/* Gives up the pool, for the caller to end. */
static struct pool *WAITS release_pool(struct rig *rig)
{
    rig->closing = true;
    pool_interrupt(rig->pool);
    latch_wait(&rig->hosts);
    for_each_image(slot, rig) {
        if (slot->volume)
            volume_close(slot->volume);
        slot->volume = NULL;
    }
    rig_review_drives(rig);

    /* A repair that no drive has earned means that redundancy had been lost in silence. */
    struct pool_report report = rig_report(rig);
    bool has_bad_ssd = false;
    for_each_ssd(ssd, rig)
        has_bad_ssd |= ssd->deceitful;
    EXPECT(!report.repaired_blocks || rig_has_deceit(rig) ||
               (has_bad_ssd && report.repaired_blocks <= 4 * RIG_SSDS),
           "blocks were bad on honest drives");
    trial_count(CHECKPOINTS, report.checkpoints - rig->at_open.checkpoints);
    trial_count(MOVED_BLOCKS, report.moved_blocks - rig->at_open.moved_blocks);
    trial_count(DEFRAGMENTED_BLOCKS, report.defragmented_blocks);
    trial_count(REPAIRED_BLOCKS, report.repaired_blocks);
    trial_count(PAGED_MAPS, report.map_bytes > rig->options.budget.map_cache_bytes);
    trial_count(CACHE_HITS, report.cache_hits);
    trial_count(DESTAGED_BLOCKS, report.write_back.destaged_blocks);
    trial_count(BYPASSED_BLOCKS, report.write_back.bypassed_blocks);

    struct pool *pool = rig->pool;
    rig->pool = NULL;
    return pool;
}

void WAITS rig_close(struct rig *rig)
{
    if (!rig->pool)
        return;
    trial_trace("close");
    bool lacks_room = loop_now_ns() < rig->room_returns.deadline_ns + SECOND_NS;
    int err = pool_close(release_pool(rig));
    trial_progress();
    expect_drives_closed(rig);
    EXPECT(!err || !rig_is_sound(rig) || (err == -ESHUTDOWN && lacks_room), "closing gave: %s",
           strerror(-err));
    for_each_slot(slot, rig)
        if (slot->model && !err && !rig->dead)
            model_make_durable(slot->model);
}

void WAITS rig_hand_over(struct rig *rig)
{
    trial_trace("hand over");
    trial_count(HANDOVERS, 1);
    pool_leave(release_pool(rig));
    standby_note_death(rig, CUT_KILL);
    expect_drives_closed(rig);
}

void WAITS rig_destroy_pool(struct rig *rig)
{
    trial_trace("destroy the pool");
    int err = pool_destroy(release_pool(rig), &rig->error);
    expect_drives_closed(rig);
    EXPECT(!err || rig->dead, "the pool was not destroyed: %s", rig->error.text);
}

void rig_cut(struct rig *rig, enum cut kind)
{
    trial_trace(kind == CUT_KILL ? "KILL" : "POWER CUT");
    trial_count(kind == CUT_KILL ? KILLS : POWER_CUTS, 1);
    rig_review_drives(rig);
    standby_note_death(rig, kind);
    rig->dead = true;
    rig->cut.countdown = 0;

    void (*cut)(struct sim_drive *) = kind == CUT_KILL ? sim_drive_disconnect : sim_drive_cut_power;
    for_each_drive(member, rig)
        cut(member->drive);
    for_each_slot(slot, rig)
        if (slot->model && kind == CUT_POWER)
            model_lose_power(slot->model);
}

void rig_cut_later(struct rig *rig, enum cut kind, enum cut_point point, uint64_t count)
{
    rig->cut.kind = kind;
    rig->cut.point = point;
    rig->cut.countdown = count;
}
