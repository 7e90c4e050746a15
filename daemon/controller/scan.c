#include "controller/scan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "controller/gateway.h"
#include "drive/open.h"
#include "runtime/worker.h"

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

void sightings_respect(struct sightings *sightings, const struct pool_record *record)
{
    unsigned kept = 0;
    for (unsigned i = 0; i < sightings->count; i++) {
        const struct member *member = record_find_member(record, &sightings->items[i].identity);
        if (!member || !member->set_aside)
            sightings->items[kept++] = sightings->items[i];
    }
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

int WAITS scan_named(struct controller *controller, const char *const *names, size_t count,
                     struct sightings *found, struct error *error)
{
    int err = scan_check_not_own(controller, names, count, error);
    if (!err)
        err = device_check_distinct(names, count, error);
    for (size_t i = 0; !err && i < count; i++) {
        struct sighting sighting;
        snprintf(sighting.path, sizeof sighting.path, "%s", names[i]);
        if (!(err = probe_drive(controller, names[i], &sighting.identity, error)))
            sightings_add(found, &sighting);
    }
    return err;
}

struct place_to_look {
    struct sweep *sweep;
    struct sighting sighting;
    uint64_t stamp;
    bool labelled;
};

/* Looks at many paths at once, so that slow ones do not add up. */
struct sweep {
    struct controller *controller;
    struct own_luns own;
    struct sightings *found;
    /* Whose members' last paths are looked at, or have been. May be NULL. */
    const struct pool_record *record;
    bool expecting_members; /* Elsewhere, drives that cannot be read are no news. */
    bool frequent;
    bool only_recorded; /* Other drives of the record's pool are of no interest either. */
    struct place_to_look *places;
    size_t count;
};

static void sweep_free(struct sweep *sweep)
{
    own_luns_free(&sweep->own);
    free(sweep->places);
}

static bool is_member_in_use(const struct roster *roster, const char *path)
{
    list_for_each(kept, &roster->pools, struct kept_pool, link) {
        for (unsigned i = 0; roster_is_open(kept) && i < kept->record.member_count; i++) {
            const struct member *member = &kept->record.members[i];
            if ((member->online || member->held) && strcmp(member->path, path) == 0)
                return true;
        }
    }
    return false;
}

static void sweep_add(struct sweep *sweep, const char *path)
{
    for (size_t i = 0; i < sweep->count; i++)
        if (strcmp(sweep->places[i].sighting.path, path) == 0)
            return;
    if (is_member_in_use(&sweep->controller->roster, path))
        return;
    sweep->places = alloc_resize(sweep->places, sweep->count + 1, sizeof *sweep->places);
    struct place_to_look *place = &sweep->places[sweep->count++];
    *place = (struct place_to_look){ .sweep = sweep };
    snprintf(place->sighting.path, sizeof place->sighting.path, "%s", path);
}

static bool is_sought(const struct sweep *sweep, const struct pool_identity *identity)
{
    return !sweep->record ||
           (pool_id_equal(identity->id, sweep->record->id) &&
            (!sweep->only_recorded || record_has_member(sweep->record, identity)));
}

static void WAITS look_at(void *argument)
{
    struct place_to_look *place = argument;
    struct sweep *sweep = place->sweep;
    struct sighting *sighting = &place->sighting;
    if (probe_recall(sweep->controller, sighting->path, place->stamp, &sighting->identity) &&
        !is_sought(sweep, &sighting->identity))
        return;

    struct error error;
    int err = check_not_own(&sweep->own, sighting->path, &error)
                  ?: probe_drive(sweep->controller, sighting->path, &sighting->identity, &error);
    place->labelled = !err && is_sought(sweep, &sighting->identity);

    bool notable = sweep->expecting_members ? err && err != -ENOENT
                                            : scan_leaves_doubt(err) || err == -ETIMEDOUT;
    if (notable && !scan_leaves_doubt(sweep->found->trouble)) {
        sweep->found->trouble = err;
        sweep->found->trouble_error = error;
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

/* Looks at the places from `first` on. */
static void WAITS sweep_run(struct sweep *sweep, size_t first)
{
    struct latch running = {};
    for (size_t i = first; i < sweep->count; i++) {
        latch_wait_below(&running, PARALLEL_PROBES);
        latch_spawn(&running, look_at, &sweep->places[i]);
    }
    latch_wait(&running);

    for (size_t i = first; i < sweep->count; i++)
        if (sweep->places[i].labelled && !is_sighted(sweep->found, &sweep->places[i].sighting))
            sightings_add(sweep->found, &sweep->places[i].sighting);
}

static void WAITS sweep_last_paths(struct sweep *sweep)
{
    for (unsigned i = 0; i < sweep->record->member_count; i++)
        sweep_add(sweep, sweep->record->members[i].path);
    sweep->expecting_members = true;
    sweep_run(sweep, 0);
    sweep->expecting_members = false;
}

static int take_stamps(void *argument)
{
    struct sweep *sweep = argument;
    for (size_t i = 0; i < sweep->count; i++)
        sweep->places[i].stamp = device_stamp(sweep->places[i].sighting.path);
    return 0;
}

static void WAITS sweep_elsewhere(struct sweep *sweep)
{
    size_t first = sweep->count;
    json_auto_t *former = roster_former_drives(&sweep->controller->roster);
    for (size_t i = 0; i < json_array_size(former); i++)
        sweep_add(sweep, json_string_value(json_array_get(former, i)));

    struct config config = sweep->controller->config;
    const char *patterns[CONFIG_MAX_PATTERNS];
    for (unsigned i = 0; i < config.pattern_count; i++)
        patterns[i] = config.patterns[i];
    CLEANUP(device_names_free)
    struct device_names candidates =
        device_list_candidates(patterns, config.pattern_count, &sweep->own.exports);
    for (size_t i = 0; i < candidates.count; i++)
        sweep_add(sweep, candidates.names[i]);
    if (sweep->frequent && sweep->count > first)
        run_blocking(take_stamps, sweep);
    sweep_run(sweep, first);
}

void WAITS scan_all(struct controller *controller, struct sightings *found)
{
    CLEANUP(sweep_free) struct sweep sweep = { controller, own_luns_list(controller), found };
    sweep_elsewhere(&sweep);
}

void WAITS scan_listed(struct controller *controller, const char *const *names, size_t count,
                       struct sightings *found)
{
    CLEANUP(sweep_free)
    struct sweep sweep = { controller, own_luns_list(controller), found,
                           .expecting_members = true };
    for (size_t i = 0; i < count; i++)
        sweep_add(&sweep, names[i]);
    sweep_run(&sweep, 0);
}

void WAITS scan_absentees(struct controller *controller, const struct pool_record *sought,
                          struct sightings *found)
{
    CLEANUP(sweep_free)
    struct sweep sweep = { controller, own_luns_list(controller), found,
                           sought,     .frequent = true,          .only_recorded = true };
    sweep_last_paths(&sweep);
    sweep_elsewhere(&sweep);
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
                       bool frequent, struct sightings *found, struct error *error)
{
    CLEANUP(sweep_free)
    struct sweep sweep = { controller, own_luns_list(controller), found, record,
                           .frequent = frequent };
    sweep_last_paths(&sweep);
    if (is_complete(found, record))
        return 0;

    /* A copy of a member that is in its place is ignored, and so is an old one. Two that claim a
     * vacant place are both passed on, for pool_open to refuse. */
    AUTO_SIGHTINGS struct sightings elsewhere = {};
    sweep.found = &elsewhere;
    sweep_elsewhere(&sweep);
    unsigned in_place = found->count;
    for (unsigned i = 0; i < elsewhere.count; i++) {
        const struct pool_identity *identity = &elsewhere.items[i].identity;
        const struct member *member = record_find_member(record, identity);
        struct member claimed = { .id = identity->drive_id, .tag = identity->drive_tag };
        if (!sightings_include(&(struct sightings){ found->items, in_place }, &claimed) &&
            !(member && member_is_newer_than(member, identity)))
            sightings_add(found, &elsewhere.items[i]);
    }

    if (is_complete(found, record) || !scan_leaves_doubt(found->trouble))
        return 0;
    *error = found->trouble_error;
    return found->trouble;
}
