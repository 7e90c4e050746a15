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
#include "peer/locker.h"

enum {
    NBD_MAX_PIECES = 128,               /* Of a connection: the queue depth of Linux's client. */
    NBD_MAX_LOANS = NBD_MAX_PIECES + 1, /* One more is for its inbox. */
};

struct nbd_memory {
    struct shared_memory shared;
    int fd;
    struct buffer_pool *buffers;
    ssize_t free_bytes; /* An owner with less memory than the last one may begin in debt. */
    size_t protected_bytes;
    size_t piece_overhead_bytes; /* What a piece is charged besides its buffer. */
    struct list volumes;
};

/* Plain data. A zeroed loan holds nothing. */
struct nbd_loan {
    uint32_t cost_bytes;
    uint32_t block;        /* Where its buffer lies, counting from 1; 0 if it has none. */
    uint32_t buffer_bytes; /* Its footprint. */
};

/* A connection's standing. */
struct nbd_account {
    struct nbd_memory *memory;
    struct nbd_volume_account *volume;
    size_t held_bytes;
    unsigned returned_count;
    struct nbd_loan returned[NBD_MAX_LOANS];
};

/* Memory that is in the locker already does not grow. */
void WAITS nbd_memory_open(struct nbd_memory *memory, struct locker *locker, struct locker_key key,
                           size_t bytes);
/* Leaves the locker and the buffers' contents as they are. */
void nbd_memory_close(struct nbd_memory *memory);
/* Gives new pages to all that is not lent. */
void nbd_memory_renew(struct nbd_memory *memory);

/* Takes pages out of a memfd. Whoever has them pinned keeps the old ones. */
void nbd_renew_pages(int fd, size_t offset, size_t bytes);

void nbd_account_open(struct nbd_account *account, struct nbd_memory *memory,
                      const struct lun *lun);
/* Every loan has been returned. */
void nbd_account_close(struct nbd_account *account);

/* Borrows a buffer of `bytes`, which may be 0, and is charged `overhead_bytes` besides. The account
 * has been settled. */
bool nbd_borrow(struct nbd_account *account, size_t bytes, size_t overhead_bytes,
                struct nbd_loan *loan);
/* Takes on a loan of the pool's last owner, before anything new is borrowed. Unless it is to
 * `keep_contents`, its buffer gets new pages. */
void nbd_account_resume(struct nbd_account *account, struct nbd_loan loan, bool keep_contents);

/* Leaves the loan zeroed. It is still charged, and its buffer untouched, until the account is
 * settled. */
void nbd_return(struct nbd_account *account, struct nbd_loan *loan);
void nbd_account_settle(struct nbd_account *account);

/* The loan's buffer, or `otherwise` if it has none. */
void *nbd_loan_buffer(const struct nbd_account *account, struct nbd_loan loan, void *otherwise);
