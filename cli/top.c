#include "cli/top.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/screen.h"
#include "cli/top_view.h"
#include "common/alloc.h"
#include "common/names.h"
#include "common/tally_json.h"

#define MIN_INTERVAL_SECONDS 0.1
#define MAX_INTERVAL_SECONDS 3600.0

const struct operation top_operation = {
    "top",
    "Watch the rates and latencies of volumes and drives",
    {
        &(const struct parameter){ "pool", PARAMETER_POOL, "POOL", "Only those of this pool",
                                   .positional = true },
        &(const struct parameter){ "interval", PARAMETER_TEXT, "SECONDS",
                                   "The time between frames; by default 1" },
        &(const struct parameter){ "count", PARAMETER_COUNT, "N",
                                   "Stop after this many frames; 0, the default, is never" },
    },
};

struct top {
    const struct paths *paths;
    json_t *request;
    double interval_seconds;
    /* By name, also of what is absent now: the STATS last seen, and the row made from them. */
    json_t *last_stats, *last_rows;
};

static int parse_interval(const char *text, double *seconds, struct error *error)
{
    char *end, unit[4] = "s", rest;
    *seconds = strtod(text, &end);
    int words = sscanf(end, "%3s %c", unit, &rest);
    bool is_ms = !strcasecmp(unit, "ms");
    bool has_valid_unit = words < 2 && (is_ms || !strcasecmp(unit, "s"));
    if (is_ms)
        *seconds /= 1000;
    if (has_valid_unit && *seconds >= MIN_INTERVAL_SECONDS && *seconds <= MAX_INTERVAL_SECONDS)
        return 0;
    return error_set(error, -EINVAL,
                     "--interval: \"%s\" is not a time from %g to %g seconds. Write it like 2, 0.5 "
                     "or 500ms.",
                     name_printable(text).text, MIN_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS);
}

/* Counters start again when a pool is reopened, and then lund's own recent rates stand in. */
static json_t *rates_since(const json_t *earlier, const json_t *stats)
{
    struct tally tally, before;
    tally_from_json(&tally, json_object_get(stats, "total"));
    if (!json_is_object(stats))
        return tally_rates(&tally);
    if (number_of(earlier, "started_ns") != number_of(stats, "started_ns"))
        return json_copy(json_object_get(stats, "recent"));
    tally_from_json(&before, json_object_get(earlier, "total"));
    tally_subtract(&tally, &before);
    return tally_rates(&tally);
}

/* `item` is a VOLUME or a DRIVE, and `keys` are those of its fields that the row repeats. */
static json_t *make_row(struct top *top, const char *name, const json_t *item,
                        const char *const *keys)
{
    json_t *row = json_object(), *stats = json_object_get(item, "stats");
    for (; *keys; keys++)
        json_object_set(row, *keys, json_object_get(item, *keys));
    json_object_update_new(row, rates_since(json_object_get(top->last_stats, name), stats));
    json_object_set(top->last_stats, name, stats);
    return row;
}

static void keep_peak(json_t *row, const json_t *last, const char *peak_key, json_t *candidate)
{
    json_t *peak = json_object_get(last, peak_key);
    bool rises = json_number_value(candidate) > json_number_value(peak);
    json_object_set(row, peak_key, rises ? candidate : peak ?: json_null());
}

static json_t *volume_row(struct top *top, const json_t *volume)
{
    static const char *const keys[] = { "name",         "min_iops",      "max_iops", "burst_iops",
                                        "burst_credit", "max_bandwidth", NULL };
    const char *name = text_of(volume, "name");
    json_t *row = make_row(top, name, volume, keys), *last = json_object_get(top->last_rows, name);

    /* A volume's first few milliseconds could give any rate. */
    bool counts = real_of(row, "seconds") >= MIN(top->interval_seconds, 1) / 2;
    keep_peak(row, last, "peak_iops", counts ? json_object_get(row, "iops") : NULL);
    keep_peak(row, last, "peak_bandwidth", counts ? json_object_get(row, "bandwidth") : NULL);
    json_object_set(top->last_rows, name, row);
    return row;
}

static json_t *drive_row(struct top *top, const json_t *drive)
{
    static const char *const keys[] = { "pool", "id", "path", "role", "state", NULL };
    AUTO_FREE char *name =
        alloc_printf("%s:%ju", text_of(drive, "pool"), (uintmax_t)number_of(drive, "id"));
    return make_row(top, name, drive, keys);
}

/* Gives a frame even if it fails: one that says why. */
static int take_frame(struct top *top, json_t **frame, struct error *error)
{
    json_auto_t *report = NULL;
    int err = client_call(top->paths, OPERATION_STATS, top->request, &report, error);

    json_t *pools = json_array(), *volumes = json_array(), *drives = json_array(), *pool, *item;
    size_t i, j;
    json_array_foreach(report, i, pool) {
        json_array_append_new(pools, json_pack("{ss ss}", "name", text_of(pool, "name"), "state",
                                               text_of(pool, "state")));
        json_array_foreach(json_object_get(pool, "volumes"), j, item)
            json_array_append_new(volumes, volume_row(top, item));
        json_array_foreach(json_object_get(pool, "drives"), j, item)
            json_array_append_new(drives, drive_row(top, item));
    }

    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    json_int_t time_ms = now.tv_sec * 1000 + now.tv_nsec / MILLISECOND_NS;
    *frame = json_pack("{sI so? so so so}", "time_ms", time_ms, "error",
                       err ? text_to_json(error->text) : NULL, "pools", pools, "volumes", volumes,
                       "drives", drives);
    return err;
}

static void show_frame(const json_t *frame, bool as_json)
{
    if (as_json) {
        json_dumpf(frame, stdout, JSON_COMPACT | JSON_SHORT_REALS);
        putchar('\n');
    } else {
        AUTO_FREE char *text = top_view(frame, screen_size());
        screen_show(text);
    }
    fflush(stdout);
}

static int watch(struct top *top, uint64_t count, bool as_json, struct error *error)
{
    uint64_t interval_ns = (uint64_t)(top->interval_seconds * SECOND_NS), due_ns = screen_now_ns();
    for (uint64_t number = 1;; number++) {
        json_auto_t *frame = NULL;
        int err = take_frame(top, &frame, error);
        if (number == 1 && err)
            return err;
        if (number == 1 && !as_json)
            screen_open();

        /* After a long delay, frames do not hurry to catch up. */
        due_ns = MAX(due_ns + interval_ns, screen_now_ns() + interval_ns / 2);
        enum screen_event event;
        do {
            show_frame(frame, as_json);
            if (number == count || ferror(stdout))
                return err;
        } while ((event = screen_wait(due_ns)) == SCREEN_DISTURBED);
        if (event == SCREEN_QUIT)
            return 0;
    }
}

int top_run(const struct invocation *invocation, json_t **result, struct error *error)
{
    const json_t *arguments = invocation->arguments;
    json_auto_t *request = json_pack("{sO*}", "pool", json_object_get(arguments, "pool"));
    json_auto_t *last_stats = json_object(), *last_rows = json_object();
    struct top top = { &invocation->paths, request, 0, last_stats, last_rows };
    int err =
        parse_interval(argument_text(arguments, "interval") ?: "1", &top.interval_seconds, error)
            ?: watch(&top, number_of(arguments, "count"),
                     argument_flag(invocation->options, "json"), error);
    screen_close();
    return err;
}
