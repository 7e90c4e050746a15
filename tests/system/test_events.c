/* The event log tells what has happened, and outlasts whatever happens to lund or to its file. */
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/controllers.h"
#include "tests/support/scatter.h"
#include "tests/system/events.h"
#include "tests/system/upkeep.h"

#define LOG "events"

/* As docs/monitoring.md has them. */
enum { KEPT_PER_CLASS = 2048, SLOT_BYTES = 1024, MAX_LOG_BYTES = 6 * MIB };

static void create_tank(struct daemon *daemon)
{
    run_ok(daemon, "lunctl pool create tank --level 5 %s && lunctl volume create tank/db --size 8M",
           make_drives(daemon, "d", 3, DRIVE_BYTES));
}

/* Gives the last. */
static uint64_t assert_ids_rise(json_t *events)
{
    uint64_t last = 0;
    for (size_t i = 0; i < json_array_size(events); i++) {
        uint64_t id = json_number_at(json_array_get(events, i), "id");
        assert_true(id > last);
        last = id;
    }
    return last;
}

/* Gives the log as it is now. */
static json_t *assert_log_goes_on_from(struct daemon *daemon, json_t *earlier)
{
    json_t *events = lunctl_json(daemon, "events");
    assert_true(assert_ids_rise(events) > assert_ids_rise(earlier));
    for (size_t i = 0; i < json_array_size(earlier); i++)
        assert_true(json_equal(json_array_get(earlier, i), json_array_get(events, i)));
    return events;
}

static void log_outlasts_stops_kills_and_takeovers(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_tank(daemon);
    json_t *events = lunctl_json(daemon, "events");
    daemon_restart(daemon, SIGTERM);
    events = assert_log_goes_on_from(daemon, events);
    assert_int_equal(count_events_like(daemon, "controller.started", ""), 2);
    assert_int_equal(count_events_like(daemon, "controller.stopped", ""), 1);

    run_ok(daemon, "lunctl volume create tank/last --size 1M");
    daemon_restart(daemon, SIGKILL);
    assert_int_equal(count_events_like(daemon, "change", "tank/last"), 1);

    controllers_start(daemon, NULL);
    events = assert_log_goes_on_from(daemon, events);
    pid_t owner = controllers_owner(daemon, "tank");
    controllers_fail_over(daemon, "tank", SIGKILL);
    assert_log_goes_on_from(daemon, events);
    json_t *death = await_event(daemon, "controller.died", format_text(daemon, "pid %d)", owner));
    json_t *move = await_event(daemon, "pool.moved", "tank");
    assert_string_equal(json_text_at(death, "severity"), "error");
    assert_string_equal(json_text_at(move, "controller"), json_text_at(death, "controller"));
    assert_string_not_equal(json_text_at(death, "subject"), json_text_at(death, "controller"));
}

static void each_change_is_recorded_once_with_its_user(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, PATIENT);
    create_tank(daemon);
    run_ok(daemon, "lunctl pool create other --level 0 %s", make_drives(daemon, "o", 1, GIB));
    const char *pid =
        run_ok(daemon, "printf $$ && exec lunctl volume resize tank/db --size 9M >out");
    run_ok(daemon, "lunctl volume create other/db --size 1M");
    json_t *changes = events_like(daemon, "change", "");
    assert_int_equal(json_array_size(changes), 5);
    assert_contains(json_text_at(changes, "3.message"),
                    format_text(daemon, "%s (pid %s", getpwuid(getuid())->pw_name, pid));
    assert_contains(json_text_at(changes, "3.message"), "volume resize tank/db --size");
    assert_string_equal(json_text_at(changes, "3.pool"), "tank");

    run_ok(daemon, "lunctl status && lunctl volume list && "
                   "lunctl pool migrate tank --level 0 --dry-run");
    run_refused(daemon, "tank/db", "lunctl volume create tank/db --size 1M");
    assert_int_equal(count_events_like(daemon, "change", ""), 5);

    run_ok(daemon, "lunctl pool destroy other --yes");
    const char *history = run_ok(daemon, "lunctl events other");
    assert_contains(history, "volume create other/db");
    assert_contains(history, "pool destroy other");
    assert_null(strstr(history, "tank"));
    run_refused(daemon, "nowhere", "lunctl events nowhere");
}

static void last_after_and_follow_give_the_newest(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_tank(daemon);
    json_t *last = lunctl_json(daemon, "events --last 2");
    assert_int_equal(json_array_size(last), 2);
    json_t *after = lunctl_json(daemon, "events --after %ju", json_number_at(last, "0.id"));
    assert_int_equal(json_array_size(after), 1);
    assert_contains(json_text_at(after, "0.message"), "volume create tank/db");

    write_file("followed", "");
    spawn(daemon, "lunctl events --follow --last 1 >followed");
    await_true(strstr(read_file(daemon, "followed"), "tank/db"));
    daemon_restart(daemon, SIGKILL);
    run_ok(daemon, "lunctl volume create tank/new --size 1M");
    await_true(strstr(read_file(daemon, "followed"), "tank/new"));
    assert_string_equal(run_ok(daemon, "grep -c ' ran: ' followed"), "2\n");
}

static void drive_and_its_rebuild_are_recorded_in_order(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_tank(daemon);
    run_ok(daemon, "lunctl drive fail tank d1");
    scatter_write(daemon_connect(daemon, "tank/db"), 0, 256, 1);
    run_ok(daemon, "lunctl drive online tank d1");
    await_healthy(daemon);

    json_t *story = parse_json(daemon, "[]");
    json_array_append(story, await_event(daemon, "drive.failed", "by order"));
    json_array_append(story, await_event(daemon, "drive.returned", "/d1"));
    json_array_append(story, await_event(daemon, "task.started", "rebuild"));
    json_array_append(story, await_event(daemon, "drive.caught_up", "/d1"));
    json_array_append(story, await_event(daemon, "task.ended", "rebuild"));
    assert_ids_rise(story);
    assert_string_equal(json_text_at(story, "0.subject"),
                        pool_text(daemon, "tank", "drives.1.path"));
    assert_string_equal(json_text_at(story, "0.severity"), "error");
}

static void storm_of_repairs_is_one_event_with_a_count(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_tank(daemon);
    scatter_write(daemon_connect(daemon, "tank/db"), 0, 2048, 1);
    daemon_stop(daemon);
    run_ok(daemon, "fallocate --punch-hole --offset 1M --length 126M d1");
    daemon_start(daemon, NULL);
    scatter_read(daemon_connect(daemon, "tank/db"), 0, 2048, 1);

    json_t *repairs = events_like(daemon, "block.repaired", "");
    assert_int_equal(json_array_size(repairs), 1);
    assert_contains(json_text_at(repairs, "0.subject"), "/d1");
    assert_true(json_number_at(repairs, "0.count") > 10);
    assert_contains(run_ok(daemon, "lunctl events"), " times, until ");
}

static void each_threshold_of_fullness_is_announced_once(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank --level 1 %s",
           make_drives(daemon, "d", 2, DRIVE_BYTES));
    uint64_t blocks = pool_figure(daemon, "usable_bytes") / BLOCK_BYTES;
    run_ok(daemon, "lunctl volume create tank/db --size 1G");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");

    static const unsigned percents[] = { 0, 79, 81, 91, 96 };
    for (unsigned step = 1; step < ARRAY_COUNT(percents); step++) {
        uint64_t from = blocks * percents[step - 1] / 100, until = blocks * percents[step] / 100;
        assert_int_equal(nbd_zero(nbd, (until - from) * BLOCK_BYTES, from * BLOCK_BYTES,
                                  LIBNBD_CMD_FLAG_NO_HOLE),
                         0);
        await_true(pool_figure(daemon, "used_bytes") == until * BLOCK_BYTES);
        await_true(count_events_like(daemon, "pool.filling", "") == step - 1);
    }
    daemon_restart(daemon, SIGTERM);
    run_ok(daemon, "lunctl pool scrub tank && lunctl task wait");
    json_t *events = events_like(daemon, "pool.filling", "");
    assert_int_equal(json_array_size(events), 3);
    assert_contains(json_text_at(events, "0.message"), "80%");
    assert_contains(json_text_at(events, "1.message"), "90%");
    assert_contains(json_text_at(events, "2.message"), "95%");

    assert_int_equal(nbd_trim(daemon_connect(daemon, "tank/db"), GIB, 0, 0), 0);
    await_true(!pool_figure(daemon, "used_bytes"));
    run_ok(daemon, "lunctl volume create tank/thick --thick --size %ju",
           blocks * 85 / 100 * BLOCK_BYTES);
    await_true(count_events_like(daemon, "pool.filling", "80%") == 2);
}

static void flood_of_changes_is_bounded_and_pushes_out_only_changes(void **state)
{
    struct daemon *daemon = *state;
    /* Each change is flushed to the drives. */
    host_mount(daemon, "none", "fast", "tmpfs", NULL);
    daemon_start(daemon, PATIENT);
    unsigned count = getenv("LUND_TEST_FULL") ? KEPT_PER_CLASS + 10 : 50;
    run_ok(daemon, "lunctl pool create tank --level 1 %s && lunctl drive fail tank 1",
           make_drives(daemon, "fast/d", 2, DRIVE_BYTES));
    int fd = socket_connect("control.sock");
    for (unsigned i = 0; i < count; i++) {
        socket_send(fd, format_text(daemon,
                                    "{\"operation\": \"pool.set\", \"arguments\": {\"pool\": "
                                    "\"tank\", \"scrub_days\": %u}}\n",
                                    i));
        assert_null(strstr(socket_receive_line(daemon, fd), "\"error\""));
    }
    close(fd);

    json_t *changes = events_like(daemon, "change", "pool set");
    assert_int_equal(json_array_size(changes), MIN(count, KEPT_PER_CLASS));
    assert_contains(json_text_at(changes, "0.message"),
                    format_text(daemon, "--scrub-days %zu", count - json_array_size(changes)));
    assert_ids_rise(changes);
    assert_int_equal(count_events_like(daemon, "drive.failed", ""), 1);
    struct stat status;
    assert_int_equal(stat(LOG, &status), 0);
    assert_true(status.st_size <= MAX_LOG_BYTES);
}

static void damage_to_the_file_costs_only_the_events_that_it_hits(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_tank(daemon);
    run_ok(daemon, "for name in garbled whole cut; do "
                   "lunctl volume create tank/$name --size 1M || exit; done");
    daemon_kill(daemon);
    run_ok(daemon, "sed -i s,tank/garbled,tank/GARBLED, " LOG " && truncate -s -%d " LOG,
           SLOT_BYTES / 2);
    daemon_start(daemon, NULL);
    assert_null(strcasestr(run_ok(daemon, "lunctl events"), "garbled"));
    assert_int_equal(count_events_like(daemon, "change", "tank/cut"), 0);
    assert_int_equal(count_events_like(daemon, "change", "tank/whole"), 1);

    static const char *const mishaps[] = { "truncate -s 0 ", "rm ", "seq 1000000 >" };
    for (unsigned i = 0; i < ARRAY_COUNT(mishaps); i++) {
        uint64_t last_id = assert_ids_rise(lunctl_json(daemon, "events"));
        run_ok(daemon, "%s" LOG " && lunctl volume create tank/v%u --size 1M", mishaps[i], i);
        json_t *events = lunctl_json(daemon, "events");
        assert_int_equal(json_array_size(events), 1);
        assert_true(json_number_at(events, "0.id") > last_id);
    }
}

static void log_that_is_no_plain_file_is_left_alone_and_events_wait(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_tank(daemon);
    write_file("precious", "mine");
    run_ok(daemon, "ln -sf precious " LOG " && lunctl volume create tank/new --size 1M");
    run_refused(daemon, "move it away", "lunctl events");
    assert_string_equal(read_file(daemon, "precious"), "mine");
    run_ok(daemon, "rm " LOG);
    assert_int_equal(count_events_like(daemon, "change", "tank/new"), 1);
}

static void odd_characters_in_a_path_stay_text(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_tank(daemon);
    daemon_stop(daemon);
    /* No command takes such a name, but a scan finds it. */
    const char *name = "a\"b\\ %s%n $(x) \033[2J caf\303\251\nforged line";
    run_ok(daemon, "mv d1 '%s' && mv d2 'not\377utf8'", name);
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl drive fail tank 1");
    assert_contains(json_text_at(await_event(daemon, "drive.failed", name), "subject"), name);
    run_ok(daemon, "lunctl drive online tank 1 && lunctl task wait && lunctl drive fail tank 2");
    await_event(daemon, "drive.failed", "not?utf8");

    const char *shown = run_ok(daemon, "lunctl events");
    assert_contains(shown, "a\"b\\ %s%n $(x) ");
    assert_contains(shown, "caf\303\251");
    const char *const texts[] = { shown, daemon_log(daemon) };
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++) {
        assert_null(strchr(texts[i], '\033'));
        assert_null(strstr(texts[i], "\nforged"));
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        daemon_test(log_outlasts_stops_kills_and_takeovers),
        daemon_test(each_change_is_recorded_once_with_its_user),
        daemon_test(last_after_and_follow_give_the_newest),
        daemon_test(drive_and_its_rebuild_are_recorded_in_order),
        daemon_test(storm_of_repairs_is_one_event_with_a_count),
        daemon_test(each_threshold_of_fullness_is_announced_once),
        host_test(flood_of_changes_is_bounded_and_pushes_out_only_changes),
        daemon_test(damage_to_the_file_costs_only_the_events_that_it_hits),
        daemon_test(log_that_is_no_plain_file_is_left_alone_and_events_wait),
        daemon_test(odd_characters_in_a_path_stay_text),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
