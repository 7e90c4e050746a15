/* Which names lead to the same drive, or to one of our own LUNs. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/alloc.h"
#include "drive/open.h"
#include "drive/topology.h"
#include "drive/uri.h"
#include "runtime/worker.h"

struct identity {
    enum { LEADS_NOWHERE, LEADS_TO_PLACE, LEADS_TO_SOCKET, LEADS_TO_HOST } kind;
    const char *name;
    struct place place;
    struct uri uri;
    struct host_addresses host;
};

static void identify(const char *name, struct identity *identity)
{
    struct error ignored;
    *identity = (struct identity){ .kind = LEADS_NOWHERE, .name = name };
    if (!device_name_is_uri(name)) {
        if (topology_locate(name, &identity->place))
            identity->kind = LEADS_TO_PLACE;
    } else if (!uri_parse(name, &identity->uri, &ignored)) {
        identity->kind = *identity->uri.socket_path ? LEADS_TO_SOCKET : LEADS_TO_HOST;
        if (identity->kind == LEADS_TO_HOST)
            identity->host = host_resolve(identity->uri.host);
    }
}

static bool is_same_socket(const char *first, const char *second)
{
    struct stat one, other;
    if (stat(first, &one) || stat(second, &other))
        return !strcmp(first, second);
    return one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

/* An empty file still overlaps itself. */
static bool starts_within(const struct place *first, const struct place *second)
{
    return first->start >= second->start && first->start < second->start + MAX(second->bytes, 1);
}

static bool overlap(const struct identity *first, const struct identity *second)
{
    if (!strcmp(first->name, second->name))
        return true;
    if (first->kind != second->kind || strcmp(first->uri.export_name, second->uri.export_name) != 0)
        return false;

    switch (first->kind) {
    case LEADS_TO_PLACE:
        return places_share_holder(&first->place, &second->place) &&
               (starts_within(&first->place, &second->place) ||
                starts_within(&second->place, &first->place));
    case LEADS_TO_SOCKET:
        return is_same_socket(first->uri.socket_path, second->uri.socket_path);
    case LEADS_TO_HOST:
        return first->uri.port == second->uri.port &&
               hosts_share_address(&first->host, &second->host);
    default:
        return false;
    }
}

struct comparison {
    const char *const *names;
    size_t count;
    struct error *error;
};

static int compare_all(void *argument)
{
    struct comparison *comparison = argument;
    AUTO_FREE struct identity *identities = NEW_ARRAY(struct identity, comparison->count);
    for (size_t i = 0; i < comparison->count; i++) {
        const char *name = comparison->names[i];
        identify(name, &identities[i]);
        for (const struct identity *earlier = identities; earlier < &identities[i]; earlier++) {
            if (!strcmp(earlier->name, name))
                return error_set(comparison->error, -ENOTUNIQ, "%s is named twice.", name);
            if (overlap(earlier, &identities[i]))
                return error_set(comparison->error, -ENOTUNIQ,
                                 "%s and %s are the same drive, or one lies within the other.",
                                 earlier->name, name);
        }
    }
    return 0;
}

int WAITS device_check_distinct(const char *const *names, size_t count, struct error *error)
{
    return run_blocking(compare_all, &(struct comparison){ names, count, error });
}

bool WAITS device_names_overlap(const char *first, const char *second)
{
    struct error ignored;
    return device_check_distinct((const char *[]){ first, second }, 2, &ignored);
}

static bool is_own_server(const struct identity *identity, const struct own_exports *own)
{
    if (identity->kind == LEADS_TO_SOCKET)
        return own->socket_path && is_same_socket(identity->uri.socket_path, own->socket_path);
    if (identity->kind != LEADS_TO_HOST || identity->uri.port != own->tcp_port)
        return false;
    struct host_addresses listener = host_resolve(own->tcp_address ?: "0.0.0.0");
    return host_reaches_listener(&identity->host, &listener);
}

static bool find_own_lun(const char *name, const struct own_exports *own, struct own_lun *lun)
{
    *lun = (struct own_lun){ .device_index = -1 };
    if (device_name_is_uri(name)) {
        struct identity identity;
        identify(name, &identity);
        snprintf(lun->export_name, sizeof lun->export_name, "%.*s",
                 (int)sizeof lun->export_name - 1, identity.uri.export_name);
        return is_own_server(&identity, own);
    }
    for (size_t i = 0; i < own->device_count; i++) {
        struct stat status;
        if (!stat(own->devices[i], &status) && topology_lies_on(name, status.st_rdev)) {
            lun->device_index = i;
            return true;
        }
    }
    return false;
}

struct own_search {
    const char *name;
    const struct own_exports *own;
    struct own_lun *lun;
};

static int search_own(void *argument)
{
    struct own_search *search = argument;
    return find_own_lun(search->name, search->own, search->lun);
}

bool WAITS device_find_own_lun(const char *name, const struct own_exports *own, struct own_lun *lun)
{
    return run_blocking(search_own, &(struct own_search){ name, own, lun });
}

struct scan {
    const char *const *patterns;
    size_t pattern_count;
    const struct own_exports *own;
    struct device_names found;
    struct identity *identities; /* Of those found. */
};

static bool is_own(const struct scan *scan, const char *name)
{
    return find_own_lun(name, scan->own, &(struct own_lun){ 0 });
}

/* A disk and its partition overlap, but either could be the member. */
static bool is_found(const struct scan *scan, const struct identity *identity)
{
    for (size_t i = 0; i < scan->found.count; i++) {
        const struct identity *other = &scan->identities[i];
        if (overlap(other, identity) && other->place.start == identity->place.start &&
            other->place.bytes / BLOCK_BYTES == identity->place.bytes / BLOCK_BYTES)
            return true;
    }
    return false;
}

static void consider(struct scan *scan, const char *name)
{
    if (strlen(name) > DRIVE_PATH_MAX_BYTES || is_own(scan, name))
        return;
    struct identity identity;
    identify(name, &identity);
    if (identity.kind == LEADS_NOWHERE || is_found(scan, &identity) ||
        (identity.kind == LEADS_TO_PLACE && identity.place.bytes < CACHE_DRIVE_MIN_BYTES))
        return;

    size_t index = scan->found.count++;
    scan->found.names = alloc_resize(scan->found.names, index + 1, sizeof(char *));
    scan->identities = alloc_resize(scan->identities, index + 1, sizeof identity);
    identity.name = scan->found.names[index] = alloc_printf("%s", name);
    scan->identities[index] = identity;
}

static int scan_patterns(void *argument)
{
    struct scan *scan = argument;
    for (size_t i = 0; i < scan->pattern_count; i++) {
        const char *pattern = scan->patterns[i];
        CLEANUP(globfree) glob_t matches = { 0 };
        if (device_name_is_uri(pattern))
            consider(scan, pattern);
        else if (!is_own(scan, pattern))
            glob(pattern, 0, NULL, &matches);
        for (size_t match = 0; match < matches.gl_pathc; match++)
            consider(scan, matches.gl_pathv[match]);
    }
    return 0;
}

struct device_names WAITS device_list_candidates(const char *const *patterns, size_t count,
                                                 const struct own_exports *own)
{
    struct scan scan = { patterns, count, own };
    run_blocking(scan_patterns, &scan);
    free(scan.identities);
    return scan.found;
}

void device_names_free(struct device_names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free(names->names[i]);
    free(names->names);
    *names = (struct device_names){ 0 };
}
