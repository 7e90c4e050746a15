#include "controller/upkeep/drive_report.h"

#include <string.h>

#include "controller/watch/watch.h"
#include "drive/domain.h"

static const char *const role_names[] = {
    [DRIVE_DATA] = "data", [DRIVE_CACHE] = "cache", [DRIVE_SPARE] = "spare"
};
static const char *const state_names[] = {
    [DRIVE_ONLINE] = "online", [DRIVE_MISSING] = "missing", [DRIVE_FAILED] = "failed"
};
static const char *const trouble_names[] = {
    [TROUBLE_STALLED] = "stalled", [TROUBLE_VANISHED] = "vanished", [TROUBLE_HUNG] = "hung",
    [TROUBLE_ERRORS] = "errors",   [TROUBLE_ORDERED] = "ordered",   [TROUBLE_DIVERGED] = "diverged",
};

/* The other drive in a replacement. */
struct relatives {
    const struct drive *replacing, *replaced_by;
};

static struct relatives find_relatives(const struct pool *pool, const struct drive *drive)
{
    struct relatives relatives = {};
    for (unsigned id = 0; drive->role == DRIVE_DATA && id < POOL_MAX_DRIVES; id++) {
        const struct drive *other = pool_drive(pool, id);
        if (other && other->role == DRIVE_DATA && other->slot == drive->slot &&
            other->leaving != drive->leaving)
            *(other->leaving ? &relatives.replacing : &relatives.replaced_by) = other;
    }
    return relatives;
}

static json_t *id_json(const struct drive *drive)
{
    return drive ? json_integer(drive->id) : json_null();
}

/* Takes `smart`, which may be NULL. */
static json_t *drive_json(const char *pool, const struct drive *drive, struct relatives relatives,
                          json_t *smart, enum report_detail detail)
{
    const struct drive_counters *counters = drive->counters;
    const char *serial = *drive->serial ? drive->serial : argument_text(smart, "serial") ?: "";
    // clang-format off
    return json_pack("{ss si so so sO? ss ss ss? sb sb so so sb si si so sI sI sI sI sI sI sI sI sI "
                     "so? so so sb}",
        "pool", pool,
        "id", drive->id,
        "path", text_to_json(drive->path),
        "serial", text_to_json(serial),
        "model", json_object_get(smart, "model"),
        "role", role_names[drive->role],
        "state", state_names[drive->state],
        "trouble", drive->state == DRIVE_ONLINE ? NULL : trouble_names[drive->trouble],
        "barred", drive->barred,
        "leaving", drive->leaving,
        "replacing", id_json(relatives.replacing),
        "replaced_by", id_json(relatives.replaced_by),
        "vacant", drive->vacant,
        "retired_extents", drive->retired_count,
        "span", drive->span,
        "slot", drive->role == DRIVE_DATA && drive->set ? json_integer(drive->slot) : json_null(),
        "size_bytes", (json_int_t)drive->size_bytes,
        "reads", (json_int_t)counters->reads,
        "writes", (json_int_t)counters->writes,
        "flushes", (json_int_t)counters->flushes,
        "read_bytes", (json_int_t)counters->read_bytes,
        "write_bytes", (json_int_t)counters->write_bytes,
        "read_errors", (json_int_t)counters->read_errors,
        "write_errors", (json_int_t)counters->write_errors,
        "checksum_errors", (json_int_t)counters->checksum_errors,
        "smart", smart,
        "stats", report_meter(drive->meter, detail),
        "domain", drive->set ? text_to_json(domain_label(drive)) : json_null(),
        "domain_given", drive->domain.is_given);
    // clang-format on
}

/* Another disk may sit at the last path of a drive that is out. */
static json_t *smart_of(struct controller *controller, const struct drive *drive)
{
    json_auto_t *smart = smart_describe(controller, drive->path);
    const char *serial = argument_text(smart, "serial");
    bool is_its_own = drive->state == DRIVE_ONLINE || (serial && !strcmp(serial, drive->serial));
    return is_its_own ? json_incref(smart) : NULL;
}

json_t *report_drives(struct controller *controller, const struct pool *pool,
                      enum report_detail detail)
{
    struct pool_report report;
    pool_describe(pool, &report);
    json_t *drives = json_array();
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++) {
        const struct drive *drive = pool_drive(pool, id);
        if (drive)
            json_array_append_new(drives,
                                  drive_json(report.name, drive, find_relatives(pool, drive),
                                             smart_of(controller, drive), detail));
    }
    return drives;
}

json_t *report_spare(const struct pool *pool, const struct drive *drive)
{
    struct pool_report report;
    pool_describe(pool, &report);
    return json_pack("{so so sI ss ss so}", "path", text_to_json(drive->path), "serial",
                     text_to_json(drive->serial), "size_bytes", (json_int_t)drive->size_bytes,
                     "pool", report.name, "state", state_names[drive->state], "domain",
                     text_to_json(domain_label(drive)));
}

json_t *report_recorded_drives(const struct pool_record *record)
{
    json_t *drives = json_array();
    for (unsigned i = 0; i < record->member_count; i++) {
        const struct member *member = &record->members[i];
        struct drive drive = { .id = member->id,
                               .role = member->role,
                               .state = member->found ? DRIVE_ONLINE : DRIVE_MISSING,
                               .span = member->span,
                               .size_bytes = member->size_bytes,
                               .counters = &(struct drive_counters){ 0 } };
        memcpy(drive.path, member->path, sizeof drive.path);
        memcpy(drive.serial, member->serial, sizeof drive.serial);
        json_array_append_new(
            drives, drive_json(record->name, &drive, (struct relatives){}, NULL, REPORT_QUICK));
    }
    return drives;
}
