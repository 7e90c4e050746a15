/* The two ends of a member. Each holds a label, which says whose drive it is and how large, and
 * a ring of roots, of which the newest says where everything else is. A root takes one slot, or in
 * a large pool several. For the notice, see lease.h, and for the key, key_place.h.
 *
 *     | label |  ...  | notice | key | slot 0 | slot 1 |  ...  | slot 23 |
 *     0                           256 KiB                              1 MiB
 */
#pragma once

#include "drive/key_place.h"

enum { FORMAT_VERSION = 1 };
#define ROOT_MAX_BYTES (192 * KIB)

struct drive_label {
    uint8_t magic[8];
    le64 checksum; /* Of the rest of the block. */
    le32 version;
    le32 drive_id;
    le64 features_required; /* Refuse the drive if any bit is unknown. */
    le64 pool_id[2];
    le64 drive_tag;
    le64 size_bytes;
    le32 role; /* A spare is labelled as a data drive. */
    uint8_t unused[4028];
};
static_assert(sizeof(struct drive_label) == BLOCK_BYTES, "a label fills one block");

/* What this layer knows of a root. The pool's part follows it. */
struct root_head {
    uint8_t magic[8];
    le64 checksum; /* Of the rest of its `length`. */
    le64 pool_id[2];
    le64 length; /* Whole blocks. */
    le64 epoch, generation;
    le64 promised_epoch; /* No later owner may take an epoch up to this one. */
};
static_assert(sizeof(struct root_head) == 64, "the format fixes a root's head");

/* Where the far end begins on a drive of this size. Extents stop there. */
static inline uint64_t label_far_offset(uint64_t size_bytes)
{
    return round_down(size_bytes, MIB) - DRIVE_RESERVED_BYTES;
}

/* Whether this block is a label, of any version. */
bool label_is_in(const void *block);

/*   -ENOENT           neither end has a label
 *   -EPROTONOSUPPORT  its format is newer than this program; `label->version` says which
 *   others            the device cannot be read */
int WAITS label_read(struct device *device, struct drive_label *label);

/* True if the first label is gone, or the zeros that follow it are. Either is damage, or else the
 * work of a program that has formatted the drive and left its far end as it was. */
bool WAITS label_start_is_overwritten(struct device *device);

/* Wipes both ends, with whatever another program left there, then writes `root` and the labels. */
int WAITS label_format(struct drive *drive, const uint64_t pool_id[2], struct root_head *root);

/* For a drive that has grown: makes a new far end, and then has the near label point to it. The old
 * far end stays good until the caller has recorded the size. Until then neither has a key, which
 * would otherwise be left at the one that is given up. */
int WAITS label_extend(struct drive *drive, const struct root_head *root, uint64_t size_bytes);

struct label_findings {
    unsigned wrong_labels, wrong_roots; /* Of its two ends. */
};

/* Checks that both ends have the label and `root`. A wrong key counts as a wrong label, unless it
 * is known to be due. */
struct label_findings WAITS label_verify(struct drive *drive, const struct root_head *root);
/* Writes `root` again, and the label and key at each end where it is wrong. */
int WAITS label_repair(struct drive *drive, const struct root_head *root);

/* Erases the keys of the set's online drives, and leaves `key_due` on where that fails. */
int WAITS label_erase_keys(struct drive_set *set);
/* Erases their labels, as far as that can be done. Only a label leads to a key, so where
 * `key_due` is on, the key has to go first. */
int WAITS label_erase_all(struct drive_set *set);

/* Gives the device's newest root, to be freed whatever the result, or NULL. It fails if the device
 * goes meanwhile: what was found until then would make it pass for an old image of itself. */
int WAITS root_read_newest(struct device *device, const struct drive_label *label,
                           struct root_head **newest, struct root_place *place);

bool root_is_newer(const struct root_head *root, const struct root_head *than);

/* Sets the magic and the checksum. The root is aligned to a block. */
void root_seal(struct root_head *root);

/* See late_writes.h. */
bool root_write_would_wait(const struct drive *drive, const struct root_head *root);

/* Writes a sealed root at both ends, never over the drive's newest. It is not flushed. */
int WAITS root_write(struct drive *drive, const struct root_head *root);
