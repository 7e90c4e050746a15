#include "controller/remains.h"

#include <string.h>

#include "drive/guard.h"
#include "drive/label.h"
#include "drive/open.h"

#define PATIENCE_NS (5 * SECOND_NS)

/* `set` is empty, and takes the device. */
static int WAITS erase_if_member(struct drive_set *set, struct device *device,
                                 const struct pool_identity *identity)
{
    if (!device->never_hangs)
        device = guard_with_patience(device, PATIENCE_NS);
    struct drive *drive = drive_set_add(set, 0, DRIVE_DATA);
    drive_connect(drive, device);
    /* Read again, since the scan held no lock. */
    struct drive_label label;
    int err = label_read(device, &label);
    if (err || memcmp(label.pool_id, identity->id.words, sizeof label.pool_id) != 0)
        return err ?: -ENOENT;
    drive->size_bytes = label.size_bytes;
    /* One that confirms the end is free as it is, and stays as proof if this is cut off too. */
    return label_erase_keys(set) ?: identity->abandoned ? 0 : label_erase_all(set);
}

static int WAITS erase_member(const struct sighting *member)
{
    struct drive_set set = { .impatient = true };
    memcpy(set.name, member->identity.name, sizeof set.name);
    struct device *device;
    int err =
        device_open_within(member->path, DEVICE_EXCLUSIVE, PATIENCE_NS, &device, &(struct error){})
            ?: erase_if_member(&set, device, &member->identity);
    drive_set_clear(&set);
    if (err)
        log_warning("%s keeps the label of a destroyed pool, and its key if it had one (%s). "
                    "Reusing it needs --force.",
                    member->path, strerror(-err));
    return err;
}

static void WAITS tend_strays(const struct kept_pool *kept, bool erases, json_t *paths)
{
    AUTO_SIGHTINGS struct sightings found = {};
    scan_all(kept->controller, &found);
    sightings_narrow(&found, kept->record.id);
    for (unsigned i = 0; i < found.count; i++) {
        const struct sighting *seen = &found.items[i];
        if (!seen->identity.has_key || record_has_member(&kept->record, &seen->identity))
            continue;
        /* Under another name, it may well have become a pool of its own. */
        bool is_ours = !strcmp(seen->identity.name, kept->record.name);
        if ((!erases || !is_ours || erase_member(seen)) && paths)
            json_array_append_new(paths, text_to_json(seen->path));
    }
}

void WAITS remains_list_strays(const struct kept_pool *kept, json_t *paths)
{
    tend_strays(kept, false, paths);
}

static void warn_of_unerased(const struct pool_record *record, bool any_was_erased)
{
    for (unsigned i = 0; i < record->member_count; i++)
        if (!any_was_erased || !record->members[i].found)
            log_warning("Pool %s: %s was not erased, and may still hold a key that the passphrase "
                        "opens. Destroy the drive, or every copy of the passphrase.",
                        record->name, record->members[i].path);
}

void WAITS remains_erase(const struct kept_pool *kept, const struct sightings *members)
{
    bool confirmed = false;
    for (unsigned i = 0; i < members->count; i++)
        confirmed |= members->items[i].identity.abandoned;
    if (kept->record.unfinished == UNFINISHED_ERASE)
        warn_of_unerased(&kept->record, confirmed);
    if (!confirmed)
        return;
    for (unsigned i = 0; i < members->count; i++) {
        const struct pool_identity *identity = &members->items[i].identity;
        if (identity->has_key ? record_has_member(&kept->record, identity) : !identity->abandoned)
            erase_member(&members->items[i]);
    }
    if (kept->record.unfinished == UNFINISHED_ERASE)
        tend_strays(kept, true, NULL);
}

json_t *WAITS remains_erase_keys(const struct kept_pool *kept, struct key_holders left)
{
    const struct pool_record *record = &kept->record;
    AUTO_SIGHTINGS struct sightings found = {};
    if (memchr(left.drives, true, sizeof left.drives))
        scan_members(kept->controller, record, false, &found, &(struct error){});
    /* A half that has gone its own way holds data that the user did not name. */
    sightings_respect(&found, record);
    for (unsigned i = 0; i < found.count; i++) {
        const struct member *member = record_find_member(record, &found.items[i].identity);
        if (member && left.drives[member->id] && !erase_member(&found.items[i]))
            left.drives[member->id] = false;
    }

    json_t *paths = json_array();
    for (unsigned i = 0; i < record->member_count; i++)
        if (left.drives[record->members[i].id])
            json_array_append_new(paths, text_to_json(record->members[i].path));
    tend_strays(kept, record->unfinished == UNFINISHED_ERASE, paths);
    return paths;
}
