/* Real controllers are killed during each command on snapshots. It has then happened in full or not
 * at all, in full if it was answered, and no other snapshot or clone has changed. */
#include "tests/support/caches.h"
#include "tests/support/controllers.h"
#include "tests/system/snapshots.h"

struct scene {
    struct daemon *daemon;
    bool has_standby;
    uint64_t random_state;
    uint64_t delay_us; /* From sending a request to the kill. */
    unsigned kills, cut_off, cut_off_but_done;
};

/* True if it was answered. The delay hovers around the moment of the answer, on any machine. */
static bool kill_during(struct scene *scene, const char *operation, const char *arguments)
{
    struct daemon *daemon = scene->daemon;
    pid_t owner = scene->has_standby ? controllers_owner(daemon, "tank") : daemon->pid;
    int fd = socket_connect("control.sock");
    socket_send(fd, format_text(daemon, "{\"operation\": \"%s\", \"arguments\": {%s}}\n", operation,
                                arguments));
    usleep(random_below(&scene->random_state, scene->delay_us + 1));
    if (scene->has_standby) {
        controllers_end(daemon, owner, SIGKILL);
        controllers_start(daemon, NULL);
    } else {
        daemon_restart(daemon, SIGKILL);
    }

    const char *answer = socket_receive_line(daemon, fd);
    close(fd);
    bool answered = answer && strstr(answer, "{\"result\"");
    if (answer && !answered)
        assert_contains(answer, "ended meanwhile");
    scene->delay_us = answered ? scene->delay_us / 2 : MIN(scene->delay_us * 3 / 2 + 100, 500000);
    scene->kills++;
    scene->cut_off += !answered;
    return answered;
}

/* Does by hand what the kill has prevented. */
static void complete(struct scene *scene, bool answered, bool done, const char *command)
{
    assert_true(done || !answered);
    scene->cut_off_but_done += done && !answered;
    if (!done)
        run_ok(scene->daemon, "lunctl %s", command);
}

static bool exists(struct daemon *daemon, const char *noun, const char *name)
{
    struct outcome outcome = run(daemon, "lunctl %s show %s", noun, name);
    if (outcome.status)
        assert_contains(outcome.err, format_text(daemon, "There is no %s named", noun));
    return !outcome.status;
}

/* Leaves tank/logs@ROUND and the clone tank/cROUND, each with `round` as its counter. */
static void play_round(struct scene *scene, unsigned round)
{
    struct daemon *daemon = scene->daemon;
    const char *db = format_text(daemon, "tank/db@%u", round);
    const char *logs = format_text(daemon, "tank/logs@%u", round);
    const char *clone = format_text(daemon, "tank/c%u", round);
    const char *named = format_text(daemon, "\"snapshot\": \"%s\"", db);
    set_counter(daemon, "tank/db", round);
    set_counter(daemon, "tank/logs", round);
    bool answered = kill_during(scene, "snapshot.create",
                                format_text(daemon, "\"snapshots\": [\"%s\", \"%s\"]", db, logs));
    bool taken = exists(daemon, "snapshot", db);
    assert_int_equal(exists(daemon, "snapshot", logs), taken);
    complete(scene, answered, taken, format_text(daemon, "snapshot create %s %s", db, logs));

    set_counter(daemon, "tank/db", 0);
    answered = kill_during(scene, "volume.clone",
                           format_text(daemon, "%s, \"volume\": \"%s\"", named, clone));
    complete(scene, answered, exists(daemon, "volume", clone),
             format_text(daemon, "volume clone %s %s", db, clone));

    answered = kill_during(scene, "snapshot.rollback", named);
    uint64_t counter = read_counter(daemon, "tank/db");
    assert_true(!counter || counter == round);
    complete(scene, answered, counter, format_text(daemon, "snapshot rollback %s --yes", db));

    answered = kill_during(scene, "snapshot.destroy", named);
    complete(scene, answered, !exists(daemon, "snapshot", db),
             format_text(daemon, "snapshot destroy %s --yes", db));
    assert_int_equal(read_counter(daemon, "tank/db"), round);
}

static void play(struct daemon *daemon, bool has_standby, bool write_back, bool degraded)
{
    (has_standby ? controllers_start : daemon_start)(daemon, PATIENT);
    create_tank(daemon);
    if (write_back)
        add_write_back(daemon, 2, 32 * MIB);
    if (degraded)
        run_ok(daemon, "lunctl drive fail tank d1");
    run_ok(daemon, "lunctl volume create tank/busy --size 2M");
    AUTO_WORKLOAD struct workload busy = workload_create(daemon, "tank/busy", 2 * MIB);
    if (has_standby)
        workload_start(&busy);

    struct scene scene = { daemon, has_standby, workload_seed(), .delay_us = 2000 };
    unsigned rounds = getenv("LUND_TEST_FULL") ? 12 : 1;
    for (unsigned round = 1; round <= rounds; round++)
        play_round(&scene, round);
    if (has_standby)
        workload_stop(&busy);
    print_message("%u kills cut off %u commands, of which %u had been done.\n", scene.kills,
                  scene.cut_off, scene.cut_off_but_done);

    run_ok(daemon, "lunctl volume destroy tank/db --yes");
    if (degraded) {
        run_ok(daemon, "lunctl drive online tank d1");
        await_healthy(daemon);
        run_ok(daemon, "lunctl drive fail tank d0");
    }
    for (unsigned round = 1; round <= rounds; round++) {
        assert_int_equal(read_counter(daemon, format_text(daemon, "tank/c%u", round)), round);
        assert_int_equal(read_counter(daemon, format_text(daemon, "tank/logs@%u", round)), round);
    }
}

static void commands_survive_takeovers_with_write_back(void **state)
{
    play(*state, true, true, false);
    if (getenv("LUND_TEST_FULL"))
        run_ok(*state, "lunctl pool export tank && lunctl pool check d? ssd?");
}

static void commands_survive_kills_in_a_degraded_pool(void **state)
{
    play(*state, false, false, true);
}

static void commands_survive_takeovers_in_a_degraded_pool(void **state)
{
    play(*state, true, false, true);
}

static void commands_survive_kills_with_write_back(void **state)
{
    play(*state, false, true, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(commands_survive_takeovers_with_write_back),
        daemon_test(commands_survive_kills_in_a_degraded_pool),
    };
    const struct CMUnitTest long_tests[] = {
        daemon_test(commands_survive_takeovers_in_a_degraded_pool),
        daemon_test(commands_survive_kills_with_write_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (getenv("LUND_TEST_FULL") ? cmocka_run_group_tests(long_tests, NULL, NULL) : 0);
}
