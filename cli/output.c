#include "cli/output.h"

#include <ctype.h>
#include <inttypes.h>
#include <libsmartcols.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/error.h"
#include "common/units.h"

static char *join(const json_t *strings)
{
    char *joined = alloc_printf("%s", json_array_size(strings) ? "" : "-");
    for (size_t i = 0; i < json_array_size(strings); i++) {
        AUTO_FREE char *before = joined;
        joined = alloc_printf("%s%s%s", before, i ? ", " : "",
                              json_string_value(json_array_get(strings, i)));
    }
    return joined;
}

/* With a decimal only where it matters. */
static char *format_real(double value, const char *unit)
{
    return alloc_printf("%.*f%s", value > 0 && value < 9.95, value, unit);
}

static char *format_duration(double microseconds)
{
    static const struct {
        const char *name;
        double microseconds;
    } units[] = { { "d", 86400e6 }, { "h", 3600e6 }, { "min", 60e6 }, { "s", 1e6 }, { "ms", 1e3 } };
    for (size_t i = 0; i < ARRAY_COUNT(units); i++)
        if (microseconds >= units[i].microseconds)
            return format_real(microseconds / units[i].microseconds, units[i].name);
    return alloc_printf("%.0fus", microseconds);
}

static char *format_value(const json_t *value, enum field_format format)
{
    if (json_is_array(value))
        return join(value);
    if (json_is_boolean(value))
        return alloc_printf("%s", json_is_true(value) ? "yes" : "no");
    if (json_string_length(value))
        return alloc_printf("%s", json_string_value(value));
    if (json_is_real(value))
        return format == FIELD_PERCENT ? alloc_printf("%.0f%%", 100 * json_real_value(value))
                                       : format_real(json_real_value(value), "");

    uint64_t number = json_integer_value(value);
    if (!json_is_integer(value) ||
        (!number && (format == FIELD_LIMIT || format == FIELD_BANDWIDTH)))
        return alloc_printf("-");
    if (format == FIELD_SIZE || format == FIELD_BANDWIDTH)
        return alloc_printf("%s%s", units_size(number).text, format == FIELD_SIZE ? "" : "/s");
    if (format == FIELD_MICROSECONDS || format == FIELD_NANOSECONDS)
        return format_duration((double)number / (format == FIELD_NANOSECONDS ? 1e3 : 1));
    if (format == FIELD_SECONDS)
        return number ? format_duration((double)number * 1e6) : alloc_printf("0s");
    if (format == FIELD_TIME)
        return alloc_printf("%s", units_time(number).text);
    return alloc_printf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
}

static const json_t *value_at(const json_t *object, const char *key)
{
    for (const char *dot; (dot = strchr(key, '.')); key = dot + 1)
        object = json_object_getn(object, key, dot - key);
    return json_object_get(object, key);
}

char *output_cell(const json_t *object, const struct field *field)
{
    return format_value(value_at(object, field->key), field->format);
}

static struct libscols_table *start_table(void)
{
    struct libscols_table *table = scols_new_table();
    scols_table_set_column_separator(table, "  ");
    /* A path cut to fit the terminal could name another drive. */
    scols_table_set_termforce(table, SCOLS_TERMFORCE_NEVER);
    return table;
}

static void finish_table(struct libscols_table *table)
{
    scols_print_table(table);
    scols_unref_table(table);
}

static struct libscols_table *make_table(const json_t *rows, const struct field *fields)
{
    struct libscols_table *table = start_table();
    for (const struct field *field = fields; field->key; field++)
        scols_table_new_column(table, field->title, 0,
                               field->format == FIELD_TEXT ? 0 : SCOLS_FL_RIGHT);
    for (size_t row = 0; row < json_array_size(rows); row++) {
        struct libscols_line *line = scols_table_new_line(table, NULL);
        for (const struct field *field = fields; field->key; field++)
            scols_line_refer_data(line, field - fields,
                                  output_cell(json_array_get(rows, row), field));
    }
    return table;
}

void output_table(const json_t *rows, const struct field *fields)
{
    finish_table(make_table(rows, fields));
}

void output_list(const json_t *rows, const struct field *fields, const char *if_empty)
{
    if (json_array_size(rows))
        output_table(rows, fields);
    else
        puts(if_empty);
}

char *output_table_text(const json_t *rows, const struct field *fields)
{
    struct libscols_table *table = make_table(rows, fields);
    char *text = NULL;
    scols_print_table_to_string(table, &text);
    scols_unref_table(table);
    assert(text);
    return text;
}

void output_record(const json_t *object, const struct field *fields)
{
    struct libscols_table *table = start_table();
    scols_table_enable_noheadings(table, true);
    scols_table_new_column(table, "FIELD", 0, 0);
    scols_table_new_column(table, "VALUE", 0, 0);
    for (const struct field *field = fields; field->key; field++) {
        const json_t *value = value_at(object, field->key);
        if (!value || json_is_null(value))
            continue;
        struct libscols_line *line = scols_table_new_line(table, NULL);
        scols_line_set_data(line, 0, field->title);
        scols_line_refer_data(line, 1, format_value(value, field->format));
    }
    finish_table(table);
}

void output_line(FILE *out, const char *format, ...)
{
    char text[2 * sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    for (char *at = text; *at; at++)
        if (isascii(*at) && iscntrl(*at) && *at != '\n')
            *at = '?';
    fprintf(out, "%s\n", text);
}

struct bar output_bar(uint64_t done, uint64_t total)
{
    struct bar bar = {};
    memset(bar.text, ' ', BAR_COLUMNS);
    memset(bar.text, '#', (unsigned __int128)MIN(done, total) * BAR_COLUMNS / MAX(total, 1));
    return bar;
}

int output_confirm(struct error *error)
{
    fputs(" [y/N] ", stderr);
    char line[80], word[80];
    if (fgets(line, sizeof line, stdin) && sscanf(line, "%79s", word) == 1 &&
        (!strcasecmp(word, "y") || !strcasecmp(word, "yes")))
        return 0;
    return error_set(error, -ECANCELED, "Nothing was changed.");
}
