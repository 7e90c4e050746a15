#include "cli/output.h"

#include <ctype.h>
#include <inttypes.h>
#include <libsmartcols.h>
#include <stdarg.h>
#include <stdlib.h>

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

static char *format_value(const json_t *value, enum field_format format)
{
    if (json_is_array(value))
        return join(value);
    if (json_is_boolean(value))
        return alloc_printf("%s", json_is_true(value) ? "yes" : "no");
    if (json_string_length(value))
        return alloc_printf("%s", json_string_value(value));

    uint64_t number = json_integer_value(value);
    if (!json_is_integer(value) ||
        (!number && (format == FIELD_LIMIT || format == FIELD_BANDWIDTH)))
        return alloc_printf("-");
    if (format == FIELD_SIZE || format == FIELD_BANDWIDTH)
        return alloc_printf("%s%s", units_size(number).text, format == FIELD_SIZE ? "" : "/s");
    return alloc_printf("%" PRIu64, number);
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

void output_table(const json_t *rows, const struct field *fields)
{
    struct libscols_table *table = start_table();
    for (const struct field *field = fields; field->key; field++)
        scols_table_new_column(table, field->title, 0,
                               field->format == FIELD_TEXT ? 0 : SCOLS_FL_RIGHT);
    for (size_t row = 0; row < json_array_size(rows); row++) {
        struct libscols_line *line = scols_table_new_line(table, NULL);
        for (const struct field *field = fields; field->key; field++) {
            const json_t *value = json_object_get(json_array_get(rows, row), field->key);
            scols_line_refer_data(line, field - fields, format_value(value, field->format));
        }
    }
    finish_table(table);
}

void output_record(const json_t *object, const struct field *fields)
{
    struct libscols_table *table = start_table();
    scols_table_enable_noheadings(table, true);
    scols_table_new_column(table, "FIELD", 0, 0);
    scols_table_new_column(table, "VALUE", 0, 0);
    for (const struct field *field = fields; field->key; field++) {
        const json_t *value = json_object_get(object, field->key);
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
