#include "cli/health.h"

#include <inttypes.h>

#include "cli/domains.h"
#include "cli/output.h"
#include "cli/tasks.h"
#include "common/units.h"

enum { NEARLY_FULL_PERCENT = 90 };

static bool predicts_failure(const json_t *drive)
{
    return text_is(json_object_get(drive, "smart"), "health", "failing");
}

bool drive_is_notable(const json_t *drive)
{
    return !text_is(drive, "state", "online") || predicts_failure(drive) ||
           argument_flag(drive, "leaving") || json_is_integer(json_object_get(drive, "replacing"));
}

static int check_drive(const json_t *drive, const char *pool, struct error *error)
{
    if (!text_is(drive, "state", "online"))
        return error_set(error, -EIO, "Drive %s of pool %s is %s.", text_of(drive, "path"), pool,
                         text_of(drive, "state"));
    if (predicts_failure(drive))
        return error_set(error, -EIO, "Drive %s of pool %s predicts its own failure.",
                         text_of(drive, "path"), pool);
    return 0;
}

static int check_pool(const json_t *pool, struct error *error)
{
    const char *name = text_of(pool, "name");
    if (text_is(pool, "state", "locked"))
        return error_set(error, -ENOKEY,
                         "Pool %s is locked. Give it its key: lunctl pool unlock %s", name, name);
    if (!text_is(pool, "state", "healthy"))
        return error_set(error, -EIO, "Pool %s is %s.", name, text_of(pool, "state"));
    if (number_of(pool, "lost_blocks"))
        return error_set(error, -EIO, "Pool %s has %" PRIu64 " blocks beyond repair.", name,
                         number_of(pool, "lost_blocks"));
    int err = 0;
    size_t i;
    json_t *drive;
    json_array_foreach(json_object_get(pool, "drives"), i, drive)
        err = err ?: check_drive(drive, name, error);
    return err;
}

int health_check(const json_t *status, struct error *error)
{
    size_t i;
    json_t *item;
    json_array_foreach(json_object_get(status, "controllers"), i, item) {
        if (!text_is(item, "state", "ready"))
            return error_set(error, -EAGAIN, "Controller %s is %s.", text_of(item, "name"),
                             text_of(item, "state"));
    }
    int err = 0;
    json_array_foreach(json_object_get(status, "pools"), i, item)
        err = err ?: check_pool(item, error);
    return err;
}

static const char *describe_trouble(const json_t *drive)
{
    static const char *const phrases[][2] = {
        { "stalled", "does not answer" },
        { "vanished", "has vanished" },
        { "hung", "has failed by hanging" },
        { "errors", "has failed with errors" },
        { "ordered", "was failed by order" },
        { "diverged", "has been used without the pool, and holds other data" },
    };
    if (text_is(drive, "state", "online"))
        return "predicts its own failure";
    for (size_t i = 0; i < ARRAY_COUNT(phrases); i++)
        if (text_is(drive, "trouble", phrases[i][0]))
            return phrases[i][1];
    return text_is(drive, "state", "failed") ? "has failed" : "is missing";
}

static void append_remedy(const json_t *drive, const char *pool, struct error *text)
{
    uint64_t id = number_of(drive, "id");
    if (argument_flag(drive, "leaving")) {
        error_append(text, " It is on its way out, and needs nothing.");
        return;
    }

    if (argument_flag(drive, "vacant"))
        error_append(text, " Its data is on the other drives.");
    if (text_is(drive, "trouble", "stalled"))
        error_append(text, " It catches up by itself if it answers in time.");
    else if (!argument_flag(drive, "barred") &&
             (text_is(drive, "state", "missing") || text_is(drive, "trouble", "vanished")))
        error_append(text, " It %s by itself if it returns.",
                     text_is(drive, "role", "spare") ? "is a spare again" : "catches up");
    else if (!text_is(drive, "state", "online") && !text_is(drive, "trouble", "diverged"))
        error_append(text, "\n  If it is sound:    lunctl drive online %s %" PRIu64, pool, id);

    if (text_is(drive, "role", "spare"))
        error_append(text, "\n  To do without it:  lunctl drive remove %s %" PRIu64, pool, id);
    else
        error_append(text, "\n  To replace it:     lunctl %s replace %s %" PRIu64 " NEW",
                     text_is(drive, "role", "cache") ? "cache" : "drive", pool, id);
    if (argument_flag(drive, "vacant"))
        error_append(text, "\n  To do without it:  lunctl drive remove %s %" PRIu64, pool, id);
}

static void advise_on_drives(const json_t *pool)
{
    const char *name = text_of(pool, "name");
    bool can_change =
        pool_is_open(pool) && !*text_of(pool, "reason") && !argument_flag(pool, "read_only");
    size_t i;
    json_t *drive;
    json_array_foreach(json_object_get(pool, "drives"), i, drive) {
        if (!can_change || (text_is(drive, "state", "online") && !predicts_failure(drive)))
            continue;
        struct error remedy = {};
        append_remedy(drive, name, &remedy);
        output_line(stdout, "%s: Drive %" PRIu64 " (%s) %s.%s", name, number_of(drive, "id"),
                    text_of(drive, "path"), describe_trouble(drive), remedy.text);
    }
}

static bool is_only_reshaping(const json_t *pool)
{
    json_auto_t *tasks = unfinished_tasks(pool);
    size_t i;
    json_t *task;
    json_array_foreach(tasks, i, task) {
        if (text_is(task, "kind", "reshape"))
            return text_is(pool, "state", "healthy");
    }
    return false;
}

static void advise_on_protection(const json_t *pool)
{
    uint64_t now = number_of(pool, "survives_drives"),
             full = number_of(pool, "level_survives_drives");
    if (now >= full || *text_of(pool, "reason"))
        return;
    struct error text = {};
    if (now)
        error_append(&text, "It survives the loss of %" PRIu64 " more drive%s", now,
                     now > 1 ? "s" : "");
    else
        error_append(&text, "The loss of one more drive can lose data");
    error_append(&text, "; level %s survives %" PRIu64 "%s.", text_of(pool, "level"), full,
                 is_only_reshaping(pool) ? " once the reshape is done" : "");
    if (number_of(pool, "wanted_spare_bytes") && !argument_flag(pool, "read_only"))
        error_append(&text, " A spare of %s would take over: lunctl spare add DRIVE",
                     units_size(number_of(pool, "wanted_spare_bytes")).text);
    output_line(stdout, "%s: %s", text_of(pool, "name"), text.text);
}

static void advise_on_space(const json_t *pool)
{
    const char *name = text_of(pool, "name");
    uint64_t percent =
        number_of(pool, "used_bytes") / MAX(number_of(pool, "usable_bytes") / 100, 1);
    if (percent >= NEARLY_FULL_PERCENT && !argument_flag(pool, "read_only"))
        printf("%s: It is %" PRIu64
               "%% full. Free some space, or add drives: lunctl pool grow %s DRIVE...\n",
               name, percent, name);
}

void health_advise(const json_t *pool)
{
    const char *name = text_of(pool, "name");
    if (argument_flag(pool, "read_only"))
        printf("%s: It is read-only%s. To write to it, export it and import it again.\n", name,
               argument_flag(pool, "may_lack_last_writes") ? ", and may lack its last writes" : "");
    if (argument_flag(pool, "locked"))
        printf("%s: It is locked, and its hosts wait. Give it its key: lunctl pool unlock %s\n",
               name, name);
    advise_on_protection(pool);
    if (has_named_domains(pool) && !*text_of(pool, "reason"))
        print_domain_verdict(pool, true);
    advise_on_drives(pool);
    advise_on_space(pool);
    if (number_of(pool, "lost_blocks"))
        printf("%s: %" PRIu64 " blocks are beyond repair. To list them: lunctl pool lost %s\n",
               name, number_of(pool, "lost_blocks"), name);
    if (argument_flag(pool, "oversubscribed"))
        printf("%s: The minimums add up to more than the pool can do, and have shrunk to "
               "%" PRIu64 "%%. Lower them with: lunctl volume set POOL/VOLUME --min-iops N\n",
               name, number_of(pool, "minimums_percent"));
}
