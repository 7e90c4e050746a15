/* Pools that come and go: export, import, and kills in the middle of those and their like. */
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/control.h"

static size_t count_candidates(struct daemon *daemon)
{
    return json_array_size(lunctl_json(daemon, "pool import"));
}

static void start_with_exported_tank(struct daemon *daemon)
{
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    run_ok(daemon, "lunctl pool export tank");
}

static void exported_pool_stays_away_until_it_is_imported(void **state)
{
    struct daemon *daemon = *state;
    start_with_exported_tank(daemon);
    daemon_restart(daemon, SIGKILL);
    assert_int_equal(count_pools(daemon), 0);

    const char *before = fingerprint(daemon, "d0 d1 d2");
    json_t *candidates = lunctl_json(daemon, "pool import");
    assert_int_equal(json_array_size(candidates), 1);
    assert_string_equal(json_text_at(candidates, "0.name"), "tank");
    assert_int_equal(json_number_at(candidates, "0.drive_count"), 3);
    assert_int_equal(json_array_size(json_at(candidates, "0.drives")), 3);
    run_refused(daemon, "Did you mean \"tank\"", "lunctl pool import tnak");
    assert_string_equal(fingerprint(daemon, "d0 d1 d2"), before);

    run_ok(daemon, "lunctl pool import tank");
    run_refused(daemon, "already imported", "lunctl pool import tank");
    run_refused(daemon, "already imported", "lunctl pool import d0 d1 d2");
    assert_int_equal(count_candidates(daemon), 0);
    daemon_restart(daemon, SIGKILL);
    assert_marked(daemon, "tank/db", 1);
}

static void drives_outside_the_scan_are_found_once_they_were_named(void **state)
{
    struct daemon *daemon = *state;
    start_with_exported_tank(daemon);
    run_ok(daemon, "mkdir far && mv d0 d1 d2 far");
    assert_int_equal(count_candidates(daemon), 0);
    run_refused(daemon, "Name its drives", "lunctl pool import tank");

    run_ok(daemon, "lunctl pool import far/d2 far/d0 far/d1 && lunctl pool export tank");
    daemon_restart(daemon, SIGTERM);
    run_ok(daemon, "lunctl pool import tank");
    assert_marked(daemon, "tank/db", 1);
}

static void pools_of_one_name_are_told_apart_by_id_and_renamed(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    const char *id = pool_text(daemon, "tank", "id");
    run_ok(daemon, "lunctl pool export tank");
    run_ok(daemon, "lunctl pool create tank --level 0 %s", make_drives(daemon, "e", 1, 128 * MIB));
    run_refused(daemon, "--as NEW", "lunctl pool import %s", id);
    run_ok(daemon, "lunctl pool export tank");
    run_refused(daemon, "More than one pool is named tank", "lunctl pool import tank");
    run_refused(daemon, "different pools", "lunctl pool import d0 d1 e0");

    run_ok(daemon, "lunctl pool import %s --as old && lunctl pool import tank", id);
    run_ok(daemon, "lunctl pool export old && lunctl pool import old");
    assert_marked(daemon, "old/db", 1);
    assert_string_equal(pool_text(daemon, "tank", "level"), "0");
}

static void import_with_too_few_drives_names_the_missing_and_leaves_no_trace(void **state)
{
    struct daemon *daemon = *state;
    start_with_exported_tank(daemon);
    run_ok(daemon, "truncate -s 128M blank");
    const char *before = fingerprint(daemon, "d0 d1 d2");
    assert_contains(run_refused(daemon, "/d0", "lunctl pool import d1 --as new"), "/d2");
    run_refused(daemon, "is not a member of any pool", "lunctl pool import d0 d1 blank");
    run_refused(daemon, "named twice", "lunctl pool import d0 d1 d1");
    daemon_restart(daemon, SIGKILL);
    assert_int_equal(count_pools(daemon), 0);
    assert_string_equal(fingerprint(daemon, "d0 d1 d2"), before);
}

static void member_without_roots_is_no_pool_by_itself_and_stops_no_import(void **state)
{
    struct daemon *daemon = *state;
    start_with_exported_tank(daemon);
    run_ok(daemon, "for block in 1 $((1023 * 256 + 1)); do"
                   "  dd if=/dev/zero of=d0 bs=4K seek=$block count=255 conv=notrunc; done");
    assert_string_equal(json_text_at(lunctl_json(daemon, "pool import"), "0.name"), "tank");
    run_refused(daemon, "none has a sound root", "lunctl pool import d0");
    run_refused(daemon, "damaged member", "lunctl pool create new --level 0 d0");
    run_ok(daemon, "lunctl pool import d0 d1 d2");
    assert_marked(daemon, "tank/db", 1);
}

static void pool_open_in_another_controller_cannot_be_taken(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    pid_t other = spawn(daemon, "lund --dir other 2>other.log");
    await_true(!run(daemon, "lunctl --dir other status").status);

    run_refused(daemon, "Another lund may have", "lunctl --dir other pool import d0 d1 d2");
    run_refused(daemon, "is in use", "lunctl --dir other pool create x --level 0 --force d0");
    assert_marked(daemon, "tank/db", 1);

    run_ok(daemon, "lunctl pool export tank && lunctl --dir other pool import d0 d1 d2");
    assert_int_equal(reap(daemon, other, SIGTERM), 0);
}

static void name_given_elsewhere_is_taken_on_unless_it_is_in_use(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    run_ok(daemon, "lunctl pool create two --level 0 %s", make_drives(daemon, "e", 1, 128 * MIB));
    run_ok(daemon, "cp pools.json before && lunctl pool export tank && lunctl pool export two");
    run_ok(daemon, "lunctl pool import tank --as new");
    daemon_stop(daemon);
    run_ok(daemon, "cp before pools.json");
    daemon_start(daemon, NULL);
    assert_marked(daemon, "new/db", 1);

    run_ok(daemon, "lunctl pool export two && lunctl pool export new");
    run_ok(daemon, "lunctl pool import new --as two");
    daemon_stop(daemon);
    run_ok(daemon, "cp before pools.json");
    daemon_start(daemon, NULL);
    assert_contains(pool_text(daemon, "tank", "reason"), "renamed to two");
    assert_string_equal(pool_text(daemon, "two", "level"), "0");
}

static void command_that_cannot_be_recorded_does_not_happen(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    const char *drive = make_drives(daemon, "e", 1, 128 * MIB);
    const char *before = fingerprint(daemon, drive);

    run_ok(daemon, "mkdir pools.json.new");
    run_refused(daemon, "Cannot write", "lunctl pool create two --level 0 %s", drive);
    run_refused(daemon, "Cannot write", "lunctl pool destroy tank --yes");
    run_refused(daemon, "stays imported", "lunctl pool export tank");
    await_true(pool_is(daemon, "tank", "healthy"));
    assert_marked(daemon, "tank/db", 1);
    assert_string_equal(fingerprint(daemon, drive), before);

    run_ok(daemon, "rmdir pools.json.new");
    daemon_restart(daemon, SIGKILL);
    assert_int_equal(count_pools(daemon), 1);
}

/* Starts again as if a kill had come just after `command` was noted in the list of pools. */
static void restart_as_cut_off(struct daemon *daemon, const char *command, const char *name)
{
    daemon_kill(daemon);
    run_ok(daemon,
           "jq '.pools[0].unfinished = \"%s\" | .pools[0].name = \"%s\"' with-tank >pools.json",
           command, name);
    daemon_start(daemon, NULL);
}

static void list_of_pools_follows_the_drives_after_a_command_was_cut_off(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    run_ok(daemon, "cp pools.json with-tank");

    restart_as_cut_off(daemon, "create", "tank");
    assert_marked(daemon, "tank/db", 1);
    restart_as_cut_off(daemon, "destroy", "tank");
    assert_marked(daemon, "tank/db", 1);
    restart_as_cut_off(daemon, "import-as", "new");
    assert_marked(daemon, "new/db", 1);

    run_ok(daemon, "lunctl pool destroy new --yes");
    static const char *const commands[] = { "create", "import", "destroy" };
    for (size_t i = 0; i < ARRAY_COUNT(commands); i++) {
        restart_as_cut_off(daemon, commands[i], "tank");
        assert_int_equal(count_pools(daemon), 0);
    }
}

static void destroy_that_reached_one_member_is_finished_on_the_others(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    daemon_stop(daemon);
    run_ok(daemon, "mkdir live && cp d0 d1 d2 live && cp pools.json with-tank");
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool destroy tank --yes");
    run_ok(daemon, "dd if=live/d0 of=d0 bs=4K count=1 conv=notrunc && mv live/d1 live/d2 .");

    restart_as_cut_off(daemon, "destroy", "tank");
    assert_int_equal(count_pools(daemon) + count_candidates(daemon), 0);
    run_ok(daemon, "lunctl pool create tank --level 5 d0 d1 d2");
}

static uint64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000) + now.tv_nsec / 1000;
}

struct step {
    const char *request;
    /* The pool that is open, or can be imported, before it. The next step says what is after. */
    const char *open, *importable;
    uint64_t duration_us;
};

static bool has_only(json_t *list, const char *name)
{
    return json_array_size(list) == !!name &&
           (!name || strcmp(json_text_at(list, "0.name"), name) == 0);
}

static bool is_before(struct daemon *daemon, const struct step *step)
{
    return has_only(lunctl_json(daemon, "pool list"), step->open) &&
           has_only(lunctl_json(daemon, "pool import"), step->importable);
}

static void run_step(struct daemon *daemon, struct step *step)
{
    int fd = socket_connect("control.sock");
    uint64_t started_us = now_us();
    socket_send(fd, step->request);
    assert_contains(socket_receive_line(daemon, fd), "{\"result\"");
    step->duration_us = now_us() - started_us;
    close(fd);
}

static void kill_during_step(struct daemon *daemon, const struct step *step, uint64_t *seed)
{
    int fd = socket_connect("control.sock");
    socket_send(fd, step->request);
    usleep(random_below(seed, step->duration_us + 1));
    daemon_restart(daemon, SIGKILL);
    close(fd);
}

static const char *request(struct daemon *daemon, const char *operation, const char *arguments)
{
    return format_text(daemon, "{\"operation\": \"pool.%s\", \"arguments\": {%s}}\n", operation,
                       arguments);
}

static void kill_at_any_moment_leaves_a_command_done_or_not_done(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    make_drives(daemon, "d", 3, 128 * MIB);
    const char *create = format_text(daemon,
                                     "\"pool\": \"tank\", \"level\": \"5\", "
                                     "\"drives\": [\"%s/d0\", \"%s/d1\", \"%s/d2\"]",
                                     daemon->dir, daemon->dir, daemon->dir);
    struct step steps[] = {
        { request(daemon, "create", create) },
        { request(daemon, "export", "\"pool\": \"tank\""), .open = "tank" },
        { request(daemon, "import", "\"pool\": \"tank\", \"as\": \"new\""), .importable = "tank" },
        { request(daemon, "destroy", "\"pool\": \"new\""), .open = "new" },
    };
    const size_t count = ARRAY_COUNT(steps);
    for (size_t i = 0; i < count; i++)
        run_step(daemon, &steps[i]);

    uint64_t seed = 1;
    for (size_t i = 0; i < count * (getenv("LUND_TEST_FULL") ? 75 : 6); i++) {
        struct step *step = &steps[i % count];
        kill_during_step(daemon, step, &seed);
        if (is_before(daemon, step))
            run_step(daemon, step);
        const struct step *next = &steps[(i + 1) % count];
        if (!is_before(daemon, next))
            fail_msg("Half done: %s%s", step->request,
                     run_ok(daemon, "lunctl pool list; lunctl pool import"));
        if (next->open)
            await_true(pool_is(daemon, next->open, "healthy"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(exported_pool_stays_away_until_it_is_imported),
        daemon_test(drives_outside_the_scan_are_found_once_they_were_named),
        daemon_test(pools_of_one_name_are_told_apart_by_id_and_renamed),
        daemon_test(import_with_too_few_drives_names_the_missing_and_leaves_no_trace),
        daemon_test(member_without_roots_is_no_pool_by_itself_and_stops_no_import),
        daemon_test(pool_open_in_another_controller_cannot_be_taken),
        daemon_test(name_given_elsewhere_is_taken_on_unless_it_is_in_use),
        daemon_test(command_that_cannot_be_recorded_does_not_happen),
        daemon_test(list_of_pools_follows_the_drives_after_a_command_was_cut_off),
        daemon_test(destroy_that_reached_one_member_is_finished_on_the_others),
        daemon_test(kill_at_any_moment_leaves_a_command_done_or_not_done),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
