/* LUNs on a real pool, on simulated drives. */
#include <stdio.h>
#include <string.h>

#include "export/lun.h"
#include "tests/support/sim_drive.h"
#include "tests/support/virtual_test.h"

enum { DRIVE_COUNT = 2, REQUEST_COUNT = 10 };

struct rig {
    struct sim_drive *drives[DRIVE_COUNT];
    struct pool *pool;
    struct lun_table *table;
    struct lun *lun;
    struct volume_settings settings;
    struct error error;
};

struct host {
    struct lun_user user;
    struct lun_request requests[REQUEST_COUNT];
    unsigned succeeded, cancelled, resizes;
    bool stopped;
};

static void WAITS rig_start(struct rig *rig, uint64_t max_iops)
{
    *rig = (struct rig){ .settings = { "db", 16 * MIB, .limits.max_iops = max_iops } };
    struct device *devices[DRIVE_COUNT];
    for (int i = 0; i < DRIVE_COUNT; i++) {
        rig->drives[i] = sim_drive_create(i ? "d1" : "d0", DRIVE_MIN_BYTES);
        devices[i] = sim_drive_open(rig->drives[i]);
    }
    struct pool_options options = { .budget = pool_budget(POOL_MIN_MEMORY_BYTES) };
    assert_int_equal(pool_create((struct pool_id){ { 1, 2 } }, "tank",
                                 &(struct pool_shape){ RAID_1 }, devices, DRIVE_COUNT, &options,
                                 &rig->pool, &rig->error),
                     0);
    rig->table = lun_table_create(rig->pool, &options.budget, NULL, NULL);
    assert_null(lun_find(rig->table, "db"));
    assert_int_equal(pool_create_volume(rig->pool, &rig->settings, &rig->error), 0);
    rig->lun = lun_find(rig->table, "db");
    assert_string_equal(lun_name(rig->lun), "tank/db");
}

static void WAITS rig_end(struct rig *rig)
{
    lun_table_destroy(rig->table);
    assert_int_equal(pool_close(rig->pool), 0);
    for (int i = 0; i < DRIVE_COUNT; i++)
        sim_drive_destroy(rig->drives[i]);
}

static struct host *host_of(struct lun_user *user)
{
    return CONTAINER_OF(user, struct host, user);
}

static void note_stop(struct lun_user *user)
{
    host_of(user)->stopped = true;
}

static void note_resize(struct lun_user *user)
{
    host_of(user)->resizes++;
}

static void note_result(struct lun_request *request, int result)
{
    struct host *host = host_of(request->user);
    host->succeeded += result == 0;
    host->cancelled += result == -ECANCELED;
    if (host->stopped && host->succeeded == REQUEST_COUNT)
        lun_leave(&host->user);
}

static int join(struct lun *lun, struct host *host, int number)
{
    *host = (struct host){ .user = { .stop = note_stop, .resized = note_resize } };
    snprintf(host->user.description, sizeof host->user.description, "host %d", number);
    return lun_join(lun, &host->user);
}

static void submit_flushes(struct host *host)
{
    for (int i = 0; i < REQUEST_COUNT; i++) {
        host->requests[i] = (struct lun_request){ { REQUEST_FLUSH }, note_result };
        lun_submit(&host->user, &host->requests[i]);
    }
    assert_int_equal(host->succeeded, 0);
}

VIRTUAL_TEST(cancel_ends_one_users_waiting_requests_and_no_others)
{
    struct rig rig;
    struct host leaving, staying;
    rig_start(&rig, 1);
    join(rig.lun, &leaving, 1);
    join(rig.lun, &staying, 2);
    submit_flushes(&leaving);
    submit_flushes(&staying);

    lun_cancel(&leaving.user);
    assert_int_equal(leaving.cancelled, 0);
    fiber_sleep(5 * SECOND_NS + SECOND_NS / 2);
    assert_int_equal(leaving.succeeded, 1);
    assert_int_equal(leaving.cancelled, REQUEST_COUNT - 1);
    assert_int_equal(staying.succeeded, 5);
    lun_leave(&leaving.user);
    rig_end(&rig);
}

VIRTUAL_TEST(close_waits_for_users_but_not_for_their_limits)
{
    struct rig rig;
    struct host host;
    rig_start(&rig, 1);
    join(rig.lun, &host, 1);
    submit_flushes(&host);
    uint64_t start_ns = loop_now_ns();
    rig_end(&rig);
    assert_int_equal(host.succeeded, REQUEST_COUNT);
    assert_true(loop_now_ns() - start_ns < SECOND_NS);
}

VIRTUAL_TEST(users_hear_of_growth_and_get_new_limits)
{
    struct rig rig;
    struct host host;
    rig_start(&rig, 1);
    join(rig.lun, &host, 1);
    submit_flushes(&host);
    rig.settings.limits.max_iops = 100;
    assert_int_equal(lun_change(rig.lun, &rig.settings, &rig.error), 0);
    fiber_sleep(SECOND_NS / 2);
    assert_int_equal(host.succeeded, REQUEST_COUNT);
    assert_int_equal(host.resizes, 0);

    rig.settings.size_bytes *= 2;
    assert_int_equal(lun_change(rig.lun, &rig.settings, &rig.error), 0);
    assert_int_equal(host.resizes, 1);
    lun_leave(&host.user);
    rig_end(&rig);
}

VIRTUAL_TEST(volume_is_not_pulled_from_under_its_users)
{
    struct rig rig;
    struct host hosts[11];
    rig_start(&rig, 0);
    for (int i = 0; i < 11; i++)
        join(rig.lun, &hosts[i], i);
    struct volume_settings smaller = { "db", MIB }, renamed = { "pg", 16 * MIB };
    assert_int_equal(lun_change(rig.lun, &smaller, &rig.error), -EBUSY);
    assert_non_null(strstr(rig.error.text, "shrunk while it is in use by host 0, host 1, "));
    assert_int_equal(lun_change(rig.lun, &renamed, &rig.error), -EBUSY);
    assert_int_equal(lun_destroy(rig.lun, &rig.error), -EBUSY);
    assert_non_null(strstr(rig.error.text, "host 7 and 3 more."));
    assert_int_equal(lun_record(rig.lun)->settings.size_bytes, 16 * MIB);

    for (int i = 0; i < 11; i++)
        lun_leave(&hosts[i].user);
    assert_int_equal(lun_change(rig.lun, &renamed, &rig.error), 0);
    assert_string_equal(lun_name(rig.lun), "tank/pg");
    assert_null(lun_find(rig.table, "db"));
    assert_int_equal(lun_destroy(lun_find(rig.table, "pg"), &rig.error), 0);
    assert_null(lun_find(rig.table, "pg"));
    rig_end(&rig);
}

static void WAITS apply_settings(void *argument)
{
    struct rig *rig = argument;
    assert_int_equal(lun_change(rig->lun, &rig->settings, &rig->error), 0);
}

static void WAITS destroy_lun(void *argument)
{
    struct rig *rig = argument;
    assert_int_equal(lun_destroy(rig->lun, &rig->error), 0);
}

VIRTUAL_TEST(nobody_joins_a_volume_that_is_shrinking_or_going)
{
    struct rig rig;
    struct host host;
    struct latch change = { 0 };
    rig_start(&rig, 0);
    rig.settings.size_bytes = MIB;
    latch_spawn(&change, apply_settings, &rig);
    fiber_await_turn_end();
    assert_int_equal(join(rig.lun, &host, 1), -EBUSY);
    latch_wait(&change);
    assert_int_equal(join(rig.lun, &host, 1), 0);
    lun_leave(&host.user);

    latch_spawn(&change, destroy_lun, &rig);
    fiber_await_turn_end();
    assert_null(lun_find(rig.table, "db"));
    rig_end(&rig);
    assert_int_equal(change.count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cancel_ends_one_users_waiting_requests_and_no_others),
        cmocka_unit_test(close_waits_for_users_but_not_for_their_limits),
        cmocka_unit_test(users_hear_of_growth_and_get_new_limits),
        cmocka_unit_test(volume_is_not_pulled_from_under_its_users),
        cmocka_unit_test(nobody_joins_a_volume_that_is_shrinking_or_going),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
