#include "export/nbd/memory.h"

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

void nbd_memory_init(struct nbd_memory *memory, size_t bytes)
{
    *memory = (struct nbd_memory){
        .buffers = buffer_pool_create(bytes),
        .free_bytes = bytes,
        .protected_bytes = bytes / PROTECTED_FRACTION,
        .piece_overhead_bytes = MAX(PIECE_OVERHEAD_BYTES, bytes / MAX_BORROWING_PIECES),
    };
    /* An empty pool lends its lowest address. */
    memory->origin = buffer_try_acquire(memory->buffers, BLOCK_BYTES);
    buffer_release(memory->buffers, memory->origin);
}

void nbd_memory_destroy(struct nbd_memory *memory)
{
    assert(list_is_empty(&memory->volumes));
    buffer_pool_destroy(memory->buffers);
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
    assert(!account->held_bytes);
    if (--account->volume->connection_count)
        return;
    list_remove(&account->memory->volumes, &account->volume->link);
    free(account->volume);
}

bool nbd_borrow(struct nbd_account *account, size_t bytes, size_t overhead_bytes,
                struct nbd_loan *loan)
{
    struct nbd_memory *memory = account->memory;
    size_t cost = overhead_bytes + (bytes ? buffer_footprint(bytes) : 0);
    size_t connection_bytes = account->held_bytes + cost;
    size_t volume_bytes = account->volume->held_bytes + cost;
    size_t withheld_bytes =
        lun_record(account->volume->lun)->settings.limits.min_iops ? 0 : memory->protected_bytes;
    if (connection_bytes + volume_bytes + cost + withheld_bytes > memory->free_bytes)
        return false;

    uint32_t block = 0;
    if (bytes) {
        char *buffer = buffer_try_acquire(memory->buffers, bytes);
        if (!buffer)
            return false;
        assert(buffer >= memory->origin);
        block = 1 + (buffer - memory->origin) / BLOCK_BYTES;
    }
    account->held_bytes = connection_bytes;
    account->volume->held_bytes = volume_bytes;
    memory->free_bytes -= cost;
    *loan = (struct nbd_loan){ .cost_bytes = cost, .block = block };
    return true;
}

void nbd_repay(struct nbd_account *account, struct nbd_loan *loan)
{
    if (loan->block)
        buffer_release(account->memory->buffers, nbd_loan_buffer(account, *loan, NULL));
    account->held_bytes -= loan->cost_bytes;
    account->volume->held_bytes -= loan->cost_bytes;
    account->memory->free_bytes += loan->cost_bytes;
    *loan = (struct nbd_loan){};
}

void *nbd_loan_buffer(const struct nbd_account *account, struct nbd_loan loan, void *otherwise)
{
    return loan.block ? account->memory->origin + (size_t)(loan.block - 1) * BLOCK_BYTES
                      : otherwise;
}
