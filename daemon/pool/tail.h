/* The headers of the commits that have been answered but not flushed.
 *
 * When drives lose their power and the hosts do not, recovery may find such commits torn or gone.
 * With these it knows which blocks they wrote, and records those as lost: otherwise the hosts would
 * read older data. The tail is in memory that outlives its owner, who may be killed at any time. */
#pragma once

#include "pool/header.h"

enum { TAIL_RING_BYTES = 2 * MIB };

/* Ready when zeroed. */
struct tail {
    uint64_t log_tag;    /* It counts only while the root has the same. */
    uint64_t start, end; /* In the endless stream of headers, each cut after its last record. */
    uint8_t ring[TAIL_RING_BYTES];
};

/* Each of these takes NULL for a tail too. */

void tail_begin(struct tail *tail, uint64_t log_tag);

/* The log keeps it from filling up. */
void tail_append(struct tail *tail, const struct header *header);
uint64_t tail_bytes(const struct tail *tail);

/* What has been appended so far is flushed once tail_forget has been given this. */
uint64_t tail_mark(const struct tail *tail);
void tail_forget(struct tail *tail, uint64_t mark);

/* Looks from `*position` on, which starts at 0, for sequences that never fall. */
bool tail_find(const struct tail *tail, uint64_t *position, uint64_t sequence,
               struct header *header);

/* Gives the headers one by one, from a `*position` of 0. */
bool tail_next(const struct tail *tail, uint64_t *position, struct header *header);
