#include "controller/opening.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/units.h"
#include "controller/custody.h"
#include "controller/suspension.h"
#include "controller/watch/watch.h"
#include "runtime/event.h"
#include "runtime/worker.h"

void WAITS opening_save(struct kept_pool *kept)
{
    bool known_trouble = kept->controller->roster.unsaved;
    struct error error;
    if (!roster_save(kept, &error) || known_trouble)
        return;
    log_warning("%s lund keeps trying.", error.text);
    list_for_each(other, &kept->controller->roster.pools, struct kept_pool, link)
        roster_wake(other);
}

void WAITS opening_forget(struct kept_pool *kept)
{
    /* The last owner of a pool may have died before it could save. */
    bool may_be_in_file = kept->recorded || kept->arrivals;
    kept->recorded = kept->listed = false;
    if (may_be_in_file)
        opening_save(kept);
    nbd_registry_evict(kept->controller->connections, kept->record.id);
    estate_forget_key(kept->service.locker, kept->record.id);
    roster_remove(kept);
}

static void WAITS update_record(struct kept_pool *kept)
{
    struct pool_record record;
    enum service_health health = service_describe(&kept->service, &record);
    kept->failed = health == SERVICE_FAILED;
    kept->suspended = health == SERVICE_LOST_DRIVES;
    record_update(&kept->record, record);
    roster_release_drives(kept);
    condition_broadcast(&kept->controller->roster.changed);
    watch_notice(kept->controller);
}

bool WAITS opening_note(struct kept_pool *kept)
{
    update_record(kept);
    opening_save(kept);
    return kept->failed || kept->suspended;
}

static void drop_follower(struct kept_pool *kept)
{
    follower_destroy(kept->follower);
    kept->follower = NULL;
}

void opening_note_closed(struct kept_pool *kept)
{
    kept->opening = 0;
    if (!kept->suspended)
        kept->memory_bytes = 0;
    kept->failed = false;
    drop_follower(kept);
    roster_release_drives(kept);
}

static uint64_t fair_share(const struct controller *controller)
{
    return controller->config.memory_bytes / roster_count(&controller->roster);
}

/* Known pools share the memory equally, but one that is open keeps what it has, wherever it is. */
static void take_memory(struct kept_pool *kept)
{
    struct controller *controller = kept->controller;
    roster_refresh(&controller->roster);
    uint64_t left = controller->config.memory_bytes;
    list_for_each(other, &controller->roster.pools, struct kept_pool, link)
        left -= MIN(left, other->memory_bytes);
    if (!kept->memory_bytes)
        kept->memory_bytes = MAX(MIN(fair_share(controller), left), POOL_MIN_MEMORY_BYTES);
    roster_publish(kept);
}

static struct pool_options WAITS take_resources(struct kept_pool *kept)
{
    struct locker_key key = { LOCKER_JOURNAL, kept->record.id.words[0] };
    bool read_only = kept->record.read_only;
    if (!kept->journal.data && !read_only)
        kept->journal = locker_map(kept->service.locker, key, JOURNAL_BYTES);
    take_memory(kept);
    struct pool_budget budget = pool_budget(kept->memory_bytes);
    budget.map_cache_bytes = MIN(budget.map_cache_bytes, kept->controller->config.map_cache_bytes);
    budget.log_bytes = kept->controller->config.max_log_bytes;
    return (struct pool_options){ .budget = budget,
                                  .timeouts = kept->controller->config.timeouts,
                                  .read_only = read_only,
                                  .passphrase = kept->passphrase,
                                  .run_blocking = run_blocking,
                                  .run_heavy = run_with_helper,
                                  .journal = read_only ? NULL : kept->journal.data };
}

/* A pool on the move stays open in the eyes of the board. */
static void WAITS release_resources(struct kept_pool *kept)
{
    kept->open = false;
    if (kept->custody == CUSTODY_HERE)
        opening_note_closed(kept);
    service_stop(&kept->service);
}

static void note_opened(const struct kept_pool *kept, bool was_suspended)
{
    const struct pool_record *record = &kept->record;
    unsigned online = 0;
    for (unsigned i = 0; i < record->member_count; i++)
        online += record->members[i].online;
    event_note(EVENT_POOL_OPENED, record->name, kept->controller->name,
               "Pool %s is open%s, with %u of its %u drives and %s of memory.", record->name,
               record->read_only ? " read-only" : "", online, record->member_count,
               units_size(kept->memory_bytes).text);
    if (was_suspended)
        event_note(EVENT_POOL_RESUMED, record->name, NULL,
                   "Pool %s has resumed: enough of its drives are back.", record->name);
}

static int WAITS finish_opening(struct kept_pool *kept, int err)
{
    if (err) {
        release_resources(kept);
        return err;
    }

    bool was_suspended = kept->suspended;
    /* First, since a takeover trusts the record of a pool that is open. */
    update_record(kept);
    kept->open = true;
    kept->opening = loop_random() | 1;
    kept->opener_pid = getpid();
    error_set(&kept->reason, 0, "It is being closed.");
    if (kept->custody == CUSTODY_ARRIVING)
        custody_settle(kept);
    opening_save(kept);
    /* A reload may have come meanwhile. */
    service_reconfigure(&kept->service, &kept->controller->config);
    note_opened(kept, was_suspended);
    uint64_t fair_bytes = fair_share(kept->controller);
    if (kept->memory_bytes < fair_bytes && !kept->arrivals)
        log_info("Other pools hold the rest of the memory. After a restart of lund, %s gets %s.",
                 kept->record.name, units_size(fair_bytes).text);
    return 0;
}

int WAITS opening_create(struct kept_pool *kept, const struct pool_shape *shape,
                         struct device **devices, struct error *error)
{
    struct pool_options options = take_resources(kept);
    int err = service_create(&kept->service, &kept->record, shape, devices, &options, error);
    return finish_opening(kept, err);
}

void opening_mark_found(struct pool_record *record, const struct sightings *found)
{
    for (unsigned i = 0; i < record->member_count; i++)
        record->members[i].found = sightings_include(found, &record->members[i]);
}

static int refuse_without_drives(const struct pool_record *record, struct error *error)
{
    error_set(error, -ENOENT, "None of its drives was found. They were last seen at");
    for (unsigned i = 0; i < record->member_count; i++)
        error_append(error, "%s %s", i ? "," : "", record->members[i].path);
    error_append(error, ".");
    return -ENOENT;
}

static void append_remedy(const struct kept_pool *kept, int err, struct error *error)
{
    const char *name = kept->record.name;
    if (err == -EBUSY)
        error_append(error, " Another lund may have the pool open, so nothing was written. Export "
                            "it there, or stop what holds the drive.");
    else if (kept->suspended)
        return;
    else if (err == -ESTALE)
        error_append(error,
                     " To go on with the older data, run `lunctl pool export %s` and import it.",
                     name);
    else if (err == -EUSERS && kept->listed)
        error_append(error, "; or, to have this host forget it: lunctl pool export %s", name);
    else if (err == -ENOENT && kept->listed)
        error_append(error, " If it is gone for good, run `lunctl pool export %s`.", name);
}

/* The pool knows its name best: it may have been renamed elsewhere, or while the member that gave
 * the record its name was away. If that name is taken here, this closes the pool again. */
static int WAITS adopt_name(struct kept_pool *kept, struct error *error)
{
    struct pool_record record;
    service_describe(&kept->service, &record);
    free(record.members);
    if (roster_rename(kept, record.name))
        return 0;

    service_close(&kept->service, SERVICE_STOP, NULL);
    return error_set(error, -EEXIST,
                     "It has been renamed to %s, and another pool has that name. Export it if it "
                     "is listed, and import it with --as NEW.",
                     record.name);
}

static int WAITS open_drives(struct kept_pool *kept, const struct service_drives *drives,
                             struct accepted_losses accepted, struct error *error)
{
    int err = service_start(&kept->service, kept->record.name, error);
    if (err)
        return err;

    struct pool_options options = take_resources(kept);
    options.rename = kept->record.unfinished == UNFINISHED_IMPORT_AS ? kept->record.name : NULL;
    options.known_generation = kept->record.generation;
    options.former_machine = kept->listed ? &kept->record.machine : NULL;
    options.answered_below = kept->record.answered_below;
    options.accept_damaged_log = accepted.damaged_log;
    options.discard_cache = accepted.cache;
    options.takeover = accepted.other_host || kept->record.ignores_owner;
    /* A follower trusts the drives to hold all that they have answered. */
    options.follower = kept->suspended ? NULL : kept->follower;
    err = service_open(&kept->service, kept->record.id, drives, &options, error);
    if (err != -EBUSY && err != -EAGAIN)
        drop_follower(kept);
    if (err == -EUSERS && kept->listed)
        suspension_abandon(kept);
    return finish_opening(kept, err ?: adopt_name(kept, error));
}

int WAITS opening_resume(struct kept_pool *kept, struct error *error)
{
    const struct pool_record *record = &kept->record;
    if (!kept->opening || kept->failed || kept->suspended || kept->new_drives || record->unfinished)
        return -EAGAIN;
    const char *paths[POOL_MAX_DRIVES];
    struct service_drives drives = { paths };
    for (unsigned i = 0; i < record->member_count; i++)
        if (record->members[i].online)
            paths[drives.count++] = record->members[i].path;
    drives.expected_count = drives.count;
    /* One that hung may have answered since, and a root may count on it. */
    for (unsigned i = 0; i < record->member_count; i++)
        if (record->members[i].held)
            paths[drives.count++] = record->members[i].path;
    return open_drives(kept, &drives, (struct accepted_losses){}, error);
}

static int WAITS open_members(struct kept_pool *kept, const struct sightings *members,
                              struct accepted_losses accepted, struct error *error)
{
    if (!members->count)
        return refuse_without_drives(&kept->record, error);
    AUTO_FREE const char **paths = NEW_ARRAY(const char *, members->count);
    for (unsigned i = 0; i < members->count; i++)
        paths[i] = members->items[i].path;
    struct service_drives drives = { paths, members->count,
                                     .former_owner =
                                         accepted.locked_drives ? kept->opener_pid : 0 };
    /* Clients may still wait from before the other host had the pool. A refusal cuts them off, and
     * so keeps their old writes from landing on newer data. */
    if (accepted.other_host && kept->listed) {
        struct accepted_losses as_owner = accepted;
        as_owner.other_host = false;
        int err = open_drives(kept, &drives, as_owner, error);
        if (err != -EUSERS)
            return err;
    }
    return open_drives(kept, &drives, accepted, error);
}

int WAITS opening_open(struct kept_pool *kept, const struct sightings *members,
                       struct accepted_losses accepted, struct error *error)
{
    AUTO_SIGHTINGS struct sightings found = {};
    int err = members ? 0 : scan_members(kept->controller, &kept->record, false, &found, error);
    members = members ?: &found;
    opening_mark_found(&kept->record, members);
    if (!err)
        err = open_members(kept, members, accepted, error);

    if (members->trouble && members->trouble != err) {
        if (err)
            error_append(error, " %s", members->trouble_error.text);
        else
            log_warning("%s", members->trouble_error.text);
    }
    append_remedy(kept, err, error);
    return err;
}

int WAITS opening_close(struct kept_pool *kept, enum service_ending ending, struct error *error)
{
    int err = service_close(&kept->service, ending, error);
    if (err != -EBUSY)
        release_resources(kept);
    return err;
}

void WAITS opening_close_stopped(struct kept_pool *kept)
{
    if (kept->suspended) {
        suspension_leave_pool(kept);
        return;
    }
    log_info("Reopening the failed pool %s.", kept->record.name);
    error_set(&kept->reason, 0, "It has failed, and is being opened again.");
    opening_close(kept, SERVICE_STOP, NULL);
}
