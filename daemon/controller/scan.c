#include "controller/scan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "controller/gateway.h"
#include "drive/label.h"
#include "drive/open.h"

enum { PARALLEL_PROBES = 16 };

void sightings_free(struct sightings *sightings)
{
    free(sightings->items);
}

static void sightings_add(struct sightings *sightings, const struct sighting *sighting)
{
    sightings->items = alloc_resize(sightings->items, sightings->count + 1, sizeof *sighting);
    sightings->items[sightings->count++] = *sighting;
}

void sightings_narrow(struct sightings *sightings, struct pool_id id)
{
    unsigned kept = 0;
    for (unsigned i = 0; i < sightings->count; i++)
        if (pool_id_equal(sightings->items[i].identity.id, id))
            sightings->items[kept++] = sightings->items[i];
    sightings->count = kept;
}

bool sightings_include(const struct sightings *sightings, const struct member *member)
{
    for (unsigned i = 0; i < sightings->count; i++)
        if (member_is(member, &sightings->items[i].identity))
            return true;
    return false;
}

bool scan_leaves_doubt(int err)
{
    return err == -EBUSY || err == -EPROTONOSUPPORT || err == -EMFILE || err == -ENFILE ||
           err == -ENOMEM;
}

/* The ways in which this controller offers LUNs at one moment. */
struct own_luns {
    struct own_exports exports;
    struct attach_report *attached;
    const char **devices;
    struct tcp_address addresses[CONFIG_MAX_ADDRESSES];
    unsigned address_count;
};

static struct own_luns WAITS own_luns_list(const struct controller *controller)
{
    struct own_luns own = { .exports.socket_path = controller->paths.nbd_socket };
    own.exports.device_count = attach_list(controller->paths.run_dir, &own.attached);
    own.exports.devices = own.devices = NEW_ARRAY(const char *, own.exports.device_count + 1);
    for (size_t i = 0; i < own.exports.device_count; i++)
        own.devices[i] = own.attached[i].path;
    own.address_count = gateway_addresses(controller->gateway, own.addresses);
    return own;
}

static void own_luns_free(struct own_luns *own)
{
    free(own->attached);
    free(own->devices);
}

static int WAITS check_not_own(const struct own_luns *own, const char *name, struct error *error)
{
    struct own_lun lun;
    bool found = device_find_own_lun(name, &own->exports, &lun);
    for (unsigned i = 0; !found && i < own->address_count; i++) {
        const char *host = own->addresses[i].host;
        bool everywhere = strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0;
        struct own_exports tcp = { .tcp_address = everywhere ? NULL : host,
                                   .tcp_port = own->addresses[i].port };
        found = device_find_own_lun(name, &tcp, &lun);
    }
    if (!found)
        return 0;
    return error_set(
        error, -ELOOP, "%s lies on \"%s\", a LUN of this same lund, which would wait for itself.",
        name, lun.device_index < 0 ? lun.export_name : own->attached[lun.device_index].volume);
}

int WAITS scan_check_not_own(struct controller *controller, const char *const *names, size_t count,
                             struct error *error)
{
    CLEANUP(own_luns_free) struct own_luns own = own_luns_list(controller);
    int err = 0;
    for (size_t i = 0; !err && i < count; i++)
        err = check_not_own(&own, names[i], error);
    return err;
}

int WAITS scan_identify(struct device *device, struct pool_identity *identity, struct error *error)
{
    int err = pool_identify(device, identity, error);
    if (err || !label_start_is_overwritten(device))
        return err;
    struct error contents;
    if (device_check_blank(device, &contents) != -EEXIST)
        return 0;
    return error_set(error, -EEXIST, "%s It was a member of a pool before that, and is no longer.",
                     contents.text);
}

int WAITS scan_drive(const char *name, struct pool_identity *identity, struct error *error)
{
    struct device *device;
    int err = device_open(name, DEVICE_SCAN, &device, error);
    if (err)
        return err;
    err = scan_identify(device, identity, error);
    if (err == -ENOENT)
        error_set(error, err, "%s is not a member of any pool.", name);
    device->close(device);
    return err;
}

int WAITS scan_named(struct controller *controller, const char *const *names, size_t count,
                     struct sightings *found, struct error *error)
{
    int err = scan_check_not_own(controller, names, count, error);
    if (!err)
        err = device_check_distinct(names, count, error);
    for (size_t i = 0; !err && i < count; i++) {
        struct sighting sighting;
        snprintf(sighting.path, sizeof sighting.path, "%s", names[i]);
        if (!(err = scan_drive(names[i], &sighting.identity, error)))
            sightings_add(found, &sighting);
    }
    return err;
}

struct probe {
    struct sweep *sweep;
    struct sighting sighting;
    bool labelled;
};

/* Looks at many paths at once, so that slow ones do not add up. */
struct sweep {
    const struct controller *controller;
    struct own_luns own;
    struct sightings *found;
    bool expecting_members; /* Elsewhere, drives that cannot be read are no news. */
    struct probe *probes;
    size_t count;
};

static void sweep_free(struct sweep *sweep)
{
    own_luns_free(&sweep->own);
    free(sweep->probes);
}

static bool is_online_member(const struct roster *roster, const char *path)
{
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        for (unsigned i = 0; roster_is_open(kept) && i < kept->record.member_count; i++)
            if (kept->record.members[i].online && strcmp(kept->record.members[i].path, path) == 0)
                return true;
    return false;
}

static void sweep_add(struct sweep *sweep, const char *path)
{
    if (is_online_member(&sweep->controller->roster, path))
        return;
    sweep->probes = alloc_resize(sweep->probes, sweep->count + 1, sizeof(struct probe));
    struct probe *probe = &sweep->probes[sweep->count++];
    *probe = (struct probe){ .sweep = sweep };
    snprintf(probe->sighting.path, sizeof probe->sighting.path, "%s", path);
}

static void WAITS run_probe(void *argument)
{
    struct probe *probe = argument;
    struct sightings *found = probe->sweep->found;
    struct error error;
    int err = check_not_own(&probe->sweep->own, probe->sighting.path, &error);
    if (!err)
        err = scan_drive(probe->sighting.path, &probe->sighting.identity, &error);
    probe->labelled = !err;

    bool notable = probe->sweep->expecting_members ? err && err != -ENOENT : scan_leaves_doubt(err);
    if (notable && !scan_leaves_doubt(found->trouble)) {
        found->trouble = err;
        found->trouble_error = error;
    }
}

static bool WAITS is_sighted(const struct sightings *found, const struct sighting *sighting)
{
    for (unsigned i = 0; i < found->count; i++) {
        const struct sighting *other = &found->items[i];
        if (pool_id_equal(other->identity.id, sighting->identity.id) &&
            other->identity.drive_id == sighting->identity.drive_id &&
            device_names_overlap(other->path, sighting->path))
            return true;
    }
    return false;
}

static void WAITS sweep_run(struct sweep *sweep)
{
    struct latch running = {};
    for (size_t i = 0; i < sweep->count; i++) {
        latch_wait_below(&running, PARALLEL_PROBES);
        latch_spawn(&running, run_probe, &sweep->probes[i]);
    }
    latch_wait(&running);

    for (size_t i = 0; i < sweep->count; i++)
        if (sweep->probes[i].labelled && !is_sighted(sweep->found, &sweep->probes[i].sighting))
            sightings_add(sweep->found, &sweep->probes[i].sighting);
}

void WAITS scan_all(struct controller *controller, struct sightings *found)
{
    CLEANUP(sweep_free) struct sweep sweep = { controller, own_luns_list(controller), found };
    json_auto_t *former = roster_former_drives(&controller->roster);
    for (size_t i = 0; i < json_array_size(former); i++)
        sweep_add(&sweep, json_string_value(json_array_get(former, i)));

    struct config config = controller->config;
    const char *patterns[CONFIG_MAX_PATTERNS];
    for (unsigned i = 0; i < config.pattern_count; i++)
        patterns[i] = config.patterns[i];
    CLEANUP(device_names_free)
    struct device_names candidates =
        device_list_candidates(patterns, config.pattern_count, &sweep.own.exports);
    for (size_t i = 0; i < candidates.count; i++)
        sweep_add(&sweep, candidates.names[i]);
    sweep_run(&sweep);
}

static bool is_complete(const struct sightings *found, const struct pool_record *record)
{
    for (unsigned i = 0; i < record->member_count; i++)
        if (!sightings_include(found, &record->members[i]))
            return false;
    for (unsigned i = 0; i < found->count; i++)
        if (found->items[i].identity.drive_count > found->count)
            return false;
    return found->count;
}

int WAITS scan_members(struct controller *controller, const struct pool_record *record,
                       struct sightings *found, struct error *error)
{
    CLEANUP(sweep_free)
    struct sweep sweep = { controller, own_luns_list(controller), found, true };
    for (unsigned i = 0; i < record->member_count; i++)
        sweep_add(&sweep, record->members[i].path);
    sweep_run(&sweep);
    sightings_narrow(found, record->id);
    if (is_complete(found, record))
        return 0;

    /* A copy of a member that is in its place is ignored. Two that claim a vacant place are both
     * passed on, for pool_open to refuse. */
    AUTO_SIGHTINGS struct sightings elsewhere = {};
    scan_all(controller, &elsewhere);
    sightings_narrow(&elsewhere, record->id);
    unsigned in_place = found->count;
    for (unsigned i = 0; i < elsewhere.count; i++) {
        const struct pool_identity *identity = &elsewhere.items[i].identity;
        struct member claimed = { .id = identity->drive_id, .tag = identity->drive_tag };
        if (!sightings_include(&(struct sightings){ found->items, in_place }, &claimed))
            sightings_add(found, &elsewhere.items[i]);
    }

    if (is_complete(found, record) || !scan_leaves_doubt(found->trouble))
        return 0;
    *error = found->trouble_error;
    return found->trouble;
}
