#include "controller/watch/spare_search.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "controller/watch/internal.h"
#include "controller/watch/spares.h"
#include "drive/label.h"

/* In place of a pool's, which is random. */
static const struct pool_id spare_pool_id = { { UINT64_MAX, UINT64_MAX } };

bool spares_own_label(const struct pool_identity *identity)
{
    return pool_id_equal(identity->id, spare_pool_id);
}

static int WAITS write_ends(struct device *device, uint64_t size_bytes, size_t length,
                            const void *data)
{
    return device_write(device, 0, length, data)
               ?: device_write(device, label_far_offset(size_bytes), length, data)
                      ?: device_flush(device);
}

/* A spare has no root. */
int WAITS spare_label_write(struct device *device, uint64_t tag)
{
    AUTO_FREE struct drive_label *label = alloc_blocks(DRIVE_RESERVED_BYTES / BLOCK_BYTES);
    memset(label, 0, DRIVE_RESERVED_BYTES);
    /* The far end starts on a whole MiB, and others keep their marks in what follows it too. */
    int err =
        device_write(device, device->size_bytes - DRIVE_RESERVED_BYTES, DRIVE_RESERVED_BYTES, label)
            ?: write_ends(device, device->size_bytes, DRIVE_RESERVED_BYTES, label);
    *label = (struct drive_label){ .magic = "LUNDDRIV",
                                   .version = FORMAT_VERSION,
                                   .pool_id = { spare_pool_id.words[0], spare_pool_id.words[1] },
                                   .drive_tag = tag,
                                   .size_bytes = device->size_bytes,
                                   .role = DRIVE_SPARE };
    label->checksum = stored_checksum(label, BLOCK_BYTES);
    return err ?: write_ends(device, device->size_bytes, BLOCK_BYTES, label);
}

int WAITS spare_label_erase(struct device *device)
{
    struct drive_label label;
    AUTO_FREE void *zeros = memset(alloc_blocks(1), 0, BLOCK_BYTES);
    return label_read(device, &label)
               ?: write_ends(device, MIN(label.size_bytes, device->size_bytes), BLOCK_BYTES, zeros);
}

/* The far label alone proves nothing: a program that has taken the drive may have left it. */
static bool WAITS is_spare(struct device *device, uint64_t tag)
{
    struct drive_label label;
    return !label_read(device, &label) && label.drive_tag == tag &&
           !memcmp(label.pool_id, spare_pool_id.words, sizeof label.pool_id) &&
           !label_start_is_overwritten(device);
}

int WAITS spare_open(const struct spare *spare, enum device_access access, struct device **device,
                     struct error *error)
{
    int err = device_open(spare->path, access, device, error);
    if (err || is_spare(*device, spare->tag))
        return err;
    (*device)->close(*device);
    return error_set(error, -ENOENT, "The drive at %s does not have that spare's label.",
                     spare->path);
}

void spare_search_free(struct spare_search *search)
{
    sightings_free(&search->found);
}

static int WAITS look_at_path(struct controller *controller, struct spare *spare,
                              struct error *error)
{
    struct device *device;
    int err = scan_check_not_own(controller, (const char *[]){ spare->path }, 1, error);
    if (err || (err = spare_open(spare, DEVICE_SCAN, &device, error)))
        return err;
    spare->size_bytes = device->size_bytes;
    memcpy(spare->serial, device->serial, sizeof spare->serial);
    device->close(device);
    return 0;
}

static bool WAITS find_elsewhere(struct controller *controller, struct spare_search *search,
                                 struct spare *spare)
{
    if (!search->scanned)
        scan_all(controller, &search->found);
    search->scanned = true;
    for (unsigned i = 0; i < search->found.count; i++) {
        const struct sighting *sighting = &search->found.items[i];
        if (!spares_own_label(&sighting->identity) || sighting->identity.drive_tag != spare->tag)
            continue;
        struct spare moved = *spare;
        memcpy(moved.path, sighting->path, sizeof moved.path);
        if (!look_at_path(controller, &moved, &(struct error){})) {
            *spare = moved;
            return true;
        }
    }
    return false;
}

/* Of a spare that was on its way to a pool: 1 if it got there, 0 if not, or -EAGAIN until the pool
 * is open and can tell. */
static int WAITS has_arrived(struct controller *controller, const struct spare *spare)
{
    struct pool_identity identity;
    if (probe_drive(controller, spare->path, &identity, &(struct error){}) ||
        strcmp(pool_id_text(identity.id).text, spare->taker.text) != 0)
        return 0;
    roster_refresh(&controller->roster);
    const struct kept_pool *kept = roster_by_id(&controller->roster, identity.id);
    if (!kept)
        return !identity.abandoned;
    if (!roster_is_open(kept) || kept->new_drives)
        return -EAGAIN;
    return record_has_member(&kept->record, &identity);
}

/* The shelf is only a guide to the labels, so a failure to write it stops nothing. */
static int WAITS note_absence(struct controller *controller, struct spare *spare, int err,
                              const struct error *cause)
{
    if (spare->state == SPARE_MISSING || scan_leaves_doubt(err))
        return err;
    int arrived = spare->state == SPARE_LEAVING ? has_arrived(controller, spare) : 0;
    if (arrived < 0)
        return err;

    struct error ignored;
    if (spare->state == SPARE_JOINING)
        event_note(EVENT_SPARE_MISSING, NULL, spare->path,
                   "%s is not a global spare: adding it was cut off. Run `lunctl spare add` again.",
                   spare->path);
    else if (spare->state == SPARE_LEAVING && !arrived)
        event_note(EVENT_SPARE_MISSING, NULL, spare->path,
                   "The global spare %s lost its label on its way to a pool, which it did not "
                   "reach. If the drive is sound, run `lunctl spare add --force %s`.",
                   spare->path, spare->path);
    else if (!arrived)
        event_note(EVENT_SPARE_MISSING, NULL, spare->path,
                   "The global spare that was %s is missing. %s If it is gone for good, run "
                   "`lunctl spare remove %s`.",
                   spare->path, cause->text, spare->path);
    if (arrived || spare->state == SPARE_JOINING) {
        shelf_drop(controller, spare->tag, &ignored);
        return -ESRCH;
    }
    spare->state = SPARE_MISSING;
    shelf_put(controller, spare, &ignored);
    return err;
}

int WAITS spare_locate(struct controller *controller, uint64_t tag, struct spare_search *search,
                       struct spare *spare, struct error *error)
{
    *spare = (struct spare){};
    int err = shelf_load(controller, error);
    const struct spare *listed = shelf_find(&controller->watch->shelf, tag);
    if (!listed)
        return -ESRCH;
    struct spare before = *spare = *listed;
    if (err)
        return err;
    if ((err = look_at_path(controller, spare, error)) &&
        !find_elsewhere(controller, search, spare))
        return note_absence(controller, spare, err, error);

    bool moved = strcmp(spare->path, before.path) != 0;
    if (moved || before.state == SPARE_MISSING)
        event_note(EVENT_SPARE_FOUND, NULL, spare->path,
                   "The global spare that was %s has been found at %s.", before.path, spare->path);
    spare->state = SPARE_READY;
    spare->taker = (struct pool_id_text){};
    if (moved || before.state != SPARE_READY || spare->size_bytes != before.size_bytes ||
        strcmp(spare->serial, before.serial) != 0)
        shelf_put(controller, spare, &(struct error){});
    return 0;
}

void WAITS spare_survey(struct controller *controller, bool all)
{
    const struct shelf *shelf = &controller->watch->shelf;
    uint64_t tags[MAX_GLOBAL_SPARES];
    unsigned count = 0;
    for (unsigned i = 0; i < shelf->count; i++)
        if (all || shelf->spares[i].state >= SPARE_JOINING)
            tags[count++] = shelf->spares[i].tag;

    AUTO_SEARCH struct spare_search search = {};
    for (unsigned i = 0; i < count && !controller->stopping; i++) {
        struct error ignored;
        SPARE_LOCK int lock = shelf_lock(controller, tags[i], all ? SECOND_NS : 0, &ignored);
        if (lock >= 0)
            spare_locate(controller, tags[i], &search, &(struct spare){}, &ignored);
    }
}

uint64_t WAITS spare_named(struct controller *controller, const char *name)
{
    const struct shelf *shelf = &controller->watch->shelf;
    struct pool_identity identity;
    struct error ignored;
    if (shelf->count && (name[0] == '/' || device_name_is_uri(name)) &&
        !scan_check_not_own(controller, &name, 1, &ignored) &&
        !probe_drive(controller, name, &identity, &ignored) && spares_own_label(&identity) &&
        shelf_find(shelf, identity.drive_tag))
        return identity.drive_tag;

    for (const struct spare *spare = shelf->spares; spare < shelf->spares + shelf->count; spare++)
        if (!strcmp(spare->path, name) || (*spare->serial && !strcasecmp(spare->serial, name)))
            return spare->tag;
    return 0;
}
