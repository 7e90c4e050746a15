/* Sequences of faults that chance is unlikely to hit upon, on the whole engine. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/internal.h"
#include "pool/root_check.h"
#include "tests/support/sim_drive.h"
#include "tests/support/virtual_test.h"
#include "volume/volume.h"

enum { MAX_DRIVES = 6, PIECE_BLOCKS = 256, FILLED_BLOCKS = 2048 };

struct array {
    struct sim_drive *drives[MAX_DRIVES];
    unsigned drive_count;
    struct pool_options options;
    struct pool *pool;
    struct volume *volume;
    struct error error;

    /* An outage begins at the read after so many more flushes, and fails every read. */
    unsigned flushes_before_outage;
    uint64_t outage_ns, outage_end_ns;
    uint64_t next_block;
};

static const struct pool_id pool_id = { { 1, 2 } };

static void watch_for_outage(struct sim_drive *drive, const struct device_io *io)
{
    struct array *array = drive->context;
    if (io->operation == DEVICE_FLUSH && array->flushes_before_outage)
        array->flushes_before_outage--;
    if (io->operation == DEVICE_READ && !array->flushes_before_outage && array->outage_ns) {
        array->outage_end_ns = loop_now_ns() + array->outage_ns;
        array->outage_ns = 0;
    }
    drive->faults.read_errors = loop_now_ns() < array->outage_end_ns;
}

static unsigned open_devices(struct array *array, unsigned absent_bits, struct device **devices)
{
    unsigned count = 0;
    for (unsigned i = 0; i < array->drive_count; i++)
        if (!(absent_bits >> i & 1))
            devices[count++] = sim_drive_open(array->drives[i]);
    return count;
}

static struct array *WAITS create(enum raid_level level, unsigned drive_count,
                                  unsigned volume_percent)
{
    struct array *array = NEW(struct array);
    array->drive_count = drive_count;
    array->options.budget = pool_budget(POOL_DEFAULT_MEMORY_BYTES);
    for (unsigned i = 0; i < drive_count; i++) {
        array->drives[i] = sim_drive_create("drive", 32 * MIB);
        array->drives[i]->observe = watch_for_outage;
        array->drives[i]->context = array;
    }
    struct device *devices[MAX_DRIVES];
    assert_int_equal(pool_create(pool_id, "tank", &(struct pool_shape){ level }, devices,
                                 open_devices(array, 0, devices), &array->options, &array->pool,
                                 &array->error),
                     0);
    uint64_t size_bytes = round_down(array->pool->plan.usable_bytes * volume_percent / 100, MIB);
    assert_int_equal(pool_create_volume(array->pool,
                                        &(struct volume_settings){ "db", size_bytes,
                                                                   .when_full = WHEN_FULL_ERROR },
                                        &array->error),
                     0);
    array->volume = volume_open(array->pool, 0);
    return array;
}

static void WAITS close_pool(struct array *array)
{
    if (!array->pool)
        return;
    volume_close(array->volume);
    pool_close(array->pool);
    array->pool = NULL;
}

static void WAITS kill_pool(struct array *array)
{
    for (unsigned i = 0; i < array->drive_count; i++)
        sim_drive_disconnect(array->drives[i]);
    close_pool(array);
}

static int WAITS reopen(struct array *array, unsigned absent_bits)
{
    close_pool(array);
    struct device *devices[MAX_DRIVES];
    int err = pool_open(pool_id, devices, open_devices(array, absent_bits, devices),
                        &array->options, &array->pool, &array->error);
    if (!err)
        array->volume = volume_open(array->pool, 0);
    return err;
}

static void WAITS destroy(struct array **array)
{
    close_pool(*array);
    for (unsigned i = 0; i < (*array)->drive_count; i++)
        sim_drive_destroy((*array)->drives[i]);
    free(*array);
}

static struct pool_report report(const struct array *array)
{
    struct pool_report report;
    pool_describe(array->pool, &report);
    return report;
}

static int WAITS put(struct array *array, uint64_t block, unsigned count, int value)
{
    AUTO_FREE char *data = memset(alloc_blocks(count), value, count * BLOCK_BYTES);
    return volume_execute(array->volume, &(struct request){ REQUEST_WRITE, 0, block * BLOCK_BYTES,
                                                            count * BLOCK_BYTES, data });
}

/* Afterwards the log holds proof that all of it was flushed. */
static void WAITS fill(struct array *array, int value)
{
    for (unsigned block = 0; block < FILLED_BLOCKS; block += PIECE_BLOCKS)
        assert_int_equal(put(array, block, PIECE_BLOCKS, value), 0);
    assert_int_equal(pool_flush(array->pool), 0);
    fiber_sleep(200 * MILLISECOND_NS);
}

static void WAITS assert_filled(struct array *array, int value)
{
    AUTO_FREE char *data = alloc_blocks(PIECE_BLOCKS);
    for (uint64_t block = 0; block < FILLED_BLOCKS; block += PIECE_BLOCKS) {
        assert_int_equal(
            volume_execute(array->volume, &(struct request){ REQUEST_READ, 0, block * BLOCK_BYTES,
                                                             PIECE_BLOCKS * BLOCK_BYTES, data }),
            0);
        for (unsigned i = 0; i < PIECE_BLOCKS; i++)
            assert_int_equal(data[i * BLOCK_BYTES], value);
    }
}

/* The first is waited out; the second fails the pool. */
static const uint64_t outages_ns[] = { 20 * MILLISECOND_NS, 3600 * SECOND_NS };

VIRTUAL_TEST(an_outage_during_a_merge_loses_no_page)
{
    for (unsigned round = 0; round < 4; round++) {
        CLEANUP(destroy) struct array *array = create(RAID_5, 3, 100);
        fill(array, 1);
        assert_int_equal(reopen(array, round / 2), 0);
        assert_int_equal(put(array, FILLED_BLOCKS, 1, 1), 0);
        array->outage_ns = outages_ns[round % 2];
        assert_int_equal(checkpoint_settle(array->pool, NEVER), round % 2 ? -EIO : 0);
        assert_true(array->outage_end_ns);
        array->outage_end_ns = 0;
        assert_int_equal(reopen(array, 0), 0);
        assert_filled(array, 1);
    }
}

VIRTUAL_TEST(an_outage_during_replay_is_not_the_end_of_the_log)
{
    for (unsigned round = 0; round < 4; round++) {
        CLEANUP(destroy) struct array *array = create(round / 2 ? RAID_0 : RAID_6, 4, 100);
        fill(array, 2);
        kill_pool(array);
        array->flushes_before_outage = 1;
        array->outage_ns = outages_ns[round % 2];
        assert_int_equal(reopen(array, 0), round % 2 ? -EIO : 0);
        assert_true(array->outage_end_ns);
        array->outage_end_ns = 0;
        assert_int_equal(reopen(array, 0), 0);
        assert_filled(array, 2);
    }
}

/* Rots a cell beyond repair without the drive that has its row's last parity, whose bit it returns.
 */
static unsigned rot_cell(struct array *array, const struct segment *segment, struct cell cell)
{
    for (unsigned column = 0; column + 1 < geometry_width(&segment->geometry); column++)
        if (column == cell.column || column >= segment->geometry.data_columns)
            sim_drive_rot(array->drives[segment->columns[column].drive_id],
                          segment_offset(segment, column, cell.row));
    return 1u << segment->columns[geometry_width(&segment->geometry) - 1].drive_id;
}

VIRTUAL_TEST(a_page_that_an_absent_drive_could_repair_is_given_up_only_on_request)
{
    for (int accept = false; accept <= true; accept++) {
        CLEANUP(destroy) struct array *array = create(RAID_5, 3, 100);
        fill(array, 1);
        assert_int_equal(checkpoint_settle(array->pool, NEVER), 0);
        uint64_t top = array->pool->map->root.address;
        unsigned absent = rot_cell(array, raid_segment_at(array->pool->raid, top), cell_at(top));
        kill_pool(array);

        array->options.accept_damaged_log = accept;
        assert_int_equal(reopen(array, absent), 0);
        assert_int_equal(put(array, FILLED_BLOCKS, 1, 1), 0);
        assert_int_equal(checkpoint_settle(array->pool, NEVER), accept ? 0 : -EIO);
        if (accept) {
            assert_int_equal(report(array).lost_blocks,
                             report(array).provisioned_bytes / BLOCK_BYTES - 1);
            continue;
        }
        assert_int_equal(reopen(array, absent), -EBADMSG);
        assert_non_null(strstr(array->error.text, "Bring the drive back"));
        assert_int_equal(reopen(array, 0), 0);
        assert_filled(array, 1);
    }
}

VIRTUAL_TEST(losing_the_first_header_of_a_segment_does_not_hide_the_log)
{
    CLEANUP(destroy) struct array *array = create(RAID_5, 3, 100);
    assert_int_equal(reopen(array, 0), 0);
    const struct segment *first = array->pool->log.head.segment;
    fill(array, 2);
    unsigned absent = rot_cell(array, first, (struct cell){ 0 });
    kill_pool(array);
    assert_int_equal(reopen(array, absent), -EBADMSG);
    assert_int_equal(reopen(array, 0), 0);
    assert_filled(array, 2);
}

VIRTUAL_TEST(an_old_image_of_a_drive_is_brought_up_to_date)
{
    CLEANUP(destroy) struct array *array = create(RAID_5, 3, 100);
    fill(array, 1);
    struct sim_drive *image = sim_drive_clone(array->drives[0], "image");
    fill(array, 2);
    close_pool(array);
    sim_drive_destroy(array->drives[0]);
    array->drives[0] = image;

    assert_int_equal(reopen(array, 2), -ENODEV);
    assert_int_equal(reopen(array, 0), 0);
    assert_int_equal(report(array).state, POOL_REBUILDING);
    fiber_sleep(60 * SECOND_NS);
    assert_int_equal(reopen(array, 2), 0);
    assert_filled(array, 2);
}

static void WAITS write_on(void *argument)
{
    struct array *array = argument;
    while ((array->next_block + 16) * BLOCK_BYTES <=
           volume_record(array->volume)->settings.size_bytes) {
        array->next_block += 16;
        int err = put(array, array->next_block - 16, 16, 1);
        assert_true(!err || err == -ENOSPC);
        checkpoint_request(array->pool);
    }
}

VIRTUAL_TEST(writes_during_merges_never_take_more_than_the_usable_size)
{
    for (unsigned percent = 105; percent < 200; percent += 45) {
        CLEANUP(destroy) struct array *array = create(RAID_5, 3, percent);
        uint64_t usable_bytes = report(array).plan.usable_bytes;
        for (; array->next_block * BLOCK_BYTES < usable_bytes - MIB;
             array->next_block += PIECE_BLOCKS)
            assert_int_equal(put(array, array->next_block, PIECE_BLOCKS, 1), 0);

        struct latch writers = { 0 };
        for (int i = 0; i < 8; i++)
            latch_spawn(&writers, write_on, array);
        latch_wait(&writers);
        assert_int_equal(checkpoint_settle(array->pool, NEVER), 0);
        assert_int_equal(report(array).used_bytes, usable_bytes);
    }
}

VIRTUAL_TEST(a_repair_that_cannot_be_written_does_not_fail_a_drive_that_is_needed)
{
    CLEANUP(destroy) struct array *array = create(RAID_5, 3, 100);
    assert_int_equal(reopen(array, 1), 0);
    struct drive *needed = array->pool->set.drives[1];
    AUTO_FREE void *block = memset(alloc_blocks(1), 0, BLOCK_BYTES);
    struct drive_io write = { .request = { DEVICE_WRITE, 16 * MIB, BLOCK_BYTES, block },
                              .may_skip = true };
    array->drives[1]->faults.write_errors = 1;
    assert_int_equal(drive_execute(needed, &write), -EIO);
    assert_int_equal(report(array).state, POOL_DEGRADED);
    write.may_skip = false;
    assert_int_equal(drive_execute(needed, &write), -EIO);
    assert_int_equal(report(array).state, POOL_SUSPENDED);
}

VIRTUAL_TEST(trimming_what_was_never_written_writes_nothing)
{
    CLEANUP(destroy) struct array *array = create(RAID_5, 3, 100);
    assert_int_equal(put(array, 1000, 1, 1), 0);
    for (uint64_t count = 1000; count <= 1001; count++) {
        uint64_t commits = array->pool->log.head.sequence;
        assert_int_equal(volume_execute(array->volume, &(struct request){ REQUEST_ZERO, 0, 0,
                                                                          count * BLOCK_BYTES }),
                         0);
        assert_int_equal(array->pool->log.head.sequence - commits, count - 1000);
    }
}

VIRTUAL_TEST(a_flush_fails_once_if_the_drives_alone_lost_power_and_answered_writes)
{
    for (int power_cut = false; power_cut <= true; power_cut++) {
        CLEANUP(destroy) struct array *array = create(RAID_5, 3, 100);
        /* A simulated power cut may keep everything, so the drives are put back to this moment. */
        struct sim_drive *flushed[MAX_DRIVES] = { 0 };
        for (unsigned i = 0; i < array->drive_count; i++)
            flushed[i] = sim_drive_clone(array->drives[i], "drive");
        for (unsigned block = 0; block < FILLED_BLOCKS; block += PIECE_BLOCKS)
            assert_int_equal(put(array, block, PIECE_BLOCKS, 1), 0);
        array->options.answered_below = report(array).answered_below;
        kill_pool(array);
        for (unsigned i = 0; i < array->drive_count; i++) {
            sim_drive_destroy(power_cut ? array->drives[i] : flushed[i]);
            array->drives[i] = power_cut ? flushed[i] : array->drives[i];
        }
        assert_int_equal(reopen(array, 0), 0);
        struct request flush = { REQUEST_FLUSH };
        assert_int_equal(volume_execute(array->volume, &flush), power_cut ? -EIO : 0);
        assert_int_equal(volume_execute(array->volume, &flush), 0);
    }
}

VIRTUAL_TEST(a_label_whose_size_has_no_far_end_is_no_label)
{
    static const uint64_t sizes[] = { 0, 2 * MIB - 1, UINT64_MAX };
    struct sim_drive *drive = sim_drive_create("drive", 24 * MIB);
    struct device *device = sim_drive_open(drive);
    AUTO_FREE struct drive_label *label = alloc_blocks(1);
    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++) {
        *label = (struct drive_label){ "LUNDDRIV", .version = 1, .size_bytes = sizes[i] };
        label->checksum = stored_checksum(label, BLOCK_BYTES);
        assert_int_equal(device_write(device, 0, BLOCK_BYTES, label), 0);
        assert_int_equal(pool_identify(device, &(struct pool_identity){}, &(struct error){}),
                         -ENOENT);
    }
    device->close(device);
    sim_drive_destroy(drive);
}

VIRTUAL_TEST(a_root_that_gives_a_cache_drive_the_standing_of_a_data_drive_is_unsound)
{
    CLEANUP(destroy) struct array *array = create(RAID_5, 3, 100);
    const struct root *real = array->pool->root;
    AUTO_FREE struct root *root = alloc_blocks(real->head.length / BLOCK_BYTES);
    for (unsigned flags = 0; flags < 3; flags++) {
        memcpy(root, real, real->head.length);
        root->members[2].role = DRIVE_CACHE;
        root->members[2].shunned = flags == 1;
        root->members[2].displaced = flags == 2;
        assert_int_equal(root_is_sound(&root->head), !flags);
    }
}

struct wiping {
    unsigned label_writes, root_writes;
    bool labels_are_gone;
};

static void watch_wiping(struct sim_drive *drive, const struct device_io *io)
{
    struct wiping *wiping = drive->context;
    wiping->labels_are_gone |= io->operation == DEVICE_FLUSH && wiping->label_writes == 2;
    if (io->operation != DEVICE_WRITE)
        return;
    uint64_t start = io->offset % DRIVE_RESERVED_BYTES;
    wiping->label_writes += !start;
    if (start + io->length > KEY_OFFSET + BLOCK_BYTES) {
        assert_true(wiping->labels_are_gone);
        wiping->root_writes++;
    }
}

/* Or a kill could take away only the root that says that the old pool was destroyed. */
VIRTUAL_TEST(formatting_ends_both_old_labels_before_it_touches_a_root)
{
    CLEANUP(destroy) struct array *array = create(RAID_5, 3, 100);
    close_pool(array);
    struct wiping wiping = { 0 };
    array->drives[0]->observe = watch_wiping;
    array->drives[0]->context = &wiping;
    struct device *devices[MAX_DRIVES];
    assert_int_equal(
        pool_create((struct pool_id){ { 3, 4 } }, "new", &(struct pool_shape){ RAID_5 }, devices,
                    open_devices(array, 0, devices), &array->options, &array->pool, &array->error),
        0);
    pool_close(array->pool);
    array->pool = NULL;
    assert_true(wiping.root_writes > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_outage_during_a_merge_loses_no_page),
        cmocka_unit_test(an_outage_during_replay_is_not_the_end_of_the_log),
        cmocka_unit_test(a_page_that_an_absent_drive_could_repair_is_given_up_only_on_request),
        cmocka_unit_test(losing_the_first_header_of_a_segment_does_not_hide_the_log),
        cmocka_unit_test(trimming_what_was_never_written_writes_nothing),
        cmocka_unit_test(a_flush_fails_once_if_the_drives_alone_lost_power_and_answered_writes),
        cmocka_unit_test(an_old_image_of_a_drive_is_brought_up_to_date),
        cmocka_unit_test(writes_during_merges_never_take_more_than_the_usable_size),
        cmocka_unit_test(a_repair_that_cannot_be_written_does_not_fail_a_drive_that_is_needed),
        cmocka_unit_test(a_label_whose_size_has_no_far_end_is_no_label),
        cmocka_unit_test(a_root_that_gives_a_cache_drive_the_standing_of_a_data_drive_is_unsound),
        cmocka_unit_test(formatting_ends_both_old_labels_before_it_touches_a_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
