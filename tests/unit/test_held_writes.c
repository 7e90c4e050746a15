/* Which writes wait for a late one. The simulator shows that this keeps data safe. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/set.h"
#include "tests/support/sim_drive.h"
#include "tests/support/virtual_test.h"

enum { NONCE = 5 };

struct stand {
    struct late_writes table;
    struct drive_set set;
    struct sim_drive *medium;
    struct drive *drive;
    void *data;
};

static void connect_drive(struct stand *stand)
{
    stand->drive = drive_set_add(&stand->set, 0, DRIVE_DATA);
    drive_connect(stand->drive, sim_drive_open(stand->medium));
}

/* The drive's connection has been lost with `count` writes to its second block in flight. */
static struct stand *WAITS lose_writes(unsigned count)
{
    struct stand *stand = NEW(struct stand);
    stand->set.late_writes = &stand->table;
    stand->medium = sim_drive_create("far", MIB);
    stand->medium->faults.late_by_ns = SECOND_NS;
    stand->data = memset(alloc_blocks(1), 1, BLOCK_BYTES);
    connect_drive(stand);

    AUTO_FREE struct drive_io *writes = NEW_ARRAY(struct drive_io, count);
    struct latch latch = { 0 };
    for (unsigned i = 0; i < count; i++) {
        writes[i].request =
            (struct device_io){ DEVICE_WRITE, BLOCK_BYTES, BLOCK_BYTES, stand->data };
        writes[i].segment_nonce = NONCE;
        drive_submit_latched(stand->drive, &writes[i], &latch);
    }
    sim_drive_disconnect(stand->medium);
    latch_wait(&latch);
    drive_set_clear(&stand->set);
    connect_drive(stand);
    return stand;
}

static void WAITS stand_destroy(struct stand *stand)
{
    drive_set_clear(&stand->set);
    sim_drive_destroy(stand->medium);
    free(stand->data);
    free(stand);
}

static bool WAITS write_waits(struct stand *stand, uint64_t block, struct drive_io io, int result)
{
    uint64_t began_ns = loop_now_ns();
    io.request = (struct device_io){ DEVICE_WRITE, block * BLOCK_BYTES, BLOCK_BYTES, stand->data };
    assert_int_equal(drive_execute(stand->drive, &io), result);
    assert_true(loop_now_ns() - began_ns < LATE_WRITE_NS + SECOND_NS);
    return loop_now_ns() - began_ns > LATE_WRITE_NS / 4;
}

VIRTUAL_TEST(only_a_write_that_could_be_harmed_waits)
{
    struct stand *stand = lose_writes(1);
    assert_false(write_waits(stand, 0, (struct drive_io){ 0 }, 0));
    assert_false(write_waits(stand, 2, (struct drive_io){ 0 }, 0));
    assert_false(write_waits(stand, 1, (struct drive_io){ .may_skip = true }, -ENOSPC));
    assert_false(
        write_waits(stand, 1, (struct drive_io){ .segment_nonce = NONCE, .restores = true }, 0));
    assert_true(write_waits(stand, 1,
                            (struct drive_io){ .segment_nonce = NONCE + 1, .restores = true }, 0));
    assert_true(late_writes_are_over(&stand->table));
    stand_destroy(stand);
}

VIRTUAL_TEST(a_further_takeover_neither_ends_nor_extends_the_wait)
{
    struct stand *stand = lose_writes(1);
    uint64_t end_ns = late_writes_end_ns(stand->drive, 0, MIB);
    assert_true(end_ns > loop_now_ns());
    fiber_sleep(LATE_WRITE_NS / 2);
    late_writes_inherit(&stand->table);
    assert_int_equal(late_writes_end_ns(stand->drive, 0, MIB), end_ns);
    stand_destroy(stand);
}

VIRTUAL_TEST(no_write_goes_unnoted_when_the_table_is_full)
{
    struct stand *stand = lose_writes(MAX_NOTED_WRITES);
    assert_true(write_waits(stand, 0, (struct drive_io){ 0 }, 0));
    stand_destroy(stand);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_write_that_could_be_harmed_waits),
        cmocka_unit_test(a_further_takeover_neither_ends_nor_extends_the_wait),
        cmocka_unit_test(no_write_goes_unnoted_when_the_table_is_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
