#include "drive/key_place.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/label.h"

enum end { NEAR, FAR };

static const uint8_t key_magic[8] = "LUNDKEYS";

void key_place_seal(struct stored_key *key)
{
    memcpy(key->magic, key_magic, sizeof key_magic);
    key->checksum = stored_checksum(key, BLOCK_BYTES);
}

bool key_place_is_sealed(const struct stored_key *key)
{
    return !memcmp(key->magic, key_magic, sizeof key_magic) &&
           key->checksum == stored_checksum(key, BLOCK_BYTES);
}

static uint64_t offset_at(uint64_t size_bytes, enum end end)
{
    return KEY_OFFSET + (end == FAR ? label_far_offset(size_bytes) : 0);
}

static uint64_t offset_of(const struct drive *drive, enum end end)
{
    return offset_at(drive->size_bytes, end);
}

bool key_place_is_quiet(const struct drive *drive)
{
    return !late_writes_end_ns(drive, offset_of(drive, NEAR), BLOCK_BYTES) &&
           !late_writes_end_ns(drive, offset_of(drive, FAR), BLOCK_BYTES);
}

static void WAITS read_end(struct drive *drive, enum end end, struct stored_key *found)
{
    if (drive_read(drive, offset_of(drive, end), BLOCK_BYTES, found))
        memset(found, 0xff, BLOCK_BYTES);
}

void WAITS key_place_read(struct drive *drive, struct stored_key ends[2])
{
    read_end(drive, NEAR, &ends[NEAR]);
    read_end(drive, FAR, &ends[FAR]);
}

/* `found` is what the end has, before and after. Even if that is right, it is flushed: it may be
 * the last write of an owner that was killed. */
static int WAITS write_end(struct drive *drive, enum end end, const struct stored_key *key,
                           struct stored_key *found)
{
    if (!key_place_is_quiet(drive))
        return -EAGAIN;
    int err = 0;
    if (memcmp(found, key, BLOCK_BYTES) != 0)
        err = drive_write(drive, offset_of(drive, end), BLOCK_BYTES, key);
    if (err || (err = drive_flush_anyway(drive)))
        return err;
    read_end(drive, end, found);
    return memcmp(found, key, BLOCK_BYTES) != 0 ? -EIO : 0;
}

static uint64_t worth(const struct stored_key *found, const struct stored_key *current)
{
    return !memcmp(found, current, BLOCK_BYTES) ? UINT64_MAX
           : key_place_is_sealed(found)         ? found->generation
                                                : 0;
}

static enum end lesser_end(const struct stored_key ends[2], const struct stored_key *current)
{
    return worth(&ends[NEAR], current) < worth(&ends[FAR], current) ? NEAR : FAR;
}

int WAITS key_place_write(struct drive *drive, const struct stored_key *key)
{
    AUTO_FREE struct stored_key *ends = alloc_blocks(2);
    key_place_read(drive, ends);
    enum end first = lesser_end(ends, key), second = !first;
    return write_end(drive, first, key, &ends[first])
               ?: write_end(drive, second, key, &ends[second]);
}

int WAITS key_place_offer(struct drive *drive, const struct stored_key *current,
                          const struct stored_key *next)
{
    AUTO_FREE struct stored_key *ends = alloc_blocks(2);
    key_place_read(drive, ends);
    enum end end = lesser_end(ends, current);
    return write_end(drive, end, next, &ends[end]);
}

static struct stored_key *new_zeros(void)
{
    return memset(alloc_blocks(1), 0, BLOCK_BYTES);
}

int WAITS key_place_vacate_far(struct drive *drive, const struct stored_key *key)
{
    AUTO_FREE struct stored_key *ends = alloc_blocks(2), *zeros = new_zeros();
    key_place_read(drive, ends);
    return write_end(drive, NEAR, key, &ends[NEAR]) ?: write_end(drive, FAR, zeros, &ends[FAR]);
}

int WAITS key_place_erase(struct drive *drive)
{
    AUTO_FREE struct stored_key *ends = alloc_blocks(2), *zeros = new_zeros();
    key_place_read(drive, ends);
    int near = write_end(drive, NEAR, zeros, &ends[NEAR]);
    return write_end(drive, FAR, zeros, &ends[FAR]) ?: near;
}

bool WAITS key_place_is_blank(struct device *device, uint64_t size_bytes)
{
    AUTO_FREE struct stored_key *found = alloc_blocks(1), *zeros = new_zeros();
    for (enum end end = NEAR; end <= FAR; end++) {
        uint64_t offset = offset_at(size_bytes, end);
        if (offset >= round_down(device->size_bytes, BLOCK_BYTES))
            continue;
        if (device_read(device, offset, BLOCK_BYTES, found) ||
            memcmp(found, zeros, BLOCK_BYTES) != 0)
            return false;
    }
    return true;
}
