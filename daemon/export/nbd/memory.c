#include "export/nbd/memory.h"

#include <fcntl.h>
#include <stdlib.h>

#include "common/alloc.h"

enum {
    /* What a running piece takes besides its buffer, most of it the stack of its fiber. */
    PIECE_OVERHEAD_BYTES = 12 * 1024,
    /* A stack is two of the 65,530 mappings that Linux allows a process. So with much memory,
     * pieces are charged more than they take. */
    MAX_BORROWING_PIECES = 4096,
    PROTECTED_FRACTION = 8,
};

struct nbd_volume_account {
    struct link link;
    const struct lun *lun;
    size_t held_bytes, connection_count;
};

void WAITS nbd_memory_open(struct nbd_memory *memory, struct locker *locker, struct locker_key key,
                           size_t bytes)
{
    struct shared_memory shared = locker_map(locker, key, round_up(bytes, BUFFER_MAX_BYTES));
    bytes = MIN(bytes, shared.bytes);
    *memory = (struct nbd_memory){
        .shared = shared,
        .fd = locker_get(locker, key),
        .buffers = buffer_pool_create_on(shared.data, shared.bytes),
        .free_bytes = bytes,
        .protected_bytes = bytes / PROTECTED_FRACTION,
        .piece_overhead_bytes = MAX(PIECE_OVERHEAD_BYTES, bytes / MAX_BORROWING_PIECES),
    };
}

void nbd_memory_close(struct nbd_memory *memory)
{
    assert(list_is_empty(&memory->volumes));
    buffer_pool_destroy(memory->buffers);
    shared_memory_unmap(&memory->shared);
}

void nbd_renew_pages(int fd, size_t offset, size_t bytes)
{
    while (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes))
        if (errno != EINTR)
            abort();
}

static void renew_buffer(void *argument, void *buffer, size_t bytes)
{
    const struct nbd_memory *memory = argument;
    nbd_renew_pages(memory->fd, (char *)buffer - (char *)memory->shared.data, bytes);
}

void nbd_memory_renew(struct nbd_memory *memory)
{
    buffer_pool_visit_free(memory->buffers, renew_buffer, memory);
}

static struct nbd_volume_account *volume_account(struct nbd_memory *memory, const struct lun *lun)
{
    list_for_each(volume, &memory->volumes, struct nbd_volume_account, link)
        if (volume->lun == lun)
            return volume;

    struct nbd_volume_account *volume = NEW(struct nbd_volume_account);
    volume->lun = lun;
    list_append(&memory->volumes, &volume->link);
    return volume;
}

void nbd_account_open(struct nbd_account *account, struct nbd_memory *memory, const struct lun *lun)
{
    *account = (struct nbd_account){ .memory = memory, .volume = volume_account(memory, lun) };
    account->volume->connection_count++;
}

void nbd_account_close(struct nbd_account *account)
{
    nbd_account_settle(account);
    assert(!account->held_bytes);
    if (--account->volume->connection_count)
        return;
    list_remove(&account->memory->volumes, &account->volume->link);
    free(account->volume);
}

static void charge(struct nbd_account *account, ssize_t bytes)
{
    account->held_bytes += bytes;
    account->volume->held_bytes += bytes;
    account->memory->free_bytes -= bytes;
}

bool nbd_borrow(struct nbd_account *account, size_t bytes, size_t overhead_bytes,
                struct nbd_loan *loan)
{
    assert(!account->returned_count);
    struct nbd_memory *memory = account->memory;
    size_t buffer_bytes = bytes ? buffer_footprint(bytes) : 0;
    size_t cost = overhead_bytes + buffer_bytes;
    size_t connection_bytes = account->held_bytes + cost;
    size_t volume_bytes = account->volume->held_bytes + cost;
    size_t withheld_bytes =
        lun_record(account->volume->lun)->settings.limits.min_iops ? 0 : memory->protected_bytes;
    ssize_t left_bytes = memory->free_bytes - (ssize_t)(cost + withheld_bytes);
    if ((ssize_t)(connection_bytes + volume_bytes) > left_bytes)
        return false;

    uint32_t block = 0;
    if (bytes) {
        char *buffer = buffer_try_acquire(memory->buffers, bytes);
        if (!buffer)
            return false;
        block = 1 + (buffer - (char *)memory->shared.data) / BLOCK_BYTES;
    }
    charge(account, cost);
    *loan = (struct nbd_loan){ .cost_bytes = cost, .block = block, .buffer_bytes = buffer_bytes };
    return true;
}

void nbd_account_resume(struct nbd_account *account, struct nbd_loan loan, bool keep_contents)
{
    charge(account, loan.cost_bytes);
    void *buffer = nbd_loan_buffer(account, loan, NULL);
    if (buffer)
        buffer_acquire_at(account->memory->buffers, buffer, loan.buffer_bytes);
    if (buffer && !keep_contents)
        renew_buffer(account->memory, buffer, loan.buffer_bytes);
}

void nbd_return(struct nbd_account *account, struct nbd_loan *loan)
{
    if (!loan->cost_bytes)
        return;
    assert(account->returned_count < NBD_MAX_LOANS);
    account->returned[account->returned_count++] = *loan;
    *loan = (struct nbd_loan){};
}

void nbd_account_settle(struct nbd_account *account)
{
    while (account->returned_count) {
        struct nbd_loan loan = account->returned[--account->returned_count];
        if (loan.block)
            buffer_release(account->memory->buffers, nbd_loan_buffer(account, loan, NULL));
        charge(account, -(ssize_t)loan.cost_bytes);
    }
}

void *nbd_loan_buffer(const struct nbd_account *account, struct nbd_loan loan, void *otherwise)
{
    char *origin = account->memory->shared.data;
    return loan.block ? origin + (size_t)(loan.block - 1) * BLOCK_BYTES : otherwise;
}
