/* A device of the kernel's NBD driver: one end of a socket pair goes to the kernel, through
 * netlink, and the other to the pool's NBD server, which keeps it through a takeover. Only when
 * no controller was left does the device get a new one.
 *
 * The device has one socket and no request timeout. The kernel then waits for a slow request for
 * ever, and sends it again only once its socket has been replaced. That happens only after the old
 * connection's last request has ended, so an old write never lands after a newer one. */
#include <inttypes.h>
#include <linux/nbd-netlink.h>
#include <linux/nbd.h>
#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "export/attach/apart.h"
#include "export/attach/driver.h"
#include "export/attach/host.h"
#include "runtime/log.h"
#include "runtime/sync.h"

/* How long requests wait while there is no socket. The driver has no word for "for ever". */
#define PAUSE_SECONDS INT32_MAX

#define RETRY_NS (100 * MILLISECOND_NS)
enum { CONNECT_ATTEMPTS = 50 };

struct kernel_nbd {
    struct attachment attachment;
    char volume[VOLUME_NAME_MAX_BYTES + 1];
    struct nbd_connection *connection;
    int kernel_fd; /* The connection's other end, until the kernel has it; then -1. */
    bool read_only, closing;
    struct condition changed;
    struct latch keeper;
};

struct command {
    unsigned number;
    struct attach_record record;
    uint64_t size_bytes; /* 0 to leave it. */
    bool has_socket;     /* At APART_FD. */
    bool read_only;
};

/* Appears in sysfs, and the kernel lets nobody reconfigure the device without it. */
static char *identifier_of(const struct attach_record *record)
{
    return alloc_printf("lund-%016" PRIx64, record->token);
}

/* A message has room for far more than this. */
static void compose(struct nl_msg *message, int family, const struct command *command)
{
    AUTO_FREE char *identifier = identifier_of(&command->record);
    genlmsg_put(message, NL_AUTO_PORT, NL_AUTO_SEQ, family, 0, 0, command->number,
                NBD_GENL_VERSION);
    nla_put_u32(message, NBD_ATTR_INDEX, command->record.index);
    nla_put_string(message, NBD_ATTR_BACKEND_IDENTIFIER, identifier);
    if (command->size_bytes)
        nla_put_u64(message, NBD_ATTR_SIZE_BYTES, command->size_bytes);
    if (command->number == NBD_CMD_CONNECT) {
        nla_put_u64(message, NBD_ATTR_BLOCK_SIZE_BYTES, SECTOR_BYTES);
        nla_put_u64(message, NBD_ATTR_SERVER_FLAGS, nbd_transmission_flags(command->read_only));
        nla_put_u64(message, NBD_ATTR_CLIENT_FLAGS, NBD_CFLAG_DESTROY_ON_DISCONNECT);
        nla_put_u64(message, NBD_ATTR_DEAD_CONN_TIMEOUT, PAUSE_SECONDS);
    }
    if (command->has_socket) {
        struct nlattr *sockets = nla_nest_start(message, NBD_ATTR_SOCKETS);
        struct nlattr *item = nla_nest_start(message, NBD_SOCK_ITEM);
        nla_put_u32(message, NBD_SOCK_FD, APART_FD);
        nla_nest_end(message, item);
        nla_nest_end(message, sockets);
    }
}

/* libnl would turn the kernel's errno into a coarser code of its own. */
static int note_refusal(struct sockaddr_nl *from, struct nlmsgerr *refusal, void *err)
{
    *(int *)err = refusal->error;
    return NL_STOP;
}

static int exchange(struct nl_sock *netlink, const struct command *command)
{
    if (genl_connect(netlink))
        return -EIO;
    int family = genl_ctrl_resolve(netlink, NBD_GENL_FAMILY_NAME);
    if (family < 0)
        return -ENOENT;

    struct nl_msg *message = nlmsg_alloc();
    if (!message)
        return -ENOMEM;
    compose(message, family, command);
    int err = -EIO;
    nl_socket_modify_err_cb(netlink, NL_CB_CUSTOM, note_refusal, &err);
    return nl_send_sync(netlink, message) < 0 ? err : 0;
}

static int run_command(void *command)
{
    struct nl_sock *netlink = nl_socket_alloc();
    if (!netlink)
        return -ENOMEM;
    int err = exchange(netlink, command);
    nl_socket_free(netlink);
    return err;
}

/* The driver takes one command at a time, and some wait for a device's requests. The first of any
 * descriptors is the device's new socket. */
static int WAITS control(struct kernel_nbd *device, unsigned number, uint64_t size_bytes,
                         const int *fds, unsigned fd_count)
{
    struct command command = { number, device->attachment.record, size_bytes, fd_count > 0,
                               device->read_only };
    return run_apart(run_command, &command, sizeof command, fds, fd_count);
}

static int probe(void)
{
    return access("/sys/module/nbd", F_OK) ? -errno : 0;
}

static int find(const struct attach_record *record)
{
    AUTO_FREE char *identifier = identifier_of(record);
    char backend[64];
    int err = host_read_attribute(record_device(record).text, "backend", backend, sizeof backend);
    if (err == -ENOENT || (!err && strcmp(backend, identifier) != 0))
        return -ENODEV;
    return err;
}

static int tune(const char *device)
{
    /* Not a limit: only how often the kernel looks whether a request's socket was replaced. */
    return host_write_attribute(device, "queue/io_timeout", "5000");
}

static int remove_device(const struct attach_record *record)
{
    return run_command(&(struct command){ NBD_CMD_DISCONNECT, *record });
}

static void replace_connection(void *context);

static int open_connection(struct kernel_nbd *device, struct lun *lun)
{
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds))
        return -errno;
    nbd_widen_socket(fds[0]);
    nbd_widen_socket(fds[1]);

    const struct attach_record *record = &device->attachment.record;
    struct nbd_terms terms = { .export = { .read_only = device->read_only,
                                           .tag = record->volume_tag,
                                           .size_bytes = lun_record(lun)->settings.size_bytes },
                               .initiator.kind = INITIATOR_DEVICE,
                               .device_token = record->token };
    snprintf(terms.export.name, sizeof terms.export.name, "%s", record->volume);
    snprintf(terms.peer, sizeof terms.peer, "/dev/%s", record_device(record).text);
    struct nbd_hooks hooks = { replace_connection, device };
    int err = nbd_serve(device->attachment.context->nbd, lun, fds[0], &terms, &hooks,
                        &device->connection);
    if (err) {
        close(fds[0]);
        close(fds[1]);
        return err;
    }
    device->kernel_fd = fds[1];
    return 0;
}

static int take_kernel_fd(struct kernel_nbd *device)
{
    int fd = device->kernel_fd;
    device->kernel_fd = -1;
    return fd;
}

/* At once, so that the volume is never without its user, and free to be destroyed. */
static void replace_connection(void *context)
{
    struct kernel_nbd *device = context;
    device->connection = NULL;
    if (device->kernel_fd >= 0)
        close(take_kernel_fd(device));
    condition_broadcast(&device->changed);

    struct lun *lun =
        device->closing ? NULL : lun_find(device->attachment.context->luns, device->volume);
    int err = lun ? open_connection(device, lun) : 0;
    if (err)
        log_error("Cannot reconnect /dev/%s: %s. It stays paused until lund is restarted.",
                  record_device(&device->attachment.record).text, strerror(-err));
}

/* Until the kernel has seen the old socket die, it drops a new one without a word. That ends the
 * connection, and so leads to another try. */
static int WAITS hand_over(struct kernel_nbd *device)
{
    int fd = take_kernel_fd(device);
    int err = control(device, NBD_CMD_RECONFIGURE, 0, &fd, 1);
    close(fd);
    return err;
}

static void WAITS keep_connected(void *argument)
{
    struct kernel_nbd *device = argument;
    while (device->connection) {
        if (device->kernel_fd < 0) {
            condition_wait(&device->changed);
            continue;
        }
        fiber_sleep(RETRY_NS);
        if (device->kernel_fd >= 0 && hand_over(device) == -EINVAL && !device->closing) {
            log_warning("/dev/%s was disconnected by another program.",
                        record_device(&device->attachment.record).text);
            device->closing = true;
        }
    }
}

static void WAITS release(struct attachment *attachment)
{
    struct kernel_nbd *device = CONTAINER_OF(attachment, struct kernel_nbd, attachment);
    device->closing = true;
    if (device->connection)
        nbd_disconnect(device->connection);
    while (device->connection)
        condition_wait(&device->changed);
    latch_wait(&device->keeper);
    free(device);
}

static int WAITS connect_device(struct kernel_nbd *device, uint64_t size_bytes, int claim_fd)
{
    int fds[] = { take_kernel_fd(device), claim_fd };
    int err;
    /* The first try makes the device, and finds it busy if udev is quicker to open it. */
    for (unsigned attempts = 1;
         (err = control(device, NBD_CMD_CONNECT, size_bytes, fds, 2)) == -EBUSY &&
         attempts < CONNECT_ATTEMPTS;
         attempts++)
        fiber_sleep(RETRY_NS);
    close(fds[0]);
    return err == -EBUSY ? -EEXIST : err;
}

static struct kernel_nbd *new_device(struct attach_context *context,
                                     const struct attach_record *record, const struct lun *lun)
{
    struct kernel_nbd *device = NEW(struct kernel_nbd);
    device->attachment = (struct attachment){ .context = context, .record = *record };
    device->kernel_fd = -1;
    device->read_only = lun_is_read_only(lun);
    memcpy(device->volume, lun_record(lun)->settings.name, sizeof device->volume);
    return device;
}

/* Keeps the device, unless `err` says that connecting it failed. */
static int WAITS keep(struct kernel_nbd *device, int err, struct attachment **attachment)
{
    if (err) {
        release(&device->attachment);
        return err;
    }
    latch_spawn(&device->keeper, keep_connected, device);
    *attachment = &device->attachment;
    return 0;
}

static int WAITS create(struct attach_context *context, const struct attach_record *record,
                        int claim_fd, struct lun *lun, struct attachment **attachment)
{
    struct kernel_nbd *device = new_device(context, record, lun);
    int err = open_connection(device, lun)
                  ?: connect_device(device, lun_record(lun)->settings.size_bytes, claim_fd);
    return keep(device, err, attachment);
}

static int WAITS resume(struct attach_context *context, const struct attach_record *record,
                        struct lun *lun, struct attachment **attachment)
{
    struct kernel_nbd *device = new_device(context, record, lun);
    device->connection =
        nbd_reclaim(context->nbd, record->token, &(struct nbd_hooks){ replace_connection, device });
    int err = device->connection ? 0 : (open_connection(device, lun) ?: hand_over(device));
    return keep(device, err, attachment);
}

static int WAITS grow(struct attachment *attachment, uint64_t size_bytes)
{
    struct kernel_nbd *device = CONTAINER_OF(attachment, struct kernel_nbd, attachment);
    return control(device, NBD_CMD_RECONFIGURE, size_bytes, NULL, 0);
}

const struct attach_driver kernel_nbd_driver = {
    .module = "nbd",
    .max_queue_depth = 128,
    .probe = probe,
    .find = find,
    .tune = tune,
    .remove = remove_device,
    .create = create,
    .resume = resume,
    .grow = grow,
    .release = release,
};
