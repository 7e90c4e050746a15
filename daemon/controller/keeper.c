#include "controller/keeper.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/alloc.h"
#include "common/units.h"
#include "controller/remains.h"
#include "runtime/ring.h"

#define FIRST_RETRY_NS (50 * MILLISECOND_NS)
#define LAST_RETRY_NS (5 * SECOND_NS)
#define STARTING_RETRY_NS (500 * MILLISECOND_NS)
/* A killed controller's locks last until its last write has landed. */
#define LOCK_WAIT_NS (5 * SECOND_NS)

void keeper_wake(struct kept_pool *kept)
{
    eventfd_write(kept->service.changed_fd, 1);
}

void WAITS keeper_save(struct kept_pool *kept)
{
    bool known_trouble = kept->controller->roster.unsaved;
    struct error error;
    if (!roster_save(kept->controller, &error) || known_trouble)
        return;
    log_warning("%s lund keeps trying.", error.text);
    list_for_each(other, &kept->controller->roster.pools, struct kept_pool, link)
        keeper_wake(other);
}

void WAITS keeper_forget(struct kept_pool *kept)
{
    roster_remove(kept);
    if (kept->recorded)
        keeper_save(kept);
}

bool WAITS keeper_note(struct kept_pool *kept)
{
    struct pool_record record;
    bool failed = service_describe(&kept->service, &record);
    free(kept->record.members);
    kept->record = record;
    keeper_save(kept);
    return failed;
}

/* Known pools share the memory equally, but one that is open keeps what it has. */
static uint64_t memory_share(const struct kept_pool *kept, uint64_t *fair_bytes)
{
    uint64_t total = kept->controller->config.memory_bytes, left = total;
    list_for_each(other, &kept->controller->roster.pools, struct kept_pool, link)
        left -= MIN(left, other->memory_bytes);
    *fair_bytes = total / roster_count(&kept->controller->roster);
    return MAX(MIN(*fair_bytes, left), POOL_MIN_MEMORY_BYTES);
}

static struct pool_options take_memory(struct kept_pool *kept, uint64_t *fair_bytes)
{
    kept->memory_bytes = memory_share(kept, fair_bytes);
    struct pool_budget budget = pool_budget(kept->memory_bytes);
    budget.map_cache_bytes = MIN(budget.map_cache_bytes, kept->controller->config.map_cache_bytes);
    return (struct pool_options){ .budget = budget };
}

static void WAITS release_resources(struct kept_pool *kept)
{
    kept->open = false;
    kept->memory_bytes = 0;
    service_stop(&kept->service);
}

static int WAITS finish_opening(struct kept_pool *kept, int err, uint64_t fair_bytes)
{
    if (err) {
        release_resources(kept);
        return err;
    }

    kept->open = true;
    error_set(&kept->reason, 0, "It is being closed.");
    keeper_note(kept);
    unsigned online = 0;
    for (unsigned i = 0; i < kept->record.member_count; i++)
        online += kept->record.members[i].online;
    log_info("Pool %s is open, with %u of its %u drives and %s of memory.", kept->record.name,
             online, kept->record.member_count, units_size(kept->memory_bytes).text);
    if (kept->memory_bytes < fair_bytes)
        log_info("Other pools hold the rest of the memory. After a restart of lund, %s gets %s.",
                 kept->record.name, units_size(fair_bytes).text);
    return 0;
}

int WAITS keeper_create(struct kept_pool *kept, const struct pool_shape *shape,
                        struct device **devices, struct error *error)
{
    uint64_t fair_bytes;
    struct pool_options options = take_memory(kept, &fair_bytes);
    int err = service_create(&kept->service, &kept->record, shape, devices, &options, error);
    return finish_opening(kept, err, fair_bytes);
}

static void mark_found(struct pool_record *record, const struct sightings *found)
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
    else if (err == -ESTALE)
        error_append(error,
                     " To go on with the older data, run `lunctl pool export %s` and import it.",
                     name);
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
    const struct kept_pool *namesake = roster_by_name(&kept->controller->roster, record.name);
    if (!namesake)
        memcpy(kept->record.name, record.name, sizeof record.name);
    if (!namesake || namesake == kept)
        return 0;

    service_close(&kept->service, SERVICE_STOP, NULL);
    return error_set(error, -EEXIST,
                     "It has been renamed to %s, and another pool has that name. Export it if it "
                     "is listed, and import it with --as NEW.",
                     record.name);
}

static int WAITS open_members(struct kept_pool *kept, const struct sightings *members,
                              struct accepted_losses accepted, struct error *error)
{
    if (!members->count)
        return refuse_without_drives(&kept->record, error);
    int err = service_start(&kept->service, kept->record.name, error);
    if (err)
        return err;

    AUTO_FREE const char **paths = NEW_ARRAY(const char *, members->count);
    for (unsigned i = 0; i < members->count; i++)
        paths[i] = members->items[i].path;

    uint64_t fair_bytes;
    struct pool_options options = take_memory(kept, &fair_bytes);
    options.rename = kept->record.unfinished == UNFINISHED_IMPORT_AS ? kept->record.name : NULL;
    options.known_generation = kept->record.generation;
    options.answered_below = kept->record.answered_below;
    options.accept_damaged_log = accepted.damaged_log;
    options.discard_cache = accepted.cache;
    err = service_open(&kept->service, kept->record.id, paths, members->count, &options, error);
    return finish_opening(kept, err ?: adopt_name(kept, error), fair_bytes);
}

int WAITS keeper_open(struct kept_pool *kept, const struct sightings *members,
                      struct accepted_losses accepted, struct error *error)
{
    AUTO_SIGHTINGS struct sightings found = {};
    int err = members ? 0 : scan_members(kept->controller, &kept->record, &found, error);
    members = members ?: &found;
    mark_found(&kept->record, members);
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

int WAITS keeper_close(struct kept_pool *kept, enum service_ending ending, struct error *error)
{
    int err = service_close(&kept->service, ending, error);
    if (err != -EBUSY)
        release_resources(kept);
    return err;
}

void WAITS keeper_close_failed(struct kept_pool *kept)
{
    log_info("Reopening the failed pool %s.", kept->record.name);
    error_set(&kept->reason, 0, "It has failed, and is being opened again.");
    keeper_close(kept, SERVICE_STOP, NULL);
}

struct keeper {
    struct kept_pool *kept;
    uint64_t started_ns;
    uint64_t retry_ns;
    /* How many members the last attempt had, if it got as far as recovery. That is costly, and
     * with the same drives it would only end the same way. */
    unsigned hopeless_with;
    bool complained;
};

static void set_reason(struct keeper *keeper, const struct error *reason)
{
    struct kept_pool *kept = keeper->kept;
    bool news = strcmp(kept->reason.text, reason->text) != 0;
    kept->reason = *reason;
    if (kept->starting && news)
        log_info("Pool %s is not open yet. %s", kept->record.name, reason->text);
    else if (!kept->starting && (news || !keeper->complained))
        log_error("Pool %s cannot be opened. %s", kept->record.name, reason->text);
    keeper->complained = !kept->starting;
}

static void end_starting(struct kept_pool *kept)
{
    if (kept->starting)
        latch_lower(&kept->controller->roster.starting);
    kept->starting = false;
}

static bool may_still_wait(const struct keeper *keeper, uint64_t limit_ns)
{
    uint64_t patience_ns = keeper->kept->controller->config.drive_wait_seconds * SECOND_NS;
    return keeper->kept->starting &&
           loop_now_ns() - keeper->started_ns < MIN(patience_ns, limit_ns);
}

/* Opening without a drive that is only late would cost the pool its redundancy for nothing. */
static bool awaits_late_drive(const struct keeper *keeper, struct error *reason)
{
    const struct pool_record *record = &keeper->kept->record;
    for (unsigned i = 0; may_still_wait(keeper, NEVER) && i < record->member_count; i++) {
        const struct member *member = &record->members[i];
        if (member->is_block_device && !member->found) {
            error_set(reason, 0, "It waits for the drive that was %s.", member->path);
            return true;
        }
    }
    return false;
}

static bool was_never_finished(const struct pool_record *record, int err)
{
    if (record->unfinished == UNFINISHED_IMPORT || record->unfinished == UNFINISHED_IMPORT_AS)
        return true;
    return record->unfinished != UNFINISHED_NOTHING && err == -ENOENT;
}

static void WAITS try_opening(struct keeper *keeper)
{
    struct kept_pool *kept = keeper->kept;
    AUTO_SIGHTINGS struct sightings found = {};
    struct error error;
    int err = scan_members(kept->controller, &kept->record, &found, &error);
    mark_found(&kept->record, &found);
    if (!err && awaits_late_drive(keeper, &error)) {
        set_reason(keeper, &error);
        return;
    }
    if (keeper->hopeless_with && keeper->hopeless_with == found.count)
        return;

    if (!err)
        err = keeper_open(kept, &found, (struct accepted_losses){}, &error);
    keeper->hopeless_with = err == -EBADMSG || err == -EEXIST ? found.count : 0;
    if (err == -EBUSY && may_still_wait(keeper, LOCK_WAIT_NS)) {
        error_set(&kept->reason, 0, "It waits for a drive that is still locked.");
        return;
    }

    if (err && was_never_finished(&kept->record, err)) {
        log_info("Pool %s is forgotten: the last command on it was cut off, and left no pool to "
                 "open.",
                 kept->record.name);
        if (kept->record.unfinished == UNFINISHED_DESTROY)
            remains_erase(&found);
        keeper_forget(kept);
    }
    end_starting(kept);
    if (err && !kept->gone)
        set_reason(keeper, &error);
}

/* True if a data drive that was out answers again, or if none is out. Also if a drive that wrote
 * back is out, since an attempt to open the pool says what is at stake. */
static bool WAITS may_recover(const struct kept_pool *kept)
{
    AUTO_SIGHTINGS struct sightings found = {};
    struct error ignored;
    scan_members(kept->controller, &kept->record, &found, &ignored);

    bool any_out = false;
    for (unsigned i = 0; i < kept->record.member_count; i++) {
        const struct member *member = &kept->record.members[i];
        if (member->writes_back && !member->online)
            return true;
        if (member->role != DRIVE_DATA || member->online)
            continue;
        if (sightings_include(&found, member))
            return true;
        any_out = true;
    }
    return !any_out;
}

static bool is_leaving(const struct kept_pool *kept)
{
    return kept->gone || kept->controller->stopping;
}

/* True if there is more to try later. A pool that has just failed stays as it is until then, so
 * that a drive which fails only its writes cannot have it reopened without pause. */
static bool WAITS tend(struct keeper *keeper, bool is_retry)
{
    struct kept_pool *kept = keeper->kept;
    WITH_MUTEX(&kept->changes);
    if (is_leaving(kept))
        return false;

    bool failed = kept->open && keeper_note(kept);
    if (failed && is_retry && may_recover(kept)) {
        keeper_close_failed(kept);
        failed = false;
    }
    if (!kept->open)
        try_opening(keeper);
    if (kept->open) {
        end_starting(kept);
        keeper->hopeless_with = 0;
    }
    if (failed)
        keeper->retry_ns = LAST_RETRY_NS;
    return failed || !kept->open || kept->controller->roster.unsaved;
}

static void WAITS close_at_end(struct kept_pool *kept)
{
    WITH_MUTEX(&kept->changes);
    end_starting(kept);
    if (!kept->open)
        return;
    keeper_note(kept);
    keeper_close(kept, SERVICE_STOP, NULL);
    log_info("Pool %s is closed.", kept->record.name);
}

static void WAITS keep(void *argument)
{
    struct kept_pool *kept = argument;
    struct keeper keeper = { kept, loop_now_ns(), FIRST_RETRY_NS };
    int fd = kept->service.changed_fd;

    for (bool is_retry = false; !is_leaving(kept);) {
        uint64_t deadline_ns = NEVER;
        if (tend(&keeper, is_retry)) {
            deadline_ns = loop_now_ns() + keeper.retry_ns;
            keeper.retry_ns =
                MIN(2 * keeper.retry_ns, kept->starting ? STARTING_RETRY_NS : LAST_RETRY_NS);
        }
        is_retry = ring_poll(fd, POLLIN, deadline_ns) == -ETIMEDOUT;
        eventfd_read(fd, &(eventfd_t){ 0 });
    }

    close_at_end(kept);
    /* Otherwise it stays in the roster, since other pools may yet save that. */
    if (kept->gone)
        roster_free_pool(kept);
}

void keeper_start(struct kept_pool *kept)
{
    latch_spawn(&kept->controller->roster.keepers, keep, kept);
}

static int interrupt(struct service *service, void *unused)
{
    pool_interrupt(service->pool);
    return 0;
}

void WAITS keeper_stop_all(struct roster *roster)
{
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        keeper_wake(kept);

    /* A change that waits for room would keep its keeper from closing the pool. */
    struct held_pools held = roster_hold_all(roster);
    for (unsigned i = 0; i < held.count; i++)
        if (held.pools[i]->changes.held)
            service_visit(&held.pools[i]->service, interrupt, NULL);
    roster_drop_all(&held);
    latch_wait(&roster->keepers);
}
