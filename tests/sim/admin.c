#include "tests/sim/admin.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "pool/internal.h"
#include "tests/sim/ssds.h"

static bool may_begin(const struct rig *rig)
{
    /* The engine refuses changes while it waits for room in a file system. */
    return rig->pool && rig_is_sound(rig) && !rig_report(rig).starved;
}

static void choose_name(struct slot *slot)
{
    snprintf(slot->intended.name, sizeof slot->intended.name, "v%td-%06" PRIx64,
             slot - slot->rig->slots, below(1 << 24));
}

/* False if the change can no longer begin. */
static bool WAITS fence(struct slot *slot)
{
    slot->fenced = true;
    latch_wait(&slot->requests);
    slot->fenced = may_begin(slot->rig);
    return slot->fenced;
}

static int conclude(struct slot *slot, int err)
{
    struct rig *rig = slot->rig;
    trial_progress();
    trial_trace("changed \"%s\": %s", slot->intended.name, err ? rig->error.text : "ok");
    if (!rig_is_sound(rig)) {
        trial_count(CUT_CHANGES, 1);
        return -EIO;
    }
    /* Cutting off blocks that a snapshot keeps takes room too. */
    bool reserves = slot->of ? slot->next_model != NULL
                    : slot->intended.size_bytes > slot->settings.size_bytes
                        ? slot->intended.thick
                        : slot->shares && slot->intended.size_bytes && !slot->settings.thick &&
                              !slot->next_model;
    bool lacks_room = (reserves && rig->overcommitted) || rig_report(rig).starved;
    EXPECT(!err || (err == -ENOSPC && lacks_room), "a change failed: %s", rig->error.text);
    if (err)
        slot->intended = slot->settings;
    else
        slot->settings = slot->intended;
    rig_review_slot(slot);
    for_each_snapshot(snapshot, rig)
        if (snapshot->of == slot)
            rig_review_slot(snapshot);
    return err;
}

int WAITS admin_create(struct slot *slot, uint64_t bytes, bool thick)
{
    if (!may_begin(slot->rig))
        return -EIO;
    assert(!slot->model);
    slot->start = !thick && one_in(3) ? round_down(below(VOLUME_MAX_BYTES - TIB), BLOCK_BYTES) : 0;
    slot->intended = (struct volume_settings){
        .size_bytes = slot->start + bytes,
        .thick = thick,
        .when_full = one_in(4) ? WHEN_FULL_WAIT : WHEN_FULL_ERROR,
        .uncached = slot != slot->rig->slots && one_in(3),
    };
    choose_name(slot);
    trial_trace("create %s \"%s\" of %" PRIu64 " bytes", thick ? "thick" : "thin",
                slot->intended.name, slot->intended.size_bytes);
    return conclude(slot, pool_create_volume(slot->rig->pool, &slot->intended, &slot->rig->error));
}

int WAITS admin_resize(struct slot *slot, uint64_t bytes)
{
    uint64_t size = slot->start + bytes;
    if (!may_begin(slot->rig) || (size < slot->settings.size_bytes && !fence(slot)))
        return -EIO;
    trial_trace("resize \"%s\" to %" PRIu64 " bytes", slot->settings.name, size);
    slot->intended.size_bytes = size;
    return conclude(slot, volume_change(slot->volume, &slot->intended, &slot->rig->error));
}

void WAITS admin_rename(struct slot *slot)
{
    if (!may_begin(slot->rig))
        return;
    choose_name(slot);
    slot->intended.limits.max_iops = below(100000);
    trial_trace("rename \"%s\" to \"%s\"", slot->settings.name, slot->intended.name);
    conclude(slot, volume_change(slot->volume, &slot->intended, &slot->rig->error));
}

void WAITS admin_set_when_full(struct slot *slot, enum when_full when_full)
{
    if (!may_begin(slot->rig))
        return;
    slot->intended.when_full = when_full;
    conclude(slot, volume_change(slot->volume, &slot->intended, &slot->rig->error));
}

void WAITS admin_set_uncached(struct slot *slot, bool uncached)
{
    if (!may_begin(slot->rig))
        return;
    slot->intended.uncached = uncached;
    conclude(slot, volume_change(slot->volume, &slot->intended, &slot->rig->error));
}

static bool goes_with(const struct slot *other, const struct slot *slot)
{
    return other->volume && (other == slot || other->of == slot);
}

void WAITS admin_destroy(struct slot *slot)
{
    struct rig *rig = slot->rig;
    if (!may_begin(rig))
        return;
    for_each_image(other, rig)
        if (goes_with(other, slot) && (!may_begin(rig) || !fence(other)))
            return;
    trial_trace("destroy \"%s\"", slot->settings.name);
    unsigned number = volume_record(slot->volume)->number;
    for_each_image(other, rig) {
        if (goes_with(other, slot)) {
            volume_close(other->volume);
            other->volume = NULL;
            other->intended = (struct volume_settings){ 0 };
        }
    }
    int err = conclude(slot, pool_destroy_volume(rig->pool, number, &rig->error));
    EXPECT(err || !pool_volume(rig->pool, number), "a destroyed volume is still there");
}

static struct slot *find_free_snapshot(struct rig *rig)
{
    for_each_snapshot(slot, rig)
        if (!*slot->intended.name)
            return slot;
    return NULL;
}

struct slot *WAITS admin_snapshot(struct slot *first, unsigned most)
{
    struct rig *rig = first->rig;
    struct snapshot_order orders[RIG_MAX_VOLUMES];
    struct slot *taken[RIG_MAX_VOLUMES];
    unsigned count = 0;
    for_each_slot(of, rig) {
        struct slot *slot = find_free_snapshot(rig);
        if (!may_begin(rig) || of < first || !of->volume || count == most || !slot)
            continue;
        slot->of = of;
        slot->start = of->start;
        slot->intended.size_bytes = of->settings.size_bytes;
        choose_name(slot);
        trial_trace("snapshot \"%s@%s\"", of->settings.name, slot->intended.name);
        orders[count] = (struct snapshot_order){ volume_record(of->volume)->number };
        memcpy(orders[count].name, slot->intended.name, NAME_MAX_BYTES);
        taken[count++] = slot;
        of->shares = rig->overcommitted = true;
        model_mark(of->model);
    }
    if (!count)
        return NULL;

    int err = pool_take_snapshots(rig->pool, orders, count, &rig->error);
    for (unsigned i = 0; i < count; i++) {
        taken[i]->next_model = model_fork(taken[i]->of->model);
        conclude(taken[i], err);
    }
    trial_count(SNAPSHOTS, err ? 0 : count);
    return taken[0]->volume ? taken[0] : NULL;
}

static void intend_to_hold(struct slot *slot, struct slot *snapshot)
{
    model_mark(snapshot->model);
    slot->next_model = model_fork(snapshot->model);
    slot->start = snapshot->start;
    slot->intended.size_bytes = snapshot->settings.size_bytes;
    slot->shares = true;
}

int WAITS admin_clone(struct slot *slot, struct slot *snapshot, bool thick)
{
    struct rig *rig = slot->rig;
    if (!may_begin(rig))
        return -EIO;
    assert(!slot->model);
    slot->intended = (struct volume_settings){ .thick = thick, .when_full = WHEN_FULL_ERROR };
    choose_name(slot);
    intend_to_hold(slot, snapshot);
    trial_trace("clone \"%s\" as \"%s\"", snapshot->settings.name, slot->intended.name);
    trial_count(CLONES, 1);
    return conclude(slot, pool_clone(rig->pool, volume_record(snapshot->volume)->number,
                                     &slot->intended, &rig->error));
}

void WAITS admin_roll_back(struct slot *snapshot)
{
    struct slot *slot = snapshot->of;
    struct rig *rig = slot->rig;
    if (!may_begin(rig) || !fence(slot))
        return;
    trial_trace("roll back to \"%s@%s\"", slot->settings.name, snapshot->settings.name);
    trial_count(ROLLBACKS, 1);
    intend_to_hold(slot, snapshot);
    slot->former_layer = rig->pool->volumes[volume_record(slot->volume)->number]->layer->id;
    conclude(slot, pool_roll_back(rig->pool, volume_record(snapshot->volume)->number, &rig->error));
}

void WAITS admin_change_family(struct rig *rig)
{
    struct slot *volume = &rig->slots[below(RIG_MAX_VOLUMES)];
    struct slot *snapshot = &rig->slots[RIG_MAX_VOLUMES + below(skewed(RIG_MAX_SNAPSHOTS))];
    unsigned volume_count = 0;
    for_each_slot(slot, rig)
        volume_count += slot->volume != NULL;

    if (!snapshot->volume || one_in(4))
        admin_snapshot(volume->volume ? volume : rig->slots, one_in(3) ? RIG_MAX_VOLUMES : 1);
    else if (!volume->model)
        admin_clone(volume, snapshot, !snapshot->start && one_in(4));
    else if (one_in(4))
        admin_roll_back(snapshot);
    else
        admin_destroy(volume_count > 1 && one_in(5) ? volume : snapshot);
}

static void conclude_cache(struct rig *rig, int err)
{
    trial_progress();
    trial_trace("changed the cache: %s", err ? rig->error.text : "ok");
    if (!rig_is_sound(rig)) {
        trial_count(CUT_CHANGES, 1);
        return;
    }
    EXPECT(!err, "the cache was not changed: %s", rig->error.text);
    rig->write_back = rig->intends_write_back;
    for_each_ssd(ssd, rig)
        ssd->standing = ssd->intended;
    ssds_review_change(rig);
}

static unsigned count_staying(struct rig *rig)
{
    unsigned count = 0;
    for_each_ssd(ssd, rig)
        count += ssd->intended == SSD_IN;
    return count;
}

/* Only an SSD that has given no cause for doubt is trusted without a mirror. */
static struct cache_policy intend_policy(struct rig *rig, bool write_back)
{
    assert(rig->may_write_back || !write_back);
    bool unmirrored = write_back && count_staying(rig) == 1 && ssds_are_trusted(rig);
    trial_trace("the cache is to write %s%s", write_back ? "back" : "through",
                unmirrored ? ", unmirrored" : "");
    rig->intends_write_back = write_back;
    rig->lacks_mirror |= unmirrored;
    return (struct cache_policy){ write_back, unmirrored };
}

void WAITS admin_add_ssds(struct rig *rig, unsigned most, bool write_back)
{
    if (!may_begin(rig))
        return;
    struct device *devices[RIG_SSDS];
    unsigned count = 0;
    for_each_ssd(ssd, rig) {
        if (count == most || rig_drive(rig, ssd) || ssd->drive->open_handles)
            continue;
        trial_trace("add %s", ssd->drive->path);
        ssd->intended = SSD_IN;
        ssd->absent = ssd->troubled = false;
        ssd->drive->faults = (struct sim_faults){ 0 };
        devices[count++] = sim_drive_open(ssd->drive);
    }
    if (count)
        conclude_cache(rig, pool_add_cache(rig->pool, devices, count,
                                           intend_policy(rig, write_back), &rig->error));
}

void WAITS admin_set_write_back(struct rig *rig, bool write_back)
{
    if (may_begin(rig) && count_staying(rig))
        conclude_cache(rig, pool_set_cache(rig->pool, intend_policy(rig, write_back), &rig->error));
}

void WAITS admin_remove_ssds(struct rig *rig, struct member *first, unsigned most)
{
    if (!may_begin(rig) || (first ? first->standing != SSD_IN : !count_staying(rig)))
        return;
    unsigned ids[RIG_SSDS], count = 0;
    for_each_ssd(ssd, rig) {
        if (ssd->standing != SSD_IN || (first && ssd < first) || count == most)
            continue;
        trial_trace("remove %s", ssd->drive->path);
        ssd->intended = SSD_LEAVING;
        ids[count++] = rig_drive(rig, ssd)->id;
    }
    conclude_cache(rig, pool_remove_cache(rig->pool, ids, first ? count : 0, &rig->error));
}

void WAITS admin_remove_ssd(struct rig *rig, struct member *leaver)
{
    admin_remove_ssds(rig, leaver, leaver ? 1 : RIG_SSDS);
}

void WAITS admin_toggle_cache(struct rig *rig)
{
    if (count_staying(rig))
        admin_remove_ssd(rig, NULL);
    else
        admin_add_ssds(rig, 1, false);
}

void WAITS admin_change_cache(struct rig *rig)
{
    if (!rig->may_write_back)
        admin_toggle_cache(rig);
    else if (!count_staying(rig) || one_in(3))
        admin_add_ssds(rig, between(1, RIG_SSDS), !one_in(8));
    else if (!rig->write_back || one_in(2))
        admin_set_write_back(rig, !one_in(3));
    else
        admin_remove_ssd(rig, one_in(4) ? NULL : rig_ssd(rig, below(RIG_SSDS)));
}

void WAITS admin_start_write_back(struct rig *rig, unsigned ssds)
{
    rig->may_write_back = true;
    admin_add_ssds(rig, ssds, true);
}

void WAITS admin_change_something(struct rig *rig, uint64_t most_bytes)
{
    struct slot *slot = &rig->slots[below(RIG_MAX_VOLUMES)];
    uint64_t bytes = between(most_bytes / 4, most_bytes);
    bytes = round_down(bytes, one_in(2) ? SECTOR_BYTES : BLOCK_BYTES);
    if (one_in(rig->may_write_back ? 3 : 6))
        admin_change_cache(rig);
    else if (!slot->model)
        admin_create(slot, bytes, one_in(3));
    else if (one_in(4))
        admin_destroy(slot);
    else if (one_in(3))
        admin_rename(slot);
    else if (one_in(4))
        admin_set_uncached(slot, !slot->settings.uncached);
    else
        admin_resize(slot, bytes);
}
