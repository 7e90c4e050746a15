/* The attached devices of one pool: picking up paused devices, attaching, and detaching. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "export/attach/apart.h"
#include "export/attach/create.h"
#include "export/attach/device.h"
#include "export/attach/persistent.h"
#include "runtime/log.h"
#include "runtime/loop.h"

#define POLL_NS (20 * MILLISECOND_NS)
#define CLAIM_POLL_NS (LUN_WRITER_GRACE_NS / 2)

enum { ATTACHED_AT_ONCE = 8 };

struct attach_table {
    struct attach_context context;
    struct pool *pool;
    struct list attachments;
    struct latch restoring;
    bool awaits_unlock; /* The persistent volumes have yet to be attached. */

    /* The records that the table began with. */
    struct attach_record *paused;
    struct lun **claimed; /* For each of them, until its device is served or gone; then NULL. */
    size_t paused_count;
    struct latch watching_claims;
};

static const struct attach_driver *driver_of(const struct attach_record *record)
{
    return attach_driver_of(record->options.via);
}

static void WAITS release(struct attach_table *table, struct attachment *attachment)
{
    list_remove(&table->attachments, &attachment->link);
    driver_of(&attachment->record)->release(attachment);
}

static struct lun *find_lun(struct attach_table *table, uint64_t volume_tag)
{
    for (unsigned number = 0; number < RECORD_NUMBERS; number++) {
        const struct volume_record *volume = pool_volume(table->pool, number);
        if (volume && volume->tag == volume_tag)
            return lun_find_number(table->context.luns, number);
    }
    return NULL;
}

static bool is_of_pool(const struct attach_table *table, const struct attach_record *record)
{
    return !memcmp(&record->pool, &table->context.pool, sizeof record->pool);
}

/* A device that a dead controller had begun may be yet to appear. */
static int WAITS await_device(struct attach_table *table, const struct attach_record *record,
                              struct attach_report *report)
{
    for (;; fiber_sleep(POLL_NS)) {
        bool may_appear = attached_is_being_made(table->context.paths->run_dir, record);
        int err = attached_describe(record, report);
        if (err != -ENODEV || !may_appear)
            return err;
        if (table->context.closing)
            return -EBUSY;
    }
}

/* The message is only the cause, for pick_up to build on. */
static int WAITS resume(struct attach_table *table, const struct attach_record *record,
                        struct lun *lun, struct attachment **attachment, struct error *error)
{
    int err = lun_claim_for_device(lun, error);
    if (err)
        return err;
    err = driver_of(record)->resume(&table->context, record, lun, attachment);
    lun_end_claim(lun);
    return err ? error_set(error, err, "%s.", strerror(-err)) : 0;
}

/* -ENODEV if the device has gone, and then so has its record. */
static int WAITS pick_up(struct attach_table *table, struct attach_record *record,
                         struct error *error)
{
    const char *run_directory = table->context.paths->run_dir;
    struct attach_report report;
    int err = await_device(table, record, &report);
    if (err == -ENODEV) {
        attached_remove(run_directory, record);
        return err;
    }
    HELD_LUN struct lun *lun = lun_hold(find_lun(table, record->volume_tag));
    if (!lun)
        return error_set(error, -ESTALE,
                         "%s stays paused, because its volume no longer exists. Remove it with "
                         "`lunctl detach %s`.",
                         report.path, record->volume);

    /* The pool may have been imported under another name. */
    if (record_rename(record, lun_name(lun)))
        attached_save(run_directory, record);

    struct attachment *attachment = NULL;
    if (err)
        error_set(error, err, "%s.", strerror(-err));
    if (err || resume(table, record, lun, &attachment, error))
        return error_set(error, -EIO,
                         "Cannot pick up %s, which stays paused. Try again with `lunctl attach "
                         "%s`, or remove it with `lunctl detach %s`. The cause: %s",
                         report.path, record->volume, record->volume, error->text);
    list_append(&table->attachments, &attachment->link);
    log_info("Picked up %s as %s.", record->volume, report.path);
    if (record->unfinished)
        attached_finish(run_directory, &attachment->record, true);

    /* The last controller may have died between growing the volume and growing its device. */
    uint64_t size_bytes = lun_record(lun)->settings.size_bytes;
    if (report.size_bytes < size_bytes && (err = driver_of(record)->grow(attachment, size_bytes)))
        log_warning("Cannot grow %s to the size of %s: %s.", report.path, record->volume,
                    strerror(-err));
    return 0;
}

static struct attachment *find_attachment(struct attach_table *table, const struct lun *lun)
{
    list_for_each(attachment, &table->attachments, struct attachment, link) {
        if (attachment->record.volume_tag == lun_record(lun)->tag)
            return attachment;
    }
    return NULL;
}

/* Forgets a device that another program has removed. */
static struct attachment *WAITS find_served(struct attach_table *table, const struct lun *lun,
                                            struct attach_report *report)
{
    struct attachment *attachment = find_attachment(table, lun);
    if (!attachment || attached_describe(&attachment->record, report) != -ENODEV)
        return attachment;
    attached_remove(table->context.paths->run_dir, &attachment->record);
    release(table, attachment);
    return NULL;
}

/* A second device beside a paused one would be a second cache of the same blocks. */
static int WAITS pick_up_again(struct attach_table *table, const struct lun *lun,
                               struct error *error)
{
    AUTO_FREE struct attach_record *records = NULL;
    size_t count = attached_load_all(table->context.paths->run_dir, &records);
    int err = -ENODEV;
    for (size_t i = 0; i < count && err == -ENODEV; i++) {
        if (records[i].volume_tag == lun_record(lun)->tag ||
            !strcmp(records[i].volume, lun_name(lun)))
            err = pick_up(table, &records[i], error);
    }
    return err == -ENODEV ? 0 : err;
}

static int check_same_options(const struct attach_options *asked,
                              const struct attach_report *report, struct error *error)
{
    const struct attach_options *present = &report->options;
    if ((!asked->via || asked->via == present->via) && (!asked->raw || present->raw) &&
        (!asked->queue_depth || asked->queue_depth == present->queue_depth))
        return 0;
    return error_set(error, -EEXIST,
                     "%s is already attached as %s, with --via %s --queue-depth %" PRIu64
                     "%s. To change that, first run `lunctl detach %s`.",
                     report->volume, report->path, attach_via_name(present->via),
                     present->queue_depth, present->raw ? " --raw" : "", report->volume);
}

/* -ENOENT if the volume has no device. */
static int WAITS find_device(struct attach_table *table, const struct lun *lun,
                             struct attach_report *report, struct error *error)
{
    if (find_served(table, lun, report))
        return 0;
    return pick_up_again(table, lun, error) ?: (find_served(table, lun, report) ? 0 : -ENOENT);
}

static int WAITS add_device(struct attach_table *table, struct lun *lun,
                            const struct attach_options *options, struct attach_report *report,
                            struct error *error)
{
    uint64_t give_up_ns = loop_now_ns() + LUN_WRITER_GRACE_NS;
    for (; lun_claim_for_device(lun, error); fiber_sleep(POLL_NS))
        if (loop_now_ns() >= give_up_ns)
            return error_set(error, -EBUSY, "Nothing was attached. %s", error->text);

    struct attachment *attachment;
    int err = attachment_create(&table->context, lun, *options, &attachment, error);
    lun_end_claim(lun);
    if (err)
        return err;
    list_append(&table->attachments, &attachment->link);
    attached_finish(table->context.paths->run_dir, &attachment->record, false);
    attached_describe(&attachment->record, report);
    log_info("Attached %s as %s.", report->volume, report->path);
    return 0;
}

static int WAITS set_persistence(struct attach_table *table, const struct lun *lun,
                                 const struct attach_options *options, bool persists,
                                 struct error *error)
{
    const char *directory = table->context.paths->state_dir;
    struct attach_record record = { .options = *options,
                                    .pool = table->context.pool,
                                    .volume_tag = lun_record(lun)->tag };
    record_rename(&record, lun_name(lun));
    int err =
        persists ? persistent_save(directory, &record) : persistent_remove(directory, &record);
    if (err && (persists || err != -ENOENT))
        return error_set(error, err, "Cannot record in %s whether to attach %s at boot: %s.",
                         directory, lun_name(lun), strerror(-err));
    return 0;
}

int WAITS attach_lun(struct attach_table *table, struct lun *lun,
                     const struct attach_options *options, enum attach_persistence persistence,
                     struct attach_report *report, struct error *error)
{
    /* The kernel reads a new device at once, and the command would wait for that. An unlock that
     * comes from here on may attach this very volume. */
    bool was_locked = pool_is_locked(table->pool);
    int err = find_device(table, lun, report, error);
    struct attach_options at_boot = err ? *options : report->options;
    /* Unless ublk was asked for, a kernel without it may use nbd. */
    if (at_boot.via == ATTACH_VIA_UBLK)
        at_boot.via = options->via;

    if (err == -ENOENT)
        err = was_locked ? lun_refuse_locked(lun, error)
                         : add_device(table, lun, options, report, error);
    else if (!err)
        err = check_same_options(options, report, error);
    if (err || persistence == ATTACH_AS_BEFORE)
        return err;

    if ((err = set_persistence(table, lun, &at_boot, persistence == ATTACH_AT_BOOT, error)))
        error_append(error, " It is attached as %s for now.", report->path);
    return err;
}

int WAITS attach_grow(struct attach_table *table, struct lun *lun, struct error *error)
{
    struct attach_report report;
    struct attachment *attachment = find_served(table, lun, &report);
    if (!attachment)
        return 0;
    int err =
        driver_of(&attachment->record)->grow(attachment, lun_record(lun)->settings.size_bytes);
    if (err)
        return error_set(error, err,
                         "%s has its new size, but %s has not: %s. Detach it and attach it again.",
                         report.volume, report.path, strerror(-err));
    return 0;
}

static int WAITS flush(struct lun *lun)
{
    struct lun_user user = { "lunctl detach", attach_ignore_stop, .impatient = true };
    int err = lun_join(lun, &user);
    if (err)
        return err;
    err = attach_execute(&user, &(struct request){ .operation = REQUEST_FLUSH });
    lun_leave(&user);
    return err;
}

int WAITS attach_detach(struct attach_table *table, struct lun *lun, struct error *error)
{
    struct attach_report report;
    struct attachment *attachment = find_served(table, lun, &report);
    if (!attachment)
        return error_set(error, -ENOENT, "%s is not attached.", lun_name(lun));
    int err = attached_check_unused(&attachment->record, error);
    if (err) {
        error_append(error, " %s stays attached.", report.volume);
        return err;
    }

    /* The device's last user wrote back its page cache in closing it. */
    if ((err = attached_remove(table->context.paths->run_dir, &attachment->record)))
        return error_set(error, -EIO, "Cannot remove %s: %s. %s stays attached.", report.path,
                         strerror(-err), report.volume);
    release(table, attachment);
    log_info("Detached %s from %s.", report.volume, report.path);
    if ((err = flush(lun)))
        return error_set(error, -EIO,
                         "%s is detached, but its last writes could not be flushed to the drives: "
                         "%s. See `lunctl status`.",
                         report.volume, strerror(-err));
    return 0;
}

/* Gives the pool's persistent records, up to date. Free the array. */
static size_t WAITS load_persistent(struct attach_table *table, struct attach_record **records)
{
    const char *directory = table->context.paths->state_dir;
    size_t count = persistent_load_all(directory, records), kept = 0;
    for (size_t i = 0; i < count; i++) {
        struct attach_record *record = &(*records)[i];
        if (!is_of_pool(table, record))
            continue;
        const struct lun *lun = find_lun(table, record->volume_tag);
        if (!lun) {
            persistent_remove(directory, record);
            continue;
        }
        if (record_rename(record, lun_name(lun)))
            persistent_save(directory, record);
        (*records)[kept++] = *record;
    }
    return kept;
}

void WAITS attach_table_follow_volumes(struct attach_table *table)
{
    AUTO_FREE struct attach_record *records = NULL;
    load_persistent(table, &records);
}

static bool WAITS is_paused(const struct attach_table *table, const struct attach_record *record)
{
    list_for_each(attachment, &table->attachments, struct attachment, link)
        if (attachment->record.token == record->token)
            return false;
    return attached_describe(record, &(struct attach_report){}) != -ENODEV;
}

static void end_claim(struct lun **claimed)
{
    if (*claimed)
        lun_end_claim(*claimed);
    *claimed = NULL;
}

/* Ends the claims of devices that are no longer paused. True if any is left. */
static bool WAITS review_claims(struct attach_table *table)
{
    bool any_left = false;
    for (size_t i = 0; i < table->paused_count; i++) {
        if (table->claimed[i] && is_paused(table, &table->paused[i]))
            any_left = true;
        else
            end_claim(&table->claimed[i]);
    }
    return any_left;
}

/* Nothing says when a device that could not be picked up is removed. */
static void WAITS watch_claims(void *argument)
{
    struct attach_table *table = argument;
    while (!table->context.closing && review_claims(table))
        fiber_sleep(CLAIM_POLL_NS);
}

void WAITS attach_forget_if_gone(struct attach_table *table, const struct lun *lun)
{
    find_served(table, lun, &(struct attach_report){});
    review_claims(table);
}

struct restoration {
    struct attach_table *table;
    struct attach_record *record;
};

static void WAITS restore_paused(void *argument)
{
    const struct restoration *restoration = argument;
    struct attach_table *table = restoration->table;
    if (!is_of_pool(table, restoration->record))
        return;
    struct error error;
    int err = pick_up(table, restoration->record, &error);
    if (err && err != -ENODEV && !table->context.closing)
        log_error("%s", error.text);
}

static void WAITS restore_persistent(void *argument)
{
    const struct restoration *restoration = argument;
    struct attach_table *table = restoration->table;
    HELD_LUN struct lun *lun = lun_hold(find_lun(table, restoration->record->volume_tag));
    if (!lun || find_attachment(table, lun))
        return;
    struct error error;
    if (attach_lun(table, lun, &restoration->record->options, ATTACH_AS_BEFORE,
                   &(struct attach_report){}, &error))
        log_error("%s", error.text);
}

static void WAITS restore_each(struct attach_table *table, void (*restore)(void *),
                               struct attach_record *records, size_t count, size_t at_once)
{
    AUTO_FREE struct restoration *restorations = NEW_ARRAY(struct restoration, count + 1);
    struct latch running = {};
    for (size_t i = 0; i < count && !table->context.closing; i++) {
        restorations[i] = (struct restoration){ table, &records[i] };
        latch_spawn(&running, restore, &restorations[i]);
        latch_wait_below(&running, at_once);
    }
    latch_wait(&running);
}

static void WAITS attach_persistent(void *argument)
{
    struct attach_table *table = argument;
    table->awaits_unlock = pool_is_locked(table->pool);
    if (table->awaits_unlock)
        return;
    AUTO_FREE struct attach_record *records = NULL;
    size_t count = load_persistent(table, &records);
    restore_each(table, restore_persistent, records, count, ATTACHED_AT_ONCE);
}

void attach_table_wake(struct attach_table *table)
{
    if (table->awaits_unlock && !table->context.closing)
        latch_spawn(&table->restoring, attach_persistent, table);
    table->awaits_unlock = false;
}

static void WAITS restore_all(void *argument)
{
    struct attach_table *table = argument;
    restore_each(table, restore_paused, table->paused, table->paused_count, SIZE_MAX);
    latch_spawn(&table->watching_claims, watch_claims, table);
    attach_persistent(table);
}

/* A paused device may have a file system mounted, but is no user of its LUN yet. */
static void WAITS claim_paused(struct attach_table *table)
{
    table->paused_count = attached_load_all(table->context.paths->run_dir, &table->paused);
    table->claimed = NEW_ARRAY(struct lun *, table->paused_count + 1);
    for (size_t i = 0; i < table->paused_count; i++) {
        const struct attach_record *record = &table->paused[i];
        struct lun *lun = is_of_pool(table, record) ? find_lun(table, record->volume_tag) : NULL;
        if (lun && !lun_claim_for_device(lun, &(struct error){}))
            table->claimed[i] = lun;
    }
}

struct attach_table *WAITS attach_table_create(struct pool *pool, struct lun_table *luns,
                                               struct nbd_server *server,
                                               const struct pool_budget *budget,
                                               const struct paths *paths)
{
    struct pool_report report;
    pool_describe(pool, &report);
    size_t ublk_bytes = round_down(budget->export_bytes / 4, BUFFER_MAX_BYTES);
    struct attach_table *table = NEW(struct attach_table);
    table->pool = pool;
    table->context = (struct attach_context){ luns, server, paths, report.id,
                                              .ublk_bytes = MAX(ublk_bytes, BUFFER_MAX_BYTES) };
    claim_paused(table);
    /* The caller has no table to call attach_table_give_up on until this returns. */
    if (pool_has_lost_its_drives(pool))
        attach_table_give_up(table);
    latch_spawn(&table->restoring, restore_all, table);
    return table;
}

void WAITS attach_table_settle(struct attach_table *table)
{
    latch_wait(&table->restoring);
}

void attach_table_give_up(struct attach_table *table)
{
    table->context.closing = true;
    apart_lose_patience();
}

void WAITS attach_table_close(struct attach_table *table)
{
    table->context.closing = true;
    attach_table_settle(table);
    latch_wait(&table->watching_claims);
}

void WAITS attach_table_destroy(struct attach_table *table)
{
    while (!list_is_empty(&table->attachments))
        release(table, list_first(&table->attachments, struct attachment, link));
    for (size_t i = 0; i < table->paused_count; i++)
        end_claim(&table->claimed[i]);
    free(table->claimed);
    free(table->paused);
    if (table->context.ublk_buffers)
        buffer_pool_destroy(table->context.ublk_buffers);
    free(table);
}
