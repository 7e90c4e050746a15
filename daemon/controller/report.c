#include "controller/report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/tally_json.h"
#include "common/units.h"
#include "controller/cache_report.h"
#include "controller/custody.h"
#include "controller/forwarding.h"
#include "controller/gateway.h"
#include "controller/upkeep/domain_report.h"
#include "controller/upkeep/drive_report.h"
#include "controller/upkeep/task_report.h"
#include "controller/volume_report.h"

#define SETTLE_NS (2 * SECOND_NS)
#define BOUNCE_PAUSE_NS (2 * MILLISECOND_NS)
#define MOVE_WAIT_NS (10 * SECOND_NS)

static void put(json_t *object, const char *key, json_t *value)
{
    json_object_set_new(object, key, value);
}

static void put_number(json_t *object, const char *key, uint64_t number)
{
    put(object, key, json_integer((json_int_t)number));
}

static void put_text(json_t *object, const char *key, const char *text)
{
    put(object, key, text ? text_to_json(text) : json_null());
}

static const char *controller_state(struct controller *controller)
{
    if (controller->stopping)
        return "stopping";
    if (!controller->ready)
        return "starting";
    return custody_is_ready(&controller->roster) ? "ready" : "warming";
}

static json_t *WAITS controller_json(void *context, const json_t *request)
{
    struct controller *controller = context;
    forwarding_await_orphans(controller);
    custody_await_all(&controller->roster);

    struct tcp_address addresses[CONFIG_MAX_ADDRESSES];
    unsigned count = gateway_addresses(controller->gateway, addresses);
    json_t *tcp = json_array();
    for (unsigned i = 0; i < count; i++)
        json_array_append_new(tcp, json_string(tcp_address_text(&addresses[i]).text));

    json_t *json = json_object();
    put_text(json, "name", controller->name);
    put_number(json, "pid", getpid());
    put_text(json, "state", controller_state(controller));
    put_text(json, "version", LUND_VERSION);
    put_text(json, "nbd_socket", controller->paths.nbd_socket);
    put(json, "nbd_tcp", tcp);
    return json;
}

static int compare_names(const void *first, const void *second)
{
    return strcmp(json_string_value(json_object_get(*(json_t *const *)first, "name")),
                  json_string_value(json_object_get(*(json_t *const *)second, "name")));
}

json_t *report_join_by_name(const json_t *groups)
{
    size_t count = json_array_size(groups);
    AUTO_FREE json_t **sorted = NEW_ARRAY(json_t *, count + 1);
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_array_get(groups, i);
    qsort(sorted, count, sizeof(json_t *), compare_names);

    json_t *joined = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_extend(joined, json_object_get(sorted[i], "items"));
    return joined;
}

json_t *WAITS report_controllers(struct controller *controller)
{
    json_t *peer = pair_ask(controller->pair, "controller", json_object());
    json_t *self = controller_json(controller, NULL);
    bool self_first = !peer || compare_names(&self, &peer) < 0;
    return json_pack("[o o*]", self_first ? self : peer, self_first ? peer : self);
}

json_t *report_plan(const struct pool_plan *plan)
{
    json_t *json = json_object();
    put_text(json, "level", level_name(plan->shape.level));
    put_number(json, "strip_bytes", plan->shape.strip_bytes);
    put_number(json, "width", plan->shape.width);
    put_number(json, "spans", plan->shape.spans);
    put_number(json, "data_columns", plan->data_columns);
    put_number(json, "parity_columns", plan->parity_columns);
    put_number(json, "survives_drives", plan->survives_drives);
    put_number(json, "raw_bytes", plan->raw_bytes);
    put_number(json, "nominal_bytes", plan->nominal_bytes);
    put_number(json, "usable_bytes", plan->usable_bytes);
    return json;
}

json_t *report_attachment(const struct attach_report *attachment)
{
    json_t *json = json_object();
    put_text(json, "volume", attachment->volume);
    put_text(json, "device", attachment->path);
    put_text(json, "via", attach_via_name(attachment->options.via));
    return json;
}

json_t *report_meter(struct meter *meter, enum report_detail detail)
{
    if (!meter)
        return json_null();
    struct tally recent;
    meter_read(meter, &recent);

    json_t *json = json_object();
    put_number(json, "started_ns", meter->started_ns);
    put_number(json, "in_flight", meter->in_flight);
    if (detail != REPORT_BRIEF)
        put(json, "recent", tally_rates(&recent));
    put(json, "total", tally_to_json(&meter->total, detail == REPORT_HISTOGRAMS));
    return json;
}

static json_t *pool_json(const struct controller *controller, const struct pool_report *report,
                         const char *state, const char *reason)
{
    json_t *json = json_object();
    put_text(json, "name", report->name);
    put_text(json, "id", pool_id_text(report->id).text);
    put_text(json, "controller", controller->name);
    put_text(json, "state", state);
    put_text(json, "reason", reason);
    json_object_update_new(json, report_plan(&report->plan));
    put_number(json, "survives_drives", report->survives_drives);
    put_number(json, "level_survives_drives", report->plan.survives_drives);
    put_number(json, "working_width", report->working_width);
    put(json, "read_only", json_boolean(report->read_only));
    put(json, "encrypted", json_boolean(report->encrypted));
    put(json, "locked", json_boolean(report->locked));
    put(json, "may_lack_last_writes", json_boolean(report->may_lack_last_writes));
    put_number(json, "rebuild_share", report->upkeep.share_percent);
    put_number(json, "scrub_days", report->upkeep.scrub_days);
    put(json, "discard", json_string(report->upkeep.discards ? "on" : "off"));
    put(json, "next_scrub_at", report_time(report->next_scrub_at));
    put_number(json, "wanted_spare_bytes", report->wanted_spare_bytes);
    put_number(json, "used_bytes", report->used_bytes);
    put_number(json, "provisioned_bytes", report->provisioned_bytes);
    put_number(json, "repaired_blocks", report->repaired_blocks);
    put_number(json, "lost_blocks", report->lost_blocks);
    put_text(json, "cache_discarded_to",
             report->discarded_since ? units_time(report->discarded_since).text : NULL);
    put_number(json, "moved_blocks", report->moved_blocks);
    put_number(json, "defragmented_blocks", report->defragmented_blocks);
    put_number(json, "checkpoints", report->checkpoints);
    put_number(json, "generation", report->generation);
    put_number(json, "map_bytes", report->map_bytes);
    put_number(json, "map_cache_bytes", report->map_cache_bytes);
    return json;
}

static json_t *open_pool_json(const struct controller *controller, const struct pool_report *report)
{
    static const char *const states[] = {
        [POOL_HEALTHY] = "healthy", [POOL_DEGRADED] = "degraded", [POOL_REBUILDING] = "rebuilding"
    };
    if (report->state == POOL_SUSPENDED)
        return pool_json(controller, report, "suspended",
                         "More of its drives are gone, or do not answer, than it can do without. "
                         "Requests wait, and go on by themselves when the drives return.");
    if (report->state == POOL_FAILED && report->read_only && !report->stopped)
        return pool_json(controller, report, "failed",
                         "It lacks more drives than its level survives. What can still be read is "
                         "served, and the rest gives I/O errors.");
    if (report->state == POOL_FAILED)
        return pool_json(
            controller, report, "failed",
            "It takes no more requests, and lund's log says why. It is opened again when "
            "drives that are out return, or by `lunctl pool import`.");
    if (report->starved)
        return pool_json(controller, report, "suspended",
                         "The file system under one of its drives is full. Writes go on once "
                         "there is room.");
    return pool_json(controller, report, report->locked ? "locked" : states[report->state], NULL);
}

static void put_minimums(json_t *pool, unsigned percent)
{
    put(pool, "oversubscribed", json_boolean(percent < 100));
    put_number(pool, "minimums_percent", percent);
}

static json_t *closed_pool_json(const struct kept_pool *kept)
{
    const struct pool_record *record = &kept->record;
    struct pool_report report = { .id = record->id,
                                  .plan.shape.level = record->level,
                                  .read_only = record->read_only };
    memcpy(report.name, record->name, sizeof report.name);

    bool passing = kept->awaited || kept->suspended || kept->custody != CUSTODY_HERE ||
                   kept->open || kept->gone || kept->controller->stopping;
    json_t *json =
        pool_json(kept->controller, &report, passing ? "suspended" : "failed", kept->reason.text);
    report_exposure(json, NULL);
    put(json, "drives", report_recorded_drives(record));
    put(json, "tasks", json_array());
    put(json, "cache", json_null());
    put_minimums(json, 100);
    put(json, "volumes", json_array());
    return json;
}

void WAITS report_settle(struct service *service)
{
    pool_settle(service->pool, loop_now_ns() + SETTLE_NS);
}

struct inquiry {
    struct kept_pool *kept;
    enum report_detail detail;
    struct memory_share memory;
    json_t *json;
};

static int WAITS inquire_on_worker(struct service *service, void *argument)
{
    struct inquiry *inquiry = argument;
    if (inquiry->detail == REPORT_SETTLED || inquiry->detail == REPORT_SNAPSHOTS)
        report_settle(service);

    struct controller *controller = inquiry->kept->controller;
    struct pool_report report;
    pool_describe(service->pool, &report);
    inquiry->json = open_pool_json(controller, &report);
    AUTO_FREE struct exposure *exposure = NEW(struct exposure);
    pool_describe_exposure(service->pool, exposure);
    report_exposure(inquiry->json, exposure);
    put(inquiry->json, "drives", report_drives(controller, service->pool, inquiry->detail));
    put(inquiry->json, "tasks", report_tasks(service->pool));
    put(inquiry->json, "cache", report_cache(service->pool, inquiry->memory));
    if (inquiry->detail == REPORT_SNAPSHOTS || inquiry->detail == REPORT_QUICK_SNAPSHOTS)
        put(inquiry->json, "snapshots", report_snapshots(service, NULL));
    else if (inquiry->detail != REPORT_BARE)
        put(inquiry->json, "volumes", report_volumes(service, inquiry->detail));
    put_minimums(inquiry->json, lun_table_minimums_percent(service->luns));
    return 0;
}

/* NULL if the pool turns out to be the peer's. */
static json_t *WAITS inquire_here(struct inquiry *inquiry, uint64_t deadline_ns)
{
    struct kept_pool *kept = inquiry->kept;
    while (custody_await_rest(kept, deadline_ns) && !kept->gone) {
        if (kept->custody == CUSTODY_PEER)
            return loop_now_ns() < deadline_ns ? NULL : closed_pool_json(kept);
        inquiry->memory = memory_share_of(kept);
        if (!service_visit(&kept->service, inquire_on_worker, inquiry))
            return inquiry->json;
        if (kept->custody == CUSTODY_HERE)
            break;
    }
    return closed_pool_json(kept);
}

static json_t *WAITS answer_inquiry(void *roster, const json_t *request)
{
    HELD struct kept_pool *kept = roster_hold_mentioned(roster, request);
    struct inquiry inquiry = { kept, argument_number(request, "detail", REPORT_QUICK) };
    return kept ? inquire_here(&inquiry, loop_now_ns() + MOVE_WAIT_NS) : NULL;
}

void report_answer_peer(struct controller *controller)
{
    pair_handle(controller->pair, "controller", controller_json, controller);
    pair_handle(controller->pair, "report", answer_inquiry, &controller->roster);
}

static void WAITS inquire(void *argument)
{
    struct inquiry *inquiry = argument;
    struct kept_pool *kept = inquiry->kept;
    uint64_t deadline_ns = loop_now_ns() + MOVE_WAIT_NS;
    while (!(inquiry->json = inquire_here(inquiry, deadline_ns))) {
        json_t *request = roster_mention(kept);
        put_number(request, "detail", inquiry->detail);
        json_auto_t *answer = pair_ask(kept->controller->pair, "report", request);
        if (json_is_object(answer)) {
            inquiry->json = json_incref(answer);
            return;
        }
        /* The peer has died or passed the pool on, or is about to forget it. */
        fiber_sleep(BOUNCE_PAUSE_NS);
    }
}

json_t *WAITS report_pool(struct kept_pool *kept, enum report_detail detail)
{
    struct inquiry inquiry = { kept, detail };
    inquire(&inquiry);
    return inquiry.json;
}

json_t *WAITS report_all_pools(struct controller *controller, enum report_detail detail)
{
    CLEANUP(roster_drop_all) struct held_pools held = roster_hold_all(&controller->roster);
    struct inquiry inquiries[MAX_POOLS] = {};
    struct latch running = {};
    for (unsigned i = 0; i < held.count; i++) {
        inquiries[i] = (struct inquiry){ held.pools[i], detail };
        latch_spawn(&running, inquire, &inquiries[i]);
    }
    latch_wait(&running);

    json_t *json = json_array();
    for (unsigned i = 0; i < held.count; i++)
        json_array_append_new(json, inquiries[i].json);
    return json;
}
