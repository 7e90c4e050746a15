/* Sizes and memory. These run without sanitizers, which would multiply both time and memory. */
#include <stdlib.h>
#include <string.h>

#include "common/limits.h"
#include "tests/support/host.h"
#include "tests/support/workload.h"

static uint64_t pool_figure(struct daemon *daemon, const char *name)
{
    return json_number_at(lunctl_json(daemon, "pool show tank"), name);
}

static void assert_peak_memory_within(struct daemon *daemon, uint64_t limit_bytes)
{
    const char *status = read_file(daemon, format_text(daemon, "/proc/%d/status", daemon->pid));
    uint64_t peak_bytes = strtoull(strstr(status, "VmHWM:") + strlen("VmHWM:"), NULL, 10) * KIB;
    print_message("peak memory %ju MiB of %ju\n", peak_bytes / MIB, limit_bytes / MIB);
    assert_in_range(peak_bytes, MIB, limit_bytes);
}

static void map_ten_times_its_cache_verifies_after_a_restart(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, "memory = \"48M\"; map_cache = \"256K\";\n");
    run_ok(daemon, "lunctl pool create tank --level 5 %s", make_drives(daemon, "d", 5, GIB));
    run_ok(daemon, "lunctl volume create tank/db --size 640M");
    struct workload workload = workload_create(daemon, "tank/db", 640 * MIB);
    workload_fill(&workload);
    workload_run(&workload, 32 * MIB);
    assert_true(pool_figure(daemon, "map_bytes") >= 10 * pool_figure(daemon, "map_cache_bytes"));
    assert_peak_memory_within(daemon, 48 * MIB);

    workload_run_and_kill(&workload, 16 * MIB);
    daemon_start(daemon, NULL);
    workload_verify(&workload);
    assert_peak_memory_within(daemon, 48 * MIB);
    workload_destroy(&workload);
}

static void pool_can_be_overwritten_many_times_its_size(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool create tank --level 5 %s",
           make_drives(daemon, "d", 3, DRIVE_MIN_BYTES));
    uint64_t bytes = round_down(pool_figure(daemon, "usable_bytes"), MIB);
    run_ok(daemon, "lunctl volume create tank/db --when-full error --size %ju", bytes);

    struct workload workload = workload_create(daemon, "tank/db", bytes);
    workload_fill(&workload);
    workload_run(&workload, (getenv("LUND_TEST_FULL") ? 12 : 2) * bytes);
    assert_true(pool_figure(daemon, "moved_blocks") > 0);
    daemon_restart(daemon, SIGKILL);
    workload_verify(&workload);
    workload_destroy(&workload);
}

static void huge_pool_stays_under_512_mib_by_default(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool create tank --level 6 %s", make_drives(daemon, "d", 16, 8 * TIB));
    run_ok(daemon, "lunctl cache add tank %s", make_drives(daemon, "ssd", 1, TIB));
    run_ok(daemon, "lunctl volume create tank/db --size 64T");

    /* Reserved blocks fill the map's tables and its cache as data would, with far less I/O. */
    run_ok(daemon, "lunctl volume create tank/reserved --size 32G");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/reserved");
    for (uint64_t offset = 0; offset < 32 * GIB; offset += GIB)
        assert_int_equal(nbd_zero(nbd, GIB, offset, LIBNBD_CMD_FLAG_NO_HOLE), 0);
    assert_true(pool_figure(daemon, "map_bytes") > pool_figure(daemon, "map_cache_bytes"));

    uint64_t bytes = getenv("LUND_TEST_FULL") ? GIB : 32 * MIB;
    struct workload workload = workload_create(daemon, "tank/db", bytes);
    workload.stride = 64 * TIB / bytes;
    workload_run(&workload, bytes);
    assert_peak_memory_within(daemon, 512 * MIB);

    daemon_restart(daemon, SIGKILL);
    workload_verify(&workload);
    assert_peak_memory_within(daemon, 512 * MIB);
    workload_destroy(&workload);
}

static void make_file_system_on_thin_64_tib(struct daemon *daemon, const char *type)
{
    /* mkfs sends tens of thousands of requests one by one, so a disk's latency would add up. */
    host_mount(daemon, "none", "ram", "tmpfs", "");
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool create tank --level 5 %s", make_drives(daemon, "ram/d", 5, GIB));
    run_ok(daemon, "lunctl volume create tank/db --size 64T --when-full error");
    const char *file = host_nbd_file(daemon, daemon_uri(daemon, "tank/db"), "fuse");
    const char *device = host_loop(daemon, file, (struct loop_options){ 0 });

    run_ok(daemon, "mkfs.%s -q %s", type, device);
    uint64_t cpu_ns = host_cpu_ns(daemon->pid);
    print_message("mkfs.%s took %ju ms of lund's CPU, and %ju MiB\n", type, cpu_ns / MILLISECOND_NS,
                  pool_figure(daemon, "used_bytes") / MIB);

    assert_contains(run_ok(daemon, "blkid --probe %s", device), type);
}

static void mkfs_ext4_on_a_thin_64_tib_volume_fits_a_small_pool(void **state)
{
    make_file_system_on_thin_64_tib(*state, "ext4");
}

static void mkfs_xfs_on_a_thin_64_tib_volume_fits_a_small_pool(void **state)
{
    make_file_system_on_thin_64_tib(*state, "xfs");
}

int main(void)
{
    /* Meson sets this, and it makes malloc touch memory that lund never would. */
    unsetenv("MALLOC_PERTURB_");

    const struct CMUnitTest tests[] = {
        host_test(map_ten_times_its_cache_verifies_after_a_restart),
        host_test(pool_can_be_overwritten_many_times_its_size),
        host_test(huge_pool_stays_under_512_mib_by_default),
        host_test(mkfs_xfs_on_a_thin_64_tib_volume_fits_a_small_pool),
    };
    const struct CMUnitTest long_tests[] = {
        host_test(mkfs_ext4_on_a_thin_64_tib_volume_fits_a_small_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (getenv("LUND_TEST_FULL") ? cmocka_run_group_tests(long_tests, NULL, NULL) : 0);
}
