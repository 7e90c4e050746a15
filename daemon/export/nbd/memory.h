/* The memory that a pool's connections share, and who may have how much of it.
 *
 * A loan is granted only while the connection's loans and its volume's, added together, are less
 * than what stays free. So one volume never holds more than half, one connection never more than a
 * third, and each client that stalls leaves a part of the rest to the next. Nothing waits here: a
 * connection that is refused waits for its own loans, or falls back on a small piece of its own.
 *
 * Enough clients would still leave nothing, so the last part is only for volumes with a minimum.
 */
#pragma once

#include "export/lun.h"

struct nbd_memory {
    struct buffer_pool *buffers;
    char *origin;
    size_t free_bytes, protected_bytes;
    size_t piece_overhead_bytes; /* What a piece is charged besides its buffer. */
    struct list volumes;
};

/* A connection's standing. */
struct nbd_account {
    struct nbd_memory *memory;
    struct nbd_volume_account *volume;
    size_t held_bytes;
};

/* Plain data. A zeroed loan holds nothing. */
struct nbd_loan {
    uint32_t cost_bytes;
    uint32_t block; /* Where its buffer lies, counting from 1; 0 if it has none. */
};

void nbd_memory_init(struct nbd_memory *memory, size_t bytes);
void nbd_memory_destroy(struct nbd_memory *memory);

void nbd_account_open(struct nbd_account *account, struct nbd_memory *memory,
                      const struct lun *lun);
/* Every loan has been repaid. */
void nbd_account_close(struct nbd_account *account);

/* Borrows a buffer of `bytes`, which may be 0, and is charged `overhead_bytes` besides. */
bool nbd_borrow(struct nbd_account *account, size_t bytes, size_t overhead_bytes,
                struct nbd_loan *loan);
/* Leaves the loan zeroed. */
void nbd_repay(struct nbd_account *account, struct nbd_loan *loan);

/* The loan's buffer, or `otherwise` if it has none. */
void *nbd_loan_buffer(const struct nbd_account *account, struct nbd_loan loan, void *otherwise);
