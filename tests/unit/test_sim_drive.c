/* The simulator proves nothing unless its drives really lose what they may, and only that. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "runtime/sync.h"
#include "tests/support/check.h"
#include "tests/support/sim_drive.h"
#include "tests/support/virtual_time.h"

struct call {
    struct device_io io;
    struct latch pending;
    int result;
};

static void note_result(struct device_io *io, int result)
{
    struct call *call = CONTAINER_OF(io, struct call, io);
    call->result = result;
    latch_lower(&call->pending);
}

static void start(struct call *call, struct device *device, enum device_operation operation,
                  uint64_t block, uint8_t fill)
{
    void *data = memset(alloc_blocks(1), fill, BLOCK_BYTES);
    *call = (struct call){ { operation, block * BLOCK_BYTES, BLOCK_BYTES, data, note_result } };
    latch_raise(&call->pending);
    device->submit(device, &call->io);
}

static int WAITS finish(struct call *call)
{
    latch_wait(&call->pending);
    free(call->io.data);
    return call->result;
}

static int WAITS run(struct device *device, enum device_operation operation, uint64_t block,
                     uint8_t fill)
{
    struct call call;
    start(&call, device, operation, block, fill);
    return finish(&call);
}

static bool holds(const struct sim_drive *drive, uint64_t block, uint8_t fill)
{
    const uint8_t *bytes = sim_drive_peek(drive, block * BLOCK_BYTES);
    return bytes[0] == fill && !memcmp(bytes, bytes + 1, BLOCK_BYTES - 1);
}

static void cut_power_often(void *argument)
{
    unsigned kept = 0, dropped = 0, torn = 0;
    for (int round = 0; round < 200; round++) {
        struct sim_drive *drive = sim_drive_create("drive", TIB);
        struct device *device = sim_drive_open(drive);
        struct call write;
        assert_int_equal(run(device, DEVICE_WRITE, 0, 1), BLOCK_BYTES);
        assert_int_equal(run(device, DEVICE_WRITE, 1, 1), BLOCK_BYTES);
        start(&write, device, DEVICE_WRITE, 1, 2);
        assert_int_equal(run(device, DEVICE_FLUSH, 0, 0), 0);
        assert_int_equal(finish(&write), BLOCK_BYTES);
        assert_true(holds(drive, 1, 2));

        sim_drive_cut_power(drive);
        assert_true(holds(drive, 0, 1));
        kept += holds(drive, 1, 2);
        dropped += holds(drive, 1, 1);
        torn += !holds(drive, 1, 1) && !holds(drive, 1, 2);
        device->close(device);
        sim_drive_destroy(drive);
    }
    assert_true(kept > 10 && dropped > 10 && torn > 10);
}

static void a_flush_protects_only_writes_done_before_it(void **state)
{
    virtual_time_run(1, cut_power_often, NULL);
}

static void misbehave(void *argument)
{
    struct sim_drive *drive = sim_drive_create("drive", MIB);
    struct device *device = sim_drive_open(drive);
    assert_int_equal(run(device, DEVICE_WRITE, 0, 1), BLOCK_BYTES);
    sim_drive_rot(drive, 0);
    assert_false(holds(drive, 0, 1));
    sim_drive_spoil(drive, 0);
    assert_int_equal(run(device, DEVICE_READ, 0, 0), -EIO);

    drive->faults = (struct sim_faults){ .room = SIM_ROOM_FOR_OVERWRITES };
    assert_int_equal(run(device, DEVICE_WRITE, 1, 2), -ENOSPC);
    assert_int_equal(run(device, DEVICE_WRITE, 0, 2), BLOCK_BYTES);
    assert_int_equal(run(device, DEVICE_READ, 0, 0), BLOCK_BYTES);

    drive->faults = (struct sim_faults){ .lost_writes = 1 };
    assert_int_equal(run(device, DEVICE_WRITE, 0, 3), BLOCK_BYTES);
    assert_true(holds(drive, 0, 2));

    drive->faults = (struct sim_faults){ .misdirected_writes = 1, .hung_until_ns = 9 * SECOND_NS };
    assert_int_equal(run(device, DEVICE_WRITE, 5, 4), BLOCK_BYTES);
    assert_true(holds(drive, 0, 4) && holds(drive, 5, 0));
    assert_true(loop_now_ns() >= 9 * SECOND_NS);

    sim_drive_disconnect(drive);
    struct device *successor = sim_drive_open(drive);
    assert_int_equal(run(device, DEVICE_WRITE, 0, 5), -ENODEV);
    device->close(device);
    assert_int_equal(run(successor, DEVICE_READ, 0, 0), BLOCK_BYTES);
    assert_true(holds(drive, 0, 4));
    successor->close(successor);
    sim_drive_destroy(drive);
}

static void each_fault_has_its_effect(void **state)
{
    virtual_time_run(2, misbehave, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flush_protects_only_writes_done_before_it),
        cmocka_unit_test(each_fault_has_its_effect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
