#include "manager/http/metrics.h"

#include "manager/alerts/outbox.h"
#include "manager/view.h"

/* A name that ends in _total is a counter's. */
struct metric {
    const char *name;
    const char *path; /* In the item, with full stops between the steps. */
    const char *help;
    double scale;              /* 0 means 1. */
    const char *const *states; /* If set, there is a series for each, and one of them is 1. */
};

#define STATES(...) .states = ((const char *const[]){ __VA_ARGS__, NULL })
#define TOTAL "stats.total."

// clang-format off
static const struct metric of_controllers[] = {
    { "state", "state", "What the controller is doing", STATES("starting", "ready", "warming", "stopping") },
    {},
};

static const struct metric of_channels[] = {
    { "waiting_alerts", "waiting", "Alerts that have yet to be delivered" },
    {},
};

static const struct metric of_pools[] = {
    { "state", "state", "The pool's health",
      STATES("healthy", "degraded", "rebuilding", "locked", "suspended", "failed") },
    { "survives_drives", "survives_drives", "How many more drives it can lose" },
    { "usable_bytes", "usable_bytes", "What volumes can take" },
    { "used_bytes", "used_bytes", "What they have taken" },
    { "provisioned_bytes", "provisioned_bytes", "The sum of their sizes" },
    { "lost_blocks", "lost_blocks", "Blocks beyond repair" },
    { "repaired_blocks_total", "repaired_blocks", "Blocks that were wrong, and were put right" },
    { "moved_blocks_total", "moved_blocks", "Blocks moved to clean, restripe or defragment" },
    { "checkpoints_total", "checkpoints", "Checkpoints taken" },
    { "minimums_met_ratio", "minimums_percent", "How much of the volumes' minimums it meets", 0.01 },
    { "cache_usable_bytes", "cache.usable_bytes", "Room in the SSD cache for clean copies" },
    { "cache_used_bytes", "cache.used_bytes", "Clean copies in the SSD cache" },
    { "cache_dirty_bytes", "cache.dirty_bytes", "What only the SSD cache has" },
    { "cache_hits_total", "cache.hits", "Blocks read from the SSD cache" },
    { "cache_misses_total", "cache.misses", "Blocks that it did not have" },
    {},
};

static const struct metric of_tasks[] = {
    { "state", "state", "What has become of the last task of this kind",
      STATES("waiting", "running", "paused", "done", "failed", "cancelled") },
    { "done_bytes", "done_bytes", "How much of it is done" },
    { "size_bytes", "total_bytes", "How much it has to do in all" },
    {},
};

#define TRAFFIC \
    { "reads_total", TOTAL "reads", "Read requests" }, \
    { "writes_total", TOTAL "writes", "Write requests" }, \
    { "errors_total", TOTAL "errors", "Requests that failed" }, \
    { "read_bytes_total", TOTAL "read_bytes", "Bytes read" }, \
    { "written_bytes_total", TOTAL "write_bytes", "Bytes written" }, \
    { "read_seconds_total", TOTAL "read_us", "The sum of the reads' latencies", 1e-6 }, \
    { "write_seconds_total", TOTAL "write_us", "The sum of the writes' latencies", 1e-6 }, \
    { "busy_seconds_total", TOTAL "busy_ns", "Time with a request under way", 1e-9 }

static const struct metric of_drives[] = {
    { "state", "state", "Whether the pool has it", STATES("online", "missing", "failed") },
    { "smart_health", "smart.health", "The drive's own verdict", STATES("ok", "failing") },
    { "temperature_celsius", "smart.temperature_celsius", "Its temperature" },
    { "wear_ratio", "smart.wear_percent", "How much of an SSD's rated life is used", 0.01 },
    { "size_bytes", "size_bytes", "Its size" },
    { "checksum_errors_total", "checksum_errors", "Blocks that it gave back wrong" },
    TRAFFIC,
    {},
};

static const struct metric of_volumes[] = {
    { "size_bytes", "size_bytes", "Its size" },
    { "used_bytes", "used_bytes", "What it takes from its pool" },
    { "min_iops", "min_iops", "Operations a second that it is guaranteed, or 0" },
    { "max_iops", "max_iops", "Operations a second that it may do, or 0" },
    { "burst_iops", "burst_iops", "Operations a second that it may do in a burst, or 0" },
    { "operations_total", TOTAL "operations", "Operations, as its limits count them" },
    { "throttled_seconds_total", TOTAL "throttled_ns", "Time held back by its limits", 1e-9 },
    TRAFFIC,
    {},
};
// clang-format on

struct family {
    const char *noun;
    const struct metric *metrics;
    const char *part;         /* Of each pool. Without one, the items are given. */
    const char *labels[3][2]; /* Each is a name, and the key of its value. */
};

static const json_t *follow(const json_t *item, const char *path)
{
    size_t length = strcspn(path, ".");
    const json_t *value = json_object_getn(item, path, length);
    return path[length] ? follow(value, path + length + 1) : value;
}

static void write_label(FILE *out, const char *name, const json_t *value)
{
    fprintf(out, "%s=\"", name);
    if (json_is_integer(value))
        fprintf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    for (const char *at = json_string_value(value) ?: ""; *at; at++) {
        if (strchr("\\\"\n", *at))
            fputc('\\', out);
        fputc(*at == '\n' ? 'n' : *at, out);
    }
    fputc('"', out);
}

/* Up to the last label. */
static void begin_series(FILE *out, const struct family *family, const struct metric *metric,
                         const json_t *pool, const json_t *item)
{
    fprintf(out, "lund_%s_%s{", family->noun, metric->name);
    if (pool)
        write_label(out, "pool", json_object_get(pool, "name"));
    for (size_t i = 0; i < ARRAY_COUNT(family->labels) && family->labels[i][0]; i++) {
        fputs(pool || i ? "," : "", out);
        write_label(out, family->labels[i][0], json_object_get(item, family->labels[i][1]));
    }
}

static void write_series(FILE *out, const struct family *family, const struct metric *metric,
                         const json_t *pool, const json_t *item)
{
    const json_t *value = follow(item, metric->path);
    if (json_is_number(value) && !metric->states) {
        begin_series(out, family, metric, pool, item);
        fprintf(out, "} %.15g\n", json_number_value(value) * (metric->scale ?: 1));
    }
    for (size_t i = 0; json_is_string(value) && metric->states && metric->states[i]; i++) {
        begin_series(out, family, metric, pool, item);
        fprintf(out, ",state=\"%s\"} %d\n", metric->states[i],
                !strcmp(json_string_value(value), metric->states[i]));
    }
}

/* A closed pool reports zeros, and its counters would seem to jump when it opens. */
static bool is_known(const struct metric *metric, const json_t *item)
{
    return metric->states || !json_object_get(item, "usable_bytes") || pool_is_open(item);
}

static void write_family(FILE *out, struct family family, const json_t *items)
{
    for (const struct metric *metric = family.metrics; metric->name; metric++) {
        fprintf(out, "# HELP lund_%s_%s %s.\n# TYPE lund_%s_%s %s\n", family.noun, metric->name,
                metric->help, family.noun, metric->name,
                strstr(metric->name, "_total") ? "counter" : "gauge");
        for_each_of(outer, items) {
            if (!is_known(metric, outer))
                continue;
            if (!family.part) {
                write_series(out, &family, metric, NULL, outer);
                continue;
            }
            for_each_of(item, json_object_get(outer, family.part))
                write_series(out, &family, metric, outer, item);
        }
    }
}

struct reply metrics_answer(const struct request *request)
{
    /* One at a time, so that the limit on pending replies holds for those being made too. */
    static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
    WITH_THREAD_LOCK(&writing);
    SNAPSHOT(now, request->manager->view);
    json_auto_t *channels = outbox_describe(request->manager->outbox);
    char *text;
    size_t bytes;
    FILE *out = open_memstream(&text, &bytes);
    fprintf(out,
            "# HELP lund_up Whether lund reports on its pools.\n# TYPE lund_up gauge\nlund_up %d\n",
            now.pools != NULL);
    // clang-format off
    write_family(out, (struct family){ "controller", of_controllers, NULL, { { "controller", "name" } } }, now.controllers);
    write_family(out, (struct family){ "channel", of_channels, NULL, { { "channel", "name" } } }, channels);
    write_family(out, (struct family){ "pool", of_pools, NULL, { { "pool", "name" } } }, now.pools);
    write_family(out, (struct family){ "task", of_tasks, "tasks", { { "kind", "kind" } } }, now.pools);
    write_family(out, (struct family){ "volume", of_volumes, "volumes", { { "volume", "name" } } }, now.pools);
    write_family(out, (struct family){ "drive", of_drives, "drives",
                                       { { "drive", "id" }, { "path", "path" }, { "role", "role" } } }, now.pools);
    // clang-format on
    fclose(out);
    return reply_text(MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", text, bytes);
}
