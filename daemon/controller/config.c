#include "controller/config.h"

#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/names.h"
#include "common/settings_file.h"
#include "drive/open.h"
#include "pool/pool.h"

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
        if (tcp_address_parse(settings_text_at(list, i), &config->addresses[i], error))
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

static int read_settings(const config_setting_t *root, struct config *config, struct error *error)
{
    const config_setting_t *patterns = NULL, *addresses = NULL;
    const char *control_group = NULL, *nbd_group = NULL;
    const struct settings_key keys[] = {
        { "control_group", SETTINGS_WORD, .text = &control_group },
        { "drive_wait_seconds", SETTINGS_COUNT, .number = &config->drive_wait_seconds,
          .max = 3600 },
        { "frozen_timeout_seconds", SETTINGS_COUNT, .number = &config->frozen_timeout_seconds,
          .min = 1, .max = 3600 },
        { "map_cache", SETTINGS_SIZE, .number = &config->map_cache_bytes, .min = 256 * KIB },
        { "max_connections", SETTINGS_COUNT, .number = &config->max_connections, .min = 1,
          .max = MAX_CONNECTIONS },
        { "memory", SETTINGS_SIZE, .number = &config->memory_bytes, .min = POOL_MIN_MEMORY_BYTES,
          .max = TIB },
        { "nbd_group", SETTINGS_WORD, .text = &nbd_group },
        { "nbd_listen", SETTINGS_TEXTS, .setting = &addresses },
        { "scan", SETTINGS_TEXTS, .setting = &patterns },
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
    return err;
}

int config_load(const char *path, const struct paths *paths, struct config *config,
                struct error *error)
{
    *config = (struct config){
        .memory_bytes = POOL_DEFAULT_MEMORY_BYTES,
        .map_cache_bytes = UINT64_MAX,
        .drive_wait_seconds = 30,
        .stop_timeout_seconds = 60,
        .frozen_timeout_seconds = PAIR_DEFAULT_FROZEN_SECONDS,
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
