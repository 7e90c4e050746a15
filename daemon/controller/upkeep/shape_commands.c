/* `pool grow` and `pool migrate`. Each answers once its change is recorded. */
#include <stdlib.h>

#include "common/alloc.h"
#include "controller/report.h"
#include "controller/upkeep/change.h"
#include "controller/upkeep/domain_report.h"
#include "controller/upkeep/member_names.h"
#include "pool/reshape.h"

static int WAITS grow_on_worker(struct pool *pool, struct change *change)
{
    return pool_grow(pool, change->intake.devices, change->intake.count, &change->command->error);
}

static int WAITS grow(struct change *change)
{
    struct command *command = change->command;
    const char *names[POOL_MAX_DRIVES];
    unsigned count = command_drives(command, names);
    for (unsigned i = 0; i < count; i++) {
        /* A member has grown, and the pool measures all of them. */
        const struct member *member = member_at(command->kept, names[i]);
        const char *domain = argument_domain(command->arguments, i);
        if (!member || member->role != DRIVE_DATA) {
            change->intake.domains[change->intake.count] = domain;
            change->intake.names[change->intake.count++] = names[i];
        } else if (*domain) {
            return error_set(&command->error, -EINVAL,
                             "%s is a member already, and keeps its domain. Nothing was changed. "
                             "To change that: lunctl drive set %s %u --domain %s",
                             names[i], command->kept->record.name, member->id, domain);
        }
    }
    return change->intake.count ? change_add_drives(change, grow_on_worker)
                                : change_visit(change, grow_on_worker);
}

int WAITS command_pool_grow(struct command *command)
{
    json_auto_t *before = report_pool(command->kept, REPORT_BARE);
    int err = change_make(command, grow);
    if (!err)
        json_object_set(command->result, "usable_bytes_before",
                        json_object_get(before, "usable_bytes"));
    return err;
}

static int WAITS migrate_on_worker(struct pool *pool, struct change *change)
{
    struct command *command = change->command;
    const json_t *arguments = command->arguments;
    struct pool_shape shape = { .strip_bytes = argument_number(arguments, "strip", 0),
                                .width = argument_number(arguments, "width", 0),
                                .spans = argument_number(arguments, "spans", 0) };
    const char *level = argument_text(arguments, "level");
    int err = level ? level_parse(level, &shape.level, &command->error) : 0;
    if (err)
        return err;
    if (!level && !shape.strip_bytes && !shape.width && !shape.spans)
        return error_set(&command->error, -EINVAL,
                         "Say what is to change: --level, --width, --strip or --spans. Nothing was "
                         "changed.");

    bool dry_run = argument_flag(arguments, "dry_run");
    struct pool_plan plan;
    AUTO_FREE struct exposure *exposure = NEW(struct exposure);
    if ((err = pool_migrate(pool, &shape, dry_run, &plan, exposure, &command->error)) || !dry_run)
        return err;
    struct pool_report report;
    pool_describe(pool, &report);
    command->result = json_pack("{sb ss}", "dry_run", true, "name", report.name);
    json_object_update_new(command->result, report_plan(&plan));
    report_exposure(command->result, exposure);
    return 0;
}

static int WAITS migrate(struct change *change)
{
    return change_visit(change, migrate_on_worker);
}

int WAITS command_pool_migrate(struct command *command)
{
    return change_make(command, migrate);
}
