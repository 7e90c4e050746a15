#include "common/names.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "common/alloc.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

int name_check(const char *kind, const char *name, struct error *error)
{
    if (!*name)
        return error_set(error, -EINVAL, "The %s name is empty.", kind);
    if (name[strspn(name, NAME_CHARACTERS)])
        return error_set(error, -EINVAL,
                         "The %s name \"%s\" holds a character that is not allowed. Use ASCII "
                         "letters, digits, \"_\", \"-\" and \".\".",
                         kind, name_printable(name).text);
    if (strlen(name) > NAME_MAX_BYTES)
        return error_set(error, -ENAMETOOLONG,
                         "The %s name \"%s\" is too long: it has %zu characters, and the limit is "
                         "%d.",
                         kind, name_printable(name).text, strlen(name), NAME_MAX_BYTES);
    if (*name == '-' || *name == '.')
        return error_set(
            error, -EINVAL,
            "The %s name \"%s\" starts with \"%c\". Start it with a letter or a digit.", kind, name,
            *name);
    return 0;
}

int name_check_domain(const char *name, struct error *error)
{
    if (*name && strlen(name) <= NAME_MAX_BYTES && strchr(name, ':') &&
        !name[strspn(name, "0123456789abcdefABCDEF:.")])
        return 0;
    return name_check("domain", name, error);
}

static int split_volume(const char *text, struct volume_name *name, struct error *error)
{
    const char *slash = strchr(text, '/');
    if (!*text)
        return name_check("volume", text, error);
    if (!slash || strchr(slash + 1, '/'))
        return error_set(error, -EINVAL,
                         "\"%s\" is not a volume's full name. Write POOL/VOLUME, such as tank/db.",
                         name_printable(text).text);

    AUTO_FREE char *pool = alloc_printf("%.*s", (int)(slash - text), text);
    int err = name_check("pool", pool, error) ?: name_check("volume", slash + 1, error);
    if (err)
        return err;
    snprintf(name->pool, sizeof name->pool, "%s", pool);
    snprintf(name->volume, sizeof name->volume, "%s", slash + 1);
    return 0;
}

const char *name_of_snapshot(const char *text)
{
    const char *at = strchr(text, '@');
    return at ? at + 1 : NULL;
}

int name_parse_lun(const char *text, struct volume_name *name, struct error *error)
{
    const char *snapshot = name_of_snapshot(text);
    if (!snapshot)
        return split_volume(text, name, error);

    AUTO_FREE char *volume = alloc_printf("%.*s", (int)(snapshot - 1 - text), text);
    int err = split_volume(volume, name, error) ?: name_check("snapshot", snapshot, error);
    if (!err)
        snprintf(name->volume, sizeof name->volume, "%s", strchr(text, '/') + 1);
    return err;
}

int name_parse_volume(const char *text, struct volume_name *name, struct error *error)
{
    int err = name_parse_lun(text, name, error);
    if (!err && name_of_snapshot(text))
        return error_set(error, -EINVAL,
                         "%s names a snapshot, which is not allowed here: this takes a volume, "
                         "such as %.*s. `lunctl snapshot --help` lists what applies to snapshots.",
                         text, (int)strcspn(text, "@"), text);
    return err;
}

int name_parse_snapshot(const char *text, struct volume_name *name, struct error *error)
{
    if (!name_of_snapshot(text))
        return error_set(error, -EINVAL,
                         "\"%s\" is not a snapshot's full name. Write POOL/VOLUME@NAME, such as "
                         "tank/db@monday.",
                         name_printable(text).text);
    return name_parse_lun(text, name, error);
}

/* Longer words are compared by their beginnings. */
enum { WORD_MAX_BYTES = 2 * NAME_MAX_BYTES + 1 };

static int fold(char character)
{
    return character == '-' ? '_' : tolower((unsigned char)character);
}

/* How many letters must be added, dropped, replaced or swapped with a neighbour. */
static unsigned edit_distance(const char *from, const char *to)
{
    size_t from_length = strnlen(from, WORD_MAX_BYTES), to_length = strnlen(to, WORD_MAX_BYTES);
    unsigned rows[3][WORD_MAX_BYTES + 1] = {};
    for (size_t i = 0; i <= from_length; i++) {
        unsigned *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        for (size_t j = 0; j <= to_length; j++) {
            if (!i || !j) {
                row[j] = i + j;
                continue;
            }
            row[j] = MIN(MIN(above[j], row[j - 1]) + 1,
                         above[j - 1] + (fold(from[i - 1]) != fold(to[j - 1])));
            if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
                row[j] = MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[from_length % 3][to_length];
}

void nearest_offer(struct nearest *nearest, const char *word)
{
    unsigned distance = edit_distance(nearest->typed, word);
    /* "vol" for "volume", or "iops" for "max_iops". */
    if (distance > 1 && strlen(nearest->typed) >= 3 && strcasestr(word, nearest->typed))
        distance = 1;
    if (!nearest->word || distance < nearest->distance) {
        nearest->word = word;
        nearest->distance = distance;
    }
}

bool nearest_is_close(const struct nearest *nearest)
{
    return nearest->word && nearest->distance <= (strlen(nearest->word) + 2) / 3;
}

void nearest_suggest(const struct nearest *nearest, struct error *error)
{
    if (nearest_is_close(nearest))
        error_append(error, " Did you mean \"%s\"?", nearest->word);
}

struct printable name_printable(const char *text)
{
    struct printable result = {};
    char *end = result.text, *limit = result.text + sizeof result.text - sizeof "\\xff...";
    for (; *text && end <= limit; text++) {
        if (*text >= ' ' && *text <= '~')
            *end++ = *text;
        else
            end += sprintf(end, "\\x%02x", (unsigned char)*text);
    }
    if (*text)
        memcpy(end, "...", sizeof "...");
    return result;
}
