#include "drive/label.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

enum { ROOT_SLOTS = 4 };
#define FIRST_ROOT_OFFSET (DRIVE_RESERVED_BYTES - ROOT_SLOTS * ROOT_MAX_BYTES)

static const uint8_t label_magic[8] = "LUNDDRIV", root_magic[8] = "LUNDROOT";

static int WAITS read_label_at(struct device *device, uint64_t offset, struct drive_label *label)
{
    AUTO_FREE struct drive_label *block = alloc_blocks(1);
    int err = device_read(device, offset, BLOCK_BYTES, block);
    if (err)
        return err;
    if (memcmp(block->magic, label_magic, sizeof label_magic) != 0 ||
        block->checksum != stored_checksum(block, BLOCK_BYTES))
        return -ENOENT;
    *label = *block;
    if (label->version > FORMAT_VERSION || label->features_required)
        return -EPROTONOSUPPORT;
    /* A partition and its disk can end in the same place. */
    if (offset && offset != label_far_offset(label->size_bytes))
        return -ENOENT;
    return label->drive_id < POOL_MAX_DRIVES ? 0 : -ENOENT;
}

int WAITS label_read(struct device *device, struct drive_label *label)
{
    if (device->size_bytes < 2 * DRIVE_RESERVED_BYTES)
        return -ENOENT;
    int near = read_label_at(device, 0, label);
    if (!near || near == -EPROTONOSUPPORT)
        return near;
    int far = read_label_at(device, label_far_offset(device->size_bytes), label);
    return far == -ENOENT ? near : far;
}

bool WAITS label_start_is_overwritten(struct device *device)
{
    AUTO_FREE struct drive_label *start = alloc_blocks(FIRST_ROOT_OFFSET / BLOCK_BYTES);
    const char *gap = (const char *)(start + 1);
    return read_label_at(device, 0, start) || device_read(device, 0, FIRST_ROOT_OFFSET, start) ||
           *gap || memcmp(gap, gap + 1, FIRST_ROOT_OFFSET - BLOCK_BYTES - 1) != 0;
}

static int WAITS write_both_ends(struct drive *drive, uint64_t offset, size_t length,
                                 const void *data)
{
    int err = drive_write(drive, offset, length, data);
    return err ? err
               : drive_write(drive, label_far_offset(drive->size_bytes) + offset, length, data);
}

static int WAITS write_zeros(struct drive *drive, uint64_t offset, size_t length)
{
    AUTO_FREE void *zeros = memset(alloc_blocks(length / BLOCK_BYTES), 0, length);
    return drive_write(drive, offset, length, zeros);
}

static struct drive_label *new_label(const struct drive *drive, const uint64_t pool_id[2],
                                     uint64_t size_bytes)
{
    struct drive_label *label = alloc_blocks(1);
    *label = (struct drive_label){
        .version = FORMAT_VERSION,
        .drive_id = drive->id,
        .pool_id = { pool_id[0], pool_id[1] },
        .drive_tag = drive->tag,
        .size_bytes = size_bytes,
        .role = drive->role == DRIVE_CACHE ? DRIVE_CACHE : DRIVE_DATA,
    };
    memcpy(label->magic, label_magic, sizeof label_magic);
    label->checksum = stored_checksum(label, BLOCK_BYTES);
    return label;
}

int WAITS label_format(struct drive *drive, const uint64_t pool_id[2], struct root_head *root)
{
    AUTO_FREE struct drive_label *label = new_label(drive, pool_id, drive->size_bytes);
    /* The root is durable first, so that a label never stands without one. */
    uint64_t far = label_far_offset(drive->size_bytes);
    int err = write_zeros(drive, 0, DRIVE_RESERVED_BYTES);
    err = err ?: write_zeros(drive, far, round_down(drive->size_bytes, BLOCK_BYTES) - far);
    err = err ?: root_write(drive, root);
    err = err ?: drive_flush(drive);
    err = err ?: write_both_ends(drive, 0, BLOCK_BYTES, label);
    return err ?: drive_flush(drive);
}

int WAITS label_extend(struct drive *drive, const struct root_head *root, uint64_t size_bytes)
{
    AUTO_FREE struct drive_label *label = new_label(drive, root->pool_id, size_bytes);
    uint64_t far = label_far_offset(size_bytes);
    int err = write_zeros(drive, far, DRIVE_RESERVED_BYTES);
    err = err ?: drive_write(drive, far + FIRST_ROOT_OFFSET, root->length, root);
    err = err ?: drive_write(drive, far, BLOCK_BYTES, label);
    err = err ?: drive_flush(drive);
    err = err ?: drive_write(drive, 0, BLOCK_BYTES, label);
    return err ?: drive_flush(drive);
}

/* Finds the root in the ring at `end`. */
static bool WAITS has_root(struct drive *drive, uint64_t end, const struct root_head *root)
{
    AUTO_FREE void *found = alloc_blocks(root->length / BLOCK_BYTES);
    for (unsigned back = 1; back <= ROOT_SLOTS; back++) {
        unsigned slot = (drive->next_root_slot + ROOT_SLOTS - back) % ROOT_SLOTS;
        if (!drive_read(drive, end + FIRST_ROOT_OFFSET + slot * ROOT_MAX_BYTES, root->length,
                        found) &&
            !memcmp(found, root, root->length))
            return true;
    }
    return false;
}

static bool WAITS has_label(struct drive *drive, uint64_t end, const struct drive_label *label)
{
    AUTO_FREE void *found = alloc_blocks(1);
    return !drive_read(drive, end, BLOCK_BYTES, found) && !memcmp(found, label, BLOCK_BYTES);
}

struct label_findings WAITS label_verify(struct drive *drive, const struct root_head *root)
{
    AUTO_FREE struct drive_label *label = new_label(drive, root->pool_id, drive->size_bytes);
    struct label_findings findings = { 0 };
    for (unsigned far = 0; far < 2; far++) {
        uint64_t end = far ? label_far_offset(drive->size_bytes) : 0;
        findings.wrong_roots += !has_root(drive, end, root);
        findings.wrong_labels += !has_label(drive, end, label);
    }
    return findings;
}

int WAITS label_repair(struct drive *drive, const struct root_head *root)
{
    AUTO_FREE struct drive_label *label = new_label(drive, root->pool_id, drive->size_bytes);
    int err = root_write(drive, root) ?: drive_flush(drive);
    for (unsigned far = 0; far < 2 && !err; far++) {
        uint64_t end = far ? label_far_offset(drive->size_bytes) : 0;
        if (has_label(drive, end, label))
            continue;
        err = write_zeros(drive, end + BLOCK_BYTES, FIRST_ROOT_OFFSET - BLOCK_BYTES);
        err = err ?: drive_write(drive, end, BLOCK_BYTES, label) ?: drive_flush(drive);
    }
    return err;
}

static int WAITS erase_label(struct drive *drive, void *zeros)
{
    return write_both_ends(drive, 0, BLOCK_BYTES, zeros) ?: drive_flush(drive);
}

int WAITS label_erase_all(struct drive_set *set)
{
    AUTO_FREE void *zeros = memset(alloc_blocks(1), 0, BLOCK_BYTES);
    return drive_set_apply(set, erase_label, zeros);
}

bool root_is_newer(const struct root_head *root, const struct root_head *than)
{
    if (root->epoch != than->epoch)
        return root->epoch > than->epoch;
    if (root->generation != than->generation)
        return root->generation > than->generation;
    return root->promised_epoch > than->promised_epoch;
}

/* Reads the root at `offset` if it is whole, this pool's, and newer than `newest`. */
static bool WAITS read_newer_root(struct device *device, const struct drive_label *label,
                                  uint64_t offset, const struct root_head *newest,
                                  struct root_head *root)
{
    if (offset + ROOT_MAX_BYTES > device->size_bytes ||
        device_read(device, offset, BLOCK_BYTES, root))
        return false;
    uint64_t length = root->length;
    if (memcmp(root->magic, root_magic, sizeof root_magic) != 0 ||
        memcmp(root->pool_id, label->pool_id, sizeof root->pool_id) != 0 || !length ||
        length > ROOT_MAX_BYTES || length % BLOCK_BYTES || (newest && !root_is_newer(root, newest)))
        return false;
    if (length > BLOCK_BYTES &&
        device_read(device, offset + BLOCK_BYTES, length - BLOCK_BYTES, (char *)root + BLOCK_BYTES))
        return false;
    return root->checksum == stored_checksum(root, length);
}

struct root_head *WAITS root_read_newest(struct device *device, const struct drive_label *label,
                                         unsigned *next_slot)
{
    AUTO_FREE struct root_head *candidate = alloc_blocks(ROOT_MAX_BYTES / BLOCK_BYTES);
    struct root_head *newest = NULL;
    *next_slot = 0;
    for (unsigned place = 0; place < 2 * ROOT_SLOTS; place++) {
        unsigned slot = place % ROOT_SLOTS;
        uint64_t end = place < ROOT_SLOTS ? 0 : label_far_offset(label->size_bytes);
        if (!read_newer_root(device, label, end + FIRST_ROOT_OFFSET + slot * ROOT_MAX_BYTES, newest,
                             candidate))
            continue;
        free(newest);
        newest =
            memcpy(alloc_blocks(candidate->length / BLOCK_BYTES), candidate, candidate->length);
        *next_slot = (slot + 1) % ROOT_SLOTS;
    }
    return newest;
}

void root_seal(struct root_head *root)
{
    assert(root->length <= ROOT_MAX_BYTES && root->length % BLOCK_BYTES == 0);
    memcpy(root->magic, root_magic, sizeof root_magic);
    root->checksum = stored_checksum(root, root->length);
}

static uint64_t slot_clear_ns(const struct drive *drive, unsigned slot)
{
    uint64_t offset = FIRST_ROOT_OFFSET + slot * ROOT_MAX_BYTES;
    uint64_t far = label_far_offset(drive->size_bytes);
    return MAX(late_writes_end_ns(drive, offset, ROOT_MAX_BYTES),
               late_writes_end_ns(drive, far + offset, ROOT_MAX_BYTES));
}

/* The next one that is clear of late writes, or the soonest to be, but never the newest root's. */
static unsigned choose_slot(const struct drive *drive)
{
    unsigned best = drive->next_root_slot;
    for (unsigned step = 1; step < ROOT_SLOTS - 1; step++) {
        unsigned slot = (drive->next_root_slot + step) % ROOT_SLOTS;
        if (slot_clear_ns(drive, slot) < slot_clear_ns(drive, best))
            best = slot;
    }
    return best;
}

bool root_next_slot_is_tainted(const struct drive *drive)
{
    return slot_clear_ns(drive, choose_slot(drive));
}

int WAITS root_write(struct drive *drive, const struct root_head *root)
{
    unsigned slot = choose_slot(drive);
    drive->next_root_slot = (slot + 1) % ROOT_SLOTS;
    return write_both_ends(drive, FIRST_ROOT_OFFSET + slot * ROOT_MAX_BYTES, root->length, root);
}
