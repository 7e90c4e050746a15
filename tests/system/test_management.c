/* Pools and volumes from creation to their end, through lunctl and a real lund. */
#include <string.h>

#include "common/limits.h"
#include "tests/support/control.h"

static void status_reports_controller_pool_drives_and_volumes(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);

    json_t *status = lunctl_json(daemon, "status");
    assert_string_equal(json_text_at(status, "controllers.0.name"), "a");
    assert_string_equal(json_text_at(status, "controllers.0.state"), "ready");
    assert_int_equal(json_number_at(status, "controllers.0.pid"), daemon->pid);

    json_t *pool = json_at(status, "pools.0");
    assert_string_equal(json_text_at(pool, "name"), "tank");
    assert_string_equal(json_text_at(pool, "level"), "5");
    assert_string_equal(json_text_at(pool, "state"), "healthy");
    assert_string_equal(json_text_at(pool, "controller"), "a");
    assert_true(json_is_null(json_at(pool, "cache")) && json_is_null(json_at(pool, "reason")));
    assert_int_equal(json_number_at(pool, "provisioned_bytes"), EXPORT_BYTES);
    assert_in_range(json_number_at(pool, "used_bytes"), 1, json_number_at(pool, "usable_bytes"));
    assert_string_equal(json_text_at(pool, "drives.2.path"),
                        format_text(daemon, "%s/d2", daemon->dir));
    assert_string_equal(json_text_at(pool, "drives.2.state"), "online");
    assert_true(json_number_at(pool, "drives.2.write_bytes") > 0);
    assert_string_equal(json_text_at(pool, "volumes.0.name"), "tank/db");
    assert_int_equal(json_number_at(pool, "volumes.0.size_bytes"), EXPORT_BYTES);
}

static void used_space_is_exact_after_overwrites_and_trims(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    for (int pass = 0; pass < 3; pass++)
        check_round_trip(nbd, 0, 2 * MIB);
    assert_nbd_ok(nbd_trim(nbd, MIB, 0, 0));

    await_true(json_number_at(lunctl_json(daemon, "volume show tank/db"), "used_bytes") == MIB);
    assert_int_equal(json_number_at(lunctl_json(daemon, "pool show tank"), "used_bytes"), MIB);
}

static void every_level_is_created_as_planned_and_reopened(void **state)
{
    static const char *const levels[] = { "0", "1", "5", "6", "7", "00", "10", "50", "60" };
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    for (size_t i = 0; i < ARRAY_COUNT(levels); i++) {
        const char *pool = format_text(daemon, "p%s", levels[i]);
        const char *drives = make_drives(daemon, format_text(daemon, "%s-", pool), 8, 128 * MIB);
        const char *create =
            format_text(daemon, "pool create %s --level %s %s", pool, levels[i], drives);
        const char *before = fingerprint(daemon, drives);
        json_t *plan = lunctl_json(daemon, "%s --dry-run", create);
        assert_string_equal(fingerprint(daemon, drives), before);
        assert_int_equal(count_pools(daemon), i);

        json_t *created = lunctl_json(daemon, "%s", create);
        assert_string_equal(json_text_at(created, "level"), levels[i]);
        assert_int_equal(json_number_at(created, "usable_bytes"),
                         json_number_at(plan, "usable_bytes"));
        run_ok(daemon, "lunctl volume create %s/v --size 8M", pool);
        mark_volume(daemon, format_text(daemon, "%s/v", pool), i);
    }

    daemon_restart(daemon, SIGKILL);
    run_ok(daemon, "lunctl status --check");
    for (size_t i = 0; i < ARRAY_COUNT(levels); i++)
        assert_marked(daemon, format_text(daemon, "p%s/v", levels[i]), i);
}

static void volume_changes_outlast_a_kill(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    run_ok(daemon, "lunctl volume create tank/logs --size 16M --thick --max-iops 100");
    run_ok(daemon, "lunctl volume create tank/doomed --size 1T");
    run_ok(daemon, "lunctl volume set tank/logs --when-full error --max-bandwidth 5M");
    run_ok(daemon, "lunctl volume resize tank/db --size +1G");
    run_ok(daemon, "lunctl volume rename tank/db tank/pg");
    run_ok(daemon, "lunctl volume destroy tank/doomed --yes");
    daemon_restart(daemon, SIGKILL);

    json_t *volumes = lunctl_json(daemon, "volume list");
    assert_int_equal(json_array_size(volumes), 2);
    assert_string_equal(json_text_at(volumes, "0.name"), "tank/logs");
    assert_true(json_is_true(json_at(volumes, "0.thick")));
    assert_int_equal(json_number_at(volumes, "0.used_bytes"), 16 * MIB);
    assert_int_equal(json_number_at(volumes, "0.max_iops"), 100);
    assert_int_equal(json_number_at(volumes, "0.max_bandwidth"), 5 * MIB);
    assert_string_equal(json_text_at(volumes, "0.when_full"), "error");
    assert_int_equal(json_number_at(volumes, "1.size_bytes"), EXPORT_BYTES + GIB);
    assert_marked(daemon, "tank/pg", 1);
}

static void shrinking_needs_its_flag(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    run_refused(daemon, "--shrink", "lunctl volume resize tank/db --size 1M");
    json_t *volume = lunctl_json(daemon, "volume resize tank/db --size 1M --shrink");
    assert_int_equal(json_number_at(volume, "size_bytes"), MIB);
    assert_marked(daemon, "tank/db", 1);
}

static void volume_is_not_pulled_from_under_its_user(void **state)
{
    static const char *const commands[] = {
        "volume destroy tank/db --yes",
        "volume rename tank/db tank/pg",
        "volume resize tank/db --size 1M --shrink",
        "pool export tank",
        "pool destroy tank --yes",
    };
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    check_round_trip(nbd, 0, MIB);
    const char *user = json_text_at(lunctl_json(daemon, "volume show tank/db"), "users.0");
    for (size_t i = 0; i < ARRAY_COUNT(commands); i++)
        run_refused(daemon, user, "lunctl %s", commands[i]);
    check_round_trip(nbd, 0, MIB);

    json_t *grown = lunctl_json(daemon, "volume resize tank/db --size +1M");
    assert_string_equal(json_text_at(grown, "must_reconnect.0"), user);
    daemon_restart(daemon, SIGKILL);
    assert_true(pool_is(daemon, "tank", "healthy"));
}

static void destroyed_pool_is_gone_and_frees_its_drives(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    run_ok(daemon, "lunctl pool destroy tank --yes");
    assert_int_equal(json_array_size(lunctl_json(daemon, "pool import")), 0);
    daemon_restart(daemon, SIGKILL);
    assert_int_equal(count_pools(daemon), 0);

    json_t *pool = lunctl_json(daemon, "pool create tank --level 1 d0 d1 d2");
    assert_int_equal(json_array_size(json_at(pool, "volumes")), 0);
}

static void commands_given_at_once_all_happen_once(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    make_drives(daemon, "e", 4, 128 * MIB);
    const char *out = run_ok(daemon, "for i in 0 1 2 3; do"
                                     "  lunctl pool create twin --level 0 e$i >/dev/null &&"
                                     "    echo created &"
                                     "  lunctl volume resize tank/db --size +1M >/dev/null &"
                                     "  lunctl volume create tank/v$i --size 1M >/dev/null &"
                                     "  lunctl status >/dev/null &"
                                     "done; wait");
    assert_string_equal(out, "created\n");
    json_t *volumes = lunctl_json(daemon, "volume list tank");
    assert_int_equal(json_array_size(volumes), 5);
    assert_int_equal(json_number_at(volumes, "0.size_bytes"), EXPORT_BYTES + 4 * MIB);
}

static void pools_share_the_memory_setting(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, "memory = \"200M\";");
    run_ok(daemon, "lunctl pool create two --level 0 %s", make_drives(daemon, "e", 1, 128 * MIB));
    daemon_await_log(daemon, "tank is open, with 3 of its 3 drives and 200 MiB");
    daemon_await_log(daemon, "two is open, with 1 of its 1 drives and 48 MiB");

    daemon_restart(daemon, SIGTERM);
    daemon_await_log(daemon, "tank is open, with 3 of its 3 drives and 100 MiB");
    daemon_await_log(daemon, "two is open, with 1 of its 1 drives and 100 MiB");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(status_reports_controller_pool_drives_and_volumes),
        daemon_test(used_space_is_exact_after_overwrites_and_trims),
        daemon_test(every_level_is_created_as_planned_and_reopened),
        daemon_test(volume_changes_outlast_a_kill),
        daemon_test(shrinking_needs_its_flag),
        daemon_test(volume_is_not_pulled_from_under_its_user),
        daemon_test(destroyed_pool_is_gone_and_frees_its_drives),
        daemon_test(commands_given_at_once_all_happen_once),
        daemon_test(pools_share_the_memory_setting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
