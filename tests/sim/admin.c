#include "tests/sim/admin.h"

#include <inttypes.h>
#include <stdio.h>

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
    bool reserves = slot->intended.thick && slot->intended.size_bytes > slot->settings.size_bytes;
    bool lacks_room = (reserves && rig->overcommitted) || rig_report(rig).starved;
    EXPECT(!err || (err == -ENOSPC && lacks_room), "a change failed: %s", rig->error.text);
    if (err)
        slot->intended = slot->settings;
    else
        slot->settings = slot->intended;
    rig_review_slot(slot);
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

void WAITS admin_destroy(struct slot *slot)
{
    if (!may_begin(slot->rig) || !fence(slot))
        return;
    trial_trace("destroy \"%s\"", slot->settings.name);
    unsigned number = volume_record(slot->volume)->number;
    volume_close(slot->volume);
    slot->volume = NULL;
    slot->intended = (struct volume_settings){ 0 };
    int err = conclude(slot, pool_destroy_volume(slot->rig->pool, number, &slot->rig->error));
    EXPECT(err || !pool_volume(slot->rig->pool, number), "a destroyed volume is still there");
}

void WAITS admin_toggle_cache(struct rig *rig)
{
    if (!may_begin(rig))
        return;
    trial_trace(rig->has_cache ? "remove the cache" : "add a cache");
    rig->intends_cache = !rig->has_cache;
    int err;
    if (rig->has_cache) {
        err = pool_remove_cache(rig->pool, &rig->error);
    } else {
        rig->cache_drive->faults = (struct sim_faults){ 0 };
        struct device *device = sim_drive_open(rig->cache_drive);
        err = pool_add_cache(rig->pool, &device, 1, &rig->error);
    }
    trial_progress();
    if (!rig_is_sound(rig)) {
        trial_count(CUT_CHANGES, 1);
        return;
    }
    EXPECT(!err, "the cache was not changed: %s", rig->error.text);
    rig->has_cache = rig->intends_cache;
    EXPECT(rig_report(rig).has_cache == rig->has_cache, "the change of cache had no effect");
}

void WAITS admin_change_something(struct rig *rig, uint64_t most_bytes)
{
    struct slot *slot = &rig->slots[below(RIG_MAX_VOLUMES)];
    uint64_t bytes = between(most_bytes / 4, most_bytes);
    bytes = round_down(bytes, one_in(2) ? SECTOR_BYTES : BLOCK_BYTES);
    if (one_in(6))
        admin_toggle_cache(rig);
    else if (!slot->model)
        admin_create(slot, bytes, one_in(3));
    else if (one_in(4))
        admin_destroy(slot);
    else if (one_in(3))
        admin_rename(slot);
    else
        admin_resize(slot, bytes);
}
