/* The real daemon on real files, block devices and NBD servers: what the simulator cannot see. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/limits.h"
#include "tests/support/host.h"
#include "tests/support/workload.h"

static void create_lun(struct daemon *daemon, const char *level, const char *drives)
{
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool create tank --level %s %s", level, drives);
    run_ok(daemon, "lunctl volume create tank/db --size 64M");
}

static json_t *show_pool(struct daemon *daemon)
{
    return lunctl_json(daemon, "pool show tank");
}

static bool pool_is(struct daemon *daemon, const char *state)
{
    return !strcmp(json_text_at(show_pool(daemon), "state"), state);
}

static uint64_t sum_over_drives(struct daemon *daemon, const char *counter)
{
    uint64_t sum = 0;
    json_t *drives = json_at(show_pool(daemon), "drives");
    for (size_t i = 0; i < json_array_size(drives); i++)
        sum += json_number_at(json_array_get(drives, i), counter);
    return sum;
}

static const char *drive_log(struct daemon *daemon, unsigned drive)
{
    return read_file(daemon, format_text(daemon, "log%u", drive));
}

/* In nbdkit's log a request starts with " Flush id=" and ends with "...Flush id=". */
static void assert_flush_follows(const char *log)
{
    assert_contains(log, " Flush id=");
    assert_contains(strstr(log, " Flush id="), "...Flush id=");
}

/* lund submits fdatasync through io_uring, where strace cannot see it. FUSE can. */
static void flush_and_fua_reach_every_file_as_fdatasync(void **state)
{
    struct daemon *daemon = *state;
    enum { DRIVES = 3 };
    const char *drives = "";
    for (unsigned i = 0; i < DRIVES; i++) {
        const char *arguments = format_text(daemon, "--filter=log memory 128M logfile=log%u", i);
        const char *uri = host_nbdkit(daemon, format_text(daemon, "s%u", i), arguments).uri;
        drives = format_text(daemon, "%s %s", drives,
                             host_nbd_file(daemon, uri, format_text(daemon, "fuse%u", i)));
    }
    create_lun(daemon, "5", drives);

    /* Many rounds, so that a flush in the background cannot stand in for ours. */
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    static char stripes[256 * KIB];
    for (int round = 1; round <= 20; round++) {
        bool fua = round % 2;
        size_t marks[DRIVES];
        for (unsigned i = 0; i < DRIVES; i++)
            marks[i] = strlen(drive_log(daemon, i));

        memset(stripes, round, sizeof stripes);
        assert_int_equal(nbd_pwrite(nbd, stripes, sizeof stripes, 0, fua ? LIBNBD_CMD_FLAG_FUA : 0),
                         0);
        if (!fua)
            assert_int_equal(nbd_flush(nbd, 0), 0);
        for (unsigned i = 0; i < DRIVES; i++) {
            const char *news = drive_log(daemon, i) + marks[i];
            assert_contains(news, "...Write id=");
            assert_flush_follows(strstr(news, "...Write id="));
        }
    }
}

static void flushed_data_survives_losing_the_drives_caches(void **state)
{
    struct daemon *daemon = *state;
    struct nbdkit servers[5];
    make_drives(daemon, "disk", ARRAY_COUNT(servers), DRIVE_MIN_BYTES);
    struct workload workload = workload_create(daemon, "tank/db", 16 * MIB);

    /* After the last cut, two drives stay away as well. */
    unsigned cuts = getenv("LUND_TEST_FULL") ? 15 : 3;
    uint64_t sectors_lost = 0;
    for (unsigned cut = 0; cut <= cuts; cut++) {
        const char *drives = "";
        for (unsigned i = cut < cuts ? 0 : 2; i < ARRAY_COUNT(servers); i++) {
            servers[i] =
                host_nbdkit(daemon, format_text(daemon, "s%u", i),
                            format_text(daemon, "--filter=cache file disk%u cache=writeback", i));
            drives = format_text(daemon, "%s '%s'", drives, servers[i].uri);
        }
        if (cut)
            daemon_start(daemon, "scan = [];\n");
        else
            create_lun(daemon, "6", drives);
        sectors_lost += workload_verify(&workload);
        if (cut == cuts)
            break;

        workload_run(&workload, 8 * MIB);
        workload_flush(&workload);
        workload_run_and_kill(&workload, 8 * MIB);
        for (unsigned i = 0; i < ARRAY_COUNT(servers); i++)
            reap(daemon, servers[i].pid, SIGKILL);
        workload_lose_power(&workload);
    }
    assert_true(pool_is(daemon, "degraded"));
    print_message("%u kills with the drives' caches lost %ju unflushed sectors\n", cuts,
                  sectors_lost);
    /* More than the requests under way could hold: otherwise the drives lost nothing. */
    assert_true(sectors_lost > 4 * MIB / SECTOR_BYTES);
    workload_destroy(&workload);
}

static void block_devices_of_both_sector_sizes_serve_one_pool(void **state)
{
    struct daemon *daemon = *state;
    make_drives(daemon, "image", 4, DRIVE_MIN_BYTES);
    const char *drives = "";
    for (unsigned i = 0; i < 4; i++)
        drives = format_text(daemon, "%s %s", drives,
                             host_loop(daemon, format_text(daemon, "image%u", i),
                                       (struct loop_options){ i % 2 ? 4096 : 512 }));
    create_lun(daemon, "5", drives);

    struct workload workload = workload_create(daemon, "tank/db", 16 * MIB);
    workload_run_and_kill(&workload, 16 * MIB);
    daemon_start(daemon, NULL);
    workload_verify(&workload);
    assert_true(pool_is(daemon, "healthy"));
    workload_destroy(&workload);
}

static void pool_goes_on_when_a_drive_dies_under_it(void **state)
{
    struct daemon *daemon = *state;
    struct nbdkit server = host_nbdkit(daemon, "s", "memory 128M");
    const char *disk = host_loop(daemon, make_drives(daemon, "image", 1, DRIVE_MIN_BYTES),
                                 (struct loop_options){ 0 });
    create_lun(daemon, "6",
               format_text(daemon, "'%s' %s %s", server.uri, disk,
                           make_drives(daemon, "d", 3, DRIVE_MIN_BYTES)));
    struct workload workload = workload_create(daemon, "tank/db", 16 * MIB);
    workload_fill(&workload);

    reap(daemon, server.pid, SIGKILL);
    run_ok(daemon, "truncate -s 0 image0 && losetup --set-capacity %s", disk);
    workload_run(&workload, 16 * MIB);
    workload_verify(&workload);
    json_t *pool = show_pool(daemon);
    assert_string_equal(json_text_at(pool, "state"), "degraded");
    assert_string_not_equal(json_text_at(pool, "drives.0.state"), "online");
    assert_string_not_equal(json_text_at(pool, "drives.1.state"), "online");

    daemon_restart(daemon, SIGKILL);
    workload_verify(&workload);
    workload_destroy(&workload);
}

/* Flips a bit in every fifth block that was ever written, between the labels. */
static void rot(const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    for (off_t at = MIB; (at = lseek(fd, at, SEEK_DATA)) < (off_t)(DRIVE_MIN_BYTES - MIB);
         at += 5 * BLOCK_BYTES) {
        uint8_t byte;
        assert_int_equal(pread(fd, &byte, 1, at + 100), 1);
        assert_int_equal(pwrite(fd, &(uint8_t){ byte ^ 1 }, 1, at + 100), 1);
    }
    assert_int_equal(fsync(fd), 0);
    close(fd);
}

static void rot_is_repaired_when_it_is_read(void **state)
{
    struct daemon *daemon = *state;
    create_lun(daemon, "6", make_drives(daemon, "d", 6, DRIVE_MIN_BYTES));
    struct workload workload = workload_create(daemon, "tank/db", 16 * MIB);
    workload_fill(&workload);
    daemon_stop(daemon);
    rot("d1");
    rot("d2");

    daemon_start(daemon, NULL);
    workload_verify(&workload);
    assert_true(json_number_at(show_pool(daemon), "repaired_blocks") > 0);
    assert_true(sum_over_drives(daemon, "checksum_errors") > 0);

    daemon_restart(daemon, SIGTERM);
    uint64_t errors_before = sum_over_drives(daemon, "checksum_errors");
    workload_verify(&workload);
    assert_int_equal(sum_over_drives(daemon, "checksum_errors"), errors_before);
    assert_int_equal(json_number_at(show_pool(daemon), "lost_blocks"), 0);
    assert_true(pool_is(daemon, "healthy"));
    workload_destroy(&workload);
}

/* Makes a pool on sparse files in "small", and starts a copy to tank/more that cannot fit there
 * until small/ballast is removed. */
static pid_t fill_file_system(struct daemon *daemon, struct workload *workload)
{
    run_ok(daemon, "fallocate -l 96M small/ballast && head -c 32M /dev/urandom >data");
    create_lun(daemon, "5", make_drives(daemon, "small/d", 3, 2 * DRIVE_MIN_BYTES));
    run_ok(daemon, "lunctl volume create tank/more --size 32M");
    workload_fill(workload);

    pid_t copier =
        spawn(daemon, "nbdcopy --flush data '%s' 2>/dev/null", daemon_uri(daemon, "tank/more"));
    await_true(pool_is(daemon, "suspended"));
    return copier;
}

static void assert_pool_recovered(struct daemon *daemon, struct workload *workload)
{
    run_ok(daemon, "nbdcopy '%s' - | cmp - data", daemon_uri(daemon, "tank/more"));
    workload_verify(workload);
    await_true(pool_is(daemon, "healthy"));
    assert_int_equal(sum_over_drives(daemon, "write_errors"), 0);
}

static void writes_wait_for_room_in_a_full_file_system(void **state)
{
    struct daemon *daemon = *state;
    const char *image = make_drives(daemon, "image", 1, 144 * MIB);
    run_ok(daemon, "mkfs.ext4 -q -b 4096 -m 0 -N 64 -O ^has_journal %s", image);
    host_mount(daemon, host_loop(daemon, image, (struct loop_options){ 0 }), "small", "ext4", "");
    struct workload workload = workload_create(daemon, "tank/db", 8 * MIB);
    pid_t copier = fill_file_system(daemon, &workload);
    workload_verify(&workload);

    unlink("small/ballast");
    assert_int_equal(reap(daemon, copier, 0), 0);
    assert_pool_recovered(daemon, &workload);
    workload_destroy(&workload);
}

static void pool_killed_in_a_full_file_system_opens_once_there_is_room(void **state)
{
    struct daemon *daemon = *state;
    host_mount(daemon, "none", "small", "tmpfs", "size=144M");
    struct workload workload = workload_create(daemon, "tank/db", 8 * MIB);
    pid_t copier = fill_file_system(daemon, &workload);
    daemon_kill(daemon);
    reap(daemon, copier, SIGKILL);

    daemon_launch(daemon, NULL);
    await_true(!run(daemon, "lunctl pool show tank").status);
    unlink("small/ballast");
    await_true(pool_is(daemon, "healthy"));
    run_ok(daemon, "nbdcopy data '%s'", daemon_uri(daemon, "tank/more"));
    assert_pool_recovered(daemon, &workload);
    workload_destroy(&workload);
}

static void new_huge_pool_needs_no_sync(void **state)
{
    struct daemon *daemon = *state;
    create_lun(daemon, "6", make_drives(daemon, "d", 12, 8 * TIB));
    assert_true(pool_is(daemon, "healthy"));
    assert_true(json_number_at(show_pool(daemon), "usable_bytes") >= 10 * 8 * TIB / 5 * 4);
    daemon_stop(daemon);
    assert_in_range(atoi(run_ok(daemon, "du -cm d* | tail -n 1")), 1, 12 * 4);
}

static uint64_t count_requests(struct daemon *daemon)
{
    return sum_over_drives(daemon, "reads") + sum_over_drives(daemon, "writes") +
           sum_over_drives(daemon, "flushes");
}

static bool is_quiet_for(struct daemon *daemon, unsigned seconds)
{
    uint64_t requests = count_requests(daemon), cpu_ns = host_cpu_ns(daemon->pid);
    sleep(seconds);
    return host_cpu_ns(daemon->pid) - cpu_ns < 10 * MILLISECOND_NS &&
           count_requests(daemon) == requests;
}

static void idle_daemon_leaves_the_drives_and_the_cpu_alone(void **state)
{
    struct daemon *daemon = *state;
    create_lun(daemon, "6", make_drives(daemon, "d", 6, DRIVE_MIN_BYTES));
    struct workload workload = workload_create(daemon, "tank/db", 16 * MIB);
    workload_run(&workload, 16 * MIB);
    daemon_connect(daemon, "tank/db");

    /* It may first finish what the writes began. */
    for (int tries = 0; !is_quiet_for(daemon, getenv("LUND_TEST_FULL") ? 15 : 3); tries++)
        assert_true(tries < 5);
    workload_destroy(&workload);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(flush_and_fua_reach_every_file_as_fdatasync),
        host_test(flushed_data_survives_losing_the_drives_caches),
        host_test(block_devices_of_both_sector_sizes_serve_one_pool),
        host_test(pool_goes_on_when_a_drive_dies_under_it),
        host_test(rot_is_repaired_when_it_is_read),
        host_test(writes_wait_for_room_in_a_full_file_system),
        host_test(pool_killed_in_a_full_file_system_opens_once_there_is_room),
        host_test(new_huge_pool_needs_no_sync),
        host_test(idle_daemon_leaves_the_drives_and_the_cpu_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
