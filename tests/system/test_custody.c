/* Two controllers share the pools: who gets which, and how a pool moves from one to the other. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/limits.h"
#include "tests/support/control.h"
#include "tests/support/controllers.h"
#include "tests/support/workload.h"

static void make_pool(struct daemon *daemon, const char *name)
{
    run_ok(daemon, "lunctl pool create %s --level 1 %s && lunctl volume create %s/v --size 8M",
           name, make_drives(daemon, name, 2, DRIVE_MIN_BYTES), name);
    mark_volume(daemon, format_text(daemon, "%s/v", name), name[0]);
}

static void assert_whole(struct daemon *daemon, const char *name)
{
    assert_string_equal(pool_text(daemon, name, "state"), "healthy");
    assert_marked(daemon, format_text(daemon, "%s/v", name), name[0]);
}

/* The owners' names, in the order of the pools'. */
static const char *owners(struct daemon *daemon)
{
    controllers_await_ready(daemon);
    return run_ok(daemon, "lunctl --json pool list | jq -j '.[].controller'");
}

static void assert_served(struct nbd_handle *nbd)
{
    char block[BLOCK_BYTES];
    assert_int_equal(nbd_pread(nbd, block, sizeof block, 0, 0), 0);
}

static void new_pools_go_to_the_controller_with_fewer(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, NULL);
    make_pool(daemon, "p");
    make_pool(daemon, "q");
    make_pool(daemon, "r");
    run_ok(daemon, "lunctl status --check");
    assert_string_equal(owners(daemon), "aba");
    assert_int_equal(json_array_size(lunctl_json(daemon, "volume list")), 3);
    assert_int_equal(json_array_size(lunctl_json(daemon, "drive list")), 6);

    run_ok(daemon, "lunctl pool export q && lunctl pool export p");
    assert_int_equal(json_array_size(lunctl_json(daemon, "pool import")), 2);
    run_ok(daemon, "lunctl pool import p");
    assert_string_equal(owners(daemon), "ba");
    assert_string_equal(run_ok(daemon, "jq -j '[.pools[].name] | sort[]' pools.json"), "pr");
    controllers_fail_over(daemon, "p", SIGKILL);
    assert_whole(daemon, "p");
}

static void controller_that_joins_takes_nothing(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    make_pool(daemon, "p");
    make_pool(daemon, "q");
    controllers_start(daemon, NULL);
    assert_string_equal(owners(daemon), "aa");
}

static void memory_is_shared_out_over_both_and_moves_with_a_pool(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, "memory = \"256M\";\n");
    make_pool(daemon, "p");
    make_pool(daemon, "q");
    size_t before = strlen(daemon_log(daemon));
    controllers_fail_over(daemon, "p", SIGKILL);
    daemon_await_log(daemon, "Took over pool p");
    assert_contains(daemon_log(daemon), "q is open, with 2 of its 2 drives and 48 MiB of memory");
    assert_contains(daemon_log(daemon) + before, "p is open, with 2 of its 2 drives and 256 MiB");
}

static int lock_file(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    assert_int_equal(flock(fd, LOCK_EX), 0);
    return fd;
}

static size_t count_controllers(struct daemon *daemon)
{
    struct outcome outcome = run(daemon, "lunctl --json controller list");
    return outcome.status ? 0 : json_array_size(parse_json(daemon, outcome.out));
}

static void controllers_that_start_together_split_the_pools(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    make_pool(daemon, "p");
    make_pool(daemon, "q");
    daemon_stop(daemon);

    /* However slow the second is to start, the first has then opened nothing. */
    int locks[] = { lock_file("p0"), lock_file("q0") };
    controllers_launch(daemon);
    controllers_launch(daemon);
    await_true(count_controllers(daemon) == 2);
    close(locks[0]);
    close(locks[1]);
    assert_string_equal(owners(daemon), "ab");
    await_true(pool_is(daemon, "p", "healthy") && pool_is(daemon, "q", "healthy"));
}

static void handover_moves_a_pool_with_its_clients(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    make_pool(daemon, "p");
    run_refused(daemon, "no second controller", "lunctl pool handover p");
    controllers_start(daemon, NULL);
    struct nbd_handle *nbd = daemon_connect(daemon, "p/v");

    run_refused(daemon, "no controller named c", "lunctl pool handover p c");
    const char *steps[][2] = { { "", "b" }, { "b", "b" }, { "a", "a" }, { "", "b" } };
    for (size_t i = 0; i < ARRAY_COUNT(steps); i++) {
        json_t *pool = lunctl_json(daemon, "pool handover p %s", steps[i][0]);
        assert_string_equal(json_text_at(pool, "controller"), steps[i][1]);
        assert_served(nbd);
    }
    assert_whole(daemon, "p");
}

static void stopping_controller_hands_over_and_the_last_one_closes(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, NULL);
    make_pool(daemon, "p");
    make_pool(daemon, "q");
    struct nbd_handle *nbd = daemon_connect(daemon, "p/v");
    controllers_fail_over(daemon, "p", SIGTERM);
    assert_contains(daemon_log(daemon), "Handed pool p over to controller b.");
    assert_string_equal(owners(daemon), "bb");
    assert_served(nbd);

    run_ok(daemon, "lunctl pool handover p");
    pid_t newer = daemon->peer_pid;
    kill(newer, SIGTERM);
    controllers_end(daemon, daemon->pid, SIGTERM);
    controllers_end(daemon, newer, SIGTERM);
    assert_contains(daemon_log(daemon), "Pool p is closed.");
    assert_contains(daemon_log(daemon), "Pool q is closed.");
    daemon_start(daemon, NULL);
    assert_whole(daemon, "p");
    assert_whole(daemon, "q");
}

static void death_of_the_standby_leaves_the_pool_alone(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, NULL);
    make_pool(daemon, "p");
    struct nbd_handle *nbd = daemon_connect(daemon, "p/v");
    controllers_end(daemon, controllers_standby(daemon, "p"), SIGKILL);
    assert_served(nbd);
    controllers_start(daemon, NULL);
    assert_string_equal(owners(daemon), "a");
    assert_null(strstr(daemon_log(daemon), "Took over"));

    controllers_fail_over(daemon, "p", SIGKILL);
    assert_served(nbd);
    daemon_await_log(daemon, "Took over pool p, with what the standby knew.");
}

/* Returns with the standby in a takeover, until the descriptor is closed. */
static int stall_takeover(struct daemon *daemon, const char *pool)
{
    pid_t owner = controllers_owner(daemon, pool), standby = controllers_standby(daemon, pool);
    kill(standby, SIGSTOP);
    controllers_end(daemon, owner, SIGKILL);
    int lock = lock_file(format_text(daemon, "%s0", pool));
    kill(standby, SIGCONT);
    return lock;
}

#define PATIENT "frozen_timeout_seconds = 60;\n"

static void kill_in_a_takeover_is_survived_by_the_next_controller(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, PATIENT);
    make_pool(daemon, "p");
    struct nbd_handle *nbd = daemon_connect(daemon, "p/v");

    int lock = stall_takeover(daemon, "p");
    pid_t third = controllers_launch(daemon);
    daemon_await_log(daemon, format_text(daemon, "(pid %d) has joined", third));
    controllers_end(daemon, daemon->pid, SIGKILL);
    close(lock);
    controllers_await_ready(daemon);
    await_true(pool_is(daemon, "p", "healthy"));
    assert_served(nbd);
    assert_whole(daemon, "p");
}

static void locked_member_is_waited_for_and_so_is_the_takeover(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, PATIENT);
    make_pool(daemon, "p");

    int lock = stall_takeover(daemon, "p");
    int client = socket_connect("control.sock");
    socket_send(client, "{\"operation\": \"volume.create\", "
                        "\"arguments\": {\"volume\": \"p/w\", \"size\": \"1M\"}}\n");
    usleep(100 * 1000);
    close(lock);
    assert_contains(socket_receive_line(daemon, client), "\"name\":\"p/w\"");
    close(client);
    assert_whole(daemon, "p");
}

static void owner_that_dies_before_its_first_save_is_taken_over(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    make_pool(daemon, "p");
    daemon_stop(daemon);

    int drive = lock_file("p0");
    pid_t owner = controllers_launch(daemon);
    await_true(count_controllers(daemon) == 1);
    int file = lock_file("pools.lock");
    close(drive);
    await_true(pool_is(daemon, "p", "healthy"));
    controllers_launch(daemon);
    await_true(count_controllers(daemon) == 2);
    controllers_end(daemon, owner, SIGKILL);
    close(file);
    controllers_await_ready(daemon);
    assert_whole(daemon, "p");
}

static void takeover_finds_a_member_that_has_moved(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, NULL);
    make_pool(daemon, "p");
    run_ok(daemon, "mv p0 moved && truncate -s 128M p0");
    controllers_fail_over(daemon, "p", SIGKILL);
    assert_whole(daemon, "p");
    assert_contains(pool_text(daemon, "p", "drives.0.path"), "/moved");
    assert_null(strstr(daemon_log(daemon), "is missing"));
}

static void pool_that_cannot_be_opened_has_an_owner_that_keeps_trying(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, NULL);
    make_pool(daemon, "p");
    run_ok(daemon, "mkdir -p far/away && mv p0 p1 far/away");
    run_refused(daemon, "b now has pool p, but cannot open it", "lunctl pool handover p");
    controllers_fail_over(daemon, "p", SIGKILL);
    assert_string_equal(pool_text(daemon, "p", "state"), "suspended");
    controllers_fail_over(daemon, "p", SIGTERM);
    assert_string_equal(owners(daemon), "b");
    run_ok(daemon, "mv far/away/* .");
    await_true(pool_is(daemon, "p", "healthy"));
}

static void pool_on_servers_for_one_client_is_taken_over(void **state)
{
    struct daemon *daemon = *state;
    make_drives(daemon, "p", 2, DRIVE_MIN_BYTES);
    for (int i = 0; i < 2; i++) {
        spawn(daemon, "qemu-nbd -t -f raw -k %s/s%d p%d 2>>servers.log", daemon->dir, i, i);
        await_true(access(format_text(daemon, "s%d", i), F_OK) == 0);
    }
    controllers_start(daemon, NULL);
    run_ok(daemon, "lunctl pool create p --level 1 'nbd+unix:///?socket=s0' "
                   "'nbd+unix:///?socket=s1' && lunctl volume create p/v --size 8M");
    mark_volume(daemon, "p/v", 'p');
    controllers_fail_over(daemon, "p", SIGKILL);
    run_ok(daemon, "lunctl pool handover p");
    assert_whole(daemon, "p");
}

static void kill_in_a_handover_is_survived(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, NULL);
    make_pool(daemon, "p");
    struct nbd_handle *nbd = daemon_connect(daemon, "p/v");
    unsigned seed = workload_seed();
    for (int round = 0; round < (getenv("LUND_TEST_FULL") ? 40 : 8); round++) {
        pid_t victim = (round % 2 ? controllers_owner : controllers_standby)(daemon, "p");
        int client = socket_connect("control.sock");
        socket_send(client,
                    "{\"operation\": \"pool.handover\", \"arguments\": {\"pool\": \"p\"}}\n");
        usleep(rand_r(&seed) % (500 << round / 2 % 6));
        controllers_end(daemon, victim, SIGKILL);
        close(client);
        assert_served(nbd);
        controllers_start(daemon, NULL);
        assert_whole(daemon, "p");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(new_pools_go_to_the_controller_with_fewer),
        daemon_test(controller_that_joins_takes_nothing),
        daemon_test(memory_is_shared_out_over_both_and_moves_with_a_pool),
        daemon_test(controllers_that_start_together_split_the_pools),
        daemon_test(handover_moves_a_pool_with_its_clients),
        daemon_test(stopping_controller_hands_over_and_the_last_one_closes),
        daemon_test(death_of_the_standby_leaves_the_pool_alone),
        daemon_test(kill_in_a_takeover_is_survived_by_the_next_controller),
        daemon_test(locked_member_is_waited_for_and_so_is_the_takeover),
        daemon_test(owner_that_dies_before_its_first_save_is_taken_over),
        daemon_test(takeover_finds_a_member_that_has_moved),
        daemon_test(pool_that_cannot_be_opened_has_an_owner_that_keeps_trying),
        daemon_test(pool_on_servers_for_one_client_is_taken_over),
        daemon_test(kill_in_a_handover_is_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
