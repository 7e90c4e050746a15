/* What each command means: whether it is valid, and what the LUN is asked for it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "export/nbd/connection.h"

static const struct meaning {
    const char *name;
    enum request_operation operation;
    uint16_t flags; /* Besides FUA, which every command must accept. */
    bool changes_data;
    uint8_t past_the_end;
} meanings[] = {
    [NBD_CMD_READ] = { "read", REQUEST_READ, 0, false, NBD_EINVAL },
    [NBD_CMD_WRITE] = { "write", REQUEST_WRITE, 0, true, NBD_ENOSPC },
    [NBD_CMD_FLUSH] = { "flush", REQUEST_FLUSH },
    [NBD_CMD_TRIM] = { "trim", REQUEST_ZERO, 0, true, NBD_EINVAL },
    [NBD_CMD_CACHE] = { "cache", REQUEST_PREFETCH, 0, false, NBD_EINVAL },
    /* Zeroing only changes the map, so it is always fast. */
    [NBD_CMD_WRITE_ZEROES] = { "write-zeroes", REQUEST_ZERO,
                               NBD_CMD_FLAG_NO_HOLE | NBD_CMD_FLAG_FAST_ZERO, true, NBD_ENOSPC },
    [NBD_CMD_BLOCK_STATUS] = { "block-status", REQUEST_EXTENTS, NBD_CMD_FLAG_REQ_ONE, false,
                               NBD_EINVAL },
};

static uint8_t refuse(struct nbd_connection *connection, const struct nbd_command *command,
                      uint8_t error, const char *reason)
{
    nbd_complain(connection, "refused a %s request of %u bytes at %" PRIu64 ", because %s.",
                 meanings[command->type].name, command->length, command->offset, reason);
    return error;
}

uint8_t nbd_command_check(struct nbd_connection *connection, const struct nbd_command *command)
{
    if (command->type >= ARRAY_COUNT(meanings)) {
        nbd_complain(connection, "refused a request of the unknown type %u.", command->type);
        return NBD_EINVAL;
    }
    const struct meaning *meaning = &meanings[command->type];
    const struct nbd_terms *terms = &connection->entry->terms;
    uint64_t size = terms->export.size_bytes;
    bool has_data = command->type == NBD_CMD_READ || command->type == NBD_CMD_WRITE;

    if (command->flags & ~(meaning->flags | NBD_CMD_FLAG_FUA))
        return refuse(connection, command, NBD_EINVAL, "it has a flag that does not apply");
    if (command->type == NBD_CMD_FLUSH)
        return command->offset || command->length
                   ? refuse(connection, command, NBD_EINVAL, "a flush takes no range")
                   : 0;
    if (meaning->changes_data && terms->export.read_only)
        return refuse(connection, command, NBD_EPERM, "the export is read-only");
    if (command->type == NBD_CMD_BLOCK_STATUS && !terms->base_allocation && !terms->base_count)
        return refuse(connection, command, NBD_EINVAL, "no meta context was negotiated");
    if (has_data && command->length > NBD_MAX_PAYLOAD_BYTES)
        return refuse(connection, command, terms->structured_replies ? NBD_EOVERFLOW : NBD_EINVAL,
                      "the limit is 32 MiB");
    if (command->offset > size || command->length > size - command->offset)
        return refuse(connection, command, meaning->past_the_end, "it goes past the end");
    if (!command->length || (command->offset | command->length) % SECTOR_BYTES)
        return refuse(connection, command, NBD_EINVAL, "it is not whole 512-byte sectors");
    return 0;
}

/* A piece while it is at the LUN. */
struct task {
    struct lun_request lun_request;
    struct nbd_connection *connection;
    struct nbd_piece *piece;
};

/* Rewrites the extents where they lie, in the wire's shorter form. Returns their length. */
static size_t encode_extents(const struct request *request)
{
    static_assert(sizeof(struct nbd_wire_extent) <= sizeof(struct volume_extent), "done in place");
    char *encoded = (char *)request->extents;
    uint64_t left = request->length;
    for (size_t i = 0; i < request->extent_count && left; i++) {
        struct volume_extent extent = request->extents[i];
        uint32_t length = MIN(extent.length, left);
        uint32_t state = request->base
                             ? extent.changed * NBD_STATE_CHANGED
                             : extent.hole * NBD_STATE_HOLE | extent.zero * NBD_STATE_ZERO;
        encoded = mempcpy(encoded, &(struct nbd_wire_extent){ htobe32(length), htobe32(state) },
                          sizeof(struct nbd_wire_extent));
        left -= length;
    }
    return encoded - (char *)request->extents;
}

static void task_done(struct lun_request *lun_request, int result)
{
    AUTO_FREE struct task *task = CONTAINER_OF(lun_request, struct task, lun_request);
    struct nbd_connection *connection = task->connection;
    struct nbd_piece *piece = task->piece;
    struct nbd_command *command = &connection->ledger.commands[piece->command];
    connection->running--;
    nbd_wake(connection);

    /* An error would fail the request for good. The pool's next owner runs it again, or after a
     * disconnect the client sends it again. */
    bool cut_short = result == -ESHUTDOWN || result == -ECANCELED;
    if (cut_short && connection->phase != NBD_PAUSING)
        nbd_abandon(connection);
    if (cut_short || connection->phase == NBD_ABANDONED)
        return;

    if (result && !command->error)
        command->error = result == -ENOSPC ? NBD_ENOSPC : NBD_EIO;
    else if (!result && command->type == NBD_CMD_READ)
        piece->data_bytes = piece->length;
    else if (!result && command->type == NBD_CMD_BLOCK_STATUS)
        piece->data_bytes = encode_extents(&lun_request->request);
    nbd_reply(connection, piece);
}

static struct request make_request(const struct nbd_command *command, const struct nbd_piece *piece,
                                   void *buffer)
{
    const struct meaning *meaning = &meanings[command->type];
    struct request request = { .operation = meaning->operation,
                               .offset = command->offset + piece->start,
                               .length = piece->length,
                               .preceding_bytes = piece->start };
    if (meaning->changes_data && command->flags & NBD_CMD_FLAG_FUA)
        request.flags |= REQUEST_FUA;
    if (command->flags & NBD_CMD_FLAG_NO_HOLE)
        request.flags |= REQUEST_NO_HOLE;

    if (request.operation == REQUEST_READ || request.operation == REQUEST_WRITE) {
        request.data = buffer;
    } else if (request.operation == REQUEST_EXTENTS) {
        request.extents = buffer;
        request.extent_count = command->flags & NBD_CMD_FLAG_REQ_ONE
                                   ? 1
                                   : NBD_OWN_PIECE_BYTES / sizeof(struct volume_extent);
    }
    return request;
}

void nbd_piece_run(struct nbd_connection *connection, struct nbd_piece *piece)
{
    const struct nbd_command *command = &connection->ledger.commands[piece->command];
    if (command->error) {
        nbd_reply(connection, piece);
        return;
    }

    struct task *task = alloc_resize(NULL, 1, sizeof *task);
    *task = (struct task){
        .lun_request.request = make_request(command, piece, nbd_piece_buffer(connection, piece)),
        .lun_request.done = task_done,
        .connection = connection,
        .piece = piece,
    };
    if (piece->context_id >= NBD_FIRST_BASE_CONTEXT_ID)
        task->lun_request.request.base =
            lun_record(connection->bases[piece->context_id - NBD_FIRST_BASE_CONTEXT_ID].user.lun);
    connection->running++;
    lun_submit(&connection->user, &task->lun_request);
}
