/* Reading many scattered blocks in few requests, by reading the gaps between them too. */
#pragma once

#include "drive/kept_blocks.h"
#include "raid/read.h"

/* For one fiber at a time. Ready when zeroed, but for the first three. */
struct gatherer {
    struct raid *raid;
    size_t buffer_bytes;
    bool urgent; /* See drive_io. */
    struct kept_blocks *buffer;
};

/* Must not wait. The block lasts until it returns. */
typedef void block_taker(void *context, struct block_read *read, const void *block);

/* Gives `take` the blocks that read right at the first try, and mends none. It uses only the
 * addresses and checksums of the reads. */
void WAITS gatherer_offer(struct gatherer *gatherer, struct block_read *reads, size_t count,
                          block_taker *take, void *context);

/* Has the outcome of raid_read. */
int WAITS gatherer_read(struct gatherer *gatherer, struct block_read *reads, size_t count);

void gatherer_free(struct gatherer *gatherer);
