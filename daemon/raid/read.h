/* Verified reads. A block that is wrong or absent is rebuilt from its row, and written back. */
#pragma once

#include "raid/raid.h"

struct block_read {
    uint64_t address; /* In a pinned segment. */
    uint64_t checksum;
    void *data; /* Aligned to a block. */
    /*   -EBADMSG  beyond repair with the drives that are online, and not just for the moment
     *   -EIO      the pool is broken, so this says nothing about the block */
    int result;
};

/* Neighbours on a drive that are neighbours in memory too become one request.
 * Returns the worst of the results. */
int WAITS raid_read(struct raid *raid, struct block_read *reads, size_t count);

/* Tells the right contents of a block from wrong ones. */
struct verifier {
    bool (*accepts)(const struct verifier *verifier, const void *block);
};

/* Takes a block with this checksum. */
struct checksum_verifier {
    struct verifier verifier;
    uint64_t checksum;
};

struct checksum_verifier verifier_of_checksum(uint64_t checksum);

/* Rebuilds a cell that did not verify as read. With a fill of 0, every fill is tried. With
 * `write_back`, it is put right on its drive too. Results are those of a block_read. */
int WAITS raid_reconstruct(struct raid *raid, struct cell cell, const struct verifier *verifier,
                           void *data, bool write_back);

/* Counts blocks that were wrong by the drive's fault, from `offset` on, and are right again. */
void raid_note_repair(struct raid *raid, const struct drive *drive, uint64_t offset,
                      unsigned count);

/* False if the column's drive is absent, or may have missed the segment's writes. */
bool raid_column_is_current(const struct raid *raid, const struct segment *segment,
                            unsigned column);

/* Any column of a mirror will do, so there it gives the least busy one. */
unsigned raid_column_to_read(const struct raid *raid, const struct segment *segment,
                             unsigned column);

/* Whether a wrong block in this column is the drive's fault. */
bool raid_column_is_to_blame(const struct raid *raid, const struct segment *segment,
                             unsigned column);

/* Lists the columns other than `cell`'s own that hold something of its row and can be read, the
 * best ones first. Returns how many. */
unsigned raid_list_sources(const struct raid *raid, struct cell cell, unsigned *sources);
