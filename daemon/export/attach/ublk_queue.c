/* The kernel holds one command of ours for each tag, and completes it to hand over a request:
 *
 *     FETCH --> request --+-----------------------+--> LUN --> COMMIT_AND_FETCH --> request ...
 *                         +--> NEED_GET_DATA -----+
 *                              (a write's data)
 *
 * Asking for a write's data separately lets a request borrow its buffer, so that memory does not
 * grow with the number of devices and tags. */
#include "export/attach/ublk_queue.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/alloc.h"
#include "runtime/log.h"
#include "runtime/ring.h"
#include "runtime/sync.h"
#include "runtime/worker.h"

struct slot {
    struct ring_operation operation;
    struct ublk_queue *queue;
    struct fiber *waiter; /* Takes the next completion, which otherwise starts a new fiber. */
    int result;
};

struct ublk_queue {
    struct attach_context *context;
    struct lun_user user;
    struct ublksrv_ctrl_dev_info info;
    int fd;
    const struct ublksrv_io_desc *descriptors; /* By tag. The kernel writes them. */

    bool stopping;
    int failure; /* Why the first tag ended. */
    unsigned live_tags, commands_held;
    struct condition ending;
    struct latch requests, running;

    size_t borrowed_bytes;
    struct mutex buffer_line;
    struct condition buffer_returned;

    struct ublk_queue *next_abandoned;
    struct slot slots[];
};

static void send_command(struct slot *slot, unsigned number, int result, void *data)
{
    struct ublk_queue *queue = slot->queue;
    struct ublksrv_io_cmd command = { .tag = slot - queue->slots,
                                      .result = result,
                                      .addr = (uintptr_t)data };
    ublk_prepare_command(ring_entry(&slot->operation), queue->fd, queue->info.flags, number,
                         &command);
    queue->commands_held++;
}

/* A command that succeeds completes only with the next request. But the kernel acts on entries in
 * order, so once a later one has completed, it has done with those before. */
static void WAITS await_commands_taken(void)
{
    struct io_uring_sqe *entry = ring_entry(NULL);
    io_uring_prep_nop(entry);
    ring_await(entry, NEVER);
}

/* A device that its QoS holds back keeps to its share, and one share is left for a newcomer. */
static void *WAITS borrow_buffer(struct ublk_queue *queue, size_t bytes)
{
    struct attach_context *context = queue->context;
    size_t footprint = buffer_footprint(bytes);
    WITH_MUTEX(&queue->buffer_line);
    while (queue->borrowed_bytes &&
           queue->borrowed_bytes + footprint > context->ublk_bytes / (context->ublk_count + 1))
        condition_wait(&queue->buffer_returned);
    queue->borrowed_bytes += footprint;
    return buffer_acquire(context->ublk_buffers, bytes);
}

static void return_buffer(struct ublk_queue *queue, void *buffer, size_t bytes)
{
    buffer_release(queue->context->ublk_buffers, buffer);
    queue->borrowed_bytes -= buffer_footprint(bytes);
    condition_signal(&queue->buffer_returned);
}

static int decode(const struct ublksrv_io_desc *descriptor, uint64_t volume_bytes,
                  struct request *request)
{
    switch (ublksrv_get_op(descriptor)) {
    case UBLK_IO_OP_FLUSH:
        request->operation = REQUEST_FLUSH;
        return 0;
    case UBLK_IO_OP_READ:
        request->operation = REQUEST_READ;
        break;
    case UBLK_IO_OP_WRITE:
        request->operation = REQUEST_WRITE;
        break;
    case UBLK_IO_OP_DISCARD:
        request->operation = REQUEST_ZERO;
        break;
    case UBLK_IO_OP_WRITE_ZEROES:
        request->operation = REQUEST_ZERO;
        request->flags |= descriptor->op_flags & UBLK_IO_F_NOUNMAP ? REQUEST_NO_HOLE : 0;
        break;
    default:
        return -EOPNOTSUPP;
    }
    request->flags |= descriptor->op_flags & UBLK_IO_F_FUA ? REQUEST_FUA : 0;
    request->offset = descriptor->start_sector * SECTOR_BYTES;
    request->length = (uint64_t)descriptor->nr_sectors * SECTOR_BYTES;
    /* The volume may have been shrunk elsewhere while the device was paused. */
    return request->length && request->offset + request->length <= volume_bytes ? 0 : -EIO;
}

static int WAITS execute(struct ublk_queue *queue, const struct ublksrv_io_desc *descriptor,
                         void *data)
{
    if (queue->stopping)
        return -ESHUTDOWN;
    struct request request = { .data = data };
    int err = decode(descriptor, lun_record(queue->user.lun)->settings.size_bytes, &request);
    return err ? err : attach_execute(&queue->user, &request);
}

/* False if the kernel has taken the request back. The slot may then hold another. */
static bool WAITS receive_data(struct slot *slot, const struct ublksrv_io_desc *descriptor,
                               void *data)
{
    if (slot->queue->stopping)
        return false;
    slot->waiter = fiber_self();
    send_command(slot, UBLK_IO_NEED_GET_DATA, 0, data);
    fiber_park();
    return slot->result == UBLK_IO_RES_OK && ublksrv_get_op(descriptor) == UBLK_IO_OP_WRITE;
}

static void WAITS answer(struct slot *slot, const struct ublksrv_io_desc *descriptor, void *data)
{
    bool is_read = ublksrv_get_op(descriptor) == UBLK_IO_OP_READ;
    int err = execute(slot->queue, descriptor, data);
    if (err == -ESHUTDOWN || (err && slot->queue->stopping))
        return; /* The kernel sends it again, to the next server. */

    int done_bytes = data ? descriptor->nr_sectors * SECTOR_BYTES : 0;
    send_command(slot, UBLK_IO_COMMIT_AND_FETCH_REQ, err ? err : done_bytes, data);
    if (is_read)
        await_commands_taken();
}

static void dispatch(struct slot *slot);

static void WAITS serve_request(void *argument)
{
    struct slot *slot = argument;
    struct ublk_queue *queue = slot->queue;
    const struct ublksrv_io_desc *descriptor = &queue->descriptors[slot - queue->slots];
    unsigned operation = ublksrv_get_op(descriptor);
    if (operation != UBLK_IO_OP_READ && operation != UBLK_IO_OP_WRITE) {
        answer(slot, descriptor, NULL);
        return;
    }

    size_t bytes = (size_t)descriptor->nr_sectors * SECTOR_BYTES;
    void *data = borrow_buffer(queue, bytes);
    if (operation == UBLK_IO_OP_READ || receive_data(slot, descriptor, data))
        answer(slot, descriptor, data);
    else
        dispatch(slot);
    return_buffer(queue, data, bytes);
}

static void dispatch(struct slot *slot)
{
    struct ublk_queue *queue = slot->queue;
    if (queue->stopping)
        return;
    if (slot->result >= 0) {
        latch_spawn(&queue->requests, serve_request, slot);
        return;
    }
    if (!queue->failure && slot->result != UBLK_IO_RES_ABORT)
        log_error("The kernel refused a command for %s: %s.", queue->user.description,
                  strerror(-slot->result));
    queue->failure = queue->failure ? queue->failure : slot->result;
    queue->live_tags--;
    condition_signal(&queue->ending);
}

static void finish_command(struct ring_operation *operation, int result)
{
    struct slot *slot = CONTAINER_OF(operation, struct slot, operation);
    slot->queue->commands_held--;
    slot->result = result;
    if (slot->waiter)
        fiber_wake(slot->waiter);
    else
        dispatch(slot);
    slot->waiter = NULL;
}

static void stop(struct lun_user *user)
{
    struct ublk_queue *queue = CONTAINER_OF(user, struct ublk_queue, user);
    queue->stopping = true;
    condition_signal(&queue->ending);
}

/* Its presence says that the device need not reconnect; attach_grow does the work. */
static void note_resize(struct lun_user *user)
{
}

/* Lets go of the device as soon as the kernel does, since deleting it may wait for that. */
static void WAITS run_queue(void *argument)
{
    struct ublk_queue *queue = argument;
    while (!queue->stopping && queue->live_tags)
        condition_wait(&queue->ending);
    queue->stopping = true;
    lun_cancel(&queue->user);
    latch_wait(&queue->requests);
    await_commands_taken();

    ublk_unmap_descriptors(&queue->info, queue->descriptors);
    close(queue->fd);
    queue->context->ublk_count--;
    lun_leave(&queue->user);
}

/* Writeback must not have to find memory for these, so they are resident from the start. */
static int create_buffers(void *argument)
{
    struct attach_context *context = argument;
    struct buffer_pool *pool = buffer_pool_create(context->ublk_bytes);
    size_t count = divide_up(context->ublk_bytes, BUFFER_MAX_BYTES);
    AUTO_FREE void **pieces = NEW_ARRAY(void *, count);
    for (size_t i = 0; i < count; i++) {
        pieces[i] = buffer_try_acquire(pool, BUFFER_MAX_BYTES);
        if (mlock(pieces[i], BUFFER_MAX_BYTES))
            memset(pieces[i], 0, BUFFER_MAX_BYTES);
    }
    for (size_t i = 0; i < count; i++)
        buffer_release(pool, pieces[i]);
    context->ublk_buffers = pool;
    return 0;
}

void WAITS ublk_queue_prepare(struct attach_context *context)
{
    WITH_MUTEX(&context->ublk_preparing);
    if (!context->ublk_buffers)
        run_blocking(create_buffers, context);
}

static int map_and_join(struct ublk_queue *queue, struct lun *lun)
{
    int err = ublk_map_descriptors(queue->fd, &queue->info, &queue->descriptors);
    if (!err && (err = lun_join(lun, &queue->user)))
        ublk_unmap_descriptors(&queue->info, queue->descriptors);
    return err;
}

int WAITS ublk_queue_open(struct attach_context *context, struct lun *lun,
                          const struct ublksrv_ctrl_dev_info *info, struct ublk_queue **opened)
{
    int fd = ublk_open_queue(info);
    if (fd < 0)
        return fd;

    struct ublk_queue *queue =
        alloc_array(1, sizeof *queue + info->queue_depth * sizeof *queue->slots);
    queue->context = context;
    queue->fd = fd;
    queue->info = *info;
    queue->live_tags = info->queue_depth;
    queue->user.stop = stop;
    queue->user.initiator.kind = INITIATOR_DEVICE;
    queue->user.writes = !lun_is_read_only(lun);
    queue->user.resized = info->flags & UBLK_FEATURE_UPDATE_SIZE ? note_resize : NULL;
    snprintf(queue->user.description, sizeof queue->user.description, "/dev/ublkb%u", info->dev_id);
    int err = map_and_join(queue, lun);
    if (err) {
        close(fd);
        free(queue);
        return err;
    }

    context->ublk_count++;
    latch_spawn(&queue->running, run_queue, queue);
    /* Linux 6.12 never cancels the fetches of a server that died having sent only some. */
    ring_make_room(info->queue_depth);
    for (unsigned tag = 0; tag < info->queue_depth; tag++) {
        queue->slots[tag] = (struct slot){ .operation.done = finish_command, .queue = queue };
        send_command(&queue->slots[tag], UBLK_IO_FETCH_REQ, 0, NULL);
    }
    await_commands_taken();
    if ((err = queue->failure))
        ublk_queue_close(queue);
    else
        *opened = queue;
    return err;
}

static pthread_key_t abandoned_queues;

static void free_abandoned(void *first)
{
    for (struct ublk_queue *queue = first, *next; queue; queue = next) {
        next = queue->next_abandoned;
        free(queue);
    }
}

static void create_abandoned_key(void)
{
    if (pthread_key_create(&abandoned_queues, free_abandoned))
        abort();
}

/* A fetch cannot be cancelled, and may complete for as long as the ring lasts. */
static void free_when_thread_ends(struct ublk_queue *queue)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_abandoned_key);
    queue->next_abandoned = pthread_getspecific(abandoned_queues);
    pthread_setspecific(abandoned_queues, queue);
}

void WAITS ublk_queue_close(struct ublk_queue *queue)
{
    stop(&queue->user);
    latch_wait(&queue->running);
    if (queue->commands_held)
        free_when_thread_ends(queue);
    else
        free(queue);
}
