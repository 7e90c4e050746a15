#include "controller/intake.h"

#include <stdio.h>

#include "common/units.h"
#include "controller/probe.h"
#include "controller/scan.h"
#include "controller/upkeep/domain_report.h"
#include "controller/watch/spares.h"
#include "drive/open.h"
#include "runtime/worker.h"

/* What the worker finds out about one drive, under its lock. */
struct inspection {
    const char *name;
    struct device **device;
    struct error *error; /* Says why it cannot be opened, or else what it holds. */

    uint64_t size_bytes;
    bool labelled, occupied;
    struct pool_identity identity;
};

static int WAITS inspect(void *argument)
{
    struct inspection *inspection = argument;
    struct device *device;
    int err = device_open(inspection->name, DEVICE_EXCLUSIVE, &device, inspection->error);
    if (err)
        return err;
    *inspection->device = device;
    inspection->size_bytes = device->size_bytes;
    if (device->size_bytes < CACHE_DRIVE_MIN_BYTES)
        return 0;

    err = scan_identify(device, &inspection->identity, inspection->error);
    inspection->labelled = !err && !inspection->identity.abandoned;
    if (inspection->labelled && !inspection->identity.name[0])
        error_set(inspection->error, 0, "%s is a damaged member of a pool.", inspection->name);
    else if (inspection->labelled && inspection->identity.owner[0])
        error_set(inspection->error, 0, "%s belongs to pool %s, which host %s has not exported.",
                  inspection->name, inspection->identity.name, inspection->identity.owner);
    else if (inspection->labelled)
        error_set(inspection->error, 0,
                  "%s belongs to pool %s, which `lunctl pool import` can open.", inspection->name,
                  inspection->identity.name);
    inspection->occupied = inspection->labelled || (err && err != -ENOENT) ||
                           device_check_blank(device, inspection->error);
    return 0;
}

static bool is_out(const struct pool_record *record, const struct pool_identity *identity)
{
    for (unsigned i = 0; i < record->member_count; i++)
        if (member_is(&record->members[i], identity))
            return !record->members[i].online;
    return false;
}

/* Even --force does not take a member from a pool that is kept here, open or not. */
static int check_not_member(const struct roster *roster, const char *name,
                            const struct pool_identity *identity, struct error *error)
{
    const struct kept_pool *owner = roster_by_id(roster, identity->id);
    /* The record of a closed pool may lack a cache drive that joined just before a kill. */
    if (!owner || (roster_is_open(owner) && !record_has_member(&owner->record, identity)))
        return 0;
    if (identity->role == DRIVE_CACHE && roster_is_open(owner))
        return error_set(error, -EBUSY,
                         "%s belongs to pool %s, as a cache drive. Nothing was written. To reuse "
                         "it, first run: lunctl cache remove %s %u",
                         name, owner->record.name, owner->record.name, identity->drive_id);
    if (identity->role == DRIVE_SPARE && roster_is_open(owner))
        return error_set(error, -EBUSY,
                         "%s belongs to pool %s, as a spare. Nothing was written. To reuse it, "
                         "first run: lunctl spare remove %s",
                         name, owner->record.name, name);
    if (roster_is_open(owner) && is_out(&owner->record, identity))
        return error_set(error, -EBUSY,
                         "%s belongs to pool %s, as drive %u, and is out of service. Nothing was "
                         "written. To put it back: lunctl drive online %s %u",
                         name, owner->record.name, identity->drive_id, owner->record.name,
                         identity->drive_id);
    return error_set(error, -EBUSY,
                     "%s belongs to pool %s, and is in use. Nothing was written. To reuse the "
                     "drive, export or destroy that pool first.",
                     name, owner->record.name);
}

static int WAITS explain_refusal(struct controller *controller, const char *name, int err,
                                 struct error *error)
{
    struct pool_identity identity;
    struct error ignored;
    if (err == -EBUSY && !probe_drive(controller, name, &identity, &ignored) &&
        !identity.abandoned) {
        if (check_not_member(&controller->roster, name, &identity, error))
            return err;
        error_append(error, " It belongs to pool %s.", identity.name);
    }
    error_append(error, " Nothing was written.");
    return err;
}

static bool is_path_in_use(const struct roster *roster, const char *name)
{
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        for (unsigned i = 0; roster_is_open(kept) && i < kept->record.member_count; i++)
            if (kept->record.members[i].online && !strcmp(kept->record.members[i].path, name))
                return true;
    return false;
}

static int WAITS take_one(struct kept_pool *kept, struct intake *intake, unsigned index,
                          struct error *error)
{
    struct roster *roster = &kept->controller->roster;
    const char *name = intake->names[index];
    struct inspection inspection = { name, &intake->devices[index], error };
    /* There is no use in waiting for the lock of a member. */
    if (!intake->replaced && is_path_in_use(roster, name) &&
        !probe_drive(kept->controller, name, &inspection.identity, error) &&
        !inspection.identity.abandoned &&
        check_not_member(roster, name, &inspection.identity, error))
        return -EBUSY;

    int err = worker_call(kept->service.worker, inspect, &inspection);
    roster_refresh(roster);
    if (err)
        return explain_refusal(kept->controller, name, err, error);
    snprintf(intake->devices[index]->domain, sizeof intake->devices[index]->domain, "%s",
             intake->domains[index] ?: "");

    if (inspection.size_bytes < intake->min_bytes)
        return error_set(error, -EINVAL,
                         "%s is too small: it has %s, and needs at least %s. Nothing was written.",
                         name, units_size(inspection.size_bytes).text,
                         units_size(intake->min_bytes).text);
    if (inspection.labelled && intake->replaced &&
        pool_id_equal(inspection.identity.id, kept->record.id) &&
        member_is(intake->replaced, &inspection.identity))
        return intake->force ? 0
                             : error_set(error, -EEXIST,
                                         "%s is the drive that it would replace. Nothing was "
                                         "written. Add --force to erase and rebuild it, or have it "
                                         "catch up with: lunctl drive online %s %u",
                                         name, kept->record.name, intake->replaced->id);
    if (inspection.labelled &&
        spares_check_label(kept->controller, name, &inspection.identity, error) == -EBUSY)
        return -EBUSY;
    if (inspection.labelled && check_not_member(roster, name, &inspection.identity, error))
        return -EBUSY;
    if (inspection.labelled && roster_by_id(roster, inspection.identity.id))
        error_set(error, 0, "%s has left pool %s, which will never use what it holds.", name,
                  roster_by_id(roster, inspection.identity.id)->record.name);
    if (inspection.occupied && !intake->force)
        return error_set(error, -EEXIST, "%s Nothing was written. Add --force to erase it.",
                         error->text);
    return 0;
}

int WAITS intake_take(struct kept_pool *kept, struct intake *intake, struct error *error)
{
    int err = scan_check_not_own(kept->controller, intake->names, intake->count, error);
    if (!err)
        err = device_check_distinct(intake->names, intake->count, error);
    if (!err)
        err = roster_reserve_drives(kept, intake->names, intake->count, error);
    if (err)
        return error_set(error, err, "%s Nothing was written.", error->text);

    for (unsigned i = 0; !err && i < intake->count; i++)
        err = take_one(kept, intake, i, error);
    if (err)
        intake_release(kept, intake);
    return err;
}

static int WAITS close_devices(void *argument)
{
    struct intake *intake = argument;
    for (unsigned i = 0; i < intake->count && intake->devices[i]; i++)
        intake->devices[i]->close(intake->devices[i]);
    return 0;
}

void WAITS intake_release(struct kept_pool *kept, struct intake *intake)
{
    worker_call(kept->service.worker, close_devices, intake);
    roster_release_drives(kept);
}

json_t *intake_describe(const struct kept_pool *kept, const struct intake *intake)
{
    json_t *drives = json_array();
    for (unsigned i = 0; i < intake->count; i++)
        json_array_append_new(
            drives, json_pack("{ss sI so}", "path", intake->names[i], "size_bytes",
                              (json_int_t)intake->devices[i]->size_bytes, "domain",
                              report_domain_at(intake->names[i], intake->devices[i]->domain)));
    return json_pack("{sb ss so}", "dry_run", true, "name", kept->record.name, "drives", drives);
}
