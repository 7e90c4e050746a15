#include "common/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "common/limits.h"
#include "common/names.h"

typedef unsigned __int128 wide;

static const char prefixes[] = "KMGTPE";

struct quantity {
    const char *noun, *examples;
    unsigned base; /* What K stands for. */
    const char *endings[8];
};

static const struct quantity size_quantity = {
    "size",
    "512M, 10G or 1.5T",
    1024,
    { "", "B", "iB", "i", "bytes" },
};
static const struct quantity rate_quantity = {
    "bandwidth",
    "200M or 1.5G",
    1024,
    { "", "B", "iB", "i", "/s", "B/s", "iB/s" },
};
static const struct quantity count_quantity = { "whole number", "0, 500 or 20k", 1000, { "" } };

/* `whole` and `fraction` / `scale`. Past INT64_MAX, `whole` only stays past it. */
struct decimal {
    wide whole, fraction, scale;
    bool grouped;
};

static const char *skip_space(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

static size_t digits_at(const char *text)
{
    return strspn(text, "0123456789");
}

/* Returns what follows the number, or NULL if there is none. */
static const char *read_decimal(const char *text, struct decimal *number)
{
    *number = (struct decimal){ .scale = 1 };
    const char *start = text;
    for (;; text++) {
        if (digits_at(text))
            number->whole = MIN(number->whole * 10 + (*text - '0'), (wide)UINT64_MAX);
        else if (text > start && (*text == ',' || *text == '_') && digits_at(text + 1) == 3)
            number->grouped = true;
        else
            break;
    }
    if (*text == '.' && digits_at(text + 1)) {
        for (text++; digits_at(text) && number->scale <= UINT64_MAX / 10; text++) {
            number->fraction = number->fraction * 10 + (*text - '0');
            number->scale *= 10;
        }
    }
    return text > start ? text : NULL;
}

/* What the rest of the text multiplies the number by, or 0 if it is no unit. */
static uint64_t read_unit(const struct quantity *quantity, const char *text)
{
    uint64_t unit = 1;
    text = skip_space(text);
    const char *prefix = *text ? strchr(prefixes, toupper((unsigned char)*text)) : NULL;
    if (prefix) {
        text++;
        for (const char *step = prefixes; step <= prefix; step++)
            unit *= quantity->base;
    }
    for (const char *const *ending = quantity->endings; *ending; ending++)
        if (!strncasecmp(text, *ending, strlen(*ending)) && !*skip_space(text + strlen(*ending)))
            return unit;
    return 0;
}

static int refuse_too_large(const char *typed, struct error *error)
{
    return error_set(error, -ERANGE, "\"%s\" is too large: it overflows 63 bits.",
                     name_printable(typed).text);
}

/* `text` is the end of `typed`. */
static int parse(const struct quantity *quantity, const char *typed, const char *text,
                 uint64_t *result, struct error *error)
{
    struct decimal number;
    const char *rest = read_decimal(skip_space(text), &number);
    uint64_t unit = rest ? read_unit(quantity, rest) : 0;
    wide part = number.fraction * unit;
    bool inexact = part % number.scale;
    if (*skip_space(text) == '-' && digits_at(skip_space(text) + 1))
        return error_set(error, -EINVAL, "\"%s\" is negative. The least is 0.",
                         name_printable(typed).text);
    if (unit > 1 && isupper((unsigned char)*skip_space(rest)) && strstr(rest, "b/s"))
        return error_set(error, -EINVAL, "\"%s\" could mean bits. Give bytes a second, like %s.",
                         name_printable(typed).text, quantity->examples);

    /* In half the world, "1.000" is a thousand and "1,500G" is one and a half. */
    bool ambiguous = unit == 1 ? number.scale > 1 : number.grouped;
    if (!unit || ambiguous || (inexact && quantity == &count_quantity))
        return error_set(error, -EINVAL, "\"%s\" is not a %s. Write it like %s.",
                         name_printable(typed).text, quantity->noun, quantity->examples);

    part = part / number.scale + inexact;
    if (quantity != &count_quantity)
        part = round_up(part, SECTOR_BYTES);
    wide total = number.whole * unit + part;
    if (total > INT64_MAX)
        return refuse_too_large(typed, error);
    *result = total;
    return 0;
}

int units_parse_size(const char *text, uint64_t *bytes, struct error *error)
{
    return parse(&size_quantity, text, text, bytes, error);
}

int units_parse_rate(const char *text, uint64_t *bytes, struct error *error)
{
    return parse(&rate_quantity, text, text, bytes, error);
}

int units_parse_count(const char *text, uint64_t *count, struct error *error)
{
    return parse(&count_quantity, text, text, count, error);
}

/* What follows a whole number that has no sign, or NULL. */
static const char *read_whole(const char *text, wide *whole)
{
    struct decimal number;
    const char *rest = read_decimal(skip_space(text), &number);
    *whole = number.whole;
    return rest && number.scale == 1 ? rest : NULL;
}

static bool is_word(const char *text, const char *word)
{
    text = skip_space(text);
    return !strncasecmp(text, word, strlen(word)) && !*skip_space(text + strlen(word));
}

int units_parse_percent(const char *text, uint64_t *percent, struct error *error)
{
    wide whole;
    const char *rest = read_whole(text, &whole);
    if (!rest || !(is_word(rest, "") || is_word(rest, "%")) || whole < 1 || whole > 100)
        return error_set(error, -EINVAL, "\"%s\" is not a whole percentage from 1 to 100.",
                         name_printable(text).text);
    *percent = whole;
    return 0;
}

int units_parse_days(const char *text, uint64_t *days, struct error *error)
{
    static const struct {
        const char *name;
        unsigned days;
    } units[] = { { "", 1 },  { "d", 1 },    { "day", 1 },  { "days", 1 },
                  { "w", 7 }, { "week", 7 }, { "weeks", 7 } };

    wide whole;
    const char *rest =
        read_whole(is_word(text, "never") || is_word(text, "off") ? "0" : text, &whole);
    for (size_t i = 0; rest && i < ARRAY_COUNT(units); i++) {
        if (is_word(rest, units[i].name) && whole * units[i].days <= MAX_SCRUB_DAYS) {
            *days = whole * units[i].days;
            return 0;
        }
    }
    return error_set(
        error, -EINVAL,
        "\"%s\" is not a whole number of days up to %d. Write it like 30, 2w or never.",
        name_printable(text).text, MAX_SCRUB_DAYS);
}

int units_parse_new_size(const char *text, uint64_t current_bytes, uint64_t *bytes,
                         struct error *error)
{
    const char *sign = skip_space(text);
    if (*sign != '+' && *sign != '-')
        return units_parse_size(text, bytes, error);

    uint64_t step = 0;
    int err = parse(&size_quantity, text, sign + 1, &step, error);
    if (err)
        return err;
    if (*sign == '+' && current_bytes > INT64_MAX - step)
        return refuse_too_large(text, error);
    if (*sign == '-' && step > current_bytes)
        return error_set(error, -ERANGE, "\"%s\" takes away more than the present size, %s.",
                         name_printable(text).text, units_size(current_bytes).text);
    *bytes = *sign == '+' ? current_bytes + step : current_bytes - step;
    return 0;
}

struct units_text units_size(uint64_t bytes)
{
    struct units_text result;
    if (bytes < KIB) {
        snprintf(result.text, sizeof result.text, "%" PRIu64 " B", bytes);
        return result;
    }
    const char *prefix = prefixes;
    double value = (double)bytes / KIB;
    for (; value >= 1023.5; prefix++)
        value /= KIB;
    snprintf(result.text, sizeof result.text, "%.*g %ciB", value < 999.5 ? 3 : 4,
             value < 999.5 ? value : (unsigned)(value + 0.5), *prefix);
    return result;
}

struct units_text units_exact_size(uint64_t bytes)
{
    struct units_text result;
    int steps = 0;
    for (; bytes && bytes % KIB == 0; bytes /= KIB)
        steps++;
    snprintf(result.text, sizeof result.text, "%" PRIu64 "%.*s", bytes, !!steps,
             prefixes + MAX(steps - 1, 0));
    return result;
}

struct units_text units_time(uint64_t unix_seconds)
{
    struct tm parts = {};
    gmtime_r(&(time_t){ unix_seconds }, &parts);
    struct units_text result = {};
    strftime(result.text, sizeof result.text, "%F %T UTC", &parts);
    return result;
}
