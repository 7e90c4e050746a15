#include "controller/watch/schedule.h"
#include "tests/support/check.h"

#define HOUR UINT64_C(3600)
#define DAY (24 * HOUR)
#define WEEK (7 * DAY)
#define MONDAY UINT64_C(1799020800) /* 2027-01-04 00:00 UTC */

enum { HOURLY = 1 << PERIOD_HOURLY, DAILY = 1 << PERIOD_DAILY, WEEKLY = 1 << PERIOD_WEEKLY };
enum { MAX_KEPT = 64 };

struct diary {
    uint16_t keep[PERIOD_COUNT];
    struct volume_record records[MAX_KEPT];
    const struct volume_record *pointers[MAX_KEPT];
    unsigned count, taken;
};

static struct history history_of(struct diary *diary)
{
    for (unsigned i = 0; i < diary->count; i++)
        diary->pointers[i] = &diary->records[i];
    return (struct history){ diary->keep, diary->pointers, diary->count };
}

static void add(struct diary *diary, uint64_t now, unsigned periods)
{
    assert_true(diary->count < MAX_KEPT);
    diary->records[diary->count++] =
        (struct volume_record){ .created_at = now, .periods = periods };
    diary->taken++;
}

/* Does what is decided, and returns what was due. */
static unsigned tick(struct diary *diary, uint64_t now)
{
    struct history history = history_of(diary);
    unsigned due = schedule_due(&history, now);
    if (due)
        add(diary, now, due);
    history = history_of(diary);
    bool expired[MAX_KEPT];
    schedule_expire(&history, expired);
    diary->count = 0;
    for (unsigned i = 0; i < history.count; i++)
        if (!expired[i])
            diary->records[diary->count++] = diary->records[i];
    return due;
}

static void run_until(struct diary *diary, uint64_t from, uint64_t until)
{
    for (uint64_t now = from; now <= until;
         now = schedule_next(&(struct history){ diary->keep }, now))
        tick(diary, now);
}

static void period_gets_one_snapshot_which_serves_all_that_are_due(void **state)
{
    struct diary diary = { { 9, 9, 9 } };
    assert_int_equal(tick(&diary, MONDAY - HOUR - 1), HOURLY | DAILY | WEEKLY);
    assert_int_equal(tick(&diary, MONDAY - HOUR), HOURLY);
    assert_int_equal(tick(&diary, MONDAY - 1), 0);
    assert_int_equal(tick(&diary, MONDAY), HOURLY | DAILY | WEEKLY);
    add(&diary, MONDAY + DAY, 0);
    assert_int_equal(tick(&diary, MONDAY + DAY + 5), HOURLY | DAILY);

    assert_int_equal(schedule_next(&(struct history){ (uint16_t[]){ 1, 0, 1 } }, MONDAY),
                     MONDAY + HOUR);
    assert_int_equal(schedule_next(&(struct history){ (uint16_t[]){ 0, 0, 1 } }, MONDAY),
                     MONDAY + WEEK);
    assert_int_equal(schedule_next(&(struct history){ (uint16_t[]){ 0, 0, 0 } }, MONDAY), NEVER);
}

static void each_schedule_keeps_its_newest_and_those_made_by_hand_stay(void **state)
{
    struct diary diary = { { 3, 2, 2 } };
    add(&diary, MONDAY - 1, 0);
    uint64_t now = MONDAY + 5 * WEEK + 3 * DAY + 10 * HOUR;
    run_until(&diary, MONDAY, now);
    assert_int_equal(diary.taken, 2 + (now - MONDAY) / HOUR);
    uint64_t expected[] = { MONDAY - 1,        MONDAY + 4 * WEEK,
                            MONDAY + 5 * WEEK, now - DAY - 10 * HOUR,
                            now - 10 * HOUR,   now - 2 * HOUR,
                            now - HOUR,        now };
    assert_int_equal(diary.count, ARRAY_COUNT(expected));
    for (unsigned i = 0; i < diary.count; i++)
        assert_int_equal(diary.records[i].created_at, expected[i]);
}

static void jump_of_the_clock_costs_one_snapshot(void **state)
{
    uint64_t now = MONDAY + DAY, wrong_times[] = { 0, MONDAY - WEEK, MONDAY + 5000 * WEEK };
    for (size_t i = 0; i < ARRAY_COUNT(wrong_times); i++) {
        struct diary diary = { { 10 } };
        run_until(&diary, MONDAY, now);
        for (unsigned swing = 0; swing < 50; swing++) {
            tick(&diary, wrong_times[i] + swing);
            tick(&diary, now + swing);
        }
        assert_int_equal(diary.count, 10);
        assert_int_equal(diary.records[0].created_at, now - 8 * HOUR);

        /* A date in the future holds up nothing, and does not stay for ever. */
        run_until(&diary, now + HOUR, now + 10 * HOUR);
        assert_int_equal(diary.records[0].created_at, now + HOUR);
    }
}

static void schedule_that_is_turned_off_leaves_its_snapshots(void **state)
{
    struct diary diary = { { 2, 3 } };
    run_until(&diary, MONDAY, MONDAY + 2 * DAY);
    diary.keep[PERIOD_DAILY] = 0;
    run_until(&diary, MONDAY + 2 * DAY, MONDAY + WEEK);
    assert_int_equal(diary.count, 3 + 2);
    assert_int_equal(diary.records[0].created_at, MONDAY);

    diary.keep[PERIOD_DAILY] = 1;
    assert_int_equal(tick(&diary, MONDAY + WEEK + 1), DAILY);
    assert_int_equal(diary.count, 2 + 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(period_gets_one_snapshot_which_serves_all_that_are_due),
        cmocka_unit_test(each_schedule_keeps_its_newest_and_those_made_by_hand_stay),
        cmocka_unit_test(jump_of_the_clock_costs_one_snapshot),
        cmocka_unit_test(schedule_that_is_turned_off_leaves_its_snapshots),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
