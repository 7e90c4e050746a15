#include "export/attach/device.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "export/attach/apart.h"
#include "export/attach/host.h"
#include "runtime/log.h"
#include "runtime/worker.h"

/* The arguments of a step that runs on a thread of its own. */
struct step {
    const char *run_directory;
    struct attach_record record;
    struct attach_record **records;
    struct attach_report *report;
    struct error *error;
};

/* Those of one that runs in a process of its own. */
struct step_apart {
    struct attach_record record;
    bool was_cut_off;
    struct error error;
};

static int WAITS take_apart(int (*function)(void *), struct step_apart *step)
{
    return run_apart(function, step, sizeof *step, NULL, 0);
}

static int load_driver(void *argument)
{
    const struct attach_driver *driver = argument;
    if (!driver->probe())
        return 0;
    host_load_module(driver->module);
    return driver->probe();
}

int WAITS attached_prepare_driver(enum attach_via via, struct error *error)
{
    const struct attach_driver *driver = attach_driver_of(via);
    int err = run_blocking(load_driver, (void *)driver);
    if (err == -ENOENT)
        return error_set(error, err, "this kernel has no %s driver (`modprobe %s` gave none)",
                         attach_via_name(via), driver->module);
    if (err)
        return error_set(error, err, "the %s driver cannot be used (%s)", attach_via_name(via),
                         strerror(-err));
    return 0;
}

static int reserve(void *argument)
{
    struct step *step = argument;
    for (;; step->record.index++) {
        if (!host_device_number(record_device(&step->record).text, &(dev_t){ 0 }))
            continue;
        int err = record_save(step->run_directory, &step->record);
        if (err != -EEXIST)
            return err ?: record_claim(step->run_directory, &step->record);
    }
}

int WAITS attached_reserve(const char *run_directory, struct attach_record *record)
{
    struct step step = { run_directory, *record };
    int result = run_blocking(reserve, &step);
    record->index = step.record.index;
    return result;
}

static int is_claimed(void *argument)
{
    struct step *step = argument;
    int fd = record_claim(step->run_directory, &step->record);
    if (fd >= 0)
        close(fd);
    return fd == -EWOULDBLOCK;
}

bool WAITS attached_is_being_made(const char *run_directory, const struct attach_record *record)
{
    return record->unfinished && run_blocking(is_claimed, &(struct step){ run_directory, *record });
}

/* Without a scheduler, nr_requests limits the tags in use. The pool orders requests anyway. */
static int set_up(void *argument)
{
    const struct step_apart *step = argument;
    const struct attach_record *record = &step->record;
    const struct attach_driver *driver = attach_driver_of(record->options.via);
    struct kernel_name device = record_device(record);
    AUTO_FREE char *depth = alloc_printf("%" PRIu64, record->options.queue_depth);

    if (step->was_cut_off)
        host_reread_partitions(device.text);
    host_await_udev();
    return driver->tune(device.text)
               ?: host_write_attribute(device.text, "queue/scheduler", "none")
               ?: host_write_attribute(device.text, "queue/nr_requests", depth);
}

void WAITS attached_finish(const char *run_directory, struct attach_record *record,
                           bool was_cut_off)
{
    int err = take_apart(set_up, &(struct step_apart){ *record, was_cut_off });
    if (err) {
        log_warning("Cannot set up the queue of /dev/%s: %s. A takeover may pause it for longer.",
                    record_device(record).text, strerror(-err));
        return;
    }
    record->unfinished = false;
    attached_save(run_directory, record);
}

static int describe(void *argument)
{
    struct step *step = argument;
    const struct attach_record *record = &step->record;
    struct attach_report *report = step->report;
    *report = record_report(record);
    snprintf(report->path, sizeof report->path, "/dev/%s", record_device(record).text);

    int err = host_device_number(record_device(record).text, &report->device);
    if (err)
        return err == -ENOENT ? -ENODEV : err;
    char sectors[32] = "";
    host_read_attribute(record_device(record).text, "size", sectors, sizeof sectors);
    report->size_bytes = strtoull(sectors, NULL, 10) * SECTOR_BYTES;
    return attach_driver_of(record->options.via)->find(record);
}

int WAITS attached_describe(const struct attach_record *record, struct attach_report *report)
{
    return run_blocking(describe, &(struct step){ .record = *record, .report = report });
}

static int check_unused(void *argument)
{
    struct step_apart *step = argument;
    return host_check_unused(record_device(&step->record).text, &step->error);
}

int WAITS attached_check_unused(const struct attach_record *record, struct error *error)
{
    struct step_apart step = { *record };
    int err = take_apart(check_unused, &step);
    if (err == -EBUSY)
        *error = step.error;
    else if (err)
        error_set(error, err, "Cannot look for the users of /dev/%s: %s.",
                  record_device(record).text, strerror(-err));
    return err;
}

static int remove_device(void *argument)
{
    const struct attach_record *record = &((struct step_apart *)argument)->record;
    const struct attach_driver *driver = attach_driver_of(record->options.via);
    return driver->find(record) ?: driver->remove(record);
}

static int remove_record(void *argument)
{
    struct step *step = argument;
    record_remove(step->run_directory, &step->record);
    return 0;
}

int WAITS attached_remove(const char *run_directory, const struct attach_record *record)
{
    int err = take_apart(remove_device, &(struct step_apart){ *record });
    if (err && err != -ENODEV)
        return err;
    return run_blocking(remove_record, &(struct step){ run_directory, *record });
}

static int save(void *argument)
{
    struct step *step = argument;
    return record_save(step->run_directory, &step->record);
}

int WAITS attached_save(const char *run_directory, const struct attach_record *record)
{
    return run_blocking(save, &(struct step){ run_directory, *record });
}

static int load_all(void *argument)
{
    struct step *step = argument;
    return record_load_all(step->run_directory, step->records);
}

size_t WAITS attached_load_all(const char *run_directory, struct attach_record **records)
{
    return run_blocking(load_all, &(struct step){ run_directory, .records = records });
}

static int compare_volumes(const void *first, const void *second)
{
    return strcmp(((const struct attach_report *)first)->volume,
                  ((const struct attach_report *)second)->volume);
}

size_t WAITS attach_list(const char *run_directory, struct attach_report **reports)
{
    AUTO_FREE struct attach_record *records = NULL;
    size_t record_count = attached_load_all(run_directory, &records), count = 0;
    *reports = NEW_ARRAY(struct attach_report, record_count + 1);
    for (size_t i = 0; i < record_count; i++)
        count += attached_describe(&records[i], &(*reports)[count]) != -ENODEV;
    qsort(*reports, count, sizeof **reports, compare_volumes);
    return count;
}

static int check_unmounted(void *argument)
{
    struct step *step = argument;
    return host_check_unmounted(record_device(&step->record).text, step->error);
}

static int WAITS remove_paused(const char *run_directory, const struct attach_record *record,
                               struct error *error)
{
    int err = attached_remove(run_directory, record);
    if (err)
        return error_set(error, err, "Cannot remove /dev/%s: %s. It stays paused.",
                         record_device(record).text, strerror(-err));
    log_info("Removed /dev/%s, the paused device of %s.", record_device(record).text,
             record->volume);
    return 0;
}

static int WAITS remove_unmounted(const char *run_directory, const struct attach_record *record,
                                  struct error *error)
{
    if (!run_blocking(check_unmounted, &(struct step){ .record = *record, .error = error }))
        return remove_paused(run_directory, record, error);
    error_append(error, " It is paused until its pool is open again, and stays attached. To give "
                        "up what has not been written, start `umount --lazy` on it in the "
                        "background, and detach again.");
    return -EBUSY;
}

int WAITS attach_remove_paused(const char *run_directory, const char *volume, struct error *error)
{
    AUTO_FREE struct attach_record *records = NULL;
    size_t count = attached_load_all(run_directory, &records);
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(records[i].volume, volume) &&
            attached_describe(&records[i], &(struct attach_report){}) != -ENODEV)
            return remove_unmounted(run_directory, &records[i], error);
    }
    return error_set(error, -ENOENT, "%s is not attached.", volume);
}

int WAITS attach_remove_all_paused(const char *run_directory, struct pool_id pool,
                                   struct error *error)
{
    AUTO_FREE struct attach_record *records = NULL;
    size_t count = attached_load_all(run_directory, &records);
    int err = 0;
    for (size_t i = 0; !err && i < count; i++)
        if (!memcmp(&records[i].pool, &pool, sizeof pool))
            err = remove_paused(run_directory, &records[i], error);
    return err;
}
