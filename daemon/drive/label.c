#include "drive/label.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

/* Many, because each outage of an unfenced drive can put one out of use for a while. */
enum { ROOT_SLOTS = 24 };
#define SLOT_BYTES (32 * KIB)
#define FIRST_ROOT_OFFSET (DRIVE_RESERVED_BYTES - ROOT_SLOTS * SLOT_BYTES)
static_assert(3 * ROOT_MAX_BYTES <= ROOT_SLOTS * SLOT_BYTES, "a root fits beside any other");
static_assert(KEY_OFFSET + BLOCK_BYTES == FIRST_ROOT_OFFSET, "the key lies just before the roots");

static const uint8_t label_magic[8] = "LUNDDRIV", root_magic[8] = "LUNDROOT";

static uint64_t slot_offset(unsigned slot)
{
    return FIRST_ROOT_OFFSET + slot * SLOT_BYTES;
}

static struct root_place place_at(unsigned slot, uint64_t length)
{
    return (struct root_place){ slot, slot + divide_up(length, SLOT_BYTES) };
}

bool label_is_in(const void *block)
{
    const struct drive_label *label = block;
    return !memcmp(label->magic, label_magic, sizeof label_magic) &&
           label->checksum == stored_checksum(label, BLOCK_BYTES);
}

static int WAITS read_label_at(struct device *device, uint64_t offset, struct drive_label *label)
{
    AUTO_FREE struct drive_label *block = alloc_blocks(1);
    int err = device_read(device, offset, BLOCK_BYTES, block);
    if (err)
        return err;
    if (!label_is_in(block))
        return -ENOENT;
    *label = *block;
    if (label->version > FORMAT_VERSION || label->features_required)
        return -EPROTONOSUPPORT;
    if (label->size_bytes < 2 * DRIVE_RESERVED_BYTES || label->size_bytes > INT64_MAX)
        return -ENOENT;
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
    AUTO_FREE struct drive_label *start = alloc_blocks(NOTICE_OFFSET / BLOCK_BYTES);
    const char *gap = (const char *)(start + 1);
    return read_label_at(device, 0, start) || device_read(device, 0, NOTICE_OFFSET, start) ||
           *gap || memcmp(gap, gap + 1, NOTICE_OFFSET - BLOCK_BYTES - 1) != 0;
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
    uint64_t far = label_far_offset(drive->size_bytes);
    /* Old labels go first. Under one that outlasted its newest root, a pool that was destroyed
     * would seem to be there again. */
    int err = write_zeros(drive, 0, FIRST_ROOT_OFFSET);
    err = err ?: write_zeros(drive, far, FIRST_ROOT_OFFSET);
    err = err ?: drive_flush(drive);

    /* The root is durable first, so that a label never stands without one. */
    uint64_t far_roots = far + FIRST_ROOT_OFFSET;
    err = err ?: write_zeros(drive, FIRST_ROOT_OFFSET, ROOT_SLOTS * SLOT_BYTES);
    err = err
              ?: write_zeros(drive, far_roots,
                             round_down(drive->size_bytes, BLOCK_BYTES) - far_roots);
    err = err ?: root_write(drive, root);
    err = err ?: drive_flush(drive);
    err = err ?: write_both_ends(drive, 0, BLOCK_BYTES, label);
    return err ?: drive_flush(drive);
}

int WAITS label_extend(struct drive *drive, const struct root_head *root, uint64_t size_bytes)
{
    AUTO_FREE struct drive_label *label = new_label(drive, root->pool_id, size_bytes);
    uint64_t far = label_far_offset(size_bytes);
    int err = drive->set->key ? key_place_vacate_far(drive, drive->set->key) : 0;
    err = err ?: write_zeros(drive, far, DRIVE_RESERVED_BYTES);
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
    for (unsigned back = 0; back < ROOT_SLOTS; back++) {
        unsigned slot = (drive->newest_root.first + ROOT_SLOTS - back) % ROOT_SLOTS;
        if (place_at(slot, root->length).end <= ROOT_SLOTS &&
            !drive_read(drive, end + slot_offset(slot), root->length, found) &&
            !memcmp(found, root, root->length))
            return true;
    }
    return false;
}

static bool WAITS has_block(struct drive *drive, uint64_t offset, const void *block)
{
    AUTO_FREE void *found = alloc_blocks(1);
    return !drive_read(drive, offset, BLOCK_BYTES, found) && !memcmp(found, block, BLOCK_BYTES);
}

struct label_findings WAITS label_verify(struct drive *drive, const struct root_head *root)
{
    AUTO_FREE struct drive_label *label = new_label(drive, root->pool_id, drive->size_bytes);
    const struct stored_key *key = drive->key_due ? NULL : drive->set->key;
    struct label_findings findings = { 0 };
    for (unsigned far = 0; far < 2; far++) {
        uint64_t end = far ? label_far_offset(drive->size_bytes) : 0;
        findings.wrong_roots += !has_root(drive, end, root);
        findings.wrong_labels +=
            !has_block(drive, end, label) || (key && !has_block(drive, end + KEY_OFFSET, key));
    }
    return findings;
}

int WAITS label_repair(struct drive *drive, const struct root_head *root)
{
    AUTO_FREE struct drive_label *label = new_label(drive, root->pool_id, drive->size_bytes);
    int err = root_write(drive, root) ?: drive_flush(drive);
    for (unsigned far = 0; far < 2 && !err; far++) {
        uint64_t end = far ? label_far_offset(drive->size_bytes) : 0;
        if (has_block(drive, end, label))
            continue;
        err = write_zeros(drive, end + BLOCK_BYTES, NOTICE_OFFSET - BLOCK_BYTES);
        err = err ?: drive_write(drive, end, BLOCK_BYTES, label) ?: drive_flush(drive);
    }
    if (drive->set->key)
        drive->key_due = err || key_place_write(drive, drive->set->key);
    return err;
}

static int WAITS erase_key(struct drive *drive, void *unused)
{
    int err = key_place_erase(drive);
    drive->key_due = err != 0;
    return err;
}

int WAITS label_erase_keys(struct drive_set *set)
{
    return drive_set_apply(set, erase_key, NULL);
}

static int WAITS erase_label(struct drive *drive, void *zeros)
{
    if (drive->key_due && erase_key(drive, NULL))
        return -EIO;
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

struct head_read {
    struct device_io io;
    struct latch *pending;
    int err;
};

static bool is_gone(int err)
{
    return err == -ENODEV || err == -ETIMEDOUT;
}

static void note_head(struct device_io *io, int result)
{
    struct head_read *read = CONTAINER_OF(io, struct head_read, io);
    read->err = MIN(device_progress(io, result), 0);
    latch_lower(read->pending);
}

/* Reads the first block of every slot at one end, all at once: a takeover waits for this. */
static void WAITS read_heads(struct device *device, uint64_t end, char *blocks,
                             struct head_read reads[ROOT_SLOTS])
{
    struct latch pending = { 0 };
    for (unsigned slot = 0; slot < ROOT_SLOTS; slot++) {
        reads[slot] = (struct head_read){ { DEVICE_READ, end + slot_offset(slot), BLOCK_BYTES,
                                            blocks + slot * BLOCK_BYTES, note_head },
                                          &pending,
                                          -ENOENT };
        if (reads[slot].io.offset + SLOT_BYTES > device->size_bytes)
            continue;
        latch_raise(&pending);
        device->submit(device, &reads[slot].io);
    }
    latch_wait(&pending);
}

static bool may_start_root(const struct root_head *head, unsigned slot,
                           const struct drive_label *label)
{
    return !memcmp(head->magic, root_magic, sizeof root_magic) &&
           !memcmp(head->pool_id, label->pool_id, sizeof head->pool_id) && head->length &&
           head->length <= ROOT_MAX_BYTES && head->length % BLOCK_BYTES == 0 &&
           place_at(slot, head->length).end <= ROOT_SLOTS;
}

/* The whole root that begins with the block read, to be freed; or NULL. Either way the slot has
 * been dealt with, and its `err` says so. */
static struct root_head *WAITS read_rest(struct device *device, struct head_read *read)
{
    const struct device_io *start = &read->io;
    uint64_t length = ((const struct root_head *)start->data)->length;
    struct root_head *root = memcpy(alloc_blocks(length / BLOCK_BYTES), start->data, BLOCK_BYTES);
    int err = start->offset + length > device->size_bytes ? -ENOENT : 0;
    if (!err && length > BLOCK_BYTES)
        err = device_read(device, start->offset + BLOCK_BYTES, length - BLOCK_BYTES,
                          (char *)root + BLOCK_BYTES);
    read->err = err ?: -ENOENT;
    if (!err && root->checksum == stored_checksum(root, length))
        return root;
    free(root);
    return NULL;
}

/* The slot with the newest head that is newer than `than`, or ROOT_SLOTS. */
static unsigned find_newest_head(const struct head_read reads[ROOT_SLOTS],
                                 const struct drive_label *label, const struct root_head *than)
{
    unsigned best = ROOT_SLOTS;
    for (unsigned slot = 0; slot < ROOT_SLOTS; slot++) {
        const struct root_head *head = reads[slot].io.data;
        if (!reads[slot].err && may_start_root(head, slot, label) &&
            (!than || root_is_newer(head, than))) {
            best = slot;
            than = head;
        }
    }
    return best;
}

int WAITS root_read_newest(struct device *device, const struct drive_label *label,
                           struct root_head **newest, struct root_place *place)
{
    AUTO_FREE char *blocks = alloc_blocks(ROOT_SLOTS);
    AUTO_FREE struct head_read *reads = alloc_array(ROOT_SLOTS, sizeof *reads);
    *newest = NULL;
    *place = (struct root_place){ 0 };
    for (unsigned far = 0; far < 2; far++) {
        read_heads(device, far ? label_far_offset(label->size_bytes) : 0, blocks, reads);
        for (unsigned slot; (slot = find_newest_head(reads, label, *newest)) < ROOT_SLOTS;) {
            struct root_head *root = read_rest(device, &reads[slot]);
            if (!root)
                continue;
            free(*newest);
            *newest = root;
            *place = place_at(slot, root->length);
        }
        for (unsigned slot = 0; slot < ROOT_SLOTS; slot++)
            if (is_gone(reads[slot].err))
                return reads[slot].err;
    }
    return 0;
}

void root_seal(struct root_head *root)
{
    assert(root->length <= ROOT_MAX_BYTES && root->length % BLOCK_BYTES == 0);
    memcpy(root->magic, root_magic, sizeof root_magic);
    root->checksum = stored_checksum(root, root->length);
}

static uint64_t place_clear_ns(const struct drive *drive, struct root_place place)
{
    uint64_t offset = slot_offset(place.first), length = (place.end - place.first) * SLOT_BYTES;
    uint64_t far = label_far_offset(drive->size_bytes);
    return MAX(late_writes_end_ns(drive, offset, length),
               late_writes_end_ns(drive, far + offset, length));
}

/* The next one that is clear of late writes, or the soonest to be, but never the newest root's. */
static struct root_place choose_place(const struct drive *drive, uint64_t length)
{
    struct root_place newest = drive->newest_root, best = { 0 };
    uint64_t best_ns = NEVER;
    for (unsigned step = 0; step < ROOT_SLOTS && best_ns; step++) {
        struct root_place place = place_at((newest.end + step) % ROOT_SLOTS, length);
        if (place.end > ROOT_SLOTS || (place.first < newest.end && newest.first < place.end))
            continue;
        uint64_t clear_ns = place_clear_ns(drive, place);
        if (clear_ns < best_ns) {
            best = place;
            best_ns = clear_ns;
        }
    }
    return best;
}

bool root_write_would_wait(const struct drive *drive, const struct root_head *root)
{
    return place_clear_ns(drive, choose_place(drive, root->length));
}

int WAITS root_write(struct drive *drive, const struct root_head *root)
{
    drive->newest_root = choose_place(drive, root->length);
    return write_both_ends(drive, slot_offset(drive->newest_root.first), root->length, root);
}
