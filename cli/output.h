/* Tables and sentences for people. No control character in a name reaches the terminal. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "common/error.h"

enum field_format {
    FIELD_TEXT, /* A string, yes or no, or a list of strings. */
    FIELD_NUMBER,
    FIELD_SIZE,
    FIELD_LIMIT,     /* A number, where 0 is none. */
    FIELD_BANDWIDTH, /* Bytes a second, where 0 is none. */
    FIELD_RATE,      /* A real. */
    FIELD_PERCENT,   /* A real, from 0 to 1. */
    FIELD_MICROSECONDS,
    FIELD_NANOSECONDS,
    FIELD_SECONDS,
    FIELD_TIME, /* Unix seconds. */
};

/* A list of these ends with an empty one. A key such as "latency_us.p99" looks inside an object. */
struct field {
    const char *title, *key;
    enum field_format format;
};

/* A column for each field, and a row for each object of the array. */
void output_table(const json_t *rows, const struct field *fields);

/* The same as text, without the last line's end. There is at least one row. */
char *output_table_text(const json_t *rows, const struct field *fields);

/* What a table shows for one field: "-" if there is nothing. */
char *output_cell(const json_t *object, const struct field *field);

/* A table, or a sentence if there are no rows. */
void output_list(const json_t *rows, const struct field *fields, const char *if_empty);

/* A line for each field that is not null. */
void output_record(const json_t *object, const struct field *fields);

void output_line(FILE *out, const char *format, ...) PRINTF(2, 3);

/* "#####     ", of BAR_COLUMNS characters. */
enum { BAR_COLUMNS = 30 };
struct bar {
    char text[BAR_COLUMNS + 1];
};

struct bar output_bar(uint64_t done, uint64_t total);

/* Ends a question that is on standard error, and reads the answer. -ECANCELED unless it is yes. */
int output_confirm(struct error *error);
