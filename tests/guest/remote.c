/* The kernel's NBD client on another host than the pool's, set up as in docs/cluster.md. */
#include <stdlib.h>

#include "tests/guest/attached.h"
#include "tests/guest/burst.h"

/* Apart from those that `lunctl attach` picks. */
#define DEVICE "/dev/nbd15"
#define LISTENING GUEST_CONFIG "nbd_listen = [ \"127.0.0.1:10809\" ];\n"

enum { WRITE_COUNT = 32 };

static void serve_on_tcp(struct daemon *daemon)
{
    daemon_start(daemon, LISTENING);
    run_ok(daemon,
           "modprobe nbd && lunctl pool create tank --level 0 %s && "
           "lunctl volume create tank/db --size 8M",
           make_drives(daemon, "d", 1, 128 * MIB));
    run_ok(daemon, "lunctl host create far --address 127.0.0.1 && lunctl volume grant tank/db far");
}

/* The next lund knows nothing of the connection, and at first nothing of the pool. Returns how many
 * of the writes that were under way have failed. */
static unsigned move_pool_under_writes(struct daemon *daemon)
{
    run_ok(daemon, "udevadm settle && lunctl volume set tank/db --max-iops 1");
    struct burst *burst = burst_start(DEVICE, WRITE_COUNT, BLOCK_BYTES, 1);
    await_true(burst_answered(burst));
    daemon_kill(daemon);
    assert_true(burst_answered(burst) < WRITE_COUNT);
    run_ok(daemon, "rm pools.json");
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool import tank && lunctl volume set tank/db --max-iops 0");
    return burst_finish(burst);
}

static void device_behind_qemu_nbd_follows_its_pool(void **state)
{
    struct daemon *daemon = *state;
    serve_on_tcp(daemon);
    run_ok(daemon, "qemu-nbd --connect " DEVICE " --socket \"$PWD\"/relay.sock --discard unmap "
                   "--cache none --image-opts "
                   "driver=nbd,server.type=inet,server.host=127.0.0.1,server.port=10809,"
                   "server.keep-alive=on,export=tank/db,reconnect-delay=300 >relay.log 2>&1");
    assert_int_equal(move_pool_under_writes(daemon), 0);
    run_ok(daemon, "qemu-nbd --disconnect " DEVICE);
    assert_burst_landed(daemon, "tank/db", WRITE_COUNT, BLOCK_BYTES, 1);
}

int run_remote_tests(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(device_behind_qemu_nbd_follows_its_pool),
    };
    if (!getenv("LUND_TEST_FULL") && !getenv("LUND_TEST_ONLY"))
        return 0;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
