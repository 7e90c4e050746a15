/* The file that `dump` writes and `apply` reads. Its keys are the options of `pool create`,
 * `pool set`, `cache add`, `volume create`, `volume grant` and `host create`, so each part of it
 * reads as the arguments of one of those. */
#pragma once

#include "common/client.h"
#include "common/settings_file.h"

/* One { ... } of the file. */
struct wanted {
    const config_setting_t *place; /* For settings_refuse. */
    json_t *arguments;             /* Checked. */
};

struct wanted_pool {
    struct wanted pool;     /* Only its name is sure to be there. */
    struct wanted cache;    /* Zeroed if there is none. */
    struct wanted upkeep;   /* For `pool set`, with only the settings that the file has. */
    struct wanted spares;   /* Zeroed if there are none. */
    struct wanted *volumes; /* With every setting: one left out has its default. */
    unsigned volume_count;
    struct wanted *grants; /* Of all its volumes. */
    unsigned grant_count;
    struct wanted *domains; /* For `drive set`, with the paths as "drives". */
    unsigned domain_count;
    bool encrypted;
    const char *key_file; /* Only read if the pool is created. May be NULL. */
};

struct array_file {
    struct settings_file *settings;
    struct wanted_pool *pools;
    unsigned pool_count;
    struct wanted *hosts;
    unsigned host_count;
};

/* Makes every check that needs no controller. Release the file after an error too. */
int array_file_read(const char *path, struct array_file *file, struct error *error);
void array_file_release(struct array_file *file);

/* Whether a parameter is a key of the file, besides `name`, `drives` and `domains`. */
bool array_file_has_key(const struct parameter *parameter);

/* That key's value in a POOL, CACHE or VOLUME. */
json_t *reported_value(const json_t *report, const struct parameter *parameter);

/* The paths of a POOL's drives in one role, less those that are leaving, as a new array.
 * Data drives are in the order that gives `pool create` the same spans. */
json_t *reported_drives(const json_t *pool, const char *role);

/* The index of a drive in an array of names, through any symbolic links, or -1. */
int drives_find(const json_t *drives, const char *name);
