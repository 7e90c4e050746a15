#include "controller/volume_report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/operations.h"
#include "controller/access/pool_hosts.h"
#include "controller/watch/schedule.h"
#include "pool/snapshots.h"

/* I/O goes on meanwhile, or watching a thousand volumes would spoil their latency. */
enum { RECORDS_BETWEEN_YIELDS = 16 };

/* What is looked up once for all the records of a report. */
struct reporter {
    struct service *service;
    enum report_detail detail;
    char pool_name[NAME_MAX_BYTES + 1];
    struct attach_report *devices, *persistent;
    size_t device_count, persistent_count;
    json_t *clones; /* Arrays of names, by their origin's name. NULL until it is needed. */
    unsigned record_count;
};

static struct reporter WAITS reporter_start(struct service *service, enum report_detail detail)
{
    struct reporter reporter = { service, detail };
    reporter.device_count = attach_list(service->paths->run_dir, &reporter.devices);
    reporter.persistent_count =
        attach_list_persistent(service->paths->state_dir, &reporter.persistent);
    struct pool_report report;
    pool_describe(service->pool, &report);
    memcpy(reporter.pool_name, report.name, sizeof reporter.pool_name);
    return reporter;
}

static void reporter_release(struct reporter *reporter)
{
    free(reporter->devices);
    free(reporter->persistent);
    json_decref(reporter->clones);
}

static void WAITS pace(struct reporter *reporter)
{
    if (++reporter->record_count % RECORDS_BETWEEN_YIELDS == 0)
        fiber_yield();
}

static void put(json_t *object, const char *key, json_t *value)
{
    json_object_set_new(object, key, value);
}

static void put_number(json_t *object, const char *key, uint64_t number)
{
    put(object, key, json_integer((json_int_t)number));
}

static json_t *full_name(const struct reporter *reporter, const struct volume_record *record)
{
    return record ? json_sprintf("%s/%s", reporter->pool_name, record->settings.name) : json_null();
}

static const char *access_name(bool writes)
{
    return writes ? "read-write" : "read-only";
}

static void put_users(json_t *json, const struct lun *lun)
{
    json_t *users = json_array(), *connections = json_array();
    put(json, "users", users);
    put(json, "connections", connections);
    if (!lun)
        return;
    list_for_each(user, lun_users(lun), struct lun_user, link) {
        json_t *description = text_to_json(user->description);
        json_array_append_new(users, description);
        json_array_append_new(connections,
                              json_pack("{so ss? ss sO}", "id",
                                        user->id ? json_integer((json_int_t)user->id) : json_null(),
                                        "host", lun_user_host(user), "access",
                                        access_name(user->writes), "description", description));
    }
}

static void put_device(json_t *json, const struct reporter *reporter,
                       const struct volume_record *record)
{
    const char *name = argument_text(json, "name"), *device = NULL;
    for (size_t i = 0; i < reporter->device_count; i++)
        if (strcmp(reporter->devices[i].volume, name) == 0)
            device = reporter->devices[i].path;
    bool persistent = false;
    for (size_t i = 0; i < reporter->persistent_count; i++)
        persistent |= reporter->persistent[i].volume_tag == record->tag;
    put(json, "device", device ? text_to_json(device) : json_null());
    put(json, "persistent", json_boolean(persistent));
}

static json_t *size_json(const struct reporter *reporter, const struct volume_record *record)
{
    json_t *json = json_object();
    put(json, "name", full_name(reporter, record));
    put(json, "id", json_sprintf("%016" PRIx64, record->tag));
    put(json, "created_at", json_integer((json_int_t)record->created_at));
    put_number(json, "size_bytes", record->settings.size_bytes);
    put_number(json, "used_bytes", pool_volume_used_bytes(reporter->service->pool, record->number));
    return json;
}

/* What volumes and snapshots have alike. */
static json_t *record_json(const struct reporter *reporter, const struct volume_record *record)
{
    const struct service *service = reporter->service;
    json_t *json = size_json(reporter, record);
    put_number(json, "data_bytes", pool_volume_data_bytes(service->pool, record->number));
    put_users(json, lun_peek(service->luns, record->number));
    put_device(json, reporter, record);
    return json;
}

static json_t *grants_json(const struct pool *pool, const struct grants *grants)
{
    json_t *json = json_array();
    for (unsigned slot = 0; slot < MAX_HOSTS; slot++) {
        enum access access = grants_get(grants, slot);
        const struct host_record *host = access ? pool_host(pool, slot) : NULL;
        if (host)
            json_array_append_new(json, json_pack("{ss ss so}", "host", host->name, "access",
                                                  access_name(access == ACCESS_WRITE), "addresses",
                                                  pool_hosts_addresses(host)));
    }
    return json;
}

static void put_limits(json_t *json, const struct qos_limits *limits)
{
    put_number(json, "min_iops", limits->min_iops);
    put_number(json, "max_iops", limits->max_iops);
    put_number(json, "burst_iops", limits->burst_iops);
    put_number(json, "burst_seconds", limits->burst_seconds);
    put_number(json, "max_bandwidth", limits->max_bytes_per_second);
}

static void put_settings(json_t *json, const struct volume_settings *settings)
{
    put(json, "thick", json_boolean(settings->thick));
    put(json, "uncached", json_boolean(settings->uncached));
    put(json, "shared", json_boolean(settings->shared));
    put(json, "when_full", json_string(settings->when_full == WHEN_FULL_WAIT ? "wait" : "error"));
    put_limits(json, &settings->limits);
    for (unsigned period = 0; period < PERIOD_COUNT; period++)
        put_number(json, schedule_periods[period].setting, settings->keep[period]);
}

static json_t *volume_json(const struct reporter *reporter, const struct volume_record *volume)
{
    const struct pool *pool = reporter->service->pool;
    unsigned snapshot_count = 0;
    for (const struct volume_record *snapshot = NULL;
         (snapshot = pool_next_snapshot(pool, volume->number, snapshot));)
        snapshot_count++;

    json_t *json = record_json(reporter, volume);
    put_number(json, "snapshots", snapshot_count);
    put(json, "origin", full_name(reporter, pool_origin(pool, volume->number)));
    put_settings(json, &volume->settings);
    put(json, "grants", grants_json(pool, &volume->settings.grants));

    const struct lun *lun = lun_find_number(reporter->service->luns, volume->number);
    bool bursts = lun && volume->settings.limits.burst_iops;
    put(json, "burst_credit", bursts ? json_integer(lun_burst_credit(lun)) : json_null());
    put(json, "stats", report_meter(lun ? lun_meter(lun) : NULL, reporter->detail));
    return json;
}

static json_t *brief_json(const struct reporter *reporter, const struct volume_record *volume)
{
    const struct lun *lun = lun_find_number(reporter->service->luns, volume->number);
    json_t *json = size_json(reporter, volume);
    put_limits(json, &volume->settings.limits);
    put(json, "stats", report_meter(lun ? lun_meter(lun) : NULL, REPORT_BRIEF));
    return json;
}

static json_t *index_clones(const struct reporter *reporter)
{
    const struct pool *pool = reporter->service->pool;
    json_t *index = json_object();
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        const struct volume_record *volume = pool_volume(pool, number);
        const struct volume_record *origin = volume ? pool_origin(pool, number) : NULL;
        if (!origin)
            continue;
        if (!json_object_get(index, origin->settings.name))
            put(index, origin->settings.name, json_array());
        json_array_append_new(json_object_get(index, origin->settings.name),
                              full_name(reporter, volume));
    }
    return index;
}

static json_t *snapshot_json(struct reporter *reporter, const struct volume_record *snapshot)
{
    json_t *schedules = json_array();
    for (unsigned period = 0; period < PERIOD_COUNT; period++)
        if (snapshot->periods & 1U << period)
            json_array_append_new(schedules, json_string(schedule_periods[period].name));
    reporter->clones = reporter->clones ?: index_clones(reporter);

    json_t *json = record_json(reporter, snapshot);
    put(json, "settled", json_boolean(!pool_is_freeing(reporter->service->pool)));
    put(json, "schedules", schedules);
    put(json, "clones",
        json_incref(json_object_get(reporter->clones, snapshot->settings.name)) ?: json_array());
    return json;
}

json_t *WAITS report_volume(struct service *service, const char *name)
{
    CLEANUP(reporter_release) struct reporter reporter = reporter_start(service, REPORT_QUICK);
    const struct volume_record *record = pool_find_volume(service->pool, name);
    if (!record)
        return NULL;
    return record->snapshot_of ? snapshot_json(&reporter, record) : volume_json(&reporter, record);
}

json_t *WAITS report_volumes(struct service *service, enum report_detail detail)
{
    CLEANUP(reporter_release) struct reporter reporter = reporter_start(service, detail);
    json_auto_t *groups = json_array();
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        const struct volume_record *volume = pool_volume(service->pool, number);
        if (!volume)
            continue;
        json_array_append_new(groups, json_pack("{ss s[o]}", "name", volume->settings.name, "items",
                                                (detail == REPORT_BRIEF ? brief_json : volume_json)(
                                                    &reporter, volume)));
        pace(&reporter);
    }
    return report_join_by_name(groups);
}

/* Any of them may be destroyed during a yield, so this goes by their numbers and tags. */
static void WAITS add_snapshots(struct reporter *reporter, unsigned volume, json_t *items)
{
    const struct pool *pool = reporter->service->pool;
    struct mark {
        unsigned number;
        uint64_t tag;
    };
    AUTO_FREE struct mark *marks = NEW_ARRAY(struct mark, VOLUME_MAX_SNAPSHOTS);
    size_t count = 0;
    for (const struct volume_record *snapshot = NULL;
         count < VOLUME_MAX_SNAPSHOTS && (snapshot = pool_next_snapshot(pool, volume, snapshot));)
        marks[count++] = (struct mark){ snapshot->number, snapshot->tag };

    for (size_t i = 0; i < count; i++) {
        const struct volume_record *snapshot = pool_volume(pool, marks[i].number);
        if (snapshot && snapshot->tag == marks[i].tag)
            json_array_append_new(items, snapshot_json(reporter, snapshot));
        pace(reporter);
    }
}

json_t *WAITS report_snapshots(struct service *service, const char *volume)
{
    CLEANUP(reporter_release) struct reporter reporter = reporter_start(service, REPORT_QUICK);
    json_auto_t *groups = json_array();
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        const struct volume_record *record = pool_volume(service->pool, number);
        if (!record || (volume && strcmp(record->settings.name, volume) != 0))
            continue;
        json_t *items = json_array();
        json_array_append_new(groups,
                              json_pack("{ss so}", "name", record->settings.name, "items", items));
        add_snapshots(&reporter, number, items);
    }
    return report_join_by_name(groups);
}
