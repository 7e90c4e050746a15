#include "cli/drives.h"

#include <inttypes.h>

#include "cli/domains.h"
#include "cli/health.h"
#include "cli/tasks.h"
#include "common/units.h"

static const struct field drive_columns[] = {
    { "POOL", "pool" },
    { "ID", "id", FIELD_NUMBER },
    { "ROLE", "role" },
    { "STATE", "condition" },
    { "SIZE", "size_bytes", FIELD_SIZE },
    { "READ", "read_bytes", FIELD_SIZE },
    { "WRITTEN", "write_bytes", FIELD_SIZE },
    { "ERRORS R/W/C", "errors", FIELD_NUMBER },
    { "P99", "stats.total.latency_us.p99", FIELD_MICROSECONDS },
    { "DOMAIN", "domain" },
    { "SERIAL", "serial" },
    { "PATH", "path" },
    {},
};

static const struct field smart_columns[] = {
    { "POOL", "pool" },
    { "ID", "id", FIELD_NUMBER },
    { "HEALTH", "smart.health" },
    { "WEAR %", "smart.wear_percent", FIELD_NUMBER },
    { "CELSIUS", "smart.temperature_celsius", FIELD_NUMBER },
    { "HOURS", "smart.power_on_hours", FIELD_NUMBER },
    { "SERIAL", "serial" },
    { "MODEL", "model" },
    {},
};

static const struct field spare_columns[] = {
    { "FOR", "serves" },
    { "STATE", "state" },
    { "SIZE", "size_bytes", FIELD_SIZE },
    { "DOMAIN", "domain" },
    { "SERIAL", "serial" },
    { "PATH", "path" },
    {},
};

static const struct field upkeep_fields[] = {
    { "Pool", "name" },
    { "Rebuild share, %", "rebuild_share", FIELD_NUMBER },
    { "Days between scrubs", "scrub_days", FIELD_LIMIT },
    { "Next scrub", "next_scrub_at", FIELD_TIME },
    { "Discard", "discard" },
    {},
};

/* "failed (errors), replacing 6" */
static json_t *describe_condition(const json_t *drive)
{
    struct error text = {};
    error_append(&text, "%s", text_of(drive, "state"));
    if (*text_of(drive, "trouble"))
        error_append(&text, " (%s)", text_of(drive, "trouble"));
    if (json_is_integer(json_object_get(drive, "replacing")))
        error_append(&text, ", replacing %" PRIu64, number_of(drive, "replacing"));
    if (argument_flag(drive, "leaving"))
        error_append(&text, ", leaving");
    else if (argument_flag(drive, "vacant"))
        error_append(&text, ", vacant");
    if (number_of(drive, "retired_extents"))
        error_append(&text, ", %" PRIu64 " retired", number_of(drive, "retired_extents"));
    return json_string(text.text);
}

void print_drives(const struct invocation *invocation, json_t *drives)
{
    json_auto_t *with_smart = json_array();
    size_t i;
    json_t *drive;
    json_array_foreach(drives, i, drive) {
        json_object_set_new(drive, "condition", describe_condition(drive));
        json_object_set_new(
            drive, "errors",
            json_sprintf("%" PRIu64 "/%" PRIu64 "/%" PRIu64, number_of(drive, "read_errors"),
                         number_of(drive, "write_errors"), number_of(drive, "checksum_errors")));
        if (json_is_object(json_object_get(drive, "smart")))
            json_array_append(with_smart, drive);
    }
    output_drives(drives, drive_columns, NO_POOLS);
    if (json_array_size(with_smart)) {
        putchar('\n');
        output_table(with_smart, smart_columns);
    }
}

void print_spares(const struct invocation *invocation, json_t *spares)
{
    size_t i;
    json_t *spare;
    json_array_foreach(spares, i, spare)
        json_object_set_new(spare, "serves",
                            json_string(argument_text(spare, "pool") ?: "any pool"));
    output_drives(spares, spare_columns,
                  "There are no spares. Add one with: lunctl spare add [--pool POOL] DRIVE");
}

void print_spares_added(const struct invocation *invocation, json_t *result)
{
    if (argument_flag(result, "dry_run")) {
        puts("Nothing was written. These would become spares:");
        output_drives(json_object_get(result, "drives"), planned_drive_columns, "");
    }
    size_t i;
    json_t *spare;
    json_array_foreach(result, i, spare)
        output_line(stdout, "%s is a spare for %s%s.", text_of(spare, "path"),
                    *text_of(spare, "pool") ? "pool " : "any pool", text_of(spare, "pool"));
}

void print_spare_removed(const struct invocation *invocation, json_t *spare)
{
    output_line(stdout, "%s is no longer a spare.", text_of(spare, "path"));
}

/* How the pool stands after a change, and what is left to do. */
static void print_outlook(const json_t *pool)
{
    const char *name = text_of(pool, "name");
    json_auto_t *tasks = unfinished_tasks(pool);
    printf("Pool %s is %s.", name, text_of(pool, "state"));
    if (json_array_size(tasks))
        printf(" The work goes on in the background. To follow it: lunctl task wait %s", name);
    putchar('\n');
    health_advise(pool);
}

void print_drives_set(const struct invocation *invocation, json_t *pool)
{
    const char *domain = argument_domain(invocation->arguments, 0);
    bool several = json_array_size(json_object_get(invocation->arguments, "members")) > 1;
    if (*domain)
        printf("%s in failure domain %s.\n", several ? "The drives are" : "The drive is", domain);
    else
        puts(several ? "The drives are in their default failure domains."
                     : "The drive is in its default failure domain.");
    print_layout(pool);
    print_outlook(pool);
}

void print_drive_failed(const struct invocation *invocation, json_t *pool)
{
    output_line(stdout, "Drive %s is out of service.", text_of(invocation->arguments, "member"));
    print_outlook(pool);
}

void print_drive_online(const struct invocation *invocation, json_t *pool)
{
    output_line(stdout, "Drive %s is in service.", text_of(invocation->arguments, "member"));
    print_outlook(pool);
}

/* A new drive in the bay of an old one is easily taken to have its domain. */
static void warn_of_forgotten_domains(const json_t *pool)
{
    const json_t *drives = json_object_get(pool, "drives");
    size_t i, j;
    json_t *heir, *old;
    json_array_foreach(drives, i, heir) {
        json_array_foreach(drives, j, old) {
            if (json_equal(json_object_get(heir, "replacing"), json_object_get(old, "id")) &&
                argument_flag(old, "domain_given") &&
                text_is(heir, "domain", text_of(heir, "path")))
                output_line(stdout,
                            "%s is a failure domain by itself. If it is in %s too, run: lunctl "
                            "drive set %s %" PRIu64 " --domain %s",
                            text_of(heir, "path"), text_of(old, "domain"), text_of(pool, "name"),
                            number_of(heir, "id"), text_of(old, "domain"));
        }
    }
}

void print_drive_replaced(const struct invocation *invocation, json_t *pool)
{
    output_line(stdout, "%s takes the place of drive %s.",
                argument_text(invocation->arguments, "new") ?: "A spare",
                text_of(invocation->arguments, "old"));
    warn_of_forgotten_domains(pool);
    print_outlook(pool);
}

void print_drives_removed(const struct invocation *invocation, json_t *pool)
{
    size_t i;
    json_t *drive;
    json_array_foreach(json_object_get(pool, "drives"), i, drive) {
        if (argument_flag(drive, "leaving") && text_is(drive, "state", "online"))
            output_line(stdout, "%s is being emptied. Leave it in until that is done.",
                        text_of(drive, "path"));
    }
    print_layout(pool);
    print_outlook(pool);
}

void print_pool_grown(const struct invocation *invocation, json_t *pool)
{
    uint64_t before = number_of(pool, "usable_bytes_before"), now = number_of(pool, "usable_bytes");
    if (now > before)
        printf("Pool %s has gained %s.\n", text_of(pool, "name"), units_size(now - before).text);
    else
        printf("Pool %s has gained no space. That takes enough drives with room for a whole "
               "stripe; `lunctl drive list %s` shows their sizes.\n",
               text_of(pool, "name"), text_of(pool, "name"));
    print_layout(pool);
    print_outlook(pool);
}

void print_pool_migrated(const struct invocation *invocation, json_t *pool)
{
    bool dry_run = argument_flag(pool, "dry_run");
    printf(dry_run ? "Nothing was changed. Pool %s would become:\n" : "Pool %s becomes:\n",
           text_of(pool, "name"));
    print_layout(pool);
    if (dry_run)
        print_domain_verdict(pool, false);
    else
        print_outlook(pool);
}

void print_pool_set(const struct invocation *invocation, json_t *pool)
{
    output_record(pool, upkeep_fields);
}
