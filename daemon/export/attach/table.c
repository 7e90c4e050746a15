/* The attached devices of one pool: choosing a driver, picking up paused devices, and detaching. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/alloc.h"
#include "export/attach/device.h"
#include "runtime/log.h"
#include "runtime/loop.h"

enum { MIN_QUEUE_DEPTH = 4, DEFAULT_QUEUE_DEPTH = 128 };

struct attach_table {
    struct attach_context context;
    struct pool *pool;
    struct pool_id pool_id;
    char *run_directory;
    struct list attachments;
};

void attach_prepare_process(void)
{
    prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
    FILE *score = fopen("/proc/self/oom_score_adj", "we");
    if (score) {
        fputs("-1000", score);
        fclose(score);
    }
}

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
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        const struct volume_record *volume = pool_volume(table->pool, number);
        if (volume && volume->tag == volume_tag)
            return lun_find(table->context.luns, volume->settings.name);
    }
    return NULL;
}

static bool is_of_pool(const struct attach_table *table, const struct attach_record *record)
{
    return !memcmp(&record->pool, &table->pool_id, sizeof record->pool);
}

/* -ENODEV if the device has gone, and then so has its record. */
static int WAITS pick_up(struct attach_table *table, struct attach_record *record,
                         struct error *error)
{
    struct attach_report report;
    int err = attached_describe(record, &report);
    if (err == -ENODEV) {
        attached_remove(table->run_directory, record);
        return err;
    }
    struct lun *lun = find_lun(table, record->volume_tag);
    if (!lun)
        return error_set(error, -ESTALE,
                         "%s stays paused, because its volume no longer exists. Remove it with "
                         "`lunctl detach %s`.",
                         report.path, record->volume);

    /* The pool may have been imported under another name. */
    snprintf(record->volume, sizeof record->volume, "%s", lun_name(lun));
    attached_save(table->run_directory, record);

    struct attachment *attachment = NULL;
    if (err || (err = driver_of(record)->resume(&table->context, record, lun, &attachment)))
        return error_set(error, -EIO,
                         "Cannot pick up %s: %s. It stays paused. Try again with `lunctl attach "
                         "%s`, or remove it with `lunctl detach %s`.",
                         report.path, strerror(-err), record->volume, record->volume);
    list_append(&table->attachments, &attachment->link);
    log_info("Picked up %s as %s.", record->volume, report.path);
    return 0;
}

struct attach_table *WAITS attach_table_create(struct pool *pool, struct lun_table *luns,
                                               struct nbd_server *server,
                                               const struct pool_budget *budget,
                                               const char *run_directory)
{
    struct pool_report report;
    pool_describe(pool, &report);
    size_t ublk_bytes = round_down(budget->export_bytes / 4, BUFFER_MAX_BYTES);
    struct attach_table *table = NEW(struct attach_table);
    *table = (struct attach_table){ .context = { luns, server, MAX(ublk_bytes, BUFFER_MAX_BYTES) },
                                    .pool = pool,
                                    .pool_id = report.id,
                                    .run_directory = alloc_printf("%s", run_directory) };

    AUTO_FREE struct attach_record *records = NULL;
    size_t count = attached_load_all(run_directory, &records);
    for (size_t i = 0; i < count; i++) {
        struct error error;
        int err = is_of_pool(table, &records[i]) ? pick_up(table, &records[i], &error) : 0;
        if (err && err != -ENODEV)
            log_error("%s", error.text);
    }
    return table;
}

void WAITS attach_table_destroy(struct attach_table *table)
{
    while (!list_is_empty(&table->attachments))
        release(table, list_first(&table->attachments, struct attachment, link));
    if (table->context.ublk_buffers)
        buffer_pool_destroy(table->context.ublk_buffers);
    free(table->run_directory);
    free(table);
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
    attached_remove(table->run_directory, &attachment->record);
    release(table, attachment);
    return NULL;
}

/* A second device beside a paused one would be a second cache of the same blocks. */
static int WAITS pick_up_again(struct attach_table *table, const struct lun *lun,
                               struct error *error)
{
    AUTO_FREE struct attach_record *records = NULL;
    size_t count = attached_load_all(table->run_directory, &records);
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

/* The message is a clause. */
static int WAITS create_device(struct attach_table *table, struct lun *lun,
                               const struct attach_options *options, struct error *error)
{
    const struct attach_driver *driver = attach_driver_of(options->via);
    const char *via = attach_via_name(options->via);
    int err = attached_prepare_driver(options->via, error);
    if (err)
        return err;
    if (options->queue_depth < MIN_QUEUE_DEPTH || options->queue_depth > driver->max_queue_depth)
        return error_set(error, -ERANGE, "with %s the queue depth is from %d to %" PRIu64, via,
                         MIN_QUEUE_DEPTH, driver->max_queue_depth);

    struct attach_record record = { .token = loop_random(),
                                    .options = *options,
                                    .pool = table->pool_id,
                                    .volume_tag = lun_record(lun)->tag };
    snprintf(record.volume, sizeof record.volume, "%s", lun_name(lun));
    for (;; record.index++) {
        struct attachment *attachment = NULL;
        if ((err = attached_reserve(table->run_directory, &record)))
            error_set(error, err, "the %s device cannot be recorded in %s and /run (%s)", via,
                      table->run_directory, strerror(-err));
        else if ((err = driver->create(&table->context, &record, lun, &attachment)))
            error_set(error, err, "the %s driver refused (%s)", via, strerror(-err));
        else {
            list_append(&table->attachments, &attachment->link);
            return 0;
        }
        attached_remove(table->run_directory, &record);
        if (err != -EEXIST)
            return err;
    }
}

static void suggest_other_ways(const struct attach_table *table, const char *volume,
                               struct error *error)
{
    error_append(error,
                 " No driver is needed to give QEMU or another NBD client the URI "
                 "nbd+unix:///%s?socket=%s/nbd.sock, or to make the LUN a file with `nbdfuse FILE "
                 "URI` and that a block device with `losetup`.",
                 volume, table->run_directory);
}

static int WAITS create_with_any_driver(struct attach_table *table, struct lun *lun,
                                        struct attach_options options, struct error *error)
{
    enum attach_via asked = options.via;
    options.queue_depth = options.queue_depth ? options.queue_depth : DEFAULT_QUEUE_DEPTH;
    if (geteuid()) {
        error_set(error, -EPERM, "Cannot attach %s: lund has to run as root for that.",
                  lun_name(lun));
        suggest_other_ways(table, lun_name(lun), error);
        return -EPERM;
    }

    struct error first, second;
    options.via = asked ? asked : ATTACH_VIA_UBLK;
    int err = create_device(table, lun, &options, &first);
    if (!err)
        return 0;
    options.via = options.via == ATTACH_VIA_UBLK ? ATTACH_VIA_NBD : ATTACH_VIA_UBLK;
    if (asked) {
        error_set(error, err, "Cannot attach %s: %s.", lun_name(lun), first.text);
        if (err == -ERANGE)
            return err;
        if (!attached_prepare_driver(options.via, &second)) {
            error_append(error, " Try `lunctl attach %s --via %s`.", lun_name(lun),
                         attach_via_name(options.via));
            return err;
        }
    } else {
        if (!(err = create_device(table, lun, &options, &second)))
            return 0;
        error_set(error, err, "Cannot attach %s: %s, and %s.", lun_name(lun), first.text,
                  second.text);
    }
    if (err != -ERANGE)
        suggest_other_ways(table, lun_name(lun), error);
    return err;
}

int WAITS attach_lun(struct attach_table *table, struct lun *lun,
                     const struct attach_options *options, struct attach_report *report,
                     struct error *error)
{
    int err = find_served(table, lun, report) ? 0 : pick_up_again(table, lun, error);
    if (err)
        return err;
    if (find_served(table, lun, report))
        return check_same_options(options, report, error);

    if ((err = create_with_any_driver(table, lun, *options, error)))
        return err;
    const struct attach_record *record = &find_attachment(table, lun)->record;
    err = attached_tune(record);
    attached_describe(record, report);
    if (err)
        log_warning("Cannot set up the queue of %s: %s. It may pause for 30 s after a restart.",
                    report->path, strerror(-err));
    log_info("Attached %s as %s.", report->volume, report->path);
    return 0;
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

static void ignore_stop(struct lun_user *user)
{
}

static int WAITS flush(struct lun *lun)
{
    struct lun_user user = { "lunctl detach", ignore_stop };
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
    if ((err = attached_remove(table->run_directory, &attachment->record)))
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
