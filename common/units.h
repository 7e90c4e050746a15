/* Sizes and counts as people type and read them. No result is above INT64_MAX, which is the most
 * that JSON carries here. Errors are -EINVAL, or -ERANGE for too much; messages quote the text. */
#pragma once

#include "common/error.h"

/* Binary however it is typed: "4096", "10G", "10g", "10GiB", "10 GB", "1.5T". A fraction that is
 * not a whole number of sectors is rounded up to one. */
int units_parse_size(const char *text, uint64_t *bytes, struct error *error);

/* A size, or a step from `current_bytes`: "+5G", "-5G". */
int units_parse_new_size(const char *text, uint64_t current_bytes, uint64_t *bytes,
                         struct error *error);

/* Bytes a second: a size, with or without "/s". */
int units_parse_rate(const char *text, uint64_t *bytes, struct error *error);

/* Whole and decimal: "5000", "5,000", "5_000", "5k", "1.5M". */
int units_parse_count(const char *text, uint64_t *count, struct error *error);

/* Whole, from 1 to 100: "25", "25%". */
int units_parse_percent(const char *text, uint64_t *percent, struct error *error);

/* Whole, up to MAX_SCRUB_DAYS: "30", "30d", "2 weeks". "never" and "off" are 0. */
int units_parse_days(const char *text, uint64_t *days, struct error *error);

/* Returned by value, so that `units_size(bytes).text` can be an argument of printf. */
struct units_text {
    char text[32];
};

/* To three figures, for people: "512 B", "64 KiB", "1.5 TiB". */
struct units_text units_size(uint64_t bytes);

/* What units_parse_size reads back exactly: "10G", "1536M", "4608". */
struct units_text units_exact_size(uint64_t bytes);

/* "2026-03-01 14:05:09 UTC" */
struct units_text units_time(uint64_t unix_seconds);
