#include "cli/reports.h"

#include <inttypes.h>
#include <string.h>

#include "cli/access.h"
#include "cli/domains.h"
#include "cli/drives.h"
#include "cli/health.h"
#include "cli/tasks.h"
#include "common/alloc.h"
#include "common/units.h"
#include "drive/uri.h"

static const struct field controller_columns[] = {
    { "CONTROLLER", "name" },
    { "STATE", "state" },
    { "PID", "pid", FIELD_NUMBER },
    { "VERSION", "version" },
    { "NBD SOCKET", "nbd_socket" },
    { "NBD TCP", "nbd_tcp" },
    {},
};

static const struct field pool_columns[] = {
    { "POOL", "name" },
    { "STATE", "state" },
    { "LEVEL", "level" },
    { "SURVIVES", "survives_drives", FIELD_NUMBER },
    { "USABLE", "usable_bytes", FIELD_SIZE },
    { "USED", "used_bytes", FIELD_SIZE },
    { "PROVISIONED", "provisioned_bytes", FIELD_SIZE },
    { "REPAIRED", "repaired_blocks", FIELD_NUMBER },
    { "LOST", "lost_blocks", FIELD_NUMBER },
    { "CONTROLLER", "controller" },
    {},
};

static const struct field pool_fields[] = {
    { "Pool", "name" },
    { "Id", "id" },
    { "State", "state" },
    { "Reason", "reason" },
    { "Controller", "controller" },
    { "Level", "level" },
    { "Strip", "strip_bytes", FIELD_SIZE },
    { "Width", "width", FIELD_NUMBER },
    { "Spans", "spans", FIELD_NUMBER },
    { "Drives it may lose now", "survives_drives", FIELD_NUMBER },
    { "Survives losing a domain", "survives_domain_loss" },
    { "Read-only", "read_only" },
    { "Encrypted", "encrypted" },
    { "Raw", "raw_bytes", FIELD_SIZE },
    { "Usable", "usable_bytes", FIELD_SIZE },
    { "Used", "used_bytes", FIELD_SIZE },
    { "Provisioned", "provisioned_bytes", FIELD_SIZE },
    { "Blocks repaired", "repaired_blocks", FIELD_NUMBER },
    { "Blocks lost", "lost_blocks", FIELD_NUMBER },
    { "Rebuild share, %", "rebuild_share", FIELD_NUMBER },
    { "Days between scrubs", "scrub_days", FIELD_LIMIT },
    { "Next scrub", "next_scrub_at", FIELD_TIME },
    { "Discard", "discard" },
    {},
};

static const struct field candidate_columns[] = {
    { "POOL", "name" },
    { "ID", "id" },
    { "LEVEL", "level" },
    { "DRIVES", "drive_count", FIELD_NUMBER },
    { "OWNER", "owner" },
    { "FOUND", "drives" },
    {},
};

const struct field planned_drive_columns[] = {
    { "SIZE", "size_bytes", FIELD_SIZE },
    { "DOMAIN", "domain" },
    { "PATH", "path" },
    {},
};

static const struct field volume_columns[] = {
    { "VOLUME", "name" },
    { "SIZE", "size_bytes", FIELD_SIZE },
    { "USED", "used_bytes", FIELD_SIZE },
    { "SNAPSHOTS", "snapshots", FIELD_LIMIT },
    { "THICK", "thick" },
    { "MIN IOPS", "min_iops", FIELD_LIMIT },
    { "MAX IOPS", "max_iops", FIELD_LIMIT },
    { "MAX BANDWIDTH", "max_bandwidth", FIELD_BANDWIDTH },
    { "DEVICE", "device" },
    {},
};

static const struct field volume_fields[] = {
    { "Volume", "name" },
    { "Size", "size_bytes", FIELD_SIZE },
    { "Used", "used_bytes", FIELD_SIZE },
    { "Data", "data_bytes", FIELD_SIZE },
    { "Created", "created_at", FIELD_TIME },
    { "Cloned from", "origin" },
    { "Snapshots", "snapshots", FIELD_NUMBER },
    { "Keep hourly", "keep_hourly", FIELD_LIMIT },
    { "Keep daily", "keep_daily", FIELD_LIMIT },
    { "Keep weekly", "keep_weekly", FIELD_LIMIT },
    { "Thick", "thick" },
    { "Shared", "shared" },
    { "Uncached", "uncached" },
    { "When full", "when_full" },
    { "Min IOPS", "min_iops", FIELD_LIMIT },
    { "Max IOPS", "max_iops", FIELD_LIMIT },
    { "Burst IOPS", "burst_iops", FIELD_LIMIT },
    { "Burst seconds", "burst_seconds", FIELD_LIMIT },
    { "Burst credit", "burst_credit", FIELD_NUMBER },
    { "Max bandwidth", "max_bandwidth", FIELD_BANDWIDTH },
    { "NBD URI", "uri" },
    { "Device", "device" },
    { "Persistent", "persistent" },
    {},
};

static const struct field cache_columns[] = {
    { "CACHE OF", "pool" },
    { "MODE", "mode" },
    { "STATE", "state" },
    { "SIZE", "size_bytes", FIELD_SIZE },
    { "USED", "used_bytes", FIELD_SIZE },
    { "DIRTY", "dirty_bytes", FIELD_SIZE },
    { "HITS", "hits", FIELD_NUMBER },
    { "MISSES", "misses", FIELD_NUMBER },
    {},
};

static const struct field cache_fields[] = {
    { "Cache", "mode" },
    { "State", "state" },
    { "Size for reads", "size_bytes", FIELD_SIZE },
    { "Usable", "usable_bytes", FIELD_SIZE },
    { "Used", "used_bytes", FIELD_SIZE },
    { "Hits", "hits", FIELD_NUMBER },
    { "Misses", "misses", FIELD_NUMBER },
    { "Size for writes", "dirty_limit_bytes", FIELD_SIZE },
    { "Dirty", "dirty_bytes", FIELD_SIZE },
    { "Copies", "copies", FIELD_LIMIT },
    { "Drives", "drives" },
    { "Leaving", "leaving" },
    {},
};

static const struct field range_columns[] = {
    { "VOLUME", "name" },
    { "OFFSET", "offset_bytes", FIELD_NUMBER },
    { "BYTES", "length_bytes", FIELD_NUMBER },
    {},
};

#define TOTAL(key) "stats.total." key
#define TOTAL_COLUMNS                                                                              \
    { "TIME", TOTAL("elapsed_ns"), FIELD_NANOSECONDS }, { "READS", TOTAL("reads"), FIELD_NUMBER }, \
        { "READ", TOTAL("read_bytes"), FIELD_SIZE }, { "WRITES", TOTAL("writes"), FIELD_NUMBER },  \
        { "WRITTEN", TOTAL("write_bytes"), FIELD_SIZE },                                           \
        { "ERRORS", TOTAL("errors"), FIELD_NUMBER },                                               \
        { "P50", TOTAL("latency_us.p50"), FIELD_MICROSECONDS },                                    \
    {                                                                                              \
        "P99", TOTAL("latency_us.p99"), FIELD_MICROSECONDS                                         \
    }

static const struct field volume_total_columns[] = {
    { "VOLUME", "name" },
    TOTAL_COLUMNS,
    { "THROTTLED", TOTAL("throttled_ns"), FIELD_NANOSECONDS },
    { "HITS", TOTAL("cache_hits"), FIELD_NUMBER },
    { "MISSES", TOTAL("cache_misses"), FIELD_NUMBER },
    {},
};

static const struct field drive_total_columns[] = {
    { "POOL", "pool" }, { "ID", "id", FIELD_NUMBER },
    TOTAL_COLUMNS,      { "BUSY", TOTAL("busy_ns"), FIELD_NANOSECONDS },
    { "PATH", "path" }, {},
};

/* After a blank line, unless there are no rows. */
static void print_section(const struct invocation *invocation, printer *print, json_t *rows)
{
    if (json_array_size(rows)) {
        putchar('\n');
        print(invocation, rows);
    }
}

static void print_warnings(const char *pool, const json_t *cache)
{
    size_t i;
    json_t *warning;
    json_array_foreach(json_object_get(cache, "warnings"), i, warning)
        output_line(stdout, "%s: %s", pool, json_string_value(warning));
}

static void print_caches(const struct invocation *invocation, json_t *caches)
{
    output_table(caches, cache_columns);
    size_t i;
    json_t *cache;
    json_array_foreach(caches, i, cache)
        print_warnings(text_of(cache, "pool"), cache);
}

void print_controllers(const struct invocation *invocation, json_t *controllers)
{
    output_table(controllers, controller_columns);
}

void print_status(const struct invocation *invocation, json_t *status)
{
    json_t *pools = json_object_get(status, "pools"), *pool, *drive;
    json_auto_t *troubled = json_array(), *caches = json_array(), *volumes = json_array();
    json_auto_t *tasks = json_array();
    size_t i, j;
    json_array_foreach(pools, i, pool) {
        json_t *cache = json_object_get(pool, "cache");
        if (json_is_object(cache)) {
            json_object_set(cache, "pool", json_object_get(pool, "name"));
            json_array_append(caches, cache);
        }
        json_array_extend(volumes, json_object_get(pool, "volumes"));
        json_auto_t *unfinished = unfinished_tasks(pool);
        json_array_extend(tasks, unfinished);
        json_array_foreach(json_object_get(pool, "drives"), j, drive) {
            if (drive_is_notable(drive))
                json_array_append(troubled, drive);
        }
    }

    print_controllers(invocation, json_object_get(status, "controllers"));
    putchar('\n');
    print_pools(invocation, pools);
    print_section(invocation, print_tasks, tasks);
    print_section(invocation, print_caches, caches);
    print_section(invocation, print_drives, troubled);
    print_section(invocation, print_volumes, volumes);
}

void print_stats(const struct invocation *invocation, json_t *pools)
{
    json_auto_t *volumes = json_array(), *drives = json_array();
    size_t i;
    json_t *pool;
    json_array_foreach(pools, i, pool) {
        json_array_extend(volumes, json_object_get(pool, "volumes"));
        json_array_extend(drives, json_object_get(pool, "drives"));
    }
    if (json_array_size(volumes)) {
        output_table(volumes, volume_total_columns);
        putchar('\n');
    }
    output_list(drives, drive_total_columns, NO_POOLS);
}

static void warn_of_absent_drives(const json_t *result, const char *consequence)
{
    size_t i;
    json_t *path;
    json_array_foreach(json_object_get(result, "absent_drives"), i, path)
        output_line(stderr, "lunctl: Drive %s is out, so %s.", json_string_value(path),
                    consequence);
}

void print_destroyed(const struct invocation *invocation, json_t *result)
{
    printf("Destroyed %s.\n", text_of(result, "name"));
    warn_of_absent_drives(result, "it still holds the key, wrapped by the passphrase");
}

/* "0 B" would read as if the pool had lost its data. */
static void hide_unknown_figures(json_t *pool)
{
    for (const struct field *field = pool_fields; !pool_is_open(pool) && field->key; field++)
        if (field->format != FIELD_TEXT)
            json_object_del(pool, field->key);
}

void print_pools(const struct invocation *invocation, json_t *pools)
{
    size_t i;
    json_t *pool;
    json_array_foreach(pools, i, pool)
        hide_unknown_figures(pool);
    output_list(pools, pool_columns, NO_POOLS);
    json_array_foreach(pools, i, pool) {
        if (*text_of(pool, "reason"))
            output_line(stdout, "%s: %s", text_of(pool, "name"), text_of(pool, "reason"));
        health_advise(pool);
    }
}

void print_pool(const struct invocation *invocation, json_t *pool)
{
    hide_unknown_figures(pool);
    output_record(pool, pool_fields);
    health_advise(pool);
    print_section(invocation, print_tasks, json_object_get(pool, "tasks"));
    print_section(invocation, print_drives, json_object_get(pool, "drives"));
    if (json_is_object(json_object_get(pool, "cache"))) {
        putchar('\n');
        print_cache(invocation, json_object_get(pool, "cache"));
    }
    print_section(invocation, print_volumes, json_object_get(pool, "volumes"));
}

void print_layout(const json_t *pool)
{
    uint64_t spans = number_of(pool, "spans");
    uint64_t survives =
        argument_number(pool, "level_survives_drives", number_of(pool, "survives_drives"));
    printf("RAID %s, %" PRIu64 "+%" PRIu64, text_of(pool, "level"), number_of(pool, "data_columns"),
           number_of(pool, "parity_columns"));
    if (spans > 1)
        printf(" in each of %" PRIu64 " spans", spans);
    printf(", strips of %s: %s usable of %s. ", units_size(number_of(pool, "strip_bytes")).text,
           units_size(number_of(pool, "usable_bytes")).text,
           units_size(number_of(pool, "raw_bytes")).text);
    if (survives)
        printf("It survives the loss of any %" PRIu64 " drive%s%s.\n", survives,
               survives > 1 ? "s" : "", spans > 1 ? " in each span" : "");
    else
        puts("It does not survive the loss of a drive.");
}

void print_pool_created(const struct invocation *invocation, json_t *pool)
{
    if (argument_flag(pool, "dry_run")) {
        printf("Nothing was written. Pool %s would be made of:\n", text_of(pool, "name"));
        output_drives(json_object_get(pool, "drives"), planned_drive_columns, "");
    } else {
        printf("Created pool %s.\n", text_of(pool, "name"));
    }
    print_layout(pool);
    if (argument_flag(pool, "dry_run") || has_named_domains(pool))
        print_domain_verdict(pool, false);
}

#define NO_LOSSES "No block is recorded as lost."

void print_loss(const struct invocation *invocation, json_t *loss)
{
    json_t *ranges = json_object_get(loss, "ranges"), *range;
    size_t i;
    json_array_foreach(ranges, i, range)
        json_object_set(range, "name", json_object_get(loss, "name"));
    output_list(ranges, range_columns, NO_LOSSES);
    if (number_of(loss, "more_from"))
        printf("There are more: lunctl volume lost %s --from %" PRIu64 "\n", text_of(loss, "name"),
               number_of(loss, "more_from"));
}

void print_losses(const struct invocation *invocation, json_t *losses)
{
    puts(json_array_size(losses) ? "These ranges give I/O errors until they are written again:"
                                 : NO_LOSSES);
    size_t i;
    json_t *loss;
    json_array_foreach(losses, i, loss)
        print_loss(invocation, loss);
}

void print_pool_imported(const struct invocation *invocation, json_t *result)
{
    if (json_is_array(result)) {
        output_list(
            result, candidate_columns,
            "The scan found no pool to import. Name its drives: lunctl pool import DRIVE...");
        return;
    }

    if (argument_flag(result, "dry_run")) {
        printf("This host reaches every drive that pool %s relies on. Nothing was written.\n",
               text_of(result, "name"));
        output_list(json_object_get(result, "drives"), planned_drive_columns, NULL);
        return;
    }

    printf("Imported pool %s, which is %s%s.\n", text_of(result, "name"), text_of(result, "state"),
           number_of(result, "lost_blocks") ? " but has lost blocks" : "");
    if (*text_of(result, "reason"))
        output_line(stdout, "%s", text_of(result, "reason"));
    health_advise(result);
    if (*text_of(result, "cache_discarded_to")) {
        printf("Its cache is discarded. The pool is as of its checkpoint of %s, and may lack any "
               "later write.\n",
               text_of(result, "cache_discarded_to"));
        print_losses(invocation, json_object_get(result, "lost"));
        printf("To list lost blocks again: lunctl pool lost %s\n", text_of(result, "name"));
    } else if (argument_flag(invocation->arguments, "discard_cache")) {
        puts("Nothing had to be discarded.");
    }
}

void print_pool_exported(const struct invocation *invocation, json_t *result)
{
    printf("Exported pool %s. Its drives may be moved.\n", text_of(result, "name"));
}

void print_pool_handed_over(const struct invocation *invocation, json_t *pool)
{
    printf("Pool %s is with controller %s.\n", text_of(pool, "name"), text_of(pool, "controller"));
}

void print_pool_unlocked(const struct invocation *invocation, json_t *pool)
{
    printf("Pool %s is unlocked, and is %s.\n", text_of(pool, "name"), text_of(pool, "state"));
}

void print_pool_rekeyed(const struct invocation *invocation, json_t *pool)
{
    printf("Changed the passphrase of pool %s.\n", text_of(pool, "name"));
    warn_of_absent_drives(
        pool, "the old passphrase opens its copy of the key until it returns or is overwritten");
}

char *volume_uri(const struct invocation *invocation, const json_t *volume)
{
    AUTO_FREE char *socket_path = uri_escape(invocation->paths.nbd_socket);
    return alloc_printf("nbd+unix:///%s?socket=%s", text_of(volume, "name"), socket_path);
}

void print_volumes(const struct invocation *invocation, json_t *volumes)
{
    output_list(volumes, volume_columns,
                "There are no volumes. Make one with: lunctl volume create POOL/NAME --size 10G");
}

void print_volume(const struct invocation *invocation, json_t *volume)
{
    AUTO_FREE char *uri = volume_uri(invocation, volume);
    json_object_set_new(volume, "uri", json_string(uri));
    output_record(volume, volume_fields);
    print_access(invocation, volume);
}

void print_volume_created(const struct invocation *invocation, json_t *volume)
{
    AUTO_FREE char *uri = volume_uri(invocation, volume);
    printf("Created %s volume %s of %s, at %s\n", argument_flag(volume, "thick") ? "thick" : "thin",
           text_of(volume, "name"), units_size(number_of(volume, "size_bytes")).text, uri);
}

void print_volume_resized(const struct invocation *invocation, json_t *volume)
{
    printf("%s is now %s.\n", text_of(volume, "name"),
           units_size(number_of(volume, "size_bytes")).text);
    size_t i;
    json_t *user;
    json_array_foreach(json_object_get(volume, "must_reconnect"), i, user)
        output_line(stdout, "%s must reconnect to see the new size.", json_string_value(user));
}

void print_volume_renamed(const struct invocation *invocation, json_t *volume)
{
    printf("Renamed %s to %s.\n", text_of(invocation->arguments, "volume"),
           text_of(volume, "name"));
}

void print_cache(const struct invocation *invocation, json_t *cache)
{
    const char *pool = text_of(invocation->arguments, "pool");
    if (json_is_object(cache))
        output_record(cache, cache_fields);
    else
        printf("Pool %s has no cache. Add one with: lunctl cache add %s DRIVE...\n", pool, pool);
    print_warnings(pool, cache);
}

void print_cache_changed(const struct invocation *invocation, json_t *cache)
{
    const char *pool = text_of(invocation->arguments, "pool");
    if (json_is_null(cache)) {
        printf("Removed the cache of pool %s.\n", pool);
    } else if (!argument_flag(cache, "dry_run")) {
        size_t count = json_array_size(json_object_get(cache, "drives"));
        printf("Pool %s has a %s cache of %s", pool, text_of(cache, "mode"),
               units_size(number_of(cache, "size_bytes")).text);
        if (number_of(cache, "dirty_limit_bytes"))
            printf(" for reads and %s for writes",
                   units_size(number_of(cache, "dirty_limit_bytes")).text);
        printf(", on %zu drive%s.\n", count, count == 1 ? "" : "s");
        print_warnings(pool, cache);
    } else if (json_object_get(cache, "drives")) {
        printf("Nothing was written. The cache of pool %s would gain:\n", pool);
        output_drives(json_object_get(cache, "drives"), planned_drive_columns, "");
    } else {
        puts("Nothing was written. The change would be accepted.");
    }
}

void print_attached(const struct invocation *invocation, json_t *attachment)
{
    puts(text_of(attachment, "device"));
}

void print_detached(const struct invocation *invocation, json_t *attachment)
{
    const char *volume = text_of(attachment, "volume");
    if (json_is_null(json_object_get(attachment, "device")))
        printf("%s had no device, and will not be attached at boot.\n", volume);
    else
        printf("Detached %s from %s.\n", volume, text_of(attachment, "device"));
}
