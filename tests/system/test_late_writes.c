/* An NBD drive that carries out a dead owner's writes after its successor has written much. */
#include <unistd.h>

#include "tests/support/controllers.h"
#include "tests/support/host.h"
#include "tests/support/workload.h"

#define VOLUME_BYTES (2 * MIB)

/* The write that finds the file "hold" is put aside in the folder late, and gets no answer while
 * "held" exists. The pool has no redundancy, so any damage shows. */
static void create_pool(struct daemon *daemon)
{
    run_ok(daemon, "mkdir far late && truncate -s 128M far/drive");
    struct nbdkit server = host_nbdkit(
        daemon, "far.sock",
        "eval get_size='echo 128M' thread_model='echo parallel' flush=true "
        "pread='dd if=far/drive skip=$4 count=$3 bs=1M iflag=skip_bytes,count_bytes status=none' "
        "pwrite='if mv hold held 2>/dev/null; then cat >far/$4; mv far/$4 late; "
        "while [ -e held ]; do sleep 0.1; done; else "
        "dd of=far/drive seek=$4 bs=1M oflag=seek_bytes conv=notrunc status=none; fi'");
    run_ok(daemon, "lunctl pool create tank --level 0 '%s'", server.uri);
    run_ok(daemon, "lunctl volume create tank/db --size 2M");
    run_ok(daemon, "lunctl volume create tank/scratch --size 1M");
}

static void hold_a_write(struct daemon *daemon)
{
    static const char data[256 * KIB] = "late";
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/scratch");
    run_ok(daemon, "lunctl status");
    write_file("hold", "");
    nbd_aio_pwrite(nbd, data, sizeof data, 0, NBD_NULL_COMPLETION, 0);
    await_true((nbd_poll(nbd, 0), !run(daemon, "ls late/*").status));
}

static void check_late_write_does_no_harm(struct daemon *daemon, bool has_peer)
{
    daemon_start(daemon, NULL);
    create_pool(daemon);
    if (has_peer)
        controllers_start(daemon, NULL);
    struct workload workload = workload_create(daemon, "tank/db", VOLUME_BYTES);
    workload_fill(&workload);
    hold_a_write(daemon);
    daemon_kill(daemon);
    unlink("held");
    if (!has_peer)
        daemon_start(daemon, NULL);

    /* The status takes a checkpoint, which frees the extents of the round before. */
    for (int round = 0; round < 4; round++) {
        workload_fill(&workload);
        run_ok(daemon, "lunctl status");
        run_ok(daemon, "cd late && for offset in *; do dd if=$offset of=../far/drive seek=$offset "
                       "bs=1M oflag=seek_bytes conv=notrunc status=none; done");
        workload_verify(&workload);
    }
    daemon_restart(daemon, SIGTERM);
    workload_verify(&workload);
    workload_destroy(&workload);
}

static void late_write_does_no_harm_after_a_restart(void **state)
{
    check_late_write_does_no_harm(*state, false);
}

static void late_write_does_no_harm_after_a_takeover(void **state)
{
    check_late_write_does_no_harm(*state, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(late_write_does_no_harm_after_a_restart),
        daemon_test(late_write_does_no_harm_after_a_takeover),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
