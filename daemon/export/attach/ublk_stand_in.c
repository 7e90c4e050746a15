#include "export/attach/ublk_stand_in.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"
#include "export/attach/apart.h"
#include "runtime/ring.h"
#include "runtime/sync.h"

/* A partition table is read a page at a time. Any other request waits for the controller. */
#define MAX_READ_BYTES (64 * KIB)

/* The stand-in's side. Its exit releases all of this. */

struct stand_in {
    const struct ublksrv_ctrl_dev_info *info;
    int fd;
    const struct ublksrv_io_desc *descriptors;
    struct io_uring uring;
    char data[MAX_READ_BYTES];
};

static int open_stand_in(struct stand_in *stand_in)
{
    if ((stand_in->fd = ublk_open_queue(stand_in->info)) < 0)
        return stand_in->fd;
    struct io_uring_params parameters = { .flags = IORING_SETUP_SUBMIT_ALL };
    return io_uring_queue_init_params(stand_in->info->queue_depth, &stand_in->uring, &parameters);
}

static void queue_command(struct stand_in *stand_in, unsigned number, struct ublksrv_io_cmd command)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&stand_in->uring);
    ublk_prepare_command(entry, stand_in->fd, stand_in->info->flags, number, &command);
    io_uring_sqe_set_data64(entry, command.tag);
}

static int fetch_all(struct stand_in *stand_in)
{
    for (unsigned tag = 0; tag < stand_in->info->queue_depth; tag++)
        queue_command(stand_in, UBLK_IO_FETCH_REQ, (struct ublksrv_io_cmd){ .tag = tag });
    return MIN(io_uring_submit(&stand_in->uring), 0);
}

static void relay(struct stand_in *stand_in, unsigned tag)
{
    const struct ublksrv_io_desc *descriptor = &stand_in->descriptors[tag];
    ssize_t bytes = (ssize_t)descriptor->nr_sectors * SECTOR_BYTES;
    if (ublksrv_get_op(descriptor) != UBLK_IO_OP_READ || bytes > (ssize_t)MAX_READ_BYTES)
        return;

    bool was_read = send(APART_FD, descriptor, sizeof *descriptor, MSG_NOSIGNAL) > 0 &&
                    TEMP_FAILURE_RETRY(recv(APART_FD, stand_in->data, bytes, 0)) == bytes;
    queue_command(stand_in, UBLK_IO_COMMIT_AND_FETCH_REQ,
                  (struct ublksrv_io_cmd){ .tag = tag,
                                           .result = was_read ? bytes : -EIO,
                                           .addr = (uintptr_t)stand_in->data });
    io_uring_submit(&stand_in->uring);
}

static void *relay_requests(void *argument)
{
    struct stand_in *stand_in = argument;
    for (int err = fetch_all(stand_in); err >= 0 || err == -EINTR;) {
        struct io_uring_cqe *completion;
        if ((err = io_uring_wait_cqe(&stand_in->uring, &completion)))
            continue;
        unsigned tag = io_uring_cqe_get_data64(completion);
        err = completion->res;
        io_uring_cqe_seen(&stand_in->uring, completion);
        if (err == UBLK_IO_RES_OK)
            relay(stand_in, tag);
    }
    _exit(EXIT_FAILURE);
}

static int start_device(void *info)
{
    static struct stand_in stand_in; /* The other thread outlives this call. */
    stand_in.info = info;
    pthread_t thread;
    return open_stand_in(&stand_in)
               ?: ublk_map_descriptors(stand_in.fd, info, &stand_in.descriptors)
               ?: -pthread_create(&thread, NULL, relay_requests, &stand_in)
               ?: ublk_control(&(struct ublk_command){ UBLK_CMD_START_DEV, stand_in.info->dev_id,
                                                       .argument = getpid() });
}

static int finish_fetching(void *info)
{
    struct stand_in stand_in = { info };
    return open_stand_in(&stand_in) ?: fetch_all(&stand_in);
}

/* The controller's side. */

struct reader {
    struct lun_user user;
    int fd;
};

static void WAITS answer_reads(void *argument)
{
    struct reader *reader = argument;
    AUTO_FREE void *data = alloc_blocks(MAX_READ_BYTES / BLOCK_BYTES);
    for (;;) {
        struct ublksrv_io_desc descriptor = {};
        struct io_uring_sqe *entry = ring_entry(NULL);
        io_uring_prep_recv(entry, reader->fd, &descriptor, sizeof descriptor, 0);
        if (ring_await(entry, NEVER) != sizeof descriptor)
            break;

        struct request request = { .operation = REQUEST_READ,
                                   .offset = descriptor.start_sector * SECTOR_BYTES,
                                   .length = (uint64_t)descriptor.nr_sectors * SECTOR_BYTES,
                                   .data = data };
        size_t bytes = attach_execute(&reader->user, &request) ? 0 : request.length;
        if (send(reader->fd, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
            break;
    }
    shutdown(reader->fd, SHUT_RDWR);
}

int WAITS ublk_stand_in_start(const struct ublksrv_ctrl_dev_info *info, struct lun *lun,
                              int claim_fd)
{
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds))
        return -errno;

    struct reader reader = { { "lunctl attach", attach_ignore_stop, .impatient = true }, fds[0] };
    int err = lun_join(lun, &reader.user);
    if (!err) {
        struct latch reading = {};
        latch_spawn(&reading, answer_reads, &reader);
        struct ublksrv_ctrl_dev_info copy = *info;
        err = run_apart(start_device, &copy, sizeof copy, (int[]){ fds[1], claim_fd }, 2);
        shutdown(fds[1], SHUT_RDWR);
        latch_wait(&reading);
        lun_leave(&reader.user);
    }
    close(fds[0]);
    close(fds[1]);
    return err;
}

int WAITS ublk_stand_in_finish_fetching(const struct ublksrv_ctrl_dev_info *info)
{
    struct ublksrv_ctrl_dev_info copy = *info;
    return run_apart(finish_fetching, &copy, sizeof copy, NULL, 0);
}
