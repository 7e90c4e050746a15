/* The one block at each end of a member that holds an encrypted pool's key, wrapped. The place is
 * fixed and nothing else copies it, so that overwriting it really ends an old key.
 *
 * A write here is flushed and read back before the next begins, and goes first to the end that is
 * worth less. So a power cut never leaves a drive without a key. */
#pragma once

#include "drive/set.h"
#include "drive/stored.h"

#define KEY_OFFSET (252 * KIB)

struct wrapped_key {
    le32 cost_log2, block_size, parallelism; /* scrypt's N, r and p. */
    uint8_t salt[32];
    uint8_t bytes[72];
};

struct stored_key {
    uint8_t magic[8];
    le64 checksum; /* Of the rest of the block. */
    le64 pool_id[2];
    le64 generation; /* Rises with each change of the passphrase. */
    le32 tag;        /* By which a root names it. */
    struct wrapped_key wrapped;
    uint8_t unused[3936];
};
static_assert(sizeof(struct stored_key) == BLOCK_BYTES, "a key fills one block");

/* Sets the magic and the checksum. */
void key_place_seal(struct stored_key *key);
bool key_place_is_sealed(const struct stored_key *key);

/* For a device that is no drive yet: whether both ends can be read, and hold zeros. */
bool WAITS key_place_is_blank(struct device *device, uint64_t size_bytes);

/* Keys that are read or written here are aligned to a block. */

/* Reads both ends. One that cannot be read gives what is no key, and not zeros. */
void WAITS key_place_read(struct drive *drive, struct stored_key ends[2]);

/* Each of these is durable on 0.
 *   -EAGAIN  a late write could still land there: see late_writes.h
 *   -EIO     the drive did not keep it */

/* Makes both ends hold `key`. */
int WAITS key_place_write(struct drive *drive, const struct stored_key *key);
/* Puts `next` at one end, and leaves `current` at the other if it is there. */
int WAITS key_place_offer(struct drive *drive, const struct stored_key *current,
                          const struct stored_key *next);
/* For a drive whose far end is about to move: leaves `key` at the near end alone. */
int WAITS key_place_vacate_far(struct drive *drive, const struct stored_key *key);
/* Overwrites whatever either end holds. */
int WAITS key_place_erase(struct drive *drive);

/* False while a late write could still change either end. */
bool key_place_is_quiet(const struct drive *drive);
