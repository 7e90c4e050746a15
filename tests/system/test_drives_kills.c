/* Every level through real SIGKILLs under load, with all its drives and with as few as it needs. */
#include <stdlib.h>
#include <string.h>

#include "common/limits.h"
#include "tests/support/workload.h"

struct layout {
    const char *options;
    unsigned drive_count;
    const char *lost_drives; /* As many as the level can do without. */
};

static unsigned kill_count;

static void kill_repeatedly(struct workload *workload)
{
    kill_count += workload_kill_repeatedly(workload, getenv("LUND_TEST_FULL") ? 20 : 2);
}

static const char *pool_state(struct daemon *daemon)
{
    return json_text_at(lunctl_json(daemon, "pool show tank"), "state");
}

static void survive_kills(struct daemon *daemon, struct layout layout)
{
    /* With little memory, checkpoints are frequent. */
    daemon_start(daemon, "memory = \"48M\";\n");
    run_ok(daemon, "lunctl pool create tank %s %s", layout.options,
           make_drives(daemon, "d", layout.drive_count, DRIVE_MIN_BYTES));
    run_ok(daemon, "lunctl volume create tank/db --size 24M");
    struct workload workload = workload_create(daemon, "tank/db", 24 * MIB);
    kill_repeatedly(&workload);
    assert_string_equal(pool_state(daemon), "healthy");

    if (layout.lost_drives) {
        workload_run_and_kill(&workload, 4 * MIB);
        kill_count++;
        run_ok(daemon, "rm %s", layout.lost_drives);
        daemon_start(daemon, NULL);
        workload_verify(&workload);
        kill_repeatedly(&workload);
        assert_string_equal(pool_state(daemon), "degraded");
    }
    workload_destroy(&workload);
}

#define LEVEL(level, options, ...)                                                                 \
    static void answered_writes_survive_kills_at_level_##level(void **state)                       \
    {                                                                                              \
        survive_kills(*state, (struct layout){ "--level " #level " " options, __VA_ARGS__ });      \
    }

LEVEL(0, "", 2)
LEVEL(1, "", 3, "d0 d2")
LEVEL(5, "--strip 4K", 3, "d1")
LEVEL(6, "", 6, "d0 d3")
LEVEL(7, "--strip 16K", 6, "d1 d2 d5")
LEVEL(00, "--spans 2", 4)
LEVEL(10, "", 4, "d0 d3")
LEVEL(50, "--spans 2", 6, "d2 d3")
LEVEL(60, "--spans 2", 8, "d0 d1 d5 d7")

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(answered_writes_survive_kills_at_level_0),
        daemon_test(answered_writes_survive_kills_at_level_1),
        daemon_test(answered_writes_survive_kills_at_level_5),
        daemon_test(answered_writes_survive_kills_at_level_6),
        daemon_test(answered_writes_survive_kills_at_level_7),
        daemon_test(answered_writes_survive_kills_at_level_00),
        daemon_test(answered_writes_survive_kills_at_level_10),
        daemon_test(answered_writes_survive_kills_at_level_50),
        daemon_test(answered_writes_survive_kills_at_level_60),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    print_message("%u kills\n", kill_count);
    return failures;
}
