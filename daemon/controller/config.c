#include "controller/config.h"

#include <ctype.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/names.h"
#include "common/settings_file.h"
#include "drive/open.h"

enum { NBD_PORT = 10809 };

/* Stable names come first, since a drive is known by the first that matches. */
static const char *const system_patterns[] = {
    "/dev/disk/by-id/*", "/dev/mapper/*", "/dev/sd*", "/dev/nvme*",
    "/dev/vd*",          "/dev/xvd*",     "/dev/md*", "/dev/loop*",
};

static void set_default_patterns(const struct paths *paths, struct config *config)
{
    if (paths->is_system) {
        for (size_t i = 0; i < ARRAY_COUNT(system_patterns); i++)
            snprintf(config->patterns[config->pattern_count++], sizeof config->patterns[0], "%s",
                     system_patterns[i]);
        return;
    }

    static_assert(2 * PATHS_BYTES + 2 < sizeof config->patterns[0], "any directory fits, escaped");
    char *out = config->patterns[config->pattern_count++];
    for (const char *at = paths->state_dir; *at; at++) {
        if (strchr("*?[]{}\\", *at))
            *out++ = '\\';
        *out++ = *at;
    }
    memcpy(out, "/*", sizeof "/*");
}

static int read_patterns(const config_setting_t *list, struct config *config, struct error *error)
{
    config->pattern_count = settings_length(list);
    if (config->pattern_count > CONFIG_MAX_PATTERNS)
        return settings_refuse(list, NULL, error, "scan takes %d patterns at most.",
                               CONFIG_MAX_PATTERNS);

    for (unsigned i = 0; i < config->pattern_count; i++) {
        const char *pattern = settings_text_at(list, i);
        if (pattern[0] != '/' && !device_name_is_uri(pattern))
            return settings_refuse(list, NULL, error,
                                   "The pattern \"%s\" is neither an absolute path nor an NBD URI. "
                                   "Write it like \"/srv/drives/*.img\".",
                                   name_printable(pattern).text);
        if (strlen(pattern) > DRIVE_PATH_MAX_BYTES)
            return settings_refuse(list, NULL, error, "A pattern has %d bytes at most.",
                                   DRIVE_PATH_MAX_BYTES);
        snprintf(config->patterns[i], sizeof config->patterns[i], "%s", pattern);
    }
    return 0;
}

static int read_addresses(const config_setting_t *list, struct config *config, struct error *error)
{
    config->address_count = settings_length(list);
    if (config->address_count > CONFIG_MAX_ADDRESSES)
        return settings_refuse(list, NULL, error, "nbd_listen takes %d addresses at most.",
                               CONFIG_MAX_ADDRESSES);

    for (unsigned i = 0; i < config->address_count; i++) {
        if (tcp_address_parse(settings_text_at(list, i), NBD_PORT, &config->addresses[i], error))
            return settings_refuse(list, NULL, error, "%s", error->text);
        for (unsigned earlier = 0; earlier < i; earlier++)
            if (tcp_address_equal(&config->addresses[earlier], &config->addresses[i]))
                return settings_refuse(list, NULL, error, "nbd_listen names %s twice.",
                                       tcp_address_text(&config->addresses[i]).text);
    }
    return 0;
}

static int read_group(const config_setting_t *root, const char *key, const char *name, gid_t *group,
                      struct error *error)
{
    *group = NO_GROUP;
    if (!name || !*name)
        return 0;

    const struct group *entry = getgrnam(name);
    char *end;
    unsigned long long number = strtoull(name, &end, 10);
    if (!entry && (*end || number >= NO_GROUP))
        return settings_refuse(root, key, error,
                               "There is no group named \"%s\". Add it with groupadd, or give "
                               "another group's name or number.",
                               name_printable(name).text);
    *group = entry ? entry->gr_gid : (gid_t)number;
    return 0;
}

/* Seconds, unless it has a unit: 5, 0.25, "250 ms", "2min". */
static bool parse_duration(const char *text, double *seconds)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {
        { "", 1 },        { "ms", 0.001 },  { "s", 1 },        { "sec", 1 },     { "second", 1 },
        { "seconds", 1 }, { "m", 60 },      { "min", 60 },     { "minute", 60 }, { "minutes", 60 },
        { "h", 3600 },    { "hour", 3600 }, { "hours", 3600 },
    };
    char *unit;
    double number = strtod(text, &unit);
    if (unit == text)
        return false;
    while (isspace((unsigned char)*unit))
        unit++;
    for (size_t i = 0; i < ARRAY_COUNT(units); i++) {
        if (strcasecmp(unit, units[i].name) == 0) {
            *seconds = number * units[i].seconds;
            return true;
        }
    }
    return false;
}

static int read_duration(const config_setting_t *root, const char *key, const char *text,
                         uint64_t *duration_ns, struct error *error)
{
    double seconds;
    if (!text)
        return 0;
    if (!parse_duration(text, &seconds) || !(seconds >= 0.01 && seconds <= 24 * 3600))
        return settings_refuse(root, key, error,
                               "%s takes a time from 10 ms to 24 h, not \"%s\". Write it like 5, "
                               "0.5 or \"500ms\".",
                               key, name_printable(text).text);
    *duration_ns = (uint64_t)(seconds * 1e6 + 0.5) * MICROSECOND_NS;
    return 0;
}

struct timeout_texts {
    const char *stall, *fail, *rebuild, *defragment;
};

static int read_timeouts(const config_setting_t *root, struct timeout_texts texts,
                         struct pool_timeouts *timeouts, struct error *error)
{
    int err = read_duration(root, "drive_stall_seconds", texts.stall, &timeouts->stall_ns, error);
    if (!err)
        err = read_duration(root, "drive_fail_seconds", texts.fail, &timeouts->fail_ns, error);
    if (!err)
        err = read_duration(root, "rebuild_delay_seconds", texts.rebuild, &timeouts->rebuild_ns,
                            error);
    if (texts.defragment && strcasecmp(texts.defragment, "never") == 0)
        timeouts->defragment_ns = 0;
    else if (!err)
        err = read_duration(root, "defragment_delay_seconds", texts.defragment,
                            &timeouts->defragment_ns, error);
    if (err || timeouts->stall_ns <= timeouts->fail_ns)
        return err;
    if (texts.stall && texts.fail)
        return settings_refuse(
            root, "drive_fail_seconds", error,
            "drive_fail_seconds is less than drive_stall_seconds. A drive counts "
            "as absent before it fails, so give it at least as long.");

    /* The one that was left out follows the other. */
    timeouts->stall_ns = timeouts->fail_ns = texts.stall ? timeouts->stall_ns : timeouts->fail_ns;
    return 0;
}

static int read_program(const config_setting_t *root, const char *program, struct config *config,
                        struct error *error)
{
    if (strlen(program) >= sizeof config->smartctl || (strchr(program, '/') && *program != '/'))
        return settings_refuse(root, "smartctl", error,
                               "smartctl takes a program's name, its absolute path of at most %d "
                               "bytes, or \"\" for none.",
                               DRIVE_PATH_MAX_BYTES);
    snprintf(config->smartctl, sizeof config->smartctl, "%s", program);
    return 0;
}

static int read_settings(const config_setting_t *root, struct config *config, struct error *error)
{
    const config_setting_t *patterns = NULL, *addresses = NULL;
    const char *control_group = NULL, *nbd_group = NULL, *smartctl = NULL;
    struct timeout_texts timeouts = {};
    const struct settings_key keys[] = {
        { "control_group", SETTINGS_WORD, .text = &control_group },
        { "defragment_delay_seconds", SETTINGS_WORD, .text = &timeouts.defragment },
        { "drive_fail_seconds", SETTINGS_WORD, .text = &timeouts.fail },
        { "drive_stall_seconds", SETTINGS_WORD, .text = &timeouts.stall },
        { "drive_wait_seconds", SETTINGS_COUNT, .number = &config->drive_wait_seconds,
          .max = 3600 },
        { "frozen_timeout_seconds", SETTINGS_COUNT, .number = &config->frozen_timeout_seconds,
          .min = 1, .max = 3600 },
        { "map_cache", SETTINGS_SIZE, .number = &config->map_cache_bytes, .min = 256 * KIB },
        { "max_connections", SETTINGS_COUNT, .number = &config->max_connections, .min = 1,
          .max = MAX_CONNECTIONS },
        { "max_log", SETTINGS_SIZE, .number = &config->max_log_bytes, .min = POOL_MIN_LOG_BYTES },
        { "memory", SETTINGS_SIZE, .number = &config->memory_bytes, .min = POOL_MIN_MEMORY_BYTES,
          .max = TIB },
        { "nbd_group", SETTINGS_WORD, .text = &nbd_group },
        { "nbd_listen", SETTINGS_TEXTS, .setting = &addresses },
        { "rebuild_delay_seconds", SETTINGS_WORD, .text = &timeouts.rebuild },
        { "scan", SETTINGS_TEXTS, .setting = &patterns },
        { "smart_interval_seconds", SETTINGS_COUNT, .number = &config->smart_interval_seconds,
          .min = 1, .max = 7 * 24 * 3600 },
        { "smartctl", SETTINGS_TEXT, .text = &smartctl },
        { "spin_microseconds", SETTINGS_COUNT, .number = &config->spin_microseconds, .max = 1000 },
        { "stop_timeout_seconds", SETTINGS_COUNT, .number = &config->stop_timeout_seconds, .min = 1,
          .max = 3600 },
        {},
    };

    int err = settings_read(root, keys, error);
    if (!err && patterns)
        err = read_patterns(patterns, config, error);
    if (!err)
        err = read_addresses(addresses, config, error);
    if (!err)
        err = read_group(root, "control_group", control_group, &config->control_group, error);
    if (!err)
        err = read_group(root, "nbd_group", nbd_group, &config->nbd_group, error);
    if (!err)
        err = read_timeouts(root, timeouts, &config->timeouts, error);
    if (!err && smartctl)
        err = read_program(root, smartctl, config, error);
    return err;
}

int config_load(const char *path, const struct paths *paths, struct config *config,
                struct error *error)
{
    *config = (struct config){
        .memory_bytes = POOL_DEFAULT_MEMORY_BYTES,
        .map_cache_bytes = UINT64_MAX,
        .max_log_bytes = POOL_DEFAULT_LOG_BYTES,
        .spin_microseconds = 200,
        .drive_wait_seconds = 30,
        .stop_timeout_seconds = 60,
        .frozen_timeout_seconds = PAIR_DEFAULT_FROZEN_SECONDS,
        .timeouts = POOL_DEFAULT_TIMEOUTS,
        .smartctl = "smartctl",
        .smart_interval_seconds = 1800,
        .max_connections = MAX_CONNECTIONS,
        .control_group = NO_GROUP,
        .nbd_group = NO_GROUP,
    };
    set_default_patterns(paths, config);

    AUTO_FREE char *usual_path = alloc_printf("%s/lund.conf", paths->config_dir);
    CLEANUP(settings_close) struct settings_file *file = NULL;
    int err = settings_open(path ?: usual_path, &file, error);
    if (err)
        return err == -ENOENT && !path ? 0 : err;
    return read_settings(settings_root(file), config, error);
}
