/* `pool check`: verifies an exported pool, on a worker of its own, and writes nothing. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "controller/command.h"
#include "controller/scan.h"
#include "controller/watch/internal.h"
#include "controller/watch/spares.h"
#include "drive/open.h"
#include "pool/tasks.h"
#include "pool/volumes.h"
#include "runtime/worker.h"

enum { MAX_CHECKS = 4, MAX_LOST_RANGES = 1000 };

struct named_drive {
    const char *name;
    struct device *device; /* Until the pool has it. */
    int open_result;
    bool labelled;
    struct pool_identity identity;
    struct error problem; /* Why it is not labelled. */
    json_t *label;        /* In the result. */
};

struct check {
    struct command *command;
    struct named_drive *drives;
    unsigned count;
    struct worker *worker;
    int result;
    bool done;

    /* The worker's. */
    struct pool *pool; /* While it may be interrupted. */
    bool interrupted;
    struct check_report report;
};

static json_t *text_or_null(const char *text)
{
    return text && *text ? text_to_json(text) : json_null();
}

static void set(json_t *object, const char *key, json_t *value)
{
    json_object_set_new(object, key, value);
}

static const char *role_name(enum drive_role role)
{
    return role == DRIVE_DATA ? "data" : role == DRIVE_CACHE ? "cache" : "spare";
}

static json_t *add_label(json_t *result, const char *path, const char *state)
{
    json_t *label = json_pack("{so sn sn sn sn sn sn sn ss sn si sb}", "path", text_to_json(path),
                              "pool", "pool_id", "drive_id", "role", "size_bytes", "epoch",
                              "generation", "state", state, "problem", //
                              "wrong_blocks", 0, "wrong_labels", false);
    json_array_append_new(json_object_get(result, "labels"), label);
    return label;
}

static void describe_named(json_t *result, struct named_drive *drive)
{
    const struct pool_identity *identity = &drive->identity;
    json_t *label = drive->label =
        add_label(result, drive->name, drive->labelled ? "unused" : "unlabelled");
    if (!drive->labelled) {
        set(label, "problem", text_to_json(drive->problem.text));
        return;
    }
    set(label, "role", json_string(role_name(identity->role)));
    set(label, "size_bytes", json_integer(identity->size_bytes));
    if (spares_own_label(identity)) {
        set(label, "problem", json_string("It is a global spare, and holds no pool."));
        return;
    }
    set(label, "pool", text_or_null(identity->name));
    set(label, "pool_id", json_string(pool_id_text(identity->id).text));
    set(label, "drive_id", json_integer(identity->drive_id));
    set(label, "epoch", json_integer(identity->epoch));
    set(label, "generation", json_integer(identity->generation));
}

/* The lock keeps the pool from being imported meanwhile. A write-protected drive can have none. */
static void WAITS open_named(void *argument)
{
    struct named_drive *drive = argument;
    int err = device_open(drive->name, DEVICE_EXCLUSIVE, &drive->device, &drive->problem);
    if (err == -EROFS || err == -EACCES || err == -EPERM)
        err = device_open(drive->name, DEVICE_SCAN, &drive->device, &drive->problem);
    drive->open_result = err;
    if (err)
        drive->device = NULL;
    else
        drive->labelled = !scan_identify(drive->device, &drive->identity, &drive->problem);
}

static int WAITS open_all(struct check *check)
{
    struct latch running = {};
    for (unsigned i = 0; i < check->count; i++)
        latch_spawn(&running, open_named, &check->drives[i]);
    latch_wait(&running);
    for (unsigned i = 0; i < check->count; i++)
        if (scan_leaves_doubt(check->drives[i].open_result))
            return error_set(&check->command->error, check->drives[i].open_result,
                             "%s Nothing was checked.", check->drives[i].problem.text);
    return 0;
}

static bool is_of_pool(const struct named_drive *drive, struct pool_id id)
{
    return drive->labelled && pool_id_equal(drive->identity.id, id);
}

/* The newest label of the pool that most of the drives belong to, or NULL. */
static const struct pool_identity *choose_pool(const struct check *check)
{
    const struct pool_identity *best = NULL;
    unsigned best_votes = 0;
    for (unsigned i = 0; i < check->count; i++) {
        const struct pool_identity *identity = &check->drives[i].identity;
        if (!check->drives[i].labelled || spares_own_label(identity))
            continue;
        unsigned votes = 0;
        for (unsigned other = 0; other < check->count; other++)
            votes += is_of_pool(&check->drives[other], identity->id);
        if (!best || votes > best_votes ||
            (pool_id_equal(identity->id, best->id) && identity->generation > best->generation)) {
            best = identity;
            best_votes = votes;
        }
    }
    return best;
}

static json_t *label_of_member(const struct check *check, const struct drive *member)
{
    for (const struct named_drive *drive = check->drives; drive < check->drives + check->count;
         drive++)
        if (drive->labelled && drive->identity.drive_tag == member->tag &&
            (member->state != DRIVE_ONLINE || !strcmp(drive->name, member->path)))
            return drive->label;

    json_t *result = check->command->result;
    json_t *label = add_label(result, member->path, "missing");
    set(label, "pool", json_incref(json_object_get(result, "name")));
    set(label, "pool_id", json_incref(json_object_get(result, "id")));
    set(label, "drive_id", json_integer(member->id));
    set(label, "size_bytes", json_integer(member->size_bytes));
    return label;
}

/* True if any has a wrong label. */
static bool describe_members(const struct check *check)
{
    static const char *const states[] = {
        [DRIVE_ONLINE] = "online", [DRIVE_MISSING] = "missing", [DRIVE_FAILED] = "failed"
    };
    bool any_wrong = false;
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++) {
        const struct drive *member = pool_drive(check->pool, id);
        if (!member)
            continue;
        json_t *label = label_of_member(check, member);
        set(label, "role", json_string(role_name(member->role)));
        set(label, "state", json_string(states[member->state]));
        set(label, "wrong_blocks", json_integer(check->report.wrong_blocks_by_drive[id]));
        set(label, "wrong_labels", json_boolean(check->report.wrong_labels[id]));
        any_wrong |= check->report.wrong_labels[id];
    }
    return any_wrong;
}

static void WAITS list_lost(const struct check *check, const char *pool_name)
{
    json_t *lost = json_object_get(check->command->result, "lost");
    for (unsigned number = 0; number < RECORD_NUMBERS; number++) {
        const struct volume_record *volume = pool_volume(check->pool, number);
        struct lost_range range = {};
        while (volume && !check->interrupted &&
               pool_find_lost(check->pool, number, range.offset + range.length, &range)) {
            if (json_array_size(lost) == MAX_LOST_RANGES) {
                set(check->command->result, "more_lost", json_true());
                return;
            }
            AUTO_FREE char *name = alloc_printf("%s/%s", pool_name, volume->settings.name);
            json_array_append_new(lost, json_pack("{so sI sI}", "volume", text_to_json(name),
                                                  "offset", (json_int_t)range.offset, //
                                                  "length", (json_int_t)range.length));
        }
    }
}

static void WAITS verify(struct check *check)
{
    static const char *const states[] = {
        [POOL_HEALTHY] = "healthy",  [POOL_DEGRADED] = "degraded", [POOL_REBUILDING] = "degraded",
        [POOL_SUSPENDED] = "failed", [POOL_FAILED] = "failed",
    };
    json_t *result = check->command->result;
    int err = pool_check(check->pool, &check->report);
    struct pool_report pool;
    pool_describe(check->pool, &pool);
    set(result, "name", text_to_json(pool.name));
    set(result, "level", json_string(level_name(pool.plan.shape.level)));
    set(result, "state", json_string(states[pool.state]));
    set(result, "checked_bytes", json_integer(check->report.checked_bytes));
    set(result, "wrong_blocks", json_integer(check->report.wrong_blocks));
    set(result, "lost_blocks", json_integer(check->report.lost_blocks));
    if (err)
        set(result, "reason", json_sprintf("The check did not finish: %s.", strerror(-err)));
    else if (pool.may_lack_last_writes)
        set(result, "reason",
            json_string("It was not closed cleanly, and too many drives are absent to tell whether "
                        "its last writes are there."));

    bool wrong_labels = describe_members(check);
    if (check->report.lost_blocks)
        list_lost(check, pool.name);
    set(result, "sound",
        json_boolean(!err && pool.state == POOL_HEALTHY && !wrong_labels &&
                     !check->report.wrong_blocks && !check->report.lost_blocks));
}

static void WAITS check_pool(struct check *check, const struct pool_identity *identity)
{
    json_t *result = check->command->result;
    set(result, "name", text_or_null(identity->name));
    set(result, "id", json_string(pool_id_text(identity->id).text));
    set(result, "level", text_or_null(*identity->name ? level_name(identity->level) : NULL));

    struct device *devices[POOL_MAX_DRIVES];
    unsigned count = 0;
    for (struct named_drive *drive = check->drives; drive < check->drives + check->count; drive++) {
        if (is_of_pool(drive, identity->id)) {
            devices[count++] = drive->device;
            drive->device = NULL;
        }
    }
    struct pool_options options = { .budget = pool_budget(POOL_MIN_MEMORY_BYTES),
                                    .timeouts = POOL_DEFAULT_TIMEOUTS,
                                    .read_only = true };
    struct pool *pool;
    struct error error;
    if (pool_open(identity->id, devices, count, &options, &pool, &error)) {
        set(result, "reason", text_to_json(error.text));
        return;
    }
    check->pool = pool;
    if (!check->interrupted)
        verify(check);
    check->pool = NULL;
    pool_close(pool);
}

static int WAITS check_on_worker(void *argument)
{
    struct check *check = argument;
    int err = open_all(check);
    if (!err) {
        json_t *result = check->command->result =
            json_pack("{sn sn sn ss sn sb si si si s[] s[] sb}", "name", "id", "level", //
                      "state", "failed", "reason", "sound", false, "checked_bytes", 0,
                      "wrong_blocks", 0, "lost_blocks", 0, "labels", "lost", "more_lost", false);
        for (unsigned i = 0; i < check->count; i++)
            describe_named(result, &check->drives[i]);
        const struct pool_identity *identity = choose_pool(check);
        if (identity)
            check_pool(check, identity);
        else
            set(result, "reason",
                json_string("None of the drives has a pool's label. Name the pool's drives, which "
                            "`lunctl pool import` lists."));
    }
    for (unsigned i = 0; i < check->count; i++)
        if (check->drives[i].device)
            check->drives[i].device->close(check->drives[i].device);
    if (check->interrupted)
        return error_set(&check->command->error, -ESHUTDOWN,
                         "lund is stopping, so the check did not finish. Nothing was written.");
    return err;
}

static int interrupt_on_worker(void *argument)
{
    struct check *check = argument;
    check->interrupted = true;
    if (check->pool)
        pool_interrupt(check->pool);
    return 0;
}

static void WAITS call_worker(void *argument)
{
    struct check *check = argument;
    check->result = worker_call(check->worker, check_on_worker, check);
    check->done = true;
    condition_broadcast(&check->command->controller->roster.changed);
}

static int WAITS run_check(struct check *check)
{
    struct controller *controller = check->command->controller;
    int err = worker_start("check", &check->worker, &check->command->error);
    if (err)
        return err;
    struct latch running = {};
    latch_spawn(&running, call_worker, check);
    while (!check->done && !controller->stopping)
        condition_wait(&controller->roster.changed);
    if (!check->done)
        worker_call(check->worker, interrupt_on_worker, check);
    latch_wait(&running);
    worker_stop(check->worker);
    return check->result;
}

/* By the labels, since NBD drives have no locks, and a closed pool's keeper wants its drives. */
static int WAITS check_exported(struct controller *controller, const char *name,
                                struct error *error)
{
    struct pool_identity identity;
    if (probe_drive(controller, name, &identity, error))
        return 0;
    roster_refresh(&controller->roster);
    const struct kept_pool *kept = roster_by_id(&controller->roster, identity.id);
    if (!kept)
        return 0;
    return error_set(error, -EBUSY,
                     "%s belongs to pool %s, which is imported. Verify it in place with `lunctl "
                     "pool scrub %s`, or first run `lunctl pool export %s`.",
                     name, kept->record.name, kept->record.name, kept->record.name);
}

int WAITS command_pool_check(struct command *command)
{
    struct controller *controller = command->controller;
    struct error *error = &command->error;
    const char *names[POOL_MAX_DRIVES];
    unsigned count = command_drives(command, names);
    int err = scan_check_not_own(controller, names, count, error)
                  ?: device_check_distinct(names, count, error);
    for (unsigned i = 0; !err && i < count; i++)
        err = check_exported(controller, names[i], error);
    if (!err && controller->watch->check_count == MAX_CHECKS)
        err =
            error_set(error, -EBUSY, "A controller runs %d checks at most at a time.", MAX_CHECKS);
    if (err)
        return error_set(error, err, "%s Nothing was checked.", error->text);

    AUTO_FREE struct named_drive *drives = NEW_ARRAY(struct named_drive, count);
    for (unsigned i = 0; i < count; i++)
        drives[i].name = names[i];
    controller->watch->check_count++;
    err = run_check(&(struct check){ command, drives, count });
    controller->watch->check_count--;
    return err;
}
