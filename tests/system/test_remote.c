/* Drives across TCP, whose servers restart and whose links are cut. */
#include <unistd.h>

#include "tests/support/controllers.h"
#include "tests/support/rack.h"
#include "tests/system/upkeep.h"

/* An old connection that lund waited for would outlast the test. */
#define QUICK PATIENT "drive_stall_seconds = \"1s\";\ndrive_fail_seconds = \"1h\";\n"
#define EVERY_DRIVE (BAY(3) - 1)

static unsigned rounds(unsigned quick, unsigned full)
{
    return getenv("LUND_TEST_FULL") ? full : quick;
}

static struct workload start_pool(struct rack *rack, bool has_standby)
{
    rack_build(rack, 3);
    (has_standby ? controllers_start : daemon_start)(rack->daemon, QUICK);
    run_ok(rack->daemon, "lunctl pool create tank --level 5 $(seq -f nbd://10.9.%%g.2 0 2)");
    return fill_new_volume(rack->daemon, 4 * MIB);
}

static void await_state(struct daemon *daemon, const char *state)
{
    await_true(pool_is(daemon, "tank", state));
}

static void assert_whole(struct workload *workload)
{
    await_state(workload->daemon, "healthy");
    await_healthy(workload->daemon);
    assert_int_equal(count_events(workload->daemon, "tank", "drive.failed"), 0);
    assert_survives(workload, "0");
}

static void idle_drive_returns_and_gets_only_what_it_missed(void **state)
{
    struct daemon *daemon = *state;
    struct rack rack = { daemon };
    AUTO_WORKLOAD struct workload workload = start_pool(&rack, false);
    daemon_restart(daemon, SIGTERM);
    await_healthy(daemon);

    rack_stop(&rack, BAY(1));
    daemon_await_log(daemon, "its connection is lost");
    run_ok(daemon, "lunctl volume create tank/news --size 1M");
    mark_volume(daemon, "tank/news", 1);
    uint64_t before = pool_figure(daemon, "drives.1.write_bytes");
    rack_start(&rack, BAY(1));
    await_state(daemon, "healthy");
    /* Its share of the old volume alone is a half. */
    assert_in_range(pool_figure(daemon, "drives.1.write_bytes") - before, 1, workload.bytes / 4);
    assert_whole(&workload);
    assert_marked(daemon, "tank/news", 1);
}

static void server_that_restarts_over_and_over_gets_its_lost_writes_again(void **state)
{
    struct daemon *daemon = *state;
    struct rack rack = { daemon, .volatile_drives = BAY(1) };
    AUTO_WORKLOAD struct workload workload = start_pool(&rack, false);
    for (unsigned round = 0; round < rounds(4, 14); round++) {
        workload_fill(&workload);
        rack_stop(&rack, BAY(1));
        rack_start(&rack, BAY(1));
        await_true(count_events(daemon, "tank", "drive.returned") > round);
    }
    assert_whole(&workload);
}

static bool has_connection_to(struct rack *rack, unsigned drive)
{
    return *run_ok(rack->daemon,
                   "ss -Htn state connected exclude syn-sent exclude time-wait dst %s",
                   rack_address(rack, drive));
}

static void silent_link_is_given_up_and_its_drive_returns(void **state)
{
    struct daemon *daemon = *state;
    struct rack rack = { daemon };
    AUTO_WORKLOAD struct workload workload = start_pool(&rack, false);
    for (unsigned round = 0; round < rounds(1, 6); round++) {
        assert_true(has_connection_to(&rack, 1));
        rack_cut(&rack, BAY(1));
        workload_fill(&workload);
        daemon_await_log(daemon, "its host cannot be reached");
        /* Nothing is left that could send the old writes again. */
        await_true(!has_connection_to(&rack, 1));
        if (round % 2) {
            rack_stop(&rack, BAY(1));
            rack_start(&rack, BAY(1));
        }
        rack_mend(&rack, BAY(1));
        await_state(daemon, "healthy");
    }
    assert_whole(&workload);
}

static void server_that_hangs_keeps_its_connection(void **state)
{
    struct daemon *daemon = *state;
    struct rack rack = { daemon };
    AUTO_WORKLOAD struct workload workload = start_pool(&rack, false);
    kill(rack.servers[1], SIGSTOP);
    workload_fill(&workload);
    sleep(rounds(0, 10)); /* Past the silence that would be held against its link. */
    assert_string_equal(pool_text(daemon, "tank", "drives.1.trouble"), "stalled");
    kill(rack.servers[1], SIGCONT);
    assert_whole(&workload);
}

static void clients_only_pause_while_a_switch_is_down(void **state)
{
    struct daemon *daemon = *state;
    struct rack rack = { daemon };
    AUTO_WORKLOAD struct workload workload = start_pool(&rack, false);
    for (unsigned round = 0; round < rounds(1, 4); round++) {
        workload_start(&workload);
        rack_cut(&rack, EVERY_DRIVE);
        await_true(!has_connection_to(&rack, 0) && !has_connection_to(&rack, 2));
        await_state(daemon, "suspended");
        rack_mend(&rack, EVERY_DRIVE);
        workload_await_progress(&workload);
        workload_stop(&workload);
        await_state(daemon, "healthy");
    }
    assert_int_equal(count_events(daemon, "tank", "writes.lost"), 0);
    assert_whole(&workload);
}

/* As a tunnel does, whose server is down. */
static void server_that_hangs_up_keeps_no_pool_closed(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    const char *drives = enclosure_fill(&enclosure, 3);
    daemon_start(daemon, QUICK);
    run_ok(daemon, "lunctl pool create tank --level 5 %s", drives);
    AUTO_WORKLOAD struct workload workload = fill_new_volume(daemon, MIB);
    enclosure_pull(&enclosure, BAY(0));
    host_nbdkit(daemon, "bay0", "--filter=ip null 1G deny=all");
    await_state(daemon, "degraded");

    enclosure_pull(&enclosure, BAY(1));
    await_state(daemon, "suspended");
    enclosure_plug(&enclosure, BAY(1));
    await_state(daemon, "degraded");
    daemon_restart(daemon, SIGKILL);
    await_state(daemon, "degraded");

    run_ok(daemon, "lunctl pool export tank");
    run_refused(daemon, "add --skip-absent", "lunctl pool import %s", drives);
    run_ok(daemon, "lunctl pool import tank %s --skip-absent", drives);
    workload_verify(&workload);
}

static void fill_block(char block[BLOCK_BYTES], unsigned version, unsigned number)
{
    fill_random(block, BLOCK_BYTES, version * 1000 + number + 1);
}

enum { BLOCK_COUNT = 32 };

static void write_blocks(struct nbd_handle *nbd, unsigned version)
{
    char block[BLOCK_BYTES];
    for (unsigned i = 0; i < BLOCK_COUNT; i++) {
        fill_block(block, version, i);
        assert_nbd_ok(nbd_pwrite(nbd, block, sizeof block, i * sizeof block, 0));
    }
}

/* Each must be as it was last written, or give EIO. */
static unsigned count_lost_blocks(struct nbd_handle *nbd, unsigned version)
{
    unsigned lost = 0;
    char block[BLOCK_BYTES], expected[BLOCK_BYTES];
    for (unsigned i = 0; i < BLOCK_COUNT; i++) {
        fill_block(expected, version, i);
        if (nbd_pread(nbd, block, sizeof block, i * sizeof block, 0)) {
            assert_int_equal(nbd_get_errno(), EIO);
            lost++;
        } else {
            assert_memory_equal(block, expected, sizeof block);
        }
    }
    return lost;
}

static void restart_servers_behind_a_dead_switch(struct rack *rack, pid_t owner)
{
    rack_cut(rack, EVERY_DRIVE);
    rack_stop(rack, EVERY_DRIVE);
    rack_start(rack, EVERY_DRIVE);
    rack_mend(rack, EVERY_DRIVE);
}

/* The owner is looked up before the writes, since asking for it flushes the pool. */
static void restart_servers_behind_a_dead_owner(struct rack *rack, pid_t owner)
{
    struct daemon *daemon = rack->daemon;
    pid_t standby = owner == daemon->pid ? daemon->peer_pid : daemon->pid;
    kill(standby, SIGSTOP);
    controllers_end(daemon, owner, SIGKILL);
    rack_stop(rack, rack->volatile_drives);
    rack_start(rack, rack->volatile_drives);
    kill(standby, SIGCONT);
}

static void check_lost_caches(struct daemon *daemon, void (*mishap)(struct rack *, pid_t))
{
    struct rack rack = { daemon, .volatile_drives = EVERY_DRIVE };
    AUTO_WORKLOAD struct workload flushed = start_pool(&rack, true);
    run_ok(daemon, "lunctl volume create tank/hit --size 1M");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/hit");

    /* On a busy machine, lund's own flush of an idle pool may come first. */
    unsigned version = 0;
    do {
        assert_true(++version < 8);
        controllers_start(daemon, NULL);
        await_state(daemon, "healthy");
        pid_t owner = controllers_owner(daemon, "tank");
        write_blocks(nbd, version);
        mishap(&rack, owner);
    } while (!nbd_flush(nbd, 0) && !count_lost_blocks(nbd, version));
    assert_true(count_lost_blocks(nbd, version));
    await_true(count_events(daemon, "tank", "writes.lost"));
    assert_int_equal(workload_verify(&flushed), 0);

    write_blocks(nbd, 0);
    assert_nbd_ok(nbd_flush(nbd, 0));
    assert_int_equal(count_lost_blocks(nbd, 0), 0);
}

static void writes_lost_behind_a_switch_are_reported(void **state)
{
    check_lost_caches(*state, restart_servers_behind_a_dead_switch);
}

static void writes_lost_during_a_takeover_are_reported(void **state)
{
    check_lost_caches(*state, restart_servers_behind_a_dead_owner);
}

static void takeover_repairs_what_one_server_has_lost(void **state)
{
    struct daemon *daemon = *state;
    struct rack rack = { daemon, .volatile_drives = BAY(1) };
    AUTO_WORKLOAD struct workload workload = start_pool(&rack, true);
    pid_t owner = controllers_owner(daemon, "tank");
    workload_fill(&workload);
    restart_servers_behind_a_dead_owner(&rack, owner);
    workload_flush(&workload);
    daemon_await_log(daemon, "with what the standby knew");
    assert_whole(&workload);
}

/* The most requests of a kind that the server of drive 1 has had at once, since the last call. */
static unsigned most_at_once(struct daemon *daemon, const char *kind)
{
    return strtoul(run_ok(daemon,
                          "awk '$4 == \"%1$s\" { if (++now[$3] > most) most = now[$3] } "
                          "$4 == \"...%1$s\" { now[$3]-- } END { print most + 0 }' log1 && : >log1",
                          kind),
                   NULL, 10);
}

static void requests_are_pipelined(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "mkdir far && truncate -s 128M far/0 far/1 far/2");
    const char *uris = "";
    for (unsigned i = 0; i < 3; i++) {
        const char *server = format_text(daemon,
                                         "--threads 32 --filter=log --filter=delay file far/%1$u "
                                         "logfile=log%1$u logappend=true rdelay=20ms wdelay=20ms",
                                         i);
        uris = format_text(daemon, "%s '%s'", uris,
                           host_nbdkit(daemon, format_text(daemon, "s%u", i), server).uri);
    }
    run_ok(daemon,
           "lunctl pool create tank --level 5 %s && lunctl volume create tank/db --size 16M", uris);
    const char *bench =
        format_text(daemon, "qemu-img bench -f raw '%s'", daemon_uri(daemon, "tank/db"));

    most_at_once(daemon, "Write");
    run_ok(daemon, "%s -w -c 16 -s 1M", bench);
    assert_in_range(most_at_once(daemon, "Write"), 2, 32);
    run_ok(daemon, "%s -c 256 -s 4K -S 64K", bench);
    assert_in_range(most_at_once(daemon, "Read"), 3, 32);
    run_ok(daemon, "lunctl pool export tank && : >log1 && lunctl pool import tank");
    assert_in_range(most_at_once(daemon, "Read"), 3, 32);

    run_ok(daemon, "lunctl drive fail tank 0 && %s -w -c 16 -s 1M --pattern 1", bench);
    run_ok(daemon, "lunctl status && : >log1 && lunctl drive online tank 0");
    await_healthy(daemon);
    assert_in_range(most_at_once(daemon, "Read"), 2, 32);
    run_ok(daemon, "truncate -s 128M new && lunctl drive fail tank 0 && : >log1 && "
                   "lunctl drive replace tank 0 new");
    await_healthy(daemon);
    assert_in_range(most_at_once(daemon, "Read"), 2, 32);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(idle_drive_returns_and_gets_only_what_it_missed),
        host_test(server_that_restarts_over_and_over_gets_its_lost_writes_again),
        host_test(silent_link_is_given_up_and_its_drive_returns),
        host_test(server_that_hangs_keeps_its_connection),
        host_test(clients_only_pause_while_a_switch_is_down),
        host_test(server_that_hangs_up_keeps_no_pool_closed),
        host_test(writes_lost_behind_a_switch_are_reported),
        host_test(writes_lost_during_a_takeover_are_reported),
        host_test(takeover_repairs_what_one_server_has_lost),
        host_test(requests_are_pipelined),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
