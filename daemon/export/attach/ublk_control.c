#include "export/attach/ublk_control.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/alloc.h"

static unsigned encode(unsigned number)
{
    bool only_reads = number == UBLK_CMD_GET_DEV_INFO || number == UBLK_COMMAND_DELETE_ASYNC;
    return only_reads ? _IOR('u', number, struct ublksrv_ctrl_cmd)
                      : _IOWR('u', number, struct ublksrv_ctrl_cmd);
}

static int exchange(struct io_uring *uring, int fd, unsigned opcode,
                    const struct ublk_command *command)
{
    struct ublksrv_ctrl_cmd header = { .dev_id = command->device,
                                       .queue_id = UINT16_MAX,
                                       .len = command->buffer_bytes,
                                       .addr = (uintptr_t)command->buffer,
                                       .data = { command->argument } };
    struct io_uring_sqe *entry = io_uring_get_sqe(uring);
    io_uring_prep_rw(IORING_OP_URING_CMD, entry, fd, NULL, 0, 0);
    entry->cmd_op = opcode;
    memcpy((char *)entry + offsetof(struct io_uring_sqe, cmd), &header, sizeof header);

    int err = io_uring_submit(uring);
    if (err < 0)
        return err;
    struct io_uring_cqe *completion;
    while ((err = io_uring_wait_cqe(uring, &completion)) == -EINTR)
        continue;
    if (err)
        return err;
    err = completion->res;
    io_uring_cqe_seen(uring, completion);
    return err;
}

/* Old kernels take only plain numbers, and some new ones only numbers encoded like an ioctl's. */
static int negotiate(struct io_uring *uring, int fd, const struct ublk_command *command)
{
    int err = exchange(uring, fd, encode(command->number), command);
    if (err != -ENODEV && err != -EOPNOTSUPP)
        return err;
    int plain_err = exchange(uring, fd, command->number, command);
    return plain_err == -EOPNOTSUPP ? err : plain_err;
}

int ublk_control(const struct ublk_command *command)
{
    int fd = open(UBLK_CONTROL_PATH, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    /* Commands need entries of double size, which the loops' rings do not have. */
    struct io_uring uring;
    int err = io_uring_queue_init(1, &uring, IORING_SETUP_SQE128);
    if (!err) {
        err = negotiate(&uring, fd, command);
        io_uring_queue_exit(&uring);
    }
    close(fd);
    return err;
}

int ublk_open_queue(const struct ublksrv_ctrl_dev_info *info)
{
    AUTO_FREE char *path = alloc_printf("/dev/ublkc%u", info->dev_id);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static size_t descriptor_bytes(const struct ublksrv_ctrl_dev_info *info)
{
    return round_up(info->queue_depth * sizeof(struct ublksrv_io_desc), getpagesize());
}

int ublk_map_descriptors(int fd, const struct ublksrv_ctrl_dev_info *info,
                         const struct ublksrv_io_desc **descriptors)
{
    *descriptors = mmap(NULL, descriptor_bytes(info), PROT_READ, MAP_SHARED | MAP_POPULATE, fd,
                        UBLKSRV_CMD_BUF_OFFSET);
    return *descriptors == MAP_FAILED ? -errno : 0;
}

void ublk_unmap_descriptors(const struct ublksrv_ctrl_dev_info *info,
                            const struct ublksrv_io_desc *descriptors)
{
    munmap((void *)descriptors, descriptor_bytes(info));
}

void ublk_prepare_command(struct io_uring_sqe *entry, int fd, uint64_t features, unsigned number,
                          const struct ublksrv_io_cmd *command)
{
    bool is_encoded = features & UBLK_FEATURE_ENCODED_COMMANDS;
    io_uring_prep_rw(IORING_OP_URING_CMD, entry, fd, NULL, 0, 0);
    entry->cmd_op = is_encoded ? _IOWR('u', number, struct ublksrv_io_cmd) : number;
    memcpy((char *)entry + offsetof(struct io_uring_sqe, cmd), command, sizeof *command);
}
