#include "controller/advice/study.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "common/tally_json.h"

/* Totals by the text of their item's id. */
static json_t *index_by_id(const json_t *items)
{
    json_t *index = json_object(), *item;
    size_t i;
    json_array_foreach(items, i, item) {
        AUTO_FREE char *id = json_dumps(json_object_get(item, "id"), JSON_ENCODE_ANY);
        json_object_set(index, id, json_object_get(item, "stats"));
    }
    return index;
}

/* Counters that have started since the earlier report count in full. */
static struct activity measure(const json_t *item, const json_t *earlier, double seconds)
{
    AUTO_FREE char *id = json_dumps(json_object_get(item, "id"), JSON_ENCODE_ANY);
    const json_t *now = json_object_get(item, "stats"), *then = json_object_get(earlier, id);
    struct tally tally, before;
    tally_from_json(&tally, json_object_get(now, "total"));
    tally_from_json(&before, json_object_get(then, "total"));
    if (number_of(now, "started_ns") == number_of(then, "started_ns"))
        tally_subtract(&tally, &before);

    const struct io_tally *reads = &tally.kinds[IO_READ], *writes = &tally.kinds[IO_WRITE];
    return (struct activity){
        .item = item,
        .reads = reads->requests,
        .writes = writes->requests,
        .partial_writes = tally.partial_writes,
        .read_bytes = reads->bytes,
        .write_bytes = writes->bytes,
        .read_us = reads->latency_us,
        .write_us = writes->latency_us,
        .cache_hits = tally.cache_hits,
        .cache_misses = tally.cache_misses,
        .busy = MIN(tally.busy_ns / 1e9 / seconds, 1),
        .throttled = MIN(tally.throttled_ns / 1e9 / seconds, 1),
        .queue_depth = tally.queue_us * 1e3 / MAX(tally.busy_ns, 1),
    };
}

static struct activity add_up(const struct activity *activities, size_t count)
{
    struct activity sum = {};
    for (const struct activity *each = activities; each < activities + count; each++) {
        sum.reads += each->reads;
        sum.writes += each->writes;
        sum.read_bytes += each->read_bytes;
        sum.write_bytes += each->write_bytes;
        sum.read_us += each->read_us;
        sum.write_us += each->write_us;
        sum.cache_hits += each->cache_hits;
        sum.cache_misses += each->cache_misses;
        sum.busy += each->busy / count;
    }
    return sum;
}

static struct activity *measure_all(const struct study *study, const char *part, size_t *count)
{
    const json_t *items = json_object_get(study->pool, part), *item;
    json_auto_t *earlier = index_by_id(json_object_get(study->before, part));
    struct activity *activities = NEW_ARRAY(struct activity, json_array_size(items));
    size_t i;
    json_array_foreach(items, i, item) {
        bool is_drive = json_object_get(item, "role");
        if (!is_drive || (text_is(item, "role", "data") && text_is(item, "state", "online")))
            activities[(*count)++] = measure(item, earlier, study->seconds);
    }
    return activities;
}

static bool has_running_task(const json_t *pool)
{
    size_t i;
    json_t *task;
    json_array_foreach(json_object_get(pool, "tasks"), i, task) {
        if (text_is(task, "state", "running"))
            return true;
    }
    return false;
}

struct study study_begin(const json_t *before, const json_t *after, double seconds,
                         json_t *findings)
{
    struct study study = { before,
                           after,
                           text_of(after, "name"),
                           seconds,
                           has_running_task(before) || has_running_task(after),
                           .findings = findings };
    study.volumes = measure_all(&study, "volumes", &study.volume_count);
    study.drives = measure_all(&study, "drives", &study.drive_count);
    study.hosts = add_up(study.volumes, study.volume_count);
    study.all_drives = add_up(study.drives, study.drive_count);
    return study;
}

void study_end(struct study *study)
{
    free(study->volumes);
    free(study->drives);
}

double study_rise(const struct study *study, const char *key)
{
    return MAX(real_of(study->pool, key) - real_of(study->before, key), 0);
}

void advice_add(json_t *findings, const char *kind, const char *pool, const char *subject,
                char *message, char *command)
{
    json_array_append_new(findings, json_pack("{ss ss? ss? so so}", "kind", kind, "pool", pool,
                                              "subject", subject, "message", text_to_json(message),
                                              "command", text_to_json(command)));
    free(message);
    free(command);
}
