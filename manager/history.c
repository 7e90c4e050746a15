#include "manager/history.h"

#include <math.h>
#include <stdlib.h>

#include "manager/state.h"
#include "manager/view.h"

#define FILE_NAME "history"
#define FILE_MAGIC "lund history 1\n"

enum { LIVE_POINTS = 120, DAY_POINTS = 288, DAY_STEP_SECONDS = 300, KEY_BYTES = 64 };
/* Counters that have been away for longer say nothing of the present. */
enum { MAX_GAP_SECONDS = 15 };

static const struct {
    unsigned step_seconds, count, first;
} spans[SPAN_COUNT] = { { 1, LIVE_POINTS, 0 }, { DAY_STEP_SECONDS, DAY_POINTS, LIVE_POINTS } };

struct work {
    double seconds, operations, bytes, requests, latency_us;
};

/* NAN where nothing is known. */
struct point {
    float iops, bandwidth, latency_us;
};

/* Plain data, as the file has it. */
struct series {
    char key[KEY_BYTES];
    uint64_t recorded_at;
    struct work in_step[SPAN_COUNT]; /* What the newest point of each span covers. */
    struct point points[LIVE_POINTS + DAY_POINTS];

    uint64_t started_ns;
    struct work total; /* At the last look. */
};

struct history {
    pthread_mutex_t lock;
    struct series *series; /* Touched only as far as `count`. */
    size_t count;
    json_t *index; /* Of places, by key. */
};

static const struct point unknown = { NAN, NAN, NAN };

static void add_work(struct work *sum, struct work part, double sign)
{
    sum->seconds += sign * part.seconds;
    sum->operations += sign * part.operations;
    sum->bytes += sign * part.bytes;
    sum->requests += sign * part.requests;
    sum->latency_us += sign * part.latency_us;
}

static struct point point_of(struct work work)
{
    if (work.seconds <= 0)
        return unknown;
    return (struct point){ work.operations / work.seconds, work.bytes / work.seconds,
                           work.requests > 0 ? work.latency_us / work.requests : NAN };
}

static json_t *figure_json(float figure)
{
    return isfinite(figure) ? json_real(round(figure * 10.0) / 10) : json_null();
}

static char *key_of(const json_t *pool, const json_t *item)
{
    const json_t *id = json_object_get(item, "id");
    return json_is_integer(id)
               ? alloc_printf("%.32s %d", text_of(pool, "id"), (int)json_integer_value(id))
               : alloc_printf("%.32s/%.16s", text_of(pool, "id"), text_of(item, "id"));
}

static struct series *find(const struct history *history, const char *key)
{
    const json_t *place = json_object_get(history->index, key);
    return place ? &history->series[json_integer_value(place)] : NULL;
}

/* NULL if all that there is room for are in use. */
static struct series *create(struct history *history, const char *key, uint64_t now)
{
    assert(history->series);
    struct series *series = &history->series[history->count];
    if (history->count == HISTORY_MAX_SERIES) {
        series = history->series;
        for (size_t i = 1; i < history->count; i++)
            if (history->series[i].recorded_at < series->recorded_at)
                series = &history->series[i];
        if (series->recorded_at + MAX_GAP_SECONDS >= now)
            return NULL;
        json_object_del(history->index, series->key);
    } else {
        history->count++;
    }
    *series = (struct series){};
    snprintf(series->key, sizeof series->key, "%s", key);
    json_object_set_new(history->index, key, json_integer(series - history->series));
    return series;
}

static void record(struct series *series, struct work work, uint64_t now)
{
    for (unsigned span = 0; span < SPAN_COUNT; span++) {
        struct point *points = &series->points[spans[span].first];
        uint64_t step = now / spans[span].step_seconds, count = spans[span].count;
        uint64_t passed = step - series->recorded_at / spans[span].step_seconds;
        if (passed)
            series->in_step[span] = (struct work){};
        add_work(&series->in_step[span], work, 1);

        /* A clock that has gone back passes them all. */
        for (uint64_t i = 0; i < MIN(MAX(passed, 1), count); i++)
            points[(step - i) % count] = i * spans[span].step_seconds < MAX(work.seconds, 1)
                                             ? point_of(series->in_step[span])
                                             : unknown;
    }
    series->recorded_at = now;
}

static struct work work_of(const json_t *total)
{
    return (struct work){
        real_of(total, "elapsed_ns") / 1e9,
        real_of(total, "operations"),
        real_of(total, "read_bytes") + real_of(total, "write_bytes"),
        real_of(total, "reads") + real_of(total, "writes"),
        real_of(total, "read_us") + real_of(total, "write_us"),
    };
}

static void put_now(json_t *item, struct work work)
{
    struct point point = point_of(work);
    json_object_set_new(item, "now",
                        json_pack("{so so so}", "iops", figure_json(point.iops), "bandwidth",
                                  figure_json(point.bandwidth), "latency_us",
                                  figure_json(point.latency_us)));
}

/* Returns what it has done since the last look. */
static struct work record_item(struct history *history, const json_t *pool, json_t *item,
                               uint64_t now)
{
    AUTO_FREE char *key = key_of(pool, item);
    struct series *series = total_of(item) ? find(history, key) ?: create(history, key, now) : NULL;
    struct work work = {};
    if (series) {
        uint64_t started_ns = number_of(json_object_get(item, "stats"), "started_ns");
        work = work_of(total_of(item));
        if (started_ns == series->started_ns)
            add_work(&work, series->total, -1);
        series->started_ns = started_ns;
        series->total = work_of(total_of(item));
        if (work.seconds > MAX_GAP_SECONDS)
            work = (struct work){};
        record(series, work, now);
    }
    put_now(item, work);
    return work;
}

static void record_pool(struct history *history, json_t *pool, uint64_t now)
{
    double seconds = 0;
    for_each_of(drive, json_object_get(pool, "drives")) {
        struct work work = record_item(history, pool, drive, now);
        seconds = MAX(seconds, work.seconds);
    }
    struct work sum = {};
    for_each_of(volume, json_object_get(pool, "volumes"))
        add_work(&sum, record_item(history, pool, volume, now), 1);
    sum.seconds = seconds;

    AUTO_FREE char *key = key_of(pool, NULL);
    struct series *series = find(history, key) ?: create(history, key, now);
    if (series)
        record(series, sum, now);
    put_now(pool, sum);
}

void history_record(struct history *history, json_t *pools, uint64_t unix_seconds)
{
    WITH_THREAD_LOCK(&history->lock);
    for_each_of(pool, pools)
        record_pool(history, pool, unix_seconds);
}

json_t *history_read(struct history *history, const json_t *pool, const json_t *item,
                     enum span span, uint64_t unix_seconds)
{
    WITH_THREAD_LOCK(&history->lock);
    AUTO_FREE char *key = key_of(pool, item);
    const struct series *series = find(history, key);
    uint64_t step_seconds = spans[span].step_seconds, count = spans[span].count;
    uint64_t last = unix_seconds / step_seconds, first_at = (last + 1 - count) * step_seconds;
    uint64_t newest = series ? series->recorded_at / step_seconds : 0;

    json_t *iops = json_array(), *bandwidth = json_array(), *latency = json_array();
    for (uint64_t step = last + 1 - count; step <= last; step++) {
        struct point point = series && newest - step < count
                                 ? series->points[spans[span].first + step % count]
                                 : unknown;
        json_array_append_new(iops, figure_json(point.iops));
        json_array_append_new(bandwidth, figure_json(point.bandwidth));
        json_array_append_new(latency, figure_json(point.latency_us));
    }
    return json_pack("{sI sI so so so}", "first_at", (json_int_t)first_at, "step_seconds",
                     (json_int_t)step_seconds, "iops", iops, "bandwidth", bandwidth, "latency_us",
                     latency);
}

/* Any bytes make a harmless series, so only the file's kind is checked. */
static void load(struct history *history, FILE *file)
{
    char magic[sizeof FILE_MAGIC] = "";
    if (!fgets(magic, sizeof magic, file) || strcmp(magic, FILE_MAGIC) != 0)
        return;
    history->count = fread(history->series, sizeof *history->series, HISTORY_MAX_SERIES, file);
    for (size_t i = 0; i < history->count; i++) {
        history->series[i].key[KEY_BYTES - 1] = '\0';
        json_object_set_new(history->index, history->series[i].key, json_integer((json_int_t)i));
    }
}

struct history *history_open(const struct manager *manager)
{
    struct history *history = NEW(struct history);
    *history = (struct history){ PTHREAD_MUTEX_INITIALIZER,
                                 NEW_ARRAY(struct series, HISTORY_MAX_SERIES), 0, json_object() };
    AUTO_FREE char *path = state_path(manager, FILE_NAME);
    FILE *file = fopen(path, "re");
    if (file) {
        load(history, file);
        fclose(file);
    }
    return history;
}

static bool copy_series(struct history *history, size_t place, struct series *copy)
{
    WITH_THREAD_LOCK(&history->lock);
    if (place < history->count)
        *copy = history->series[place];
    return place < history->count;
}

/* One at a time: the disk must hold up no reader, and a copy of all would double the memory. */
static void write_series(FILE *file, const void *history)
{
    fputs(FILE_MAGIC, file);
    struct series copy;
    for (size_t place = 0; copy_series((struct history *)history, place, &copy); place++)
        fwrite(&copy, sizeof copy, 1, file);
}

void history_save(struct history *history, const struct manager *manager)
{
    state_save(manager, FILE_NAME, write_series, history);
}
