#include "common/settings_file.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/names.h"
#include "common/settings_text.h"
#include "common/units.h"

struct settings_file {
    config_t config; /* Its root's hook is the name. */
    char *name;
};

static int read_text(const char *path, char *text, size_t *length, struct error *error)
{
    FILE *stream = strcmp(path, "-") ? fopen(path, "re") : stdin;
    if (!stream)
        return error_set(error, -errno, "Cannot read %s: %m.", path);
    *length = fread(text, 1, SETTINGS_MAX_BYTES + 1, stream);

    int err = 0;
    if (ferror(stream))
        err = error_set(error, -errno, "Cannot read %s: %m.", path);
    else if (*length > SETTINGS_MAX_BYTES)
        err = error_set(error, -EFBIG, "%s is too large for a settings file. The limit is %s.",
                        path, units_size(SETTINGS_MAX_BYTES).text);
    if (stream != stdin)
        fclose(stream);
    return err;
}

static int parse(struct settings_file *file, const char *text, size_t length, struct error *error)
{
    AUTO_FREE char *prepared = NULL;
    unsigned line;
    int err = settings_text_prepare(text, length, &prepared, &line, error);
    if (err)
        return error_set(error, err, "%s:%u: %s", file->name, line, error->text);

    if (!config_read_string(&file->config, prepared)) {
        const char *cause = config_error_text(&file->config);
        return error_set(error, -EINVAL, "%s:%d: %s.%s", file->name,
                         config_error_line(&file->config), cause,
                         strcmp(cause, "syntax error")
                             ? ""
                             : " A setting looks like key = \"value\"; a group goes in { }, a list "
                               "of strings in [ ], and a list of groups in ( ).");
    }
    config_setting_set_hook(config_root_setting(&file->config), file->name);
    return 0;
}

int settings_open(const char *path, struct settings_file **file, struct error *error)
{
    AUTO_FREE char *text = NEW_ARRAY(char, SETTINGS_MAX_BYTES + 1);
    size_t length = 0;
    int err = read_text(path, text, &length, error);
    if (err)
        return err;

    *file = NEW(struct settings_file);
    (*file)->name = alloc_printf("%s", strcmp(path, "-") ? path : "(standard input)");
    config_init(&(*file)->config);
    err = parse(*file, text, length, error);
    if (err)
        settings_close(file);
    return err;
}

void settings_close(struct settings_file **file)
{
    if (!*file)
        return;
    config_destroy(&(*file)->config);
    free((*file)->name);
    free(*file);
    *file = NULL;
}

const config_setting_t *settings_root(const struct settings_file *file)
{
    return config_root_setting(&file->config);
}

int settings_refuse(const config_setting_t *group, const char *key, struct error *error,
                    const char *format, ...)
{
    struct error cause;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.text, sizeof cause.text, format, arguments);
    va_end(arguments);
    if (!group)
        return error_set(error, -EINVAL, "%s", cause.text);

    const config_setting_t *place = (key ? config_setting_get_member(group, key) : NULL) ?: group;
    const char *name = config_setting_get_hook(config_root_setting(group->config));
    return error_set(error, -EINVAL, "%s:%u: %s", name, MAX(config_setting_source_line(place), 1),
                     cause.text);
}

unsigned settings_length(const config_setting_t *list)
{
    return list ? config_setting_length(list) : 0;
}

const config_setting_t *settings_at(const config_setting_t *list, unsigned index)
{
    return config_setting_get_elem(list, index);
}

const char *settings_text_at(const config_setting_t *list, unsigned index)
{
    return config_setting_get_string(settings_at(list, index));
}

static bool is_word(const config_setting_t *setting)
{
    return config_setting_type(setting) == CONFIG_TYPE_STRING;
}

static bool is_text(const config_setting_t *setting)
{
    return is_word(setting) && *config_setting_get_string(setting) != SETTINGS_NUMBER_MARK;
}

static bool is_flag(const config_setting_t *setting)
{
    return config_setting_type(setting) == CONFIG_TYPE_BOOL;
}

static bool is_group(const config_setting_t *setting)
{
    return config_setting_is_group(setting);
}

static const struct {
    bool (*fits)(const config_setting_t *setting);
    bool is_list; /* Of things that fit. */
    const char *description;
} types[] = {
    [SETTINGS_FLAG] = { is_flag, false, "true or false" },
    [SETTINGS_TEXT] = { is_text, false, "a string, in double quotes" },
    [SETTINGS_WORD] = { is_word, false, "a string or a number" },
    [SETTINGS_COUNT] = { is_word, false, "a whole number" },
    [SETTINGS_SIZE] = { is_word, false, "a size, such as \"10G\"" },
    [SETTINGS_GROUP] = { is_group, false, "a group, such as { key = \"value\"; }" },
    [SETTINGS_TEXTS] = { is_text, true, "a list of strings, such as [ \"a\", \"b\" ]" },
    [SETTINGS_GROUPS] = { is_group, true, "a list of groups, such as ( { ... }, { ... } )" },
};

static bool has_type(const config_setting_t *setting, enum settings_type type)
{
    if (!types[type].is_list)
        return types[type].fits(setting);
    for (unsigned i = 0; i < settings_length(setting); i++)
        if (!types[type].fits(settings_at(setting, i)))
            return false;
    return config_setting_is_list(setting) || config_setting_is_array(setting);
}

static const char *word_of(const config_setting_t *setting)
{
    return config_setting_get_string(setting) + !is_text(setting);
}

static int read_number(const config_setting_t *group, const struct settings_key *key,
                       const char *text, struct error *error)
{
    bool is_size = key->type == SETTINGS_SIZE;
    uint64_t number;
    if ((is_size ? units_parse_size : units_parse_count)(text, &number, error))
        return settings_refuse(group, key->name, error, "%s: %s", key->name, error->text);
    if (number >= key->min && (!key->max || number <= key->max)) {
        *key->number = number;
        return 0;
    }

    uint64_t limit = number < key->min ? key->min : key->max;
    struct units_text shown = units_exact_size(limit);
    if (!is_size)
        snprintf(shown.text, sizeof shown.text, "%" PRIu64, limit);
    return settings_refuse(group, key->name, error, "%s must be at %s %s, not %s.", key->name,
                           number < key->min ? "least" : "most", shown.text,
                           name_printable(text).text);
}

static int read_key(const config_setting_t *group, const struct settings_key *key,
                    struct error *error)
{
    const config_setting_t *setting = group ? config_setting_get_member(group, key->name) : NULL;
    if (!setting && key->required)
        return settings_refuse(group, NULL, error, "The key \"%s\" is missing.", key->name);
    if (!setting)
        return 0;
    if (!has_type(setting, key->type))
        return settings_refuse(group, key->name, error, "%s must be %s.", key->name,
                               types[key->type].description);

    switch (key->type) {
    case SETTINGS_COUNT:
    case SETTINGS_SIZE:
        return read_number(group, key, word_of(setting), error);
    case SETTINGS_FLAG:
        *key->flag = config_setting_get_bool(setting);
        return 0;
    case SETTINGS_TEXT:
    case SETTINGS_WORD:
        *key->text = word_of(setting);
        return 0;
    default:
        *key->setting = setting;
        return 0;
    }
}

static int check_known(const config_setting_t *group, const char *name,
                       const struct settings_key *keys, struct error *error)
{
    for (const struct settings_key *key = keys; key->name; key++)
        if (!strcmp(key->name, name))
            return 0;

    struct nearest nearest = { .typed = name };
    for (const struct settings_key *key = keys; key->name; key++)
        nearest_offer(&nearest, key->name);
    settings_refuse(group, name, error, "Unknown key \"%s\".", name_printable(name).text);
    nearest_suggest(&nearest, error);
    if (!nearest_is_close(&nearest))
        for (const struct settings_key *key = keys; key->name; key++)
            error_append(error, "%s %s%s", key == keys ? " The keys here are" : ",", key->name,
                         key[1].name ? "" : ".");
    return -EINVAL;
}

int settings_read(const config_setting_t *group, const struct settings_key *keys,
                  struct error *error)
{
    int err = 0;
    for (unsigned i = 0; i < settings_length(group) && !err; i++)
        err = check_known(group, config_setting_name(settings_at(group, i)), keys, error);
    for (const struct settings_key *key = keys; key->name && !err; key++)
        err = read_key(group, key, error);
    return err;
}
