#include "controller/service.h"

#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "common/alloc.h"
#include "controller/access/host_changes.h"
#include "controller/crash.h"
#include "controller/scan.h"
#include "controller/this_host.h"
#include "controller/unlocking.h"
#include "drive/guard.h"
#include "drive/label.h"
#include "drive/open.h"
#include "pool/members.h"
#include "runtime/ring.h"
#include "runtime/worker.h"

#define DEPARTURE_WAIT_NS SECOND_NS

int WAITS service_start(struct service *service, const char *name, struct error *error)
{
    return worker_start(name, &service->worker, error);
}

void WAITS service_stop(struct service *service)
{
    struct worker *worker = service->worker;
    service->worker = NULL;
    latch_wait(&service->callers);
    worker_stop(worker);
}

static void announce_change(void *argument)
{
    struct service *service = argument;
    if (service->serving && pool_has_lost_its_drives(service->pool))
        attach_table_give_up(service->devices);
    service->changed = true;
    eventfd_write(service->changed_fd, 1);
}

struct opening {
    struct service *service;
    struct pool_id id;
    struct pool_options options;
    struct error *error;
    unsigned count;

    const struct service_drives *drives; /* To open. */

    const char *name; /* To create. */
    const struct pool_shape *shape;
    struct device **devices;
};

static void WAITS start_serving(struct service *service, const struct pool_budget *budget)
{
    struct crash_evidence *evidence = &service->estate.warnings->crash;
    service->luns = lun_table_create(service->pool, &service->estate.counters->luns, evidence);
    crash_watch_thread(&evidence->crashed);
    struct pool_report report;
    pool_describe(service->pool, &report);
    service->nbd = nbd_server_create(service->connections, report.id, service->luns, budget);
    service->devices =
        attach_table_create(service->pool, service->luns, service->nbd, budget, service->paths);
    service->serving = true;
}

static void WAITS open_estate(struct opening *opening)
{
    struct service *service = opening->service;
    estate_open(&service->estate, service->locker, service->paths->run_dir, opening->id,
                &opening->options);
}

static int WAITS end_opening(struct opening *opening, int err)
{
    if (err) {
        estate_close(&opening->service->estate);
        return err;
    }
    unlocking_at_open(opening->service->pool);
    start_serving(opening->service, &opening->options.budget);
    return 0;
}

static int WAITS create_on_worker(void *argument)
{
    struct opening *opening = argument;
    open_estate(opening);
    int err =
        pool_create(opening->id, opening->name, opening->shape, opening->devices, opening->count,
                    &opening->options, &opening->service->pool, opening->error);
    return end_opening(opening, err);
}

struct locking {
    const struct opening *opening;
    unsigned index;
    struct device *device;
    int result; /* Not 0 if the pool must not be opened without it. */
    struct error error;
};

/* Closes the device unless it has this pool's label. */
static int WAITS check_label(struct locking *locking, const char *path)
{
    const struct opening *opening = locking->opening;
    struct device *device = locking->device;
    if (!device->never_hangs)
        device = locking->device = guard_with_patience(device, opening->options.timeouts.stall_ns);

    struct drive_label label;
    int err = label_read(device, &label);
    if (!err && memcmp(label.pool_id, opening->id.words, sizeof opening->id.words) == 0)
        return 0;
    device->close(device);
    locking->device = NULL;
    return err == -ETIMEDOUT ? error_set(&locking->error, err, "%s does not answer.", path)
                             : error_set(&locking->error, -EAGAIN, "%s has changed.", path);
}

static void WAITS lock_member(void *argument)
{
    struct locking *locking = argument;
    const struct pool_options *options = &locking->opening->options;
    const struct service_drives *drives = locking->opening->drives;
    const char *path = drives->paths[locking->index];
    int err = device_open_within(path, options->read_only ? DEVICE_READ_ONLY : DEVICE_EXCLUSIVE,
                                 options->timeouts.stall_ns, &locking->device, &locking->error);
    bool is_expected = locking->index < drives->expected_count;
    if (!err && is_expected)
        err = check_label(locking, path);

    if (err == -EBUSY && drives->former_owner && device_is_locked_by(path, drives->former_owner))
        error_set(&locking->error, 0, "%s still has requests of the pool's last owner, pid %d.",
                  path, drives->former_owner);
    else if (scan_leaves_doubt(err))
        locking->result = err;
    else if (err && err != -ETIMEDOUT && is_expected)
        locking->result = -EAGAIN;
}

/* All at once, since each may have to wait for the locks of a dead owner. */
static int WAITS lock_members(const struct opening *opening, struct device **devices,
                              unsigned *count)
{
    AUTO_FREE struct locking *lockings = NEW_ARRAY(struct locking, opening->count);
    struct latch running = {};
    for (unsigned i = 0; i < opening->count; i++) {
        lockings[i] = (struct locking){ opening, i };
        latch_spawn(&running, lock_member, &lockings[i]);
    }
    latch_wait(&running);

    int err = 0;
    for (const struct locking *locking = lockings; locking < lockings + opening->count; locking++) {
        if (locking->device)
            devices[(*count)++] = locking->device;
        if (locking->device || err)
            continue;
        *opening->error = locking->error;
        if (!(err = locking->result))
            log_warning("%s", locking->error.text);
    }
    for (unsigned i = 0; err && i < *count; i++)
        devices[i]->close(devices[i]);
    return err ?: *count ? 0 : -ENODEV;
}

static int WAITS open_on_worker(void *argument)
{
    struct opening *opening = argument;
    AUTO_FREE struct device **devices = NEW_ARRAY(struct device *, opening->count);
    unsigned count = 0;
    int err = lock_members(opening, devices, &count);
    if (err)
        return err;
    open_estate(opening);
    err = pool_open(opening->id, devices, count, &opening->options, &opening->service->pool,
                    opening->error);
    /* A pool that has a follower was open until now, and a takeover must not wait for a file. */
    if (!err && !opening->options.follower)
        host_changes_catch_up(opening->service, opening->id);
    return end_opening(opening, err);
}

static int WAITS run_opening(int (*function)(void *), struct opening *opening)
{
    opening->service->host = this_host();
    opening->options.host = &opening->service->host;
    opening->options.changed = announce_change;
    opening->options.context = opening->service;
    return worker_call(opening->service->worker, function, opening);
}

int WAITS service_create(struct service *service, const struct pool_record *record,
                         const struct pool_shape *shape, struct device **devices,
                         const struct pool_options *options, struct error *error)
{
    struct opening opening = { service,        record->id,           *options,
                               error,          record->member_count, .name = record->name,
                               .shape = shape, .devices = devices };
    return run_opening(create_on_worker, &opening);
}

int WAITS service_open(struct service *service, struct pool_id id,
                       const struct service_drives *drives, const struct pool_options *options,
                       struct error *error)
{
    struct opening opening = { service, id, *options, error, drives->count, drives };
    return run_opening(open_on_worker, &opening);
}

void WAITS service_await_unused(const struct lun *lun)
{
    uint64_t deadline_ns = loop_now_ns() + DEPARTURE_WAIT_NS;
    while (lun_is_in_use(lun) && loop_now_ns() < deadline_ns)
        fiber_sleep(10 * MILLISECOND_NS);
}

static int WAITS check_unused(const struct service *service, struct error *error)
{
    attach_table_settle(service->devices);
    for (struct lun *lun; (lun = lun_table_find_used(service->luns));) {
        HELD_LUN struct lun *held = lun_hold(lun);
        service_await_unused(lun);
        if (list_is_empty(lun_users(lun)))
            continue;
        return error_set(error, -EBUSY,
                         "%s is in use by %s. Nothing was changed. Disconnect the pool's clients "
                         "first; `lunctl volume list` shows them.",
                         lun_name(lun),
                         list_first(lun_users(lun), struct lun_user, link)->description);
    }
    return 0;
}

struct closing {
    struct service *service;
    enum service_ending ending;
    struct error *error;
};

static int WAITS close_pool(const struct closing *closing)
{
    struct service *service = closing->service;
    if (closing->ending == SERVICE_DESTROY)
        return pool_erase(service->pool, &service->keys_left, closing->error) ? -EIO : 0;

    if (closing->ending == SERVICE_LEAVE) {
        pool_leave(service->pool);
        return 0;
    }

    struct pool_report report;
    pool_describe(service->pool, &report);
    service->host = this_host();
    int err = (closing->ending == SERVICE_STOP ? pool_close : pool_export)(service->pool);
    if (err)
        log_warning("Pool %s was closed without a checkpoint (%s). It recovers from its log when "
                    "it is next opened, which on another host takes --takeover.",
                    report.name, strerror(-err));
    return 0;
}

static int WAITS close_on_worker(void *argument)
{
    const struct closing *closing = argument;
    struct service *service = closing->service;
    struct pool_report report;
    pool_describe(service->pool, &report);
    if (closing->ending == SERVICE_DESTROY && report.read_only)
        return error_set(closing->error, -EBUSY,
                         "Pool %s was imported read-only. Nothing was changed. To destroy it, "
                         "export it and import it without --read-only.",
                         report.name);
    bool for_good = closing->ending == SERVICE_EXPORT || closing->ending == SERVICE_DESTROY;
    if (for_good && check_unused(service, closing->error))
        return -EBUSY;

    service->serving = false;
    attach_table_close(service->devices);
    latch_wait(&service->visits);
    if (closing->ending == SERVICE_LEAVE)
        nbd_server_pause(service->nbd);
    lun_table_destroy(service->luns);
    service->luns = NULL;
    attach_table_destroy(service->devices);
    nbd_server_destroy(service->nbd);
    crash_unwatch_thread();
    int err = close_pool(closing);
    estate_close(&service->estate);
    helper_dismiss();
    return err;
}

int WAITS service_close(struct service *service, enum service_ending ending, struct error *error)
{
    return worker_call(service->worker, close_on_worker,
                       &(struct closing){ service, ending, error });
}

struct visit {
    struct service *service;
    int (*visitor)(struct service *, void *);
    void *argument;
};

static int WAITS visit_on_worker(void *argument)
{
    const struct visit *visit = argument;
    struct service *service = visit->service;
    if (!service->serving)
        return SERVICE_CLOSED;

    latch_raise(&service->visits);
    int result = visit->visitor(service, visit->argument);
    latch_lower(&service->visits);
    return result;
}

int WAITS service_visit(struct service *service, int (*visitor)(struct service *, void *),
                        void *argument)
{
    if (!service->worker)
        return SERVICE_CLOSED;

    latch_raise(&service->callers);
    int result = worker_call(service->worker, visit_on_worker,
                             &(struct visit){ service, visitor, argument });
    latch_lower(&service->callers);
    return result;
}

static int WAITS settle_devices(struct service *service, void *unused)
{
    attach_table_settle(service->devices);
    return 0;
}

void WAITS service_await_devices(struct service *service)
{
    service_visit(service, settle_devices, NULL);
}

struct timing {
    struct pool_timeouts timeouts;
    uint64_t spin_ns;
};

static int set_timing(struct service *service, void *argument)
{
    const struct timing *timing = argument;
    pool_set_timeouts(service->pool, timing->timeouts);
    ring_set_spin(timing->spin_ns);
    return 0;
}

void WAITS service_reconfigure(struct service *service, const struct config *config)
{
    service_visit(service, set_timing,
                  &(struct timing){ config->timeouts, config->spin_microseconds * MICROSECOND_NS });
}

void service_interrupt(struct service *service)
{
    pool_interrupt(service->pool);
    attach_table_give_up(service->devices);
}

static bool WAITS is_block_device(const char *path)
{
    struct statx status = {};
    struct io_uring_sqe *entry = ring_entry(NULL);
    io_uring_prep_statx(entry, AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &status);
    return !ring_await(entry, NEVER) && S_ISBLK(status.stx_mode);
}

static int WAITS describe_on_worker(struct service *service, void *argument)
{
    struct pool_report report;
    pool_describe(service->pool, &report);
    struct pool_record *record = argument;
    *record = (struct pool_record){ .id = report.id,
                                    .level = report.plan.shape.level,
                                    .generation = report.generation,
                                    .machine = service->host.machine,
                                    .answered_below = report.answered_below,
                                    .read_only = report.read_only };
    memcpy(record->name, report.name, sizeof record->name);

    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++) {
        const struct drive *drive = pool_drive(service->pool, id);
        if (!drive)
            continue;
        struct member *member = record_add_member(record, id, drive->role, drive->path);
        memcpy(member->serial, drive->serial, sizeof member->serial);
        member->tag = drive->tag;
        member->writes_back = drive->writes_back;
        member->span = drive->span;
        member->size_bytes = drive->size_bytes;
        member->online = member->found = drive->state == DRIVE_ONLINE;
        member->held = drive->trouble == TROUBLE_STALLED && drive->device;
        member->set_aside = drive->trouble == TROUBLE_DIVERGED;
        member->awaited_from_ns = pool_awaits_drive_from(service->pool, id);
        member->generation = member->online && !report.read_only ? report.generation : 0;
    }
    enum service_health health = !report.stopped                           ? SERVICE_RUNS
                                 : pool_has_lost_its_drives(service->pool) ? SERVICE_LOST_DRIVES
                                                                           : SERVICE_FAILED;

    /* Last, so that all of the above is of one moment. */
    for (unsigned i = 0; i < record->member_count; i++)
        record->members[i].is_block_device =
            record->members[i].online && is_block_device(record->members[i].path);
    return health;
}

enum service_health WAITS service_describe(struct service *service, struct pool_record *record)
{
    int health = service_visit(service, describe_on_worker, record);
    assert(health != SERVICE_CLOSED);
    return health;
}
