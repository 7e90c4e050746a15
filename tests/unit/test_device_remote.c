/* Drives that are exports of an NBD server. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/sync.h"
#include "tests/support/devices.h"

static struct device *WAITS open_nbdkit(struct daemon *daemon, const char *arguments)
{
    return open_device(host_nbdkit(daemon, "s", arguments).uri, DEVICE_EXCLUSIVE);
}

static void export_keeps_data_and_gets_flushes(struct daemon *daemon)
{
    make_drives(daemon, "d", 1, GIB + 512);
    /* The cache filter lets nothing through to the file before a flush. */
    struct device *device = open_nbdkit(daemon, "--filter=cache file d0");
    assert_int_equal(device->size_bytes, GIB);
    assert_keeps_data(device, "d0");
    device->close(device);
}

static void export_keeps_data_over_tls(struct daemon *daemon)
{
    make_drives(daemon, "d", 1, GIB);
    write_file("keys", "lund:000102030405060708090a0b0c0d0e0f\n");
    host_nbdkit(daemon, "s", "--tls=require --tls-psk=keys file d0");
    struct device *device =
        open_device("nbds+unix://lund@/?socket=s&tls-psk-file=keys", DEVICE_EXCLUSIVE);
    assert_keeps_data(device, "d0");
    device->close(device);
}

/* Binds a port of loopback, on which nothing listens yet. */
static int reserve_port(unsigned *port)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ true }, sizeof(int));
    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof address });
    *port = ntohs(address.sin_port);
    return fd;
}

static void export_keeps_data_over_tcp(struct daemon *daemon)
{
    unsigned port;
    int reservation = reserve_port(&port);
    const char *uri = format_text(daemon, "nbd://127.0.0.1:%u/disk", port);
    assert_open_fails(uri, -ENOENT, "No server offers");

    spawn(daemon, "qemu-nbd -t -f raw --discard=unmap -b 127.0.0.1 -p %u -x disk --pid-file pid %s",
          port, make_drives(daemon, "d", 1, GIB));
    await_true(!access("pid", F_OK));
    assert_open_fails(format_text(daemon, "%s2", uri), -ENOENT, "No server offers");
    struct device *device = open_device(uri, DEVICE_EXCLUSIVE);
    assert_keeps_data(device, "d0");
    assert_discards(device, "d0");
    device->close(device);
    close(reservation);
}

static void requests_are_cut_to_the_servers_limit(struct daemon *daemon)
{
    struct device *device =
        open_nbdkit(daemon, "--filter=blocksize-policy memory 1G "
                            "blocksize-maximum=64K blocksize-error-policy=error");
    assert_int_equal(submit_once(device, DEVICE_WRITE, 0, MIB), 64 * KIB);
    assert_int_equal(submit_once(device, DEVICE_READ, 0, MIB), 64 * KIB);
    device->close(device);
}

static void missing_and_unfit_exports_are_told_apart(struct daemon *daemon)
{
    assert_open_fails(format_text(daemon, "nbd+unix:///?socket=%s/absent", daemon->dir), -ENOENT,
                      "No server offers");
    struct nbdkit dead = host_nbdkit(daemon, "dead", "null 1G");
    reap(daemon, dead.pid, SIGKILL);
    assert_open_fails(dead.uri, -ENOENT, "No server offers");

    const char *read_only = host_nbdkit(daemon, "a", "--readonly null 1G").uri;
    assert_open_fails(read_only, -EROFS, "is read-only");
    struct device *scanned = open_device(read_only, DEVICE_SCAN);
    scanned->close(scanned);

    const char *no_flush = "eval get_size='echo 1G' pread=false pwrite=false";
    assert_open_fails(host_nbdkit(daemon, "b", no_flush).uri, -ENOTSUP, "cannot flush");
    const char *large_blocks = "--filter=blocksize-policy null 1G blocksize-minimum=8K "
                               "blocksize-preferred=8K";
    assert_open_fails(host_nbdkit(daemon, "c", large_blocks).uri, -EINVAL, "needs 4096");
}

static void server_that_turns_a_second_client_away_is_busy(struct daemon *daemon)
{
    struct device *owner = open_nbdkit(daemon, "--filter=limit null 1G");
    assert_open_fails(owner->path, -EBUSY, "may be in use");
    owner->close(owner);
}

static void server_that_never_greets_is_busy(struct daemon *daemon)
{
    struct nbdkit server = host_nbdkit(daemon, "s", "null 1G");
    kill(server.pid, SIGSTOP);
    assert_open_fails(server.uri, -EBUSY, "no answer in time");
}

static void only_a_refused_write_means_full(struct daemon *daemon)
{
    struct device *device = open_nbdkit(daemon, "eval get_size='echo 1G' "
                                                "pread='echo EIO >&2; false' "
                                                "pwrite='cat >/dev/null; echo ENOSPC >&2; false' "
                                                "flush='echo ENOSPC >&2; false'");
    assert_int_equal(submit_once(device, DEVICE_READ, 0, BLOCK_BYTES), -EIO);
    assert_int_equal(submit_once(device, DEVICE_WRITE, 0, BLOCK_BYTES), -ENOSPC);
    assert_int_equal(submit_once(device, DEVICE_FLUSH, 0, 0), -EIO);
    device->close(device);
}

static void write_to_lost_server(void *device)
{
    assert_int_equal(submit_once(device, DEVICE_WRITE, 0, 2 * MIB), -ENODEV);
}

static void dead_server_fails_pending_and_later_requests(struct daemon *daemon)
{
    for (int pending = 0; pending <= 8; pending += 8) {
        struct nbdkit server = host_nbdkit(daemon, "s", "null 1G");
        struct device *device = open_device(server.uri, DEVICE_EXCLUSIVE);
        kill(server.pid, SIGSTOP);
        struct latch latch = { 0 };
        for (int i = 0; i < pending; i++)
            latch_spawn(&latch, write_to_lost_server, device);
        fiber_yield();

        reap(daemon, server.pid, SIGKILL);
        latch_wait(&latch);
        write_to_lost_server(device);
        assert_int_equal(submit_once(device, DEVICE_FLUSH, 0, 0), -ENODEV);
        device->close(device);
    }
}

/* The only connected socket of this process. */
static int find_connection(void)
{
    int fd = STDERR_FILENO + 1;
    while (getpeername(fd, &(struct sockaddr){ 0 }, &(socklen_t){ sizeof(struct sockaddr) }))
        assert_true(++fd < 1024);
    return fd;
}

static void small_requests_do_not_wait_for_company(struct daemon *daemon)
{
    unsigned port;
    int reservation = reserve_port(&port), is_prompt = false;
    spawn(daemon, "nbdkit -f -i 127.0.0.1 -p %u -P pid null 1G", port);
    await_true(!access("pid", F_OK));
    struct device *device =
        open_device(format_text(daemon, "nbd://127.0.0.1:%u", port), DEVICE_EXCLUSIVE);
    getsockopt(find_connection(), IPPROTO_TCP, TCP_NODELAY, &is_prompt,
               &(socklen_t){ sizeof(int) });
    assert_true(is_prompt);
    device->close(device);
    close(reservation);
}

static void flush_unanswered(void *device)
{
    assert_int_equal(submit_once(device, DEVICE_FLUSH, 0, 0), -ENODEV);
}

static void write_much(void *device)
{
    assert_int_equal(submit_once(device, DEVICE_WRITE, 0, 2 * MIB), 2 * MIB);
}

/* The ring hears of the flush's reply, which the test takes away before the device looks. */
static void large_write_outlasts_a_wake_up_without_input(struct daemon *daemon)
{
    struct nbdkit server = host_nbdkit(daemon, "s", "null 1G");
    struct device *device = open_device(server.uri, DEVICE_EXCLUSIVE);
    struct latch flushing = { 0 }, writing = { 0 };
    kill(server.pid, SIGSTOP);
    waitpid(server.pid, NULL, WUNTRACED);
    latch_spawn(&flushing, flush_unanswered, device);
    latch_spawn(&writing, write_much, device);
    fiber_sleep(MILLISECOND_NS);

    kill(server.pid, SIGCONT);
    struct pollfd connection = { find_connection(), POLLIN };
    assert_int_equal(poll(&connection, 1, -1), 1);
    assert_true(read(connection.fd, (char[64]){ 0 }, 64) > 0);
    assert_true(condition_wait_until(&writing.lowered, loop_now_ns() + 60 * SECOND_NS));

    reap(daemon, server.pid, SIGKILL);
    latch_wait(&flushing);
    device->close(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        device_test(export_keeps_data_and_gets_flushes),
        device_test(export_keeps_data_over_tls),
        device_test(export_keeps_data_over_tcp),
        device_test(requests_are_cut_to_the_servers_limit),
        device_test(missing_and_unfit_exports_are_told_apart),
        device_test(server_that_turns_a_second_client_away_is_busy),
        device_test(server_that_never_greets_is_busy),
        device_test(only_a_refused_write_means_full),
        device_test(dead_server_fails_pending_and_later_requests),
        device_test(small_requests_do_not_wait_for_company),
        device_test(large_write_outlasts_a_wake_up_without_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
