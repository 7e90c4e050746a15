/* A commit is a header block and the data that it describes, in one stripe. The cells go down each
 * column for a strip, then on to the next, so that neighbours in a volume are neighbours on a
 * drive. The header comes first, and says where the next commit starts; without parity, a copy of
 * it comes second. */
#pragma once

#include "raid/read.h"
#include "raid/stripe.h"

/* How a header starts. The rest of its block is the pool's. */
struct commit_head {
    le64 nonce;    /* The segment's. */
    le64 checksum; /* Of the rest of the block. */
    le32 row;
    le32 block_count; /* Of data. */
};

/* Two, where the header has a copy. */
unsigned commit_header_cells(const struct segment *segment);

bool commit_is_header(const struct segment *segment, uint32_t row, const void *block);

struct header_verifier {
    struct verifier verifier;
    const struct segment *segment;
    uint32_t row;
};

struct header_verifier verifier_of_header(const struct segment *segment, uint32_t row);

/* Where a commit's cell lies, its row counted from the commit's first. The header is cell 0. */
struct cell commit_place(const struct segment *segment, const struct commit_head *head,
                         unsigned index);

/* The most data that a commit at `row` can hold. With less than one block, the segment is full. */
unsigned commit_room(const struct segment *segment, uint32_t row);

/* The most data, up to `block_count`, that leaves no row partly empty; or else `block_count`. */
unsigned commit_trim_to_rows(const struct segment *segment, unsigned block_count);

uint32_t commit_end_row(const struct segment *segment, const struct commit_head *head);

/* The address of a commit's block of data. */
uint64_t commit_address(const struct segment *segment, const struct commit_head *head,
                        unsigned index);

/* Lays the stripe out for `head->block_count` blocks at `head->row`. */
void commit_begin(struct stripe *stripe, struct segment *segment, const struct commit_head *head);
void *commit_block(const struct stripe *stripe, const struct commit_head *head, unsigned index);

/* Seals the header, a whole block, and copies it into the stripe, which is then complete. */
void commit_seal(struct stripe *stripe, struct commit_head *head);

/* Reads the headers of pinned segments. Ready when zeroed, but for `raid`. */
struct header_reader {
    struct raid *raid;
    uint8_t *window; /* Rows of a first column, read ahead where commits are small. */
    uint64_t nonce;
    uint32_t first_row, row_count, last_row_asked;
};

/* Reads, rebuilding it if need be, the header at `row` into a block. Results are those of a
 * block_read: -EBADMSG may just mean that nothing has been written there. */
int WAITS header_read(struct header_reader *reader, const struct segment *segment, uint32_t row,
                      struct commit_head *head);

/* The second half of that, for a first cell that has turned out wrong. */
int WAITS header_rebuild(struct raid *raid, const struct segment *segment, uint32_t row,
                         struct commit_head *head, bool write_back);

/* Finds the first header from `row` on, looking as far as a few of the largest commits reach.
 * It stands in for absent drives, but not for rot. False if there is none. */
bool WAITS header_find(struct header_reader *reader, const struct segment *segment, uint32_t row,
                       struct commit_head *head);

void header_reader_free(struct header_reader *reader);
