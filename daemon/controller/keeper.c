#include "controller/keeper.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "controller/custody.h"
#include "controller/opening.h"
#include "controller/remains.h"
#include "controller/returns.h"
#include "controller/standby.h"
#include "controller/suspension.h"
#include "runtime/event.h"
#include "runtime/ring.h"

#define FIRST_RETRY_NS (50 * MILLISECOND_NS)
#define LAST_RETRY_NS (5 * SECOND_NS)
/* While the start, or a suspended pool's I/O, waits for drives. */
#define URGENT_RETRY_NS (500 * MILLISECOND_NS)
#define STRAGGLER_WAIT_NS (250 * MILLISECOND_NS)
#define SAME_DRIVES_RETRY_NS (2 * SECOND_NS)
#define DAMAGE_RETRY_NS (60 * SECOND_NS)
/* A killed controller's locks last until its last write has landed. */
#define LOCK_WAIT_NS (5 * SECOND_NS)
#define HANDOVER_WAIT_NS (10 * SECOND_NS)

/* One spell of owning a pool. */
struct keeper {
    struct kept_pool *kept;
    unsigned arrival;
    uint64_t started_ns;
    uint64_t retry_ns;
    unsigned found_count; /* By the last scan. */
    /* An attempt is costly, and with the same drives would only end as the last did. */
    uint64_t hopeless_until_ns;
    uint64_t locked_since_ns; /* 0 unless the last attempt found a drive locked. */
    bool complained;
    bool has_clients; /* The last owner may have left some, which wait. */
};

static void set_reason(struct keeper *keeper, const struct error *cause)
{
    struct kept_pool *kept = keeper->kept;
    struct error reason = kept->suspended ? suspension_reason(kept, cause) : *cause;
    bool news = strcmp(kept->reason.text, reason.text) != 0;
    kept->reason = reason;
    if (kept->awaited && news)
        log_info("Pool %s is not open yet. %s", kept->record.name, reason.text);
    else if (kept->suspended && news)
        log_error("Pool %s cannot be opened. %s", kept->record.name, reason.text);
    else if (!kept->awaited && !kept->suspended && (news || !keeper->complained))
        event_note(EVENT_POOL_FAILED, kept->record.name, NULL, "Pool %s cannot be opened. %s",
                   kept->record.name, reason.text);
    keeper->complained = !kept->awaited;
}

static bool may_still_wait(const struct keeper *keeper, uint64_t limit_ns)
{
    uint64_t patience_ns = keeper->kept->controller->config.drive_wait_seconds * SECOND_NS;
    return keeper->kept->awaited && loop_now_ns() - keeper->started_ns < MIN(patience_ns, limit_ns);
}

static bool awaits_lock(const struct keeper *keeper, int err)
{
    if (err == -EBUSY && keeper->kept->custody == CUSTODY_ARRIVING)
        return loop_now_ns() - keeper->started_ns < LOCK_WAIT_NS;
    return err == -EBUSY && may_still_wait(keeper, LOCK_WAIT_NS);
}

/* Opening without a drive that is only late would cost the pool its redundancy for nothing. */
static bool awaits_late_drive(const struct keeper *keeper, struct error *reason)
{
    const struct pool_record *record = &keeper->kept->record;
    for (unsigned i = 0; may_still_wait(keeper, NEVER) && i < record->member_count; i++) {
        const struct member *member = &record->members[i];
        if (member->is_block_device && !member->found && member->role != DRIVE_SPARE &&
            !probe_was_silent(keeper->kept->controller, member->path)) {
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

/* Drives on one cable come back one by one, and the last may hold what the others have lost. */
static bool awaits_stragglers(struct keeper *keeper, unsigned found_count)
{
    const struct kept_pool *kept = keeper->kept;
    bool more = found_count > keeper->found_count;
    if (found_count != keeper->found_count)
        keeper->hopeless_until_ns = 0;
    keeper->found_count = found_count;
    if (!kept->suspended || !more || found_count >= kept->record.member_count)
        return false;
    keeper->retry_ns = STRAGGLER_WAIT_NS;
    return true;
}

static void note_attempt(struct keeper *keeper, int err)
{
    bool suspended = keeper->kept->suspended;
    keeper->hopeless_until_ns = 0;
    if (err == -EBADMSG || err == -EEXIST || err == -EUSERS)
        keeper->hopeless_until_ns = suspended ? loop_now_ns() + DAMAGE_RETRY_NS : NEVER;
    else if (err == -ENODEV && suspended)
        keeper->hopeless_until_ns = loop_now_ns() + SAME_DRIVES_RETRY_NS;
    keeper->locked_since_ns = err == -EBUSY ? keeper->locked_since_ns ?: loop_now_ns() : 0;
}

static bool has_outwaited_locks(const struct keeper *keeper)
{
    return keeper->locked_since_ns && loop_now_ns() - keeper->locked_since_ns >=
                                          keeper->kept->controller->config.timeouts.fail_ns;
}

static void WAITS try_opening(struct keeper *keeper)
{
    struct kept_pool *kept = keeper->kept;
    AUTO_SIGHTINGS struct sightings found = {};
    struct error error;
    int err = scan_members(kept->controller, &kept->record, kept->suspended, &found, &error);
    sightings_respect(&found, &kept->record);
    opening_mark_found(&kept->record, &found);
    if (!err && awaits_late_drive(keeper, &error)) {
        set_reason(keeper, &error);
        return;
    }
    if (awaits_stragglers(keeper, found.count) || loop_now_ns() < keeper->hopeless_until_ns)
        return;

    struct accepted_losses accepted = { .locked_drives = has_outwaited_locks(keeper) };
    if (!err)
        err = opening_open(kept, &found, accepted, &error);
    note_attempt(keeper, err);
    if (awaits_lock(keeper, err)) {
        error_set(&kept->reason, 0, "It waits for a drive that is still locked.");
        return;
    }

    if (err && was_never_finished(&kept->record, err)) {
        log_info("Pool %s is forgotten: the last command on it was cut off, and left no pool to "
                 "open.",
                 kept->record.name);
        if (kept->record.unfinished == UNFINISHED_DESTROY ||
            kept->record.unfinished == UNFINISHED_ERASE)
            remains_erase(kept, &found);
        opening_forget(kept);
        return;
    }
    suspension_consider(kept, err, &error);
    custody_settle(kept);
    if (err)
        set_reason(keeper, &error);
}

static int note_takeover(struct service *service, void *controller_name)
{
    struct pool_report report;
    pool_describe(service->pool, &report);
    event_note(EVENT_POOL_MOVED, report.name, controller_name, "Took over pool %s, %s.",
               report.name,
               report.taken_over ? "with what the standby knew" : "by recovery from its drives");
    return 0;
}

/* A drive that stays locked may hang, and only a scan can tell. */
static void WAITS take_over(struct keeper *keeper)
{
    struct kept_pool *kept = keeper->kept;
    if (opening_resume(kept, &(struct error){}))
        try_opening(keeper);
    service_visit(&kept->service, note_takeover, (void *)kept->controller->name);
}

static void dismiss_clients(struct keeper *keeper)
{
    struct kept_pool *kept = keeper->kept;
    if (!keeper->has_clients || kept->suspended ||
        loop_now_ns() - keeper->started_ns < CLIENT_WAIT_NS)
        return;
    keeper->has_clients = false;
    nbd_registry_evict(kept->controller->connections, kept->record.id);
}

/* True if a data drive that was out answers again, or if none is out. Also if a drive that wrote
 * back is out, since an attempt to open the pool says what is at stake. */
static bool WAITS may_recover(const struct kept_pool *kept)
{
    AUTO_SIGHTINGS struct sightings found = {};
    struct error ignored;
    scan_members(kept->controller, &kept->record, false, &found, &ignored);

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

/* A pool that arrives is opened even so, in order to be closed properly. */
static bool is_leaving(const struct kept_pool *kept)
{
    return kept->gone || (kept->controller->stopping && kept->custody != CUSTODY_ARRIVING);
}

static bool is_on_duty(const struct keeper *keeper)
{
    const struct kept_pool *kept = keeper->kept;
    return !is_leaving(kept) && kept->custody != CUSTODY_PEER && kept->arrivals == keeper->arrival;
}

/* True if there is more to try later. A pool that has just stopped is not opened until then, so
 * that a drive which fails only its writes cannot have it reopened without pause. */
static bool WAITS tend(struct keeper *keeper, bool is_retry)
{
    struct kept_pool *kept = keeper->kept;
    WITH_MUTEX(&kept->changes);
    if (!is_on_duty(keeper))
        return false;
    /* Its last owner died exporting it, or before it wrote anything of it. */
    if (!kept->recorded) {
        opening_forget(kept);
        return false;
    }
    if (kept->custody == CUSTODY_ARRIVING) {
        take_over(keeper);
        return !kept->open || kept->failed || kept->controller->roster.unsaved;
    }

    bool failed = kept->open && opening_note(kept);
    if (failed && kept->suspended) {
        opening_close_stopped(kept);
        keeper->retry_ns = STRAGGLER_WAIT_NS;
        keeper->found_count = 0;
        return true;
    }
    if (failed && is_retry && may_recover(kept)) {
        opening_close_stopped(kept);
        failed = false;
    }
    if (!kept->open)
        try_opening(keeper);
    if (kept->open) {
        custody_settle(kept);
        keeper->hopeless_until_ns = 0;
    } else {
        dismiss_clients(keeper);
    }
    if (failed)
        keeper->retry_ns = LAST_RETRY_NS;
    return failed || !kept->open || kept->controller->roster.unsaved;
}

static void WAITS hand_over(struct kept_pool *kept)
{
    bool welcome =
        !kept->gone && kept->custody != CUSTODY_PEER && custody_await_standby(kept) != COVER_NONE;
    WITH_MUTEX(&kept->changes);
    struct error error;
    if (welcome && !kept->gone && kept->custody == CUSTODY_HERE && custody_hand_over(kept, &error))
        log_warning("%s", error.text);
}

static uint64_t longest_retry_ns(const struct kept_pool *kept)
{
    return kept->awaited || kept->suspended ? URGENT_RETRY_NS : LAST_RETRY_NS;
}

static void WAITS own(struct kept_pool *kept)
{
    struct roster *roster = &kept->controller->roster;
    struct keeper keeper = { kept, kept->arrivals, loop_now_ns(), FIRST_RETRY_NS,
                             .has_clients = kept->arrivals };
    for (bool is_retry = false; is_on_duty(&keeper);) {
        if (kept->promised) {
            hand_over(kept);
            kept->promised = false;
            continue;
        }

        uint64_t deadline_ns = NEVER;
        kept->service.changed = false;
        if (tend(&keeper, is_retry)) {
            deadline_ns = loop_now_ns() + MIN(keeper.retry_ns, longest_retry_ns(kept));
            keeper.retry_ns = MIN(2 * keeper.retry_ns, longest_retry_ns(kept));
        }
        is_retry = false;
        while (is_on_duty(&keeper) && !kept->service.changed && !is_retry)
            is_retry = !condition_wait_until(&roster->changed, deadline_ns);
    }
}

static void WAITS keep_until_the_end(struct kept_pool *kept)
{
    while (!is_leaving(kept))
        if (kept->custody == CUSTODY_PEER)
            standby_run(kept);
        else
            own(kept);
}

static void WAITS close_at_end(struct kept_pool *kept)
{
    WITH_MUTEX(&kept->changes);
    roster_end_starting(kept);
    if (!kept->open)
        return;
    opening_note(kept);
    opening_close(kept, kept->record.once ? SERVICE_RELEASE : SERVICE_STOP, NULL);
    event_note(EVENT_POOL_CLOSED, kept->record.name, kept->controller->name, "Pool %s is closed.",
               kept->record.name);
}

static void WAITS keep(void *argument)
{
    HELD struct kept_pool *kept = argument;
    if (kept->awaited)
        custody_await_company(kept->controller);
    keep_until_the_end(kept);
    hand_over(kept);
    keep_until_the_end(kept); /* It may have come back. */
    close_at_end(kept);
    custody_retire(kept);
}

static void WAITS look_out(void *argument)
{
    HELD struct kept_pool *kept = argument;
    returns_run(kept);
}

void keeper_start(struct kept_pool *kept)
{
    latch_raise(&kept->holds);
    latch_spawn(&kept->controller->roster.keepers, look_out, kept);
    latch_raise(&kept->holds);
    latch_spawn(&kept->controller->roster.keepers, keep, kept);
}

/* Passes on what the workers have to tell their keepers. */
static void WAITS relay(void *argument)
{
    struct roster *roster = argument;
    while (roster->noticed) {
        ring_poll(roster->changed_fd, POLLIN, NEVER);
        eventfd_read(roster->changed_fd, &(eventfd_t){ 0 });
        condition_broadcast(&roster->changed);
    }
}

void keeper_start_all(struct roster *roster)
{
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        keeper_start(kept);
    roster->noticed = keeper_start;
    latch_spawn(&roster->keepers, relay, roster);
}

static int interrupt(struct service *service, void *unused)
{
    service_interrupt(service);
    return 0;
}

void WAITS keeper_stop_all(struct roster *roster)
{
    if (!roster->noticed)
        return;
    roster->noticed = NULL;
    eventfd_write(roster->changed_fd, 1);

    /* A change that waits for room would keep its keeper from closing the pool. Ending that wait
     * fails the clients' writes too, so a handover has some time first. */
    bool hands_over = pair_peer(CONTAINER_OF(roster, struct controller, roster)->pair);
    uint64_t deadline_ns = loop_now_ns() + HANDOVER_WAIT_NS;
    while (hands_over && roster->keepers.count &&
           condition_wait_until(&roster->keepers.lowered, deadline_ns))
        ;
    struct held_pools held = roster_hold_all(roster);
    for (unsigned i = 0; i < held.count; i++)
        if (held.pools[i]->changes.held)
            service_visit(&held.pools[i]->service, interrupt, NULL);
    roster_drop_all(&held);
    latch_wait(&roster->keepers);
}
