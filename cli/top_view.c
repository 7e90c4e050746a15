#include "cli/top_view.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/output.h"
#include "common/alloc.h"
#include "common/client.h"

enum { MAX_COLUMNS = 24, MIN_NAME_BYTES = 16, LINES_BESIDE_ROWS = 5 };

struct column {
    struct field field;
    /* In a narrow window the lowest goes first, but after those that show nothing. */
    unsigned worth;
};

/* Titles are padded to the usual width of their figures, so that columns keep still. */
static const struct column volume_columns[MAX_COLUMNS] = {
    { { "VOLUME", "name" }, 20 },
    { { " IOPS", "iops", FIELD_RATE }, 19 },
    { { " PEAK", "peak_iops", FIELD_RATE }, 10 },
    { { "MIN", "min_iops", FIELD_LIMIT }, 14 },
    { { "MAX", "max_iops", FIELD_LIMIT }, 17 },
    { { "BURST", "burst_iops", FIELD_LIMIT }, 5 },
    { { "CREDIT", "burst_credit", FIELD_NUMBER }, 11 },
    { { " BANDWIDTH", "bandwidth", FIELD_BANDWIDTH }, 18 },
    { { "   PEAK-BW", "peak_bandwidth", FIELD_BANDWIDTH }, 4 },
    { { "MAX-BW", "max_bandwidth", FIELD_BANDWIDTH }, 14 },
    { { "THROTTLED", "throttled", FIELD_PERCENT }, 15 },
    { { "READS", "reads_per_second", FIELD_RATE }, 3 },
    { { "WRITES", "writes_per_second", FIELD_RATE }, 2 },
    { { "QUEUE", "queue_depth", FIELD_RATE }, 13 },
    { { "  P50", "latency_us.p50", FIELD_MICROSECONDS }, 9 },
    { { "  P99", "latency_us.p99", FIELD_MICROSECONDS }, 16 },
    { { "P99.9", "latency_us.p999", FIELD_MICROSECONDS }, 1 },
    { { "HITS", "cache_hit_rate", FIELD_PERCENT }, 12 },
};

static const struct column drive_columns[MAX_COLUMNS] = {
    { { "DRIVE", "path" }, 20 },
    { { "POOL", "pool" }, 6 },
    { { "ID", "id", FIELD_NUMBER }, 5 },
    { { "ROLE", "role" }, 7 },
    { { "STATE", "state" }, 14 },
    { { " IOPS", "iops", FIELD_RATE }, 19 },
    { { " BANDWIDTH", "bandwidth", FIELD_BANDWIDTH }, 18 },
    { { "READS", "reads_per_second", FIELD_RATE }, 3 },
    { { "WRITES", "writes_per_second", FIELD_RATE }, 2 },
    { { "BUSY", "busy", FIELD_PERCENT }, 17 },
    { { "QUEUE", "queue_depth", FIELD_RATE }, 15 },
    { { "  P50", "latency_us.p50", FIELD_MICROSECONDS }, 9 },
    { { "  P99", "latency_us.p99", FIELD_MICROSECONDS }, 16 },
    { { "P99.9", "latency_us.p999", FIELD_MICROSECONDS }, 1 },
};

struct section {
    const char *noun;
    const struct column *columns; /* The first is the name. */
    const char *load_key;
    const json_t *rows;
};

struct ranked_row {
    json_t *row;
    double load, queue_depth;
    size_t index;
};

static int compare_load(const void *first, const void *second)
{
    const struct ranked_row *a = first, *b = second;
    if (a->load != b->load)
        return a->load > b->load ? -1 : 1;
    if (a->queue_depth != b->queue_depth)
        return a->queue_depth > b->queue_depth ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* Names differ most at their ends. */
static void shorten_name(json_t *row, const char *key, size_t most_bytes)
{
    const char *name = text_of(row, key);
    if (strlen(name) <= most_bytes)
        return;
    const char *tail = name + strlen(name) - (most_bytes - strlen("..."));
    while (continues_character(*tail))
        tail++;
    json_object_set_new(row, key, json_sprintf("...%s", tail));
}

/* Copies of all the rows in their order, or of the `count` busiest. */
static json_t *choose_rows(const struct section *section, size_t count, size_t width)
{
    size_t total = json_array_size(section->rows), i;
    AUTO_FREE struct ranked_row *ranked = NEW_ARRAY(struct ranked_row, total);
    json_t *row, *chosen = json_array();
    json_array_foreach(section->rows, i, row)
        ranked[i] = (struct ranked_row){ row, real_of(row, section->load_key),
                                         real_of(row, "queue_depth"), i };
    if (count < total)
        qsort(ranked, total, sizeof *ranked, compare_load);

    for (i = 0; i < count; i++) {
        row = json_copy(ranked[i].row);
        shorten_name(row, section->columns[0].field.key, MAX(width / 4, MIN_NAME_BYTES));
        json_array_append_new(chosen, row);
    }
    return chosen;
}

static unsigned worth_of(const struct column *column, const json_t *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        AUTO_FREE char *cell = output_cell(json_array_get(rows, i), &column->field);
        if (strcmp(cell, "-") != 0)
            return column->worth;
    }
    return 0;
}

/* Leaves out one column at a time until the titles, which are as wide as any row, fit. */
static char *fit_table(const json_t *rows, const struct column *columns, size_t width)
{
    struct field fields[MAX_COLUMNS] = { 0 };
    unsigned worths[MAX_COLUMNS] = { 0 }, count = 0;
    for (; columns[count].field.key; count++) {
        fields[count] = columns[count].field;
        worths[count] = worth_of(&columns[count], rows);
    }
    for (;; count--) {
        char *text = output_table_text(rows, fields);
        if (strcspn(text, "\n") <= width || count == 2)
            return text;
        free(text);

        unsigned least = count - 1;
        for (unsigned i = count - 1; i > 0; i--)
            least = worths[i] < worths[least] ? i : least;
        memmove(&fields[least], &fields[least + 1], (count - least) * sizeof *fields);
        memmove(&worths[least], &worths[least + 1], (count - least) * sizeof *worths);
    }
}

static void print_section(FILE *out, const struct section *section, size_t lines, size_t width)
{
    size_t total = json_array_size(section->rows);
    if (!total)
        return;
    size_t count = total <= lines ? total : MAX(lines, 2) - 1;
    json_auto_t *rows = choose_rows(section, count, width);
    AUTO_FREE char *table = fit_table(rows, section->columns, width);
    fprintf(out, "\n%s\n", table);
    if (count < total)
        fprintf(out, "and %zu more %s\n", total - count, section->noun);
}

static void print_heading(FILE *out, const json_t *frame)
{
    time_t seconds = (time_t)(number_of(frame, "time_ms") / 1000);
    char clock[16];
    strftime(clock, sizeof clock, "%T", localtime(&seconds));
    fputs(clock, out);

    size_t i;
    json_t *pool, *pools = json_object_get(frame, "pools");
    json_array_foreach(pools, i, pool)
        fprintf(out, "%s%s is %s", i ? ", " : "  ", text_of(pool, "name"), text_of(pool, "state"));
    if (*text_of(frame, "error"))
        output_line(out, "  Trying again. %s", text_of(frame, "error"));
    else
        fputs(json_array_size(pools) ? "\n" : "  There are no pools.\n", out);
}

char *top_view(const json_t *frame, struct screen_size size)
{
    struct section volumes = { "volumes", volume_columns, "iops",
                               json_object_get(frame, "volumes") };
    struct section drives = { "drives", drive_columns, "busy", json_object_get(frame, "drives") };

    /* Each table has half of the lines, and those that the other does not need. */
    size_t lines = size.rows - MIN(size.rows, LINES_BESIDE_ROWS);
    size_t volume_lines =
        MIN(json_array_size(volumes.rows), lines - MIN(json_array_size(drives.rows), lines / 2));

    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    assert(out);
    print_heading(out, frame);
    print_section(out, &volumes, volume_lines, size.columns);
    print_section(out, &drives, lines - volume_lines, size.columns);
    fclose(out);
    return text;
}
