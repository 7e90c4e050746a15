/* Reads files in libconfig's syntax, strictly: lund.conf, and those of `lunctl apply`.
 *
 *     const char *group = NULL;
 *     uint64_t memory_bytes = 384 * MIB;
 *     const struct settings_key keys[] = {
 *         { "group", SETTINGS_TEXT, .text = &group },
 *         { "memory", SETTINGS_SIZE, .number = &memory_bytes, .min = 48 * MIB },
 *         {},
 *     };
 *     CLEANUP(settings_close) struct settings_file *file = NULL;
 *     int err = settings_open(path, &file, error)
 *                   ?: settings_read(settings_root(file), keys, error);
 *
 * Every message starts with "FILE:LINE: ". What is read lasts until the file is closed. Numbers
 * never pass through libconfig's integers, which wrap silently, so get values only from here.
 */
#pragma once

#include <libconfig.h>

#include "common/error.h"

#define SETTINGS_MAX_BYTES (4 * MIB)
enum { SETTINGS_MAX_DEPTH = 16, SETTINGS_MAX_KEYS = 100 /* In one group. */ };

struct settings_file;

/* Blocks while it reads. "-" is standard input. -ENOENT if there is no such file. */
int settings_open(const char *path, struct settings_file **file, struct error *error);
/* Takes NULL too, and leaves NULL. */
void settings_close(struct settings_file **file);

const config_setting_t *settings_root(const struct settings_file *file);

enum settings_type {
    SETTINGS_FLAG,   /* `flag`: true or false */
    SETTINGS_TEXT,   /* `text`: a string */
    SETTINGS_WORD,   /* `text`: a string, or a number as it was written */
    SETTINGS_COUNT,  /* `number`: 5000 or "5k" */
    SETTINGS_SIZE,   /* `number`: 4096, "10G" or 10G */
    SETTINGS_GROUP,  /* `setting`: { ... }, for settings_read */
    SETTINGS_TEXTS,  /* `setting`: [ "a", "b" ], for settings_length and settings_text_at */
    SETTINGS_GROUPS, /* `setting`: ( { ... }, { ... } ), for settings_length and settings_at */
};

struct settings_key {
    const char *name;
    enum settings_type type;
    bool required;
    union { /* Left alone if the key is absent. */
        bool *flag;
        const char **text;
        uint64_t *number;
        const config_setting_t **setting;
    };
    uint64_t min, max; /* Of a number. A `max` of 0 is no limit. */
};

/* Reads a group, and refuses any key that is not in `keys`, which ends with an empty one. A NULL
 * group has nothing in it. */
int settings_read(const config_setting_t *group, const struct settings_key *keys,
                  struct error *error);

/* NULL has no items. */
unsigned settings_length(const config_setting_t *list);
const config_setting_t *settings_at(const config_setting_t *list, unsigned index);
const char *settings_text_at(const config_setting_t *list, unsigned index);

/* For the caller's own checks: -EINVAL, with the place of `key` in `group`, or of the group itself
 * if `key` is NULL or absent. The arguments may quote the old message. */
int settings_refuse(const config_setting_t *group, const char *key, struct error *error,
                    const char *format, ...) PRINTF(4, 5);
