/* Commands with two controllers: whichever takes one, whichever dies, and several at once. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/limits.h"
#include "tests/support/control.h"
#include "tests/support/controllers.h"
#include "tests/support/scatter.h"
#include "tests/support/workload.h"

static unsigned rounds(void)
{
    return getenv("LUND_TEST_FULL") ? 24 : 6;
}

/* Runs the commands at once, and gives the number of those that succeeded. */
static int race(struct daemon *daemon, const char *first, const char *second)
{
    return strlen(run_ok(daemon, "(lunctl %s >&2 && printf x) & (lunctl %s >&2 && printf x) & wait",
                         first, second));
}

static void one_of_two_commands_for_a_name_succeeds(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, NULL);
    make_drives(daemon, "d", 2, DRIVE_MIN_BYTES);
    for (unsigned round = 0; round < rounds() / 2; round++) {
        assert_int_equal(race(daemon, "pool create p --level 0 d0", "pool create p --level 0 d1"),
                         1);
        run_ok(daemon, "lunctl pool export p");
        assert_int_equal(race(daemon, "pool import p", "pool import p --as q"), 1);
        assert_int_equal(count_pools(daemon), 1);
        run_ok(daemon, "lunctl pool destroy --yes $(jq -r '.pools[].name' pools.json)");
    }
}

/* A server that lets both in, and is slow enough for both to find it blank. */
static void one_of_two_commands_for_a_drive_succeeds(void **state)
{
    struct daemon *daemon = *state;
    spawn(daemon, "nbdkit -f -U s --filter=delay memory 128M rdelay=2ms wdelay=20ms");
    await_true(access("s", F_OK) == 0);
    controllers_start(daemon, NULL);
    assert_int_equal(race(daemon, "pool create p --force --level 0 'nbd+unix:///?socket=s'",
                          "pool create q --force --level 0 'nbd+unix:///?socket=s'"),
                     1);
    assert_int_equal(count_pools(daemon), 1);
}

static void drives_of_the_peers_pools_are_refused(void **state)
{
    struct daemon *daemon = *state;
    spawn(daemon, "nbdkit -f -U s memory 128M");
    await_true(access("s", F_OK) == 0);
    controllers_start(daemon, NULL);
    run_ok(daemon, "lunctl pool create p --level 0 'nbd+unix:///?socket=s' && "
                   "lunctl volume create p/v --size 1G");
    run_refused(daemon, "belongs to pool p",
                "lunctl pool create q --force --level 0 'nbd+unix:///?socket=s'");
    run_refused(daemon, "a LUN of this same lund", "lunctl pool create q --level 0 '%s'",
                daemon_uri(daemon, "p/v"));
}

static void reports_go_on_through_kills(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, NULL);
    run_ok(daemon, "lunctl pool create p --level 0 %s && lunctl volume create p/v --size 8M",
           make_drives(daemon, "d", 1, DRIVE_MIN_BYTES));
    write_file("watch", "while [ ! -e enough ]; do\n"
                        "  for report in status stats 'volume list p' 'volume show p/v'; do\n"
                        "    lunctl $report | grep -q p/v || exit 1\n"
                        "  done\n"
                        "done\n");
    pid_t watcher = spawn(daemon, "sh watch");
    for (unsigned round = 0; round < rounds(); round++)
        controllers_fail_over(daemon, "p", round % 3 == 2 ? SIGTERM : SIGKILL);
    write_file("enough", "");
    assert_int_equal(reap(daemon, watcher, 0), 0);
}

/* Kills a controller while the command runs. True if it succeeded all the same. */
static bool cut_off(struct daemon *daemon, const char *command, unsigned *seed)
{
    pid_t victim = rand_r(seed) % 2 ? daemon->pid : daemon->peer_pid;
    pid_t client = spawn(daemon, "lunctl %s >/dev/null 2>complaint", command);
    usleep(rand_r(seed) % (4000 << rand_r(seed) % 4));
    controllers_end(daemon, victim, SIGKILL);
    bool succeeded = reap(daemon, client, 0) == 0;
    if (!succeeded)
        assert_contains(read_file(daemon, "complaint"), "not at all: look with `lunctl pool list`");
    controllers_start(daemon, NULL);
    return succeeded;
}

static void pool_command_that_a_kill_cuts_off_has_happened_or_not(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, NULL);
    make_drives(daemon, "d", 2, DRIVE_MIN_BYTES);
    const char *commands[] = { "pool create p --force --level 1 d0 d1", "pool export p",
                               "pool import p", "pool destroy p --yes" };
    unsigned seed = workload_seed();
    for (unsigned round = 0; round < 2 * rounds(); round++) {
        const char *command = commands[round % ARRAY_COUNT(commands)];
        size_t pools_after = round % 2 == 0;
        bool succeeded = cut_off(daemon, command, &seed);
        if (count_pools(daemon) != pools_after) {
            assert_false(succeeded);
            run_ok(daemon, "lunctl %s", command);
        }
        assert_int_equal(count_pools(daemon), pools_after);
        await_true(!strcmp(run_ok(daemon, "jq -j '.pools[] | .name, .unfinished' pools.json"),
                           pools_after ? "p" : ""));
        assert_true(!pools_after || pool_is(daemon, "p", "healthy"));
    }
}

/* Gives a control connection that the first controller, which owns tank, has accepted. */
static int start_pair_with_client_of_first(struct daemon *daemon)
{
    start_array(daemon, NULL);
    int client = socket_connect("control.sock");
    socket_send(client, "{\"operation\": \"status\"}\n");
    socket_receive_line(daemon, client);
    controllers_start(daemon, NULL);
    return client;
}

static void wait_for_destaging_outlasts_the_pools_owner(void **state)
{
    struct daemon *daemon = *state;
    /* So that the client's controller is the one that survives. */
    int client = start_pair_with_client_of_first(daemon);

    /* Slow reads make for slow destaging. */
    spawn(daemon, "nbdkit -f -U s --filter=delay memory 32M rdelay=20ms 2>server.log");
    await_true(access("s", F_OK) == 0);
    run_ok(daemon, "lunctl pool handover tank && lunctl cache add tank --mode write-back "
                   "--risk-data-loss 'nbd+unix:///?socket=s'");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    scatter_write(nbd, 0, 256, 1);

    socket_send(client, "{\"operation\": \"cache.remove\", \"arguments\": {\"pool\": \"tank\"}}\n");
    await_true(
        !run(daemon, "lunctl --json cache show tank | jq -e '.drives | length == 0'").status);
    /* This waits for the pool's lock, and so until the change above is recorded. */
    run_ok(daemon, "lunctl volume set tank/db --max-iops 0");
    controllers_end(daemon, daemon->peer_pid, SIGKILL);
    assert_string_equal(socket_receive_line(daemon, client), "{\"result\":null}");
    close(client);
    scatter_read(nbd, 0, 256, 1);
}

static void command_of_a_dead_controller_ends_before_its_successor_reports(void **state)
{
    struct daemon *daemon = *state;
    /* The second controller has no pool, so it runs the client's command. */
    int client = start_pair_with_client_of_first(daemon);
    spawn(daemon, "nbdkit -f -U s --filter=log --filter=delay memory 256M logfile=requests "
                  "wdelay=200ms 2>server.log");
    await_true(access("s", F_OK) == 0);
    socket_send(client, "{\"operation\": \"pool.create\", \"arguments\": {\"pool\": \"slow\", "
                        "\"level\": \"0\", \"drives\": [\"nbd+unix:///?socket=s\"]}}\n");
    await_true(strstr(read_file(daemon, "requests"), " Write "));
    controllers_end(daemon, daemon->pid, SIGKILL);
    close(client);

    daemon_await_log(daemon, format_text(daemon, "(pid %d) is ready", controllers_launch(daemon)));
    /* Either controller may accept a connection. */
    int askers[16];
    for (size_t i = 0; i < ARRAY_COUNT(askers); i++) {
        askers[i] = socket_connect("control.sock");
        socket_send(askers[i], "{\"operation\": \"pool.list\"}\n");
        usleep(5 * 1000);
    }
    for (size_t i = 0; i < ARRAY_COUNT(askers); i++) {
        assert_contains(socket_receive_line(daemon, askers[i]), "\"slow\"");
        close(askers[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(one_of_two_commands_for_a_name_succeeds),
        daemon_test(one_of_two_commands_for_a_drive_succeeds),
        daemon_test(drives_of_the_peers_pools_are_refused),
        daemon_test(reports_go_on_through_kills),
        daemon_test(pool_command_that_a_kill_cuts_off_has_happened_or_not),
        daemon_test(wait_for_destaging_outlasts_the_pools_owner),
        daemon_test(command_of_a_dead_controller_ends_before_its_successor_reports),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
