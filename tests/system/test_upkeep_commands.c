/* The commands for drives, spares, shapes and tasks: how they are typed, and what they refuse. */
#include <pwd.h>
#include <unistd.h>

#include "tests/support/controllers.h"
#include "tests/system/upkeep.h"

/* RAID 6 on d0 to d3, with the spare s0 (id 4) and the cache drive c0 (id 5). */
static void create_array(struct daemon *daemon)
{
    run_ok(daemon, "lunctl pool create tank --level 6 %s",
           make_drives(daemon, "d", 4, DRIVE_BYTES));
    run_ok(daemon, "lunctl spare add --pool tank %s", make_drives(daemon, "s", 1, DRIVE_BYTES));
    run_ok(daemon, "lunctl cache add tank %s", make_drives(daemon, "c", 1, DRIVE_BYTES));
}

static void member_answers_to_any_spelling_of_its_path_and_to_its_id(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank --level 1 %s",
           make_drives(daemon, "d", 2, DRIVE_BYTES));
    run_ok(daemon, "mkdir away && ln -s d1 link && ln d1 away/hard");
    const char *names[] = { "1", "./d1", "link", "away/hard", "away/..//d1", "$PWD/d1" };
    for (size_t i = 0; i < ARRAY_COUNT(names); i++) {
        json_t *pool = lunctl_json(daemon, "drive fail tank %s", names[i]);
        assert_string_equal(json_text_at(pool, "drives.1.state"), "failed");
        run_ok(daemon, "lunctl drive online tank 1 && lunctl task wait");
    }
    run_ok(daemon, "rm d1 && lunctl drive fail tank d1");
}

static void bad_input_is_refused_and_changes_nothing(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_array(daemon);
    run_ok(daemon,
           "truncate -s 128M blank photos any && truncate -s 1M tiny && mkfs.ext4 -q photos && "
           "ln -s blank link && cp d0 copy && lunctl spare add any");
    const char *dump = run_ok(daemon, "lunctl dump"), *files = "blank photos any copy";
    const char *before = fingerprint(daemon, files);
    const char *events = run_ok(daemon, "lunctl events | grep -c ran:");

    const char *cases[][2] = {
        { "drive fail tnak d0", "Did you mean \"tank\"?" },
        { "drive fail tank 99", "has no drive \"99\"" },
        { "drive fail tank copy", "has no drive" },
        { "drive fail tank ''", "path, id or serial number" },
        { "drive fail tank \"$(printf 'd\\377')\"", "not UTF-8" },
        { "drive online tank blank", "has no drive" },
        { "drive replace tank blank d0", "has no drive" },
        { "drive replace tank d0 d1 --force", "as drive 1, and is in use" },
        { "drive replace tank d0 copy --force", "belongs to pool tank" },
        { "drive replace tank d0 photos", "Add --force" },
        { "drive replace tank d0 tiny", "too small" },
        { "drive replace tank d0 absent", "no drive or spare \"absent\"" },
        { "drive replace tank d0 ./absent", "absent" },
        { "drive replace tank c0 blank", "lunctl cache replace tank 5 /" },
        { "drive replace tank s0 blank", "lunctl spare add --pool tank /" },
        { "drive remove tank c0", "lunctl cache remove tank 5" },
        { "drive remove tank d0 0", "named twice" },
        { "drive remove tank d0 s0", "Some of these drives are spares" },
        { "spare add --pool tank d0 --force", "belongs to pool tank" },
        { "spare add --pool tank any --force", "spare" },
        { "spare add --pool tank blank photos", "ext4" },
        { "spare add --pool tank tiny --dry-run", "too small" },
        { "spare add --pool pond blank", "no pool named pond" },
        { "spare add s0 --force", "lunctl spare remove" },
        { "spare remove blank", "spare" },
        { "spare remove d0", "lunctl drive remove tank 0" },
        { "pool grow tank blank link", "link" },
        { "pool grow tank blank photos", "ext4" },
        { "pool grow tank s0", "lunctl spare remove" },
        { "pool grow tank c0", "as a cache drive" },
        { "pool grow tank 'nbd+unix:///tank/db?socket=nbd.sock'", "this same lund" },
        { "pool migrate tank", "Say what is to change" },
        { "pool migrate tank --level 4", "not a RAID level" },
        { "pool migrate tank --width 4294967300", "does not fit" },
        { "pool scrub tank --pause", "scrub" },
        { "pool scrub tank --pause --cancel", "only one of" },
        { "pool set tank", "Say what is to change" },
        { "pool set tank --rebuild-share 0", "from 1 to 100" },
        { "pool set tank --rebuild-share 0.5", "from 1 to 100" },
        { "pool set tank --scrub-days 3651", "up to 3650" },
        { "pool set tank --scrub-days -1", "up to 3650" },
        { "pool check d0 d1 d2 d3", "tank" },
        { "task pause tank", "no task under way" },
        { "task resume tank Rebuild", "rebuild" },
        { "task cancel tank defrag", "not a choice" },
        { "task list pond", "no pool named pond" },
        { "task wait pond", "no pool named pond" },
        { "events --last some", "not a whole number" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        run_refused(daemon, cases[i][1], "lunctl %s", cases[i][0]);
    assert_string_equal(run_ok(daemon, "lunctl dump"), dump);
    assert_string_equal(fingerprint(daemon, files), before);
    assert_string_equal(run_ok(daemon, "lunctl events | grep -c ran:"), events);
    run_ok(daemon, "lunctl status --check");
}

static void read_only_pool_takes_no_change(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_array(daemon);
    run_ok(daemon, "lunctl volume create tank/db --size 1M && lunctl pool export tank");
    const char *files =
        format_text(daemon, "d? s0 c0 %s", make_drives(daemon, "e", 1, DRIVE_BYTES));
    const char *before = fingerprint(daemon, files);
    assert_contains(run_ok(daemon, "lunctl pool import --read-only d? s0 c0"), "It is read-only");

    const char *changes[] = {
        "drive fail tank d0",
        "drive replace tank d0 e0",
        "drive replace tank d0",
        "drive remove tank s0",
        "spare add --pool tank e0",
        "spare remove s0",
        "pool grow tank e0",
        "pool migrate tank --level 5",
        "pool scrub tank",
        "pool set tank --scrub-days 1",
        "cache add tank e0",
        "cache remove tank",
        "volume create tank/x --size 1M",
        "volume resize tank/db --size 2M",
        "volume rename tank/db tank/x",
        "volume destroy tank/db --yes",
    };
    for (size_t i = 0; i < ARRAY_COUNT(changes); i++)
        run_refused(daemon, "read-only", "lunctl %s", changes[i]);
    run_ok(daemon, "lunctl task wait && lunctl pool export tank");
    assert_string_equal(fingerprint(daemon, files), before);
}

static void released_spare_is_free_to_use(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_array(daemon);
    assert_string_equal(json_text_at(lunctl_json(daemon, "spare remove s0"), "pool"), "tank");
    assert_string_equal(json_text_at(lunctl_json(daemon, "spare add --pool tank s0"), "0.state"),
                        "online");
    run_ok(daemon, "lunctl drive remove tank s0 && lunctl spare add s0 && lunctl spare remove s0");
    assert_contains(run_ok(daemon, "lunctl spare list"), "There are no spares.");
    run_ok(daemon, "lunctl pool create other --level 0 s0");
}

/* An empty pool is rebuilt at once, so the drive leaves before, during or after the command. */
static void drive_may_leave_under_a_command_that_names_it(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank --level 1 %s",
           make_drives(daemon, "d", 2, DRIVE_BYTES));
    run_ok(daemon, "truncate -s 128M d2");
    for (unsigned i = 0; i < (getenv("LUND_TEST_FULL") ? 60 : 6); i++) {
        run_ok(daemon, "lunctl spare add --pool tank d%u --force", (i + 2) % 3);
        run_refused(daemon, "Nothing was changed",
                    "lunctl drive fail tank d%u && lunctl drive replace tank d%u", i % 3, i % 3);
        await_healthy(daemon);
    }
}

static void dump_and_apply_carry_spares_and_upkeep(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_array(daemon);
    assert_true(pool_figure(daemon, "next_scrub_at") > 0);
    run_ok(
        daemon,
        "lunctl pool set tank --scrub-days '2 Weeks' && lunctl pool set tank --rebuild-share 60%%");
    assert_int_equal(pool_figure(daemon, "scrub_days"), 14);
    run_ok(daemon, "lunctl pool set tank --discard ON");
    const char *dump = run_ok(daemon, "lunctl dump | tee array.conf");
    assert_contains(dump, "rebuild_share = 60;");
    assert_contains(dump, "discard = \"on\";");

    run_ok(daemon, "lunctl pool destroy tank --yes && sed s/s0/absent/ array.conf >bad.conf");
    run_refused(daemon, "No part of the file was applied", "lunctl apply bad.conf");
    assert_int_equal(count_pools(daemon), 0);
    run_ok(daemon, "lunctl apply array.conf");
    assert_string_equal(run_ok(daemon, "lunctl dump"), dump);

    run_ok(daemon, "lunctl pool set tank --scrub-days never && lunctl drive replace tank d0 s0");
    assert_true(json_is_null(json_at(lunctl_json(daemon, "pool show tank"), "next_scrub_at")));
    await_healthy(daemon);
    assert_contains(run_ok(daemon, "lunctl apply array.conf"), "s0 has taken over");
    assert_int_equal(pool_figure(daemon, "scrub_days"), 14);
}

static long mib_taken_by_drives(struct daemon *daemon)
{
    return strtol(run_ok(daemon, "du -cm e? | tail -n 1"), NULL, 10);
}

static void freed_space_is_discarded_only_when_the_pool_is_set_to(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "truncate -s 128M e0 e1 e2 && head -c 32M /dev/urandom >data && "
                   "lunctl pool create tank --level 5 e0 e1 e2");
    for (int discards = 0; discards <= 1; discards++) {
        run_ok(daemon,
               "lunctl pool set tank --discard %s && lunctl volume create tank/db --size 32M && "
               "nbdcopy data 'nbd+unix:///tank/db?socket=nbd.sock' && lunctl status",
               discards ? "on" : "off");
        long before = mib_taken_by_drives(daemon);
        run_ok(daemon, "lunctl volume destroy tank/db --yes && lunctl status");
        if (discards)
            await_true(mib_taken_by_drives(daemon) <= before - 40);
        else
            assert_true(mib_taken_by_drives(daemon) >= before);
    }
}

static void dump_keeps_the_spans_of_a_pool_whose_drive_was_replaced(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank --level 10 %s",
           make_drives(daemon, "d", 4, DRIVE_BYTES));
    run_ok(daemon, "lunctl drive replace tank d0 %s", make_drives(daemon, "e", 1, DRIVE_BYTES));
    assert_string_equal(run_ok(daemon, "lunctl dump | grep -o '/[de][0-3]\"' | tr -d '/\"\\n'"),
                        "e0d1d2d3");
}

static void each_change_is_an_event_with_its_user_on_either_controller(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, PATIENT);
    create_array(daemon);
    write_file("followed", "");
    pid_t follower = spawn(daemon, "lunctl --json events tank --follow >followed");
    await_true(strstr(read_file(daemon, "followed"), "ran: cache add tank"));

    /* Whichever controller accepts, the pool is at its peer for one of these. */
    for (unsigned days = 1; days <= 2; days++)
        run_ok(daemon, "lunctl pool handover tank && lunctl pool set tank --scrub-days %u", days);
    run_ok(daemon, "lunctl pool migrate tank --level 5 --dry-run");
    controllers_end(daemon, controllers_owner(daemon, "tank"), SIGKILL);
    run_ok(daemon, "lunctl volume create tank/db --size 1024k --thick=no");
    await_true(
        strstr(read_file(daemon, "followed"), "ran: volume create tank/db --size 1M --thick=no"));
    reap(daemon, follower, SIGTERM);

    const char *user = getpwuid(geteuid())->pw_name;
    assert_string_equal(
        run_ok(daemon, "grep -c '%s (pid [0-9].*) ran: pool set tank' followed", user), "2\n");
    assert_contains(run_ok(daemon, "lunctl events"), "d3 --level 6\n");
    assert_null(strstr(run_ok(daemon, "lunctl events"), "migrate"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        daemon_test(member_answers_to_any_spelling_of_its_path_and_to_its_id),
        daemon_test(bad_input_is_refused_and_changes_nothing),
        daemon_test(read_only_pool_takes_no_change),
        daemon_test(released_spare_is_free_to_use),
        daemon_test(drive_may_leave_under_a_command_that_names_it),
        daemon_test(dump_and_apply_carry_spares_and_upkeep),
        daemon_test(freed_space_is_discarded_only_when_the_pool_is_set_to),
        daemon_test(dump_keeps_the_spans_of_a_pool_whose_drive_was_replaced),
        daemon_test(each_change_is_an_event_with_its_user_on_either_controller),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
