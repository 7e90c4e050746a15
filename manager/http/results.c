/* The tables are JSON, in a short notation:
 *
 *   "integer", "POOL"   a type of JSON Schema, or one of `shapes`
 *   "[POOL]"            an array of those
 *   "POOL|null"         either
 *   ["a", "b"]          one of these values
 *   {"a": ..., "b?": ...}  an object that always has a, and may have b
 *   "...": "POOL"       in an object: all the fields of that shape, which stands earlier, as well
 */
#include "manager/http/results.h"

#include <ctype.h>

#include "manager/manager.h"

#define JSON(...) #__VA_ARGS__

// clang-format off
static const char shapes[] = JSON({
    "ERROR": { "message": "string", "confirm?": "string" },
    "NAME": { "name": "string" },
    "CONTROLLER": {
        "name": "string", "pid": "integer", "state": ["starting", "ready", "warming", "stopping"],
        "version": "string", "nbd_socket": "string|null", "nbd_tcp": "[string]" },
    "STATUS": { "controllers": "[CONTROLLER]", "pools": "[POOL]" },

    "LATENCY": { "mean": "number", "p50": "number", "p90": "number", "p99": "number", "p999": "number" },
    "RATES": {
        "seconds": "number", "iops": "number", "reads_per_second": "number",
        "writes_per_second": "number", "others_per_second": "number", "errors_per_second": "number",
        "bandwidth": "number", "read_bandwidth": "number", "write_bandwidth": "number",
        "queue_depth": "number", "busy": "number", "throttled": "number",
        "cache_hit_rate": "number|null", "latency_us": "LATENCY|null",
        "read_latency_us": "LATENCY|null", "write_latency_us": "LATENCY|null",
        "other_latency_us": "LATENCY|null" },
    "TOTAL": {
        "elapsed_ns": "integer", "operations": "integer", "reads": "integer", "writes": "integer",
        "others": "integer", "errors": "integer", "partial_writes": "integer",
        "read_bytes": "integer", "write_bytes": "integer", "other_bytes": "integer",
        "read_us": "integer", "write_us": "integer", "other_us": "integer", "queue_us": "integer",
        "busy_ns": "integer", "throttled_ns": "integer", "cache_hits": "integer",
        "cache_misses": "integer", "latency_us?": "LATENCY|null", "read_histogram?": "[[integer]]",
        "write_histogram?": "[[integer]]", "other_histogram?": "[[integer]]" },
    "STATS": { "started_ns": "integer", "in_flight": "integer", "recent?": "RATES", "total": "TOTAL" },
    "POINT": { "iops": "number|null", "bandwidth": "number|null", "latency_us": "number|null" },

    "SMART": {
        "model": "string|null", "serial": "string|null", "health": ["ok", "failing", null],
        "wear_percent": "integer|null", "temperature_celsius": "integer|null",
        "power_on_hours": "integer|null" },
    "DRIVE": {
        "pool": "string", "id": "integer", "path": "string", "serial": "string",
        "model": "string|null", "role": ["data", "cache", "spare"],
        "state": ["online", "missing", "failed"], "trouble": "string|null", "barred": "boolean",
        "leaving": "boolean", "replacing": "integer|null", "replaced_by": "integer|null",
        "vacant": "boolean", "retired_extents": "integer", "span": "integer", "slot": "integer|null",
        "size_bytes": "integer", "reads": "integer", "writes": "integer", "flushes": "integer",
        "read_bytes": "integer", "write_bytes": "integer", "read_errors": "integer",
        "write_errors": "integer", "checksum_errors": "integer", "smart": "SMART|null",
        "domain": "string|null", "domain_given": "boolean",
        "stats?": "STATS|null", "now?": "POINT" },
    "SPARE": {
        "path": "string", "serial": "string", "size_bytes": "integer", "pool": "string|null",
        "state": ["online", "missing", "failed", "failing", "taken"], "domain": "string|null" },
    "TASK": {
        "pool": "string", "kind": ["rebuild", "replace", "reshape", "scrub"],
        "state": ["waiting", "running", "paused", "done", "failed", "cancelled"],
        "done_bytes": "integer", "total_bytes": "integer", "bytes_per_second": "integer",
        "seconds_left": "integer|null", "started_at": "integer", "ended_at": "integer|null",
        "repaired_blocks": "integer", "lost_blocks": "integer", "note": "string|null" },
    "CACHE": {
        "mode": "string", "state": "string", "risk_data_loss": "boolean", "copies": "integer",
        "hits": "integer", "misses": "integer", "size_bytes": "integer", "usable_bytes": "integer",
        "used_bytes": "integer", "memory_for_all_bytes": "integer", "dirty_bytes": "integer",
        "dirty_limit_bytes": "integer", "destaged_blocks": "integer", "bypassed_blocks": "integer",
        "drives": "[string]", "leaving": "[string]", "warnings": "[string]" },

    "LAYOUT": { "level": "string", "width": "integer" },
    "GEOMETRY": {
        "name": "string", "level": "string", "strip_bytes": "integer", "width": "integer",
        "spans": "integer", "data_columns": "integer", "parity_columns": "integer",
        "survives_drives": "integer", "raw_bytes": "integer", "nominal_bytes": "integer",
        "usable_bytes": "integer", "domains": "[string]", "survives_domain_loss": "boolean",
        "exposed_domains": "[string]", "exposure_cause": "string|null",
        "surviving_layout": "LAYOUT|null" },
    "PLANNED_DRIVE": { "path": "string", "size_bytes": "integer", "domain?": "string" },
    "PLAN": { "...": "GEOMETRY", "dry_run": [true], "drives?": "[PLANNED_DRIVE]" },
    "DRY_RUN": { "dry_run": [true], "name": "string|null", "drives?": "[PLANNED_DRIVE]" },
    "BARE_POOL": {
        "...": "GEOMETRY", "id": "string", "controller": "string",
        "state": ["healthy", "degraded", "rebuilding", "locked", "suspended", "failed"],
        "reason": "string|null", "working_width": "integer", "level_survives_drives": "integer",
        "wanted_spare_bytes": "integer", "read_only": "boolean", "encrypted": "boolean",
        "locked": "boolean", "may_lack_last_writes": "boolean", "rebuild_share": "integer",
        "scrub_days": "integer", "discard": "string", "next_scrub_at": "integer|null",
        "used_bytes": "integer", "provisioned_bytes": "integer", "repaired_blocks": "integer",
        "lost_blocks": "integer", "moved_blocks": "integer", "defragmented_blocks": "integer",
        "checkpoints": "integer", "generation": "integer", "map_bytes": "integer",
        "map_cache_bytes": "integer", "cache_discarded_to": "string|null",
        "oversubscribed": "boolean", "minimums_percent": "integer", "drives": "[DRIVE]",
        "tasks": "[TASK]", "cache": "CACHE|null" },
    "POOL": { "...": "BARE_POOL", "volumes": "[VOLUME]" },
    "BRIEF_POOL": { "...": "BARE_POOL", "volumes": "[BRIEF_VOLUME]" },
    "IMPORTED_POOL": { "...": "POOL", "lost?": "[LOSS]" },
    "CANDIDATE": {
        "name": "string", "id": "string", "level": "string", "owner": "string|null",
        "drive_count": "integer", "drives": "[string]" },
    "RANGE": { "offset_bytes": "integer", "length_bytes": "integer" },
    "LOSS": { "name": "string", "ranges": "[RANGE]", "more_from": "integer|null" },
    "CHECKED_LABEL": {
        "path": "string", "pool": "string|null", "pool_id": "string|null", "drive_id": "integer|null",
        "role": "string|null", "size_bytes": "integer|null", "epoch": "integer|null",
        "generation": "integer|null", "state": "string|null", "problem": "string|null",
        "wrong_blocks": "integer|null", "wrong_labels": "boolean|null" },
    "CHECKED_LOSS": { "volume": "string", "offset": "integer", "length": "integer" },
    "CHECK": {
        "name": "string|null", "id": "string|null", "level": "string|null", "state": "string",
        "reason": "string|null", "sound": "boolean", "checked_bytes": "integer|null",
        "wrong_blocks": "integer|null", "lost_blocks": "integer|null", "labels": "[CHECKED_LABEL]",
        "lost": "[CHECKED_LOSS]", "more_lost": "boolean" },

    "SIZES": {
        "name": "string", "id": "string", "created_at": "integer", "size_bytes": "integer",
        "used_bytes": "integer" },
    "BRIEF_VOLUME": {
        "...": "SIZES", "min_iops": "integer", "max_iops": "integer", "burst_iops": "integer",
        "burst_seconds": "integer", "max_bandwidth": "integer", "stats?": "STATS|null",
        "now?": "POINT" },
    "GRANT": { "host": "string", "access": ["read-write", "read-only"], "addresses": "[string]" },
    "CONNECTION": {
        "id": "integer|null", "host": "string", "access": ["read-write", "read-only"],
        "description": "string" },
    "VOLUME": {
        "...": "BRIEF_VOLUME", "data_bytes": "integer", "snapshots": "integer",
        "origin": "string|null", "thick": "boolean", "uncached": "boolean", "shared": "boolean",
        "when_full": ["wait", "error"], "keep_hourly": "integer", "keep_daily": "integer",
        "keep_weekly": "integer", "grants": "[GRANT]", "users": "[string]",
        "connections": "[CONNECTION]", "device": "string|null", "persistent": "boolean",
        "burst_credit": "integer|null" },
    "SNAPSHOT": {
        "...": "SIZES", "data_bytes": "integer", "settled": "boolean", "schedules": "[string]",
        "clones": "[string]", "users": "[string]", "connections": "[CONNECTION]",
        "device": "string|null", "persistent": "boolean" },
    "ATTACHMENT": { "volume": "string", "device": "string|null", "via": "string|null" },
    "GRANTED_VOLUME": { "volume": "string", "access": ["read-write", "read-only"] },
    "HOST": {
        "name": "string", "addresses": "[string]", "pool": "string|null",
        "grants": "[GRANTED_VOLUME]" },

    "EVENT": {
        "id": "integer", "time": "integer", "last_time": "integer", "count": "integer",
        "type": "string", "severity": ["info", "warning", "error"], "controller": "string",
        "pool": "string|null", "subject": "string|null", "message": "string" },
    "FINDING": {
        "kind": "string", "pool": "string|null", "subject": "string|null", "message": "string",
        "command": "string|null" },
    "ALERT": {
        "time": "integer", "type": "string", "severity": ["info", "warning", "error"],
        "pool": "string|null", "subject": "string|null", "message": "string" },
    "CHANNEL": { "name": ["mail", "webhook", "snmp"], "waiting": "integer", "trouble": "string|null" },
    "POOL_OUTLINE": { "...": "BARE_POOL", "volume_count": "integer", "now": "POINT" },
    "TOKEN": {
        "name": "string", "role": ["admin", "viewer"], "created_at": "integer",
        "created_by": "string|null" }
});

/* Each key is a list of operations. */
static const char results[] = JSON({
    "status": "STATUS",
    "stats": "[POOL]|[BRIEF_POOL]",
    "advise": "[FINDING]",
    "events": "[EVENT]",
    "controller.list": "[CONTROLLER]",

    "pool.list": "[POOL]",
    "pool.show pool.handover pool.unlock pool.set": "POOL",
    "drive.set drive.fail drive.online drive.replace drive.remove": "POOL",
    "pool.create pool.migrate": "POOL|PLAN",
    "pool.import": "IMPORTED_POOL|[CANDIDATE]|DRY_RUN",
    "pool.rekey": { "...": "POOL", "absent_drives": "[string]" },
    "pool.grow": { "...": "POOL", "usable_bytes_before": "integer" },
    "pool.destroy pool.erase": { "name": "string", "absent_drives?": "[string]" },
    "pool.export volume.destroy snapshot.destroy token.revoke": "NAME",
    "pool.lost": "[LOSS]",
    "pool.scrub": "TASK",
    "pool.check": "CHECK",
    "drive.list": "[DRIVE]",
    "spare.list": "[SPARE]",
    "spare.add": "[SPARE]|DRY_RUN",
    "spare.remove": "SPARE",
    "task.list task.pause task.resume task.cancel": "[TASK]",
    "cache.show cache.replace cache.remove": "CACHE|null",
    "cache.add cache.set": "CACHE|DRY_RUN|null",

    "volume.list": "[VOLUME]",
    "volume.show volume.create volume.set volume.rename volume.clone": "VOLUME",
    "volume.grant volume.revoke snapshot.rollback": "VOLUME",
    "volume.resize": { "...": "VOLUME", "must_reconnect": "[string]" },
    "volume.lost": "LOSS",
    "volume.disconnect": { "name": "string", "disconnected": "integer" },
    "snapshot.create snapshot.list": "[SNAPSHOT]",
    "snapshot.show": "SNAPSHOT",
    "attach detach": "ATTACHMENT",
    "host.list": "[HOST]",
    "host.show host.create": { "...": "HOST", "namesakes": "[HOST]" },
    "host.set": { "...": "HOST", "namesakes": "[HOST]", "closed_pools": "[string]" },
    "host.destroy": { "name": "string", "closed_pools": "[string]" },

    "login": { "token": "string", "user": "string", "role": ["admin", "viewer"] },
    "logout": "null",
    "overview": {
        "host": "string", "user": "string", "role": ["admin", "viewer"], "trouble": "string|null",
        "controllers": "[CONTROLLER]", "pools": "[POOL_OUTLINE]", "alerts": "[ALERT]",
        "channels": "[CHANNEL]" },
    "overview.volumes": { "total": "integer", "volumes": "[BRIEF_VOLUME]" },
    "history": {
        "first_at": "integer", "step_seconds": "integer", "iops": "[number|null]",
        "bandwidth": "[number|null]", "latency_us": "[number|null]" },
    "token.list": "[TOKEN]",
    "token.create": { "name": "string", "token": "string" },
    "alert.test": { "message": "string" }
});
// clang-format on

static json_t *read_choice(const char **text);

static json_t *read_type(const char **text)
{
    if (**text == '[') {
        ++*text;
        json_t *items = read_choice(text);
        ++*text;
        return json_pack("{ss so}", "type", "array", "items", items);
    }
    const char *name = *text;
    size_t length = strcspn(name, "|]");
    *text += length;
    return isupper((unsigned char)*name)
               ? json_pack("{ss+%}", "$ref", "#/components/schemas/", name, length)
               : json_pack("{ss%}", "type", name, length);
}

static json_t *read_choice(const char **text)
{
    json_t *first = read_type(text);
    if (**text != '|')
        return first;
    json_t *choices = json_pack("[o]", first);
    while (**text == '|') {
        ++*text;
        json_array_append_new(choices, read_type(text));
    }
    return json_pack("{so}", "anyOf", choices);
}

/* `named` has the schemas from which an object may take fields. */
static json_t *expand(json_t *shape, const json_t *named)
{
    if (json_is_string(shape))
        return read_choice(&(const char *){ json_string_value(shape) });
    if (json_is_array(shape))
        return json_pack("{sO}", "enum", shape);

    json_t *schema = json_deep_copy(json_object_get(named, text_of(shape, "...")))
                         ?: json_pack("{ss s{} s[]}", "type", "object", "properties", "required");
    const char *key;
    json_t *field;
    json_object_foreach(shape, key, field) {
        size_t length = strcspn(key, "?");
        if (!strcmp(key, "..."))
            continue;
        json_object_setn_new(json_object_get(schema, "properties"), key, length,
                             expand(field, named));
        if (!key[length])
            json_array_append_new(json_object_get(schema, "required"), json_string(key));
    }
    return schema;
}

struct results results_describe(void)
{
    struct results described = { json_object(), json_object() };
    json_auto_t *all_shapes = json_loads(shapes, 0, NULL),
                *all_results = json_loads(results, 0, NULL);
    const char *key;
    json_t *shape;
    json_object_foreach(all_shapes, key, shape)
        json_object_set_new(described.named, key, expand(shape, described.named));
    json_object_foreach(all_results, key, shape) {
        for (const char *name = key; *name; name += strspn(name, " ")) {
            size_t length = strcspn(name, " ");
            json_object_setn_new(described.by_operation, name, length,
                                 expand(shape, described.named));
            name += length;
        }
    }
    return described;
}
