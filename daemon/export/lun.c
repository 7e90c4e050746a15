/* The table of LUNs: opening and closing them, and the changes that their users bear on. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "export/lun_internal.h"
#include "pool/snapshots.h"
#include "qos/limits.h"
#include "runtime/log.h"

/* So many snapshots without users stay open, and keep their statistics and their burst credit. */
enum { MAX_IDLE_SNAPSHOTS = 64 };

struct lun_table *lun_table_create(struct pool *pool, struct lun_accounts *accounts,
                                   struct crash_evidence *evidence)
{
    unsigned data_drives = 0;
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++)
        data_drives += pool_drive(pool, id) && pool_drive(pool, id)->role == DRIVE_DATA;

    struct lun_table *table = NEW(struct lun_table);
    table->pool = pool;
    table->scheduler.start = lun_start_job;
    table->scheduler.window = window_make(pool_traffic(pool), data_drives);
    table->own_accounts = accounts ? NULL : NEW(struct lun_accounts);
    table->accounts = accounts ?: table->own_accounts;
    struct pool_report report;
    pool_describe(pool, &report);
    snprintf(table->pool_name, sizeof table->pool_name, "%s", report.name);
    table->read_only = report.read_only;
    probation_start(&table->probation, evidence, report.name);
    return table;
}

unsigned lun_table_minimums_percent(const struct lun_table *table)
{
    return scheduler_minimums_percent(&table->scheduler);
}

/* Lets go of the volume. The LUN keeps its place in the table. */
static void shut(struct lun *lun)
{
    list_remove(lun->snapshot_of ? &lun->table->snapshots : &lun->table->volumes, &lun->link);
    lun->state = LUN_DESTROYING;
    share_retire(&lun->share);
    volume_close(lun->volume);
    pool_meter_volume(lun->table->pool, lun->number, NULL);
    if (lun->snapshot_of)
        free(lun->meter);
}

static void forget(struct lun *lun)
{
    lun->table->luns[lun->number] = NULL;
    lun->state = LUN_CLOSED;
    if (!lun->holds)
        free(lun);
}

static void close_lun(struct lun *lun)
{
    shut(lun);
    forget(lun);
}

struct lun *lun_hold(struct lun *lun)
{
    if (lun)
        lun->holds++;
    return lun;
}

void lun_release(struct lun **lun)
{
    if (*lun && !--(*lun)->holds && (*lun)->state == LUN_CLOSED)
        free(*lun);
}

static void stop_users(const struct list *luns)
{
    list_for_each(lun, luns, struct lun, link) {
        list_for_each(user, &lun->users, struct lun_user, link)
            user->stop(user);
        /* What the users have not cancelled must not hold up the close. */
        throttle_set(&lun->throttle, &(struct qos_limits){ 0 });
    }
}

void WAITS lun_table_destroy(struct lun_table *table)
{
    table->closing = true;
    condition_broadcast(&table->hold_ended);
    pool_interrupt(table->pool);
    probation_interrupt(&table->probation);
    stop_users(&table->snapshots);
    stop_users(&table->volumes);

    latch_wait(&table->holders);
    list_for_each(lun, &table->snapshots, struct lun, link)
        close_lun(lun);
    list_for_each(lun, &table->volumes, struct lun, link)
        close_lun(lun);
    free(table->own_accounts);
    free(table);
}

void lun_table_wake(struct lun_table *table)
{
    condition_broadcast(&table->hold_ended);
}

/* A table that closes lifts the limits, which the next owner must not take for fresh credit. */
void lun_save_credit(struct lun *lun)
{
    if (lun->account && !lun->table->closing)
        lun_account_save(lun->account, &lun->throttle);
}

static void follow_record(struct lun *lun)
{
    const struct volume_settings *settings = &lun_record(lun)->settings;
    snprintf(lun->name, sizeof lun->name, "%s/%s", lun->table->pool_name, settings->name);
    /* They come from the drives. Wrong ones are no reason to withhold the data. */
    struct qos_limits limits = settings->limits;
    if (qos_limits_check(&limits, &(struct error){})) {
        log_warning("The stored QoS limits of %s make no sense, so none of them holds. Set them "
                    "again with: lunctl volume set %s",
                    lun->name, lun->name);
        limits = (struct qos_limits){};
    }
    share_set_minimum(&lun->share, limits.min_iops);
    if (!lun->table->closing)
        throttle_set(&lun->throttle, &limits);
    lun_save_credit(lun);
}

void lun_open_meter(struct lun *lun)
{
    if (lun->account) {
        lun->meter = lun_account_open_meter(lun->table->accounts, lun->account);
    } else {
        lun->meter = NEW(struct meter);
        meter_start(lun->meter);
    }
    lun->throttle.meter = lun->meter;
    pool_meter_volume(lun->table->pool, lun->number, lun->meter);
}

static bool is_idle(const struct lun *lun)
{
    return !lun->holds && list_is_empty(&lun->users);
}

static void close_idle_snapshots(struct lun_table *table)
{
    unsigned count = 0;
    list_for_each(lun, &table->snapshots, struct lun, link)
        count += is_idle(lun);
    list_for_each(lun, &table->snapshots, struct lun, link) {
        if (count > MAX_IDLE_SNAPSHOTS && is_idle(lun)) {
            close_lun(lun);
            count--;
        }
    }
}

static struct lun *open_lun(struct lun_table *table, const struct volume_record *record,
                            struct lun *snapshot_of)
{
    struct lun *lun = table->luns[record->number] = NEW(struct lun);
    list_append(snapshot_of ? &table->snapshots : &table->volumes, &lun->link);
    lun->table = table;
    lun->snapshot_of = snapshot_of;
    lun->number = record->number;
    lun->volume = volume_open(table->pool, record->number);
    lun->throttle.release = lun_release_ticket;
    lun->share.scheduler = &table->scheduler;
    if (!snapshot_of)
        lun->account = lun_account_open(table->accounts, record, &lun->throttle);
    if (lun->account && lun->account->metered)
        lun_open_meter(lun);
    follow_record(lun);
    return lun;
}

static struct lun *find_volume(struct lun_table *table, const struct volume_record *record)
{
    struct lun *lun = table->luns[record->number] ?: open_lun(table, record, NULL);
    return lun->state == LUN_DESTROYING ? NULL : lun;
}

static struct lun *find_snapshot(struct lun_table *table, const struct volume_record *record)
{
    struct lun *volume = find_volume(table, record->snapshot_of);
    struct lun *lun = table->luns[record->number];
    if (!volume || (lun && lun->state == LUN_DESTROYING))
        return NULL;
    if (!lun) {
        close_idle_snapshots(table);
        return open_lun(table, record, volume);
    }
    list_remove(&table->snapshots, &lun->link);
    list_append(&table->snapshots, &lun->link);
    return lun;
}

static struct lun *find(struct lun_table *table, const struct volume_record *record)
{
    if (!record || table->closing)
        return NULL;
    return record->snapshot_of ? find_snapshot(table, record) : find_volume(table, record);
}

struct lun *lun_find(struct lun_table *table, const char *volume_name)
{
    return find(table, pool_find_volume(table->pool, volume_name));
}

struct lun *lun_find_number(struct lun_table *table, unsigned number)
{
    return find(table, pool_volume(table->pool, number));
}

const struct lun *lun_peek(const struct lun_table *table, unsigned number)
{
    const struct lun *lun = table->luns[number];
    return lun && lun->state != LUN_DESTROYING ? lun : NULL;
}

const struct volume_record *lun_record(const struct lun *lun)
{
    return volume_record(lun->volume);
}

const char *lun_name(const struct lun *lun)
{
    return lun->name;
}

bool lun_is_read_only(const struct lun *lun)
{
    return lun->table->read_only || lun->snapshot_of;
}

struct meter *lun_meter(const struct lun *lun)
{
    return lun->meter;
}

uint64_t lun_burst_credit(const struct lun *lun)
{
    return bucket_credit(lun->throttle.max, loop_now_ns());
}

/* For a change that no host's cache may outlast. A paused device is no user, but may be mounted. */
static int check_no_hosts(const struct lun *lun, const char *deed, struct error *error)
{
    if (!list_is_empty(&lun->users))
        return lun_refuse_in_use(lun, lun, deed, error);
    if (lun->device_claims)
        return error_set(error, -EBUSY,
                         "%s cannot be %s while it has a paused device. Nothing was changed. First "
                         "run: lunctl detach %s",
                         lun->name, deed, lun->name);
    return 0;
}

/* On 0, nobody joins who would be in the change's way. */
static int begin_change(struct lun *lun, const struct volume_settings *settings,
                        struct error *error)
{
    const struct volume_settings *current = &lun_record(lun)->settings;
    bool shrinks = settings->size_bytes < current->size_bytes;
    bool renames = strcmp(settings->name, current->name) != 0;
    if (shrinks && check_no_hosts(lun, "shrunk", error))
        return -EBUSY;
    if (renames && lun_is_in_use(lun))
        return lun_refuse_in_use(lun, lun_find_used(lun), "renamed", error);
    if (current->shared && !settings->shared && lun_check_one_writer(lun, error))
        return -EBUSY;
    lun->state = renames ? LUN_RENAMING : shrinks ? LUN_RESHAPING : LUN_OPEN;
    return 0;
}

int WAITS lun_change(struct lun *lun, const struct volume_settings *settings, struct error *error)
{
    assert(!lun->snapshot_of);
    struct lun_table *table = lun->table;
    uint64_t old_bytes = lun_record(lun)->settings.size_bytes;
    int err = begin_change(lun, settings, error);
    if (err)
        return err;

    latch_raise(&table->holders);
    err = volume_change(lun->volume, settings, error);
    lun->state = LUN_OPEN;
    follow_record(lun);
    list_for_each(snapshot, &table->snapshots, struct lun, link)
        if (snapshot->snapshot_of == lun)
            follow_record(snapshot);
    if (lun_record(lun)->settings.size_bytes > old_bytes)
        list_for_each(user, &lun->users, struct lun_user, link)
            if (user->resized)
                user->resized(user);
    lun_recheck(lun);
    latch_lower(&table->holders);
    return err;
}

int WAITS lun_roll_back(struct lun *snapshot, struct error *error)
{
    struct lun *lun = snapshot->snapshot_of;
    if (check_no_hosts(lun, "rolled back", error))
        return -EBUSY;

    lun->state = LUN_RESHAPING;
    latch_raise(&lun->table->holders);
    int err = pool_roll_back(lun->table->pool, snapshot->number, error);
    lun->state = LUN_OPEN;
    latch_lower(&lun->table->holders);
    return err;
}

int WAITS lun_destroy(struct lun *lun, struct error *error)
{
    if (lun_is_in_use(lun))
        return lun_refuse_in_use(lun, lun_find_used(lun), "destroyed", error);

    struct lun_table *table = lun->table;
    list_for_each(snapshot, &table->snapshots, struct lun, link)
        if (snapshot->snapshot_of == lun)
            close_lun(snapshot);
    shut(lun);
    latch_raise(&table->holders);
    int err = pool_destroy_volume(table->pool, lun->number, error);
    /* If it is still there, the next lun_find opens it again. */
    forget(lun);
    latch_lower(&table->holders);
    return err;
}
