/* Real controllers are killed in the middle of each kind of long work, under a host that verifies.
 * The work must go on by itself, and end with full redundancy. */
#include <unistd.h>

#include "tests/support/caches.h"
#include "tests/support/controllers.h"
#include "tests/system/upkeep.h"

#define TASK_HAS_ENDED " has ended"

/* Together they lead back to RAID 5 on d0 to d3. A kill can leave a drive that has left its labels,
 * and then it takes --force. */
static const struct change {
    const char *command, *task;
} changes[] = {
    { "drive fail tank d1 && lunctl drive replace tank d1 d1 --force", "rebuild" },
    { "pool grow tank e0 --force", "reshape" },
    { "pool migrate tank --level 6", "reshape" },
    { "drive replace tank e0 e1 --force", "replace" },
    { "drive remove tank e1", "reshape" },
    { "pool migrate tank --level 5", "reshape" },
};

struct scene {
    struct daemon *daemon;
    struct workload host;
    uint64_t random_state;
    size_t log_start; /* Of the change under way. */
};

static unsigned kill_count;

static bool task_has_ended(const struct scene *scene)
{
    return strstr(daemon_log(scene->daemon) + scene->log_start, TASK_HAS_ENDED);
}

/* A small share draws the task out, and a larger one lets the kill land later in it. */
static void begin(struct scene *scene, const struct change *change, unsigned round)
{
    unsigned share = round % 2 ? 1 + random_below(&scene->random_state, 50) : 1;
    run_ok(scene->daemon, "lunctl pool set tank --rebuild-share %u", share);
    scene->log_start = strlen(daemon_log(scene->daemon));
    run_ok(scene->daemon, "lunctl %s", change->command);
}

static void finish(struct scene *scene)
{
    run_ok(scene->daemon, "lunctl pool set tank --rebuild-share 100");
    controllers_start(scene->daemon, NULL);
    await_healthy(scene->daemon);
    await_true(task_has_ended(scene));
}

/* These two return the number of kills, or 0 if the task was too quick for them. */

static unsigned kill_owner(struct scene *scene, const struct change *change, unsigned round)
{
    struct daemon *daemon = scene->daemon;
    if (!scene->host.pid)
        workload_start(&scene->host);
    pid_t owner = controllers_owner(daemon, "tank");
    begin(scene, change, round);
    await_true(json_number_at(task_of(daemon, change->task), "done_bytes"));
    usleep(random_below(&scene->random_state, 50 * 1000));
    controllers_end(daemon, owner, SIGKILL);
    bool landed = !task_has_ended(scene);
    workload_await_progress(&scene->host);
    finish(scene);
    return landed;
}

static unsigned kill_both(struct scene *scene, const struct change *change, unsigned round)
{
    begin(scene, change, round);
    workload_run_and_kill(&scene->host, MIB + random_below(&scene->random_state, 4 * MIB));
    bool landed = !task_has_ended(scene);
    daemon_start(scene->daemon, NULL);
    workload_verify(&scene->host);
    finish(scene);
    return landed ? 2 : 0;
}

static void kill_in_each_change(struct daemon *daemon, bool write_back,
                                unsigned (*kill)(struct scene *, const struct change *, unsigned))
{
    controllers_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank --level 5 %s",
           make_drives(daemon, "d", 4, DRIVE_BYTES));
    make_drives(daemon, "e", 2, DRIVE_BYTES);
    struct scene scene = { daemon, fill_new_volume(daemon, 24 * MIB), workload_seed() };
    if (write_back)
        add_write_back(daemon, 2, 64 * MIB);

    unsigned wanted = getenv("LUND_TEST_FULL") ? 5 : 1, hits[ARRAY_COUNT(changes)] = {};
    for (unsigned round = 0, fewest = 0; fewest < wanted; round++) {
        assert_true(round < 10 * wanted);
        fewest = wanted;
        for (size_t i = 0; i < ARRAY_COUNT(changes); i++) {
            unsigned kills = kill(&scene, &changes[i], round);
            kill_count += kills;
            hits[i] += kills > 0;
            fewest = MIN(fewest, hits[i]);
        }
    }

    if (scene.host.pid)
        workload_stop(&scene.host);
    assert_int_equal(count_drives(daemon), write_back ? 6 : 4);
    run_ok(daemon, "lunctl pool export tank && lunctl pool check d? %s && lunctl pool import tank",
           write_back ? "ssd?" : "");
    assert_survives(&scene.host, "d0");
    workload_destroy(&scene.host);
}

static void host_does_not_notice_a_kill_of_the_owner_in_any_task(void **state)
{
    kill_in_each_change(*state, false, kill_owner);
}

static void any_task_goes_on_after_the_death_of_both(void **state)
{
    kill_in_each_change(*state, false, kill_both);
}

static void host_does_not_notice_such_kills_with_a_write_back_cache(void **state)
{
    kill_in_each_change(*state, true, kill_owner);
}

static void any_task_goes_on_after_the_death_of_both_with_a_write_back_cache(void **state)
{
    kill_in_each_change(*state, true, kill_both);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        daemon_test(host_does_not_notice_a_kill_of_the_owner_in_any_task),
        daemon_test(any_task_goes_on_after_the_death_of_both),
    };
    const struct CMUnitTest long_tests[] = {
        daemon_test(host_does_not_notice_such_kills_with_a_write_back_cache),
        daemon_test(any_task_goes_on_after_the_death_of_both_with_a_write_back_cache),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (getenv("LUND_TEST_FULL"))
        failures += cmocka_run_group_tests(long_tests, NULL, NULL);
    print_message("%u kills\n", kill_count);
    return failures;
}
