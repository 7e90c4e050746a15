/* Hosts keep their connections, and lose nothing, while real controllers are killed under them.
 * LUND_TEST_SOAK=N repeats the long form until it has made N kills. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/limits.h"
#include "tests/support/caches.h"
#include "tests/support/control.h"
#include "tests/support/controllers.h"
#include "tests/support/network.h"
#include "tests/support/workload.h"

#define TCP "nbd_listen = [\"127.0.0.1:0\"];\n"
#define HOST_BYTES (24 * MIB)

/* A pair with two busy hosts: one on the Unix socket, and one on TCP. */
struct scene {
    struct daemon *daemon;
    struct workload hosts[2];
    uint64_t random_state;
};

static unsigned kill_count;

static unsigned rounds(unsigned usual)
{
    return usual * (getenv("LUND_TEST_FULL") ? 8 : 1);
}

static uint64_t pool_figure(struct daemon *daemon, const char *field)
{
    return json_number_at(lunctl_json(daemon, "pool show tank"), field);
}

/* With little memory and small drives, checkpoints and cleaning are frequent. */
static void make_pool(struct daemon *daemon, const char *level, unsigned drives, const char *config)
{
    controllers_start(daemon, format_text(daemon, LEAST_MEMORY TCP "%s", config));
    run_ok(daemon, "lunctl pool create tank --level %s %s", level,
           make_drives(daemon, "d", drives, DRIVE_MIN_BYTES));
}

static void start_hosts(struct scene *scene, struct daemon *daemon)
{
    static uint64_t scenes;
    *scene = (struct scene){ daemon, .random_state = workload_seed() << 16 | scenes++ };
    run_ok(daemon, "lunctl volume create tank/unix --size %zu", HOST_BYTES);
    run_ok(daemon, "lunctl volume create tank/tcp --size %zu", HOST_BYTES);
    grant_to_loopback(daemon, "tank/tcp");
    scene->hosts[0] = workload_create(daemon, "tank/unix", HOST_BYTES);
    scene->hosts[1] = workload_create(daemon, "tank/tcp", HOST_BYTES);
    scene->hosts[1].uri =
        format_text(daemon, "nbd://%s/tank/tcp",
                    json_text_at(controllers_await_ready(daemon), "controllers.0.nbd_tcp.0"));
    scene->hosts[scenes % 2].simple_replies = true;
    workload_start(&scene->hosts[0]);
    workload_start(&scene->hosts[1]);
}

static void await_hosts(struct scene *scene)
{
    workload_await_progress(&scene->hosts[0]);
    workload_await_progress(&scene->hosts[1]);
}

static void dawdle(struct scene *scene, unsigned most_ms)
{
    usleep(random_below(&scene->random_state, most_ms * 1000));
}

static void end_controller(struct scene *scene, pid_t pid, int signal)
{
    controllers_end(scene->daemon, pid, signal);
    kill_count += signal != SIGTERM;
}

/* The hosts must get on with the survivor alone, before the other is replaced. */
static void end_owner(struct scene *scene, int signal, unsigned times)
{
    for (; times; times--) {
        pid_t owner = controllers_owner(scene->daemon, "tank");
        dawdle(scene, 50);
        end_controller(scene, owner, signal);
        await_hosts(scene);
        controllers_start(scene->daemon, NULL);
    }
}

/* What the hosts saw must be on the drives too, and not only in the pair's memory. */
static void finish(struct scene *scene, const char *state)
{
    struct daemon *daemon = scene->daemon;
    workload_stop(&scene->hosts[0]);
    workload_stop(&scene->hosts[1]);
    assert_string_equal(pool_text(daemon, "tank", "state"), state);

    controllers_kill_both(daemon);
    kill_count += 2;
    daemon_start(daemon, NULL);
    for (struct workload *host = scene->hosts; host < scene->hosts + 2; host++) {
        host->uri = NULL;
        assert_int_equal(workload_verify(host), 0);
        workload_destroy(host);
    }
    assert_int_equal(pool_figure(daemon, "lost_blocks"), 0);
}

static void hosts_do_not_notice_kills_of_the_owner(void **state)
{
    struct scene scene;
    make_pool(*state, "6", 6, "");
    start_hosts(&scene, *state);
    end_owner(&scene, SIGKILL, rounds(3));
    assert_contains(daemon_log(*state), "with what the standby knew");
    assert_null(strstr(daemon_log(*state), "by recovery from its drives"));
    finish(&scene, "healthy");
}

static void hosts_do_not_notice_kills_with_a_write_back_cache(void **state)
{
    struct scene scene;
    make_pool(*state, "5", 3, "");
    add_write_back(*state, 2, 64 * MIB);
    start_hosts(&scene, *state);
    await_true(cache_figure(*state, "dirty_bytes"));
    end_owner(&scene, SIGKILL, rounds(2));
    assert_string_equal(pool_text(*state, "tank", "cache.mode"), "write-back");
    finish(&scene, "healthy");
}

static void hosts_do_not_notice_kills_in_a_degraded_pool(void **state)
{
    struct daemon *daemon = *state;
    struct scene scene;
    make_pool(daemon, "6", 5, "");
    daemon_stop(daemon);
    daemon_stop(daemon);
    run_ok(daemon, "rm d1 d3");
    controllers_start(daemon, NULL);
    start_hosts(&scene, daemon);
    end_owner(&scene, SIGKILL, rounds(1));
    finish(&scene, "degraded");
}

static void hosts_do_not_notice_kills_while_the_cleaner_is_busy(void **state)
{
    struct daemon *daemon = *state;
    make_pool(daemon, "1", 2, "");
    uint64_t bytes = round_down(pool_figure(daemon, "usable_bytes") - 2 * HOST_BYTES - MIB, MIB);
    run_ok(daemon, "lunctl volume create tank/cold --size %ju", bytes);
    struct workload cold = workload_create(daemon, "tank/cold", bytes);
    workload_fill(&cold);

    struct scene scene;
    start_hosts(&scene, daemon);
    for (unsigned round = 0; round < rounds(1); round++) {
        uint64_t moved = pool_figure(daemon, "moved_blocks");
        await_true(pool_figure(daemon, "moved_blocks") > moved);
        end_owner(&scene, SIGKILL, 1);
    }
    finish(&scene, "healthy");
    assert_int_equal(workload_verify(&cold), 0);
    workload_destroy(&cold);
}

static void hosts_do_not_notice_kills_of_the_standby(void **state)
{
    struct daemon *daemon = *state;
    struct scene scene;
    make_pool(daemon, "5", 3, "");
    start_hosts(&scene, daemon);
    pid_t owner = controllers_owner(daemon, "tank");
    for (unsigned round = 0; round < rounds(1); round++) {
        end_controller(&scene, controllers_standby(daemon, "tank"), SIGKILL);
        await_hosts(&scene);
        pid_t joining = controllers_launch(daemon);
        dawdle(&scene, 40);
        end_controller(&scene, joining, SIGKILL);
        controllers_start(daemon, NULL);
    }
    assert_int_equal(controllers_owner(daemon, "tank"), owner);
    end_owner(&scene, SIGKILL, 1);
    finish(&scene, "healthy");
}

static bool has_joined(struct daemon *daemon)
{
    struct outcome outcome = run(daemon, "lunctl --json controller list");
    return !outcome.status && json_array_size(parse_json(daemon, outcome.out)) == 2;
}

/* Each survivor is killed as soon as the next controller has joined it, ready or not. */
static void kill_in_the_middle_of_a_takeover_is_survived_by_the_next(void **state)
{
    struct daemon *daemon = *state;
    struct scene scene;
    make_pool(daemon, "5", 3, "");
    start_hosts(&scene, daemon);
    for (unsigned round = 0; round < rounds(1); round++) {
        end_controller(&scene, controllers_owner(daemon, "tank"), SIGKILL);
        for (unsigned chain = 0; chain < 2; chain++) {
            controllers_launch(daemon);
            await_true(has_joined(daemon));
            end_controller(&scene, daemon->pid, SIGKILL);
        }
        await_hosts(&scene);
        controllers_start(daemon, NULL);
    }
    finish(&scene, "healthy");
}

static void hosts_do_not_notice_a_frozen_owner(void **state)
{
    struct scene scene;
    make_pool(*state, "5", 3, "");
    start_hosts(&scene, *state);
    end_owner(&scene, SIGSTOP, 1);
    finish(&scene, "healthy");
}

static void controllers_are_upgraded_one_at_a_time_under_load(void **state)
{
    struct daemon *daemon = *state;
    struct scene scene;
    run_ok(daemon, "mkdir bin && cp \"$(command -v lund)\" bin/");
    daemon->program = "bin/lund";
    make_pool(daemon, "5", 3, "");
    start_hosts(&scene, daemon);

    for (unsigned round = 0; round < (rounds(1) + 1) / 2; round++) {
        run_ok(daemon, "cp bin/lund bin/new && mv bin/new bin/lund");
        end_controller(&scene, controllers_standby(daemon, "tank"), SIGTERM);
        controllers_start(daemon, NULL);
        end_owner(&scene, SIGTERM, 1);
    }
    run_ok(daemon, "test /proc/%d/exe -ef bin/lund -a /proc/%d/exe -ef bin/lund", daemon->pid,
           daemon->peer_pid);
    finish(&scene, "healthy");
}

static void hosts_do_not_notice_a_kill_of_either_side_of_a_handover(void **state)
{
    struct daemon *daemon = *state;
    struct scene scene;
    make_pool(daemon, "5", 3, "");
    start_hosts(&scene, daemon);
    for (unsigned round = 0; round < rounds(2); round++) {
        pid_t victim = (round % 2 ? controllers_owner : controllers_standby)(daemon, "tank");
        pid_t handover = spawn(daemon, "lunctl pool handover tank >/dev/null 2>&1");
        dawdle(&scene, 40);
        end_controller(&scene, victim, SIGKILL);
        assert_in_range(reap(daemon, handover, 0), 0, 1);
        await_hosts(&scene);
        controllers_start(daemon, NULL);
    }
    finish(&scene, "healthy");
}

static void answered_writes_survive_the_death_of_both(void **state)
{
    struct daemon *daemon = *state;
    make_pool(daemon, "5", 3, "");
    run_ok(daemon, "lunctl volume create tank/db --size %zu", HOST_BYTES);
    struct workload host = workload_create(daemon, "tank/db", HOST_BYTES);
    for (unsigned round = 0; round < rounds(1); round++) {
        workload_run_and_kill(&host, 1 + random_below(&host.random_state, 16 * MIB));
        kill_count += 2;
        controllers_start(daemon, NULL);
        workload_verify(&host);
    }
    workload_destroy(&host);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        daemon_test(hosts_do_not_notice_kills_of_the_owner),
        daemon_test(hosts_do_not_notice_kills_with_a_write_back_cache),
        daemon_test(hosts_do_not_notice_kills_in_a_degraded_pool),
        daemon_test(hosts_do_not_notice_kills_while_the_cleaner_is_busy),
        daemon_test(hosts_do_not_notice_kills_of_the_standby),
        daemon_test(kill_in_the_middle_of_a_takeover_is_survived_by_the_next),
        daemon_test(hosts_do_not_notice_a_frozen_owner),
        daemon_test(controllers_are_upgraded_one_at_a_time_under_load),
        daemon_test(hosts_do_not_notice_a_kill_of_either_side_of_a_handover),
        daemon_test(answered_writes_survive_the_death_of_both),
    };
    unsigned soak_kills = strtoul(getenv("LUND_TEST_SOAK") ?: "0", NULL, 10);
    if (soak_kills)
        setenv("LUND_TEST_FULL", "1", true);
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);

    int failures;
    do {
        failures = cmocka_run_group_tests(tests, NULL, NULL);
        print_message("%u kills\n", kill_count);
    } while (!failures && kill_count && kill_count < soak_kills);
    return failures;
}
