#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "raid/mend.h"
#include "tests/support/sim_raid.h"
#include "tests/support/virtual_test.h"

static const struct geometry geometries[] = {
    { 1, 1, 512, 16 }, { 1, 4, 512, 1 },  { 2, 1, 512, 1 },    { 4, 2, 256, 16 },
    { 5, 3, 256, 4 },  { 14, 2, 256, 2 }, { 29, 3, 256, 256 },
};

struct written {
    struct segment *segment;
    struct commit_head *head;
    uint8_t *data;
    struct block_read reads[STRIPE_MAX_CELLS];
};

static void WAITS write_commit(struct sim_raid *sim, struct written *written, uint32_t row,
                               unsigned block_count)
{
    written->head = memset(alloc_blocks(1), 0, BLOCK_BYTES);
    *written->head = (struct commit_head){ .row = row, .block_count = block_count };
    written->data = alloc_blocks(block_count + 1);

    CLEANUP(stripe_free) struct stripe stripe = { 0 };
    commit_begin(&stripe, written->segment, written->head);
    for (unsigned i = 0; i < block_count; i++) {
        uint64_t *block = commit_block(&stripe, written->head, i);
        for (size_t word = 0; word < BLOCK_BYTES / sizeof *block; word++)
            block[word] = loop_random();
        written->reads[i] =
            (struct block_read){ commit_address(written->segment, written->head, i),
                                 checksum_block(block), written->data + i * BLOCK_BYTES };
    }
    commit_seal(&stripe, written->head);
    stripe_submit(sim->raid, &stripe);
    assert_int_equal(stripe_await(&stripe), 0);
}

static void forget(struct written *written)
{
    free(written->head);
    free(written->data);
}

static void WAITS assert_reads_back(struct sim_raid *sim, struct written *written)
{
    unsigned count = written->head->block_count;
    memset(written->data, 0, count * BLOCK_BYTES);
    assert_int_equal(raid_read(sim->raid, written->reads, count), 0);
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(checksum_block(written->reads[i].data), written->reads[i].checksum);

    AUTO_FREE struct commit_head *head = alloc_blocks(1);
    CLEANUP(header_reader_free) struct header_reader reader = { sim->raid };
    assert_int_equal(header_read(&reader, written->segment, written->head->row, head), 0);
    assert_memory_equal(head, written->head, BLOCK_BYTES);
}

static uint64_t total_writes(const struct sim_raid *sim)
{
    uint64_t writes = 0;
    drive_set_for_each(drive, &sim->set)
        writes += drive->counters->writes;
    return writes;
}

/* Each of `count` columns gets rot, or unreadable sectors, in all of the commit's rows. */
static void damage_columns(struct sim_raid *sim, const struct written *written, unsigned count)
{
    const struct segment *segment = written->segment;
    unsigned width = geometry_width(&segment->geometry);
    for (uint64_t chosen = 0; (unsigned)__builtin_popcountll(chosen) < count;) {
        unsigned column = loop_random() % width;
        if (chosen >> column & 1)
            continue;
        chosen |= UINT64_C(1) << column;
        for (uint32_t row = written->head->row; row < commit_end_row(segment, written->head); row++)
            (loop_random() % 2 ? sim_drive_rot : sim_drive_spoil)(
                sim_raid_drive(sim, segment, column), segment_offset(segment, column, row));
    }
}

VIRTUAL_TEST(a_commit_of_any_size_survives_as_many_bad_columns_as_it_has_parities)
{
    for (size_t i = 0; i < ARRAY_COUNT(geometries); i++) {
        struct sim_raid *sim = sim_raid_create(geometries[i], 4);
        struct written written = { raid_allocate(sim->raid, SEGMENT_COMMITS) };
        uint32_t row = 0;
        for (unsigned count = 0; count < 70 && count <= commit_room(written.segment, row);
             count += 1 + count / 5) {
            write_commit(sim, &written, row, count);
            damage_columns(sim, &written, geometries[i].parity_columns);
            assert_reads_back(sim, &written);
            row = commit_end_row(written.segment, written.head);
            forget(&written);
        }
        assert_true(sim->repaired_blocks > 0);
        sim_raid_destroy(sim);
    }
}

static const struct written *being_mended;

static bool list_checksums(const struct segment *segment, const struct commit_head *head,
                           uint64_t *checksums)
{
    for (unsigned i = 0; i < head->block_count; i++)
        checksums[i] = being_mended->reads[i].checksum;
    return true;
}

VIRTUAL_TEST(mending_leaves_the_good_cells_of_a_row_beyond_repair_alone)
{
    struct sim_raid *sim = sim_raid_create((struct geometry){ 4, 1, 256, 16 }, 4);
    struct written written = { raid_allocate(sim->raid, SEGMENT_COMMITS) };
    struct segment *segment = written.segment;
    write_commit(sim, &written, 0, 39);
    being_mended = &written;

    const struct sim_drive *drive = sim_raid_drive(sim, segment, 1);
    uint64_t before[10];
    for (uint32_t row = 0; row < ARRAY_COUNT(before); row++)
        before[row] = checksum_block(sim_drive_peek(drive, segment_offset(segment, 1, row)));
    static const struct {
        unsigned column, row;
    } rotten[] = { { 1, 3 }, { 2, 4 }, { 3, 4 }, { 1, 5 } };
    for (size_t i = 0; i < ARRAY_COUNT(rotten); i++)
        sim_drive_rot(sim_raid_drive(sim, segment, rotten[i].column),
                      segment_offset(segment, rotten[i].column, rotten[i].row));

    CLEANUP(mender_rest) struct mender mender = { sim->raid, MIB, list_checksums };
    assert_int_equal(mend_rows(&mender, segment, 0, ARRAY_COUNT(before)), 4);
    for (uint32_t row = 0; row < ARRAY_COUNT(before); row++)
        assert_int_equal(checksum_block(sim_drive_peek(drive, segment_offset(segment, 1, row))),
                         before[row]);
    being_mended = NULL;
    forget(&written);
    sim_raid_destroy(sim);
}

VIRTUAL_TEST(a_repaired_block_is_read_directly_afterwards_and_a_ruined_row_fails_alone)
{
    struct sim_raid *sim = sim_raid_create((struct geometry){ 4, 2, 256, 16 }, 4);
    struct written written = { raid_allocate(sim->raid, SEGMENT_COMMITS) };
    write_commit(sim, &written, 0, 39);
    sim_drive_rot(sim_raid_drive(sim, written.segment, 1), segment_offset(written.segment, 1, 3));
    for (int round = 0; round < 2; round++) {
        assert_reads_back(sim, &written);
        assert_int_equal(sim->repaired_blocks, 1);
        assert_int_equal(raid_drive(sim->raid, written.segment, 1)->counters->checksum_errors, 1);
    }

    sim_raid_ruin_row(sim, written.reads[4].address);
    assert_int_equal(raid_read(sim->raid, written.reads, 39), -EBADMSG);
    for (unsigned i = 0; i < 39; i++)
        assert_int_equal(written.reads[i].result,
                         cell_at(written.reads[i].address).row == 5 ? -EBADMSG : 0);
    forget(&written);
    sim_raid_destroy(sim);
}

VIRTUAL_TEST(a_lone_write_costs_two_cells_and_the_parities_and_a_batch_one_write_a_drive)
{
    struct sim_raid *sim = sim_raid_create((struct geometry){ 8, 2, 256, 4 }, 4);
    struct written written = { raid_allocate(sim->raid, SEGMENT_COMMITS) };
    write_commit(sim, &written, 0, 1);
    assert_int_equal(total_writes(sim), 4);
    forget(&written);
    write_commit(sim, &written, 1, 256);
    assert_int_equal(total_writes(sim), 4 + 10);

    /* A strip of four follows the header's, so blocks 3 to 6 are neighbours in column 1. */
    for (unsigned i = 3; i <= 6; i++) {
        assert_int_equal(cell_at(written.reads[i].address).column, 1);
        assert_int_equal(cell_at(written.reads[i].address).row, i - 2);
    }
    forget(&written);
    sim_raid_destroy(sim);
}

VIRTUAL_TEST(without_parity_a_header_has_a_copy)
{
    for (unsigned columns = 1; columns <= 3; columns++) {
        for (unsigned count = 0; count < 8; count++) {
            struct sim_raid *sim = sim_raid_create((struct geometry){ columns, 0, 256, 2 }, 4);
            struct written written = { raid_allocate(sim->raid, SEGMENT_COMMITS) };
            write_commit(sim, &written, 7, count);
            sim_drive_rot(sim_raid_drive(sim, written.segment, 0),
                          segment_offset(written.segment, 0, 7));
            assert_reads_back(sim, &written);
            forget(&written);
            sim_raid_destroy(sim);
        }
    }
}

VIRTUAL_TEST(a_header_is_found_past_a_gap_even_without_its_drive)
{
    for (unsigned count = 0; count < 9; count++) {
        struct sim_raid *sim = sim_raid_create((struct geometry){ 4, 2, 1024, 16 }, 4);
        struct written written = { raid_allocate(sim->raid, SEGMENT_COMMITS) };
        write_commit(sim, &written, 700, count);
        for (unsigned column = 0; column < count % 3; column++)
            drive_fail(raid_drive(sim->raid, written.segment, column), "test", -EIO);

        AUTO_FREE struct commit_head *head = alloc_blocks(1);
        CLEANUP(header_reader_free) struct header_reader reader = { sim->raid };
        assert_true(header_find(&reader, written.segment, 3, head));
        assert_memory_equal(head, written.head, BLOCK_BYTES);
        assert_false(header_find(&reader, written.segment, 701, head));
        written.segment->nonce++;
        assert_false(header_find(&reader, written.segment, 3, head));
        forget(&written);
        sim_raid_destroy(sim);
    }
}

VIRTUAL_TEST(placement_strands_nothing_on_drives_of_any_sizes)
{
    for (unsigned round = 0; round < 40; round++) {
        unsigned extents[9] = { 0 }, drive_count = 4 + round % 5;
        for (unsigned id = 0; id < drive_count; id++)
            extents[id] = 1 + loop_random() % (id == round % 8 ? 200 : 40);
        struct sim_raid *sim = sim_raid_create_uneven((struct geometry){ 3, 1, 256, 16 }, extents);
        uint64_t capacity = sim->raid->free_segments, in_use = 0;

        for (unsigned step = 0; sim->raid->free_segments; step++) {
            struct segment *segment = raid_allocate(sim->raid, SEGMENT_COMMITS);
            uint64_t drives = 0;
            for (unsigned column = 0; column < 4; column++)
                drives |= UINT64_C(1) << segment->columns[column].drive_id;
            assert_int_equal(__builtin_popcountll(drives), 4);
            in_use++;
            if (step % 3 == 2 && (segment = raid_segment(sim->raid, 1 + loop_random() % in_use))) {
                raid_release(sim->raid, segment);
                in_use--;
            }
            assert_int_equal(in_use + sim->raid->free_segments, capacity);
        }
        sim_raid_destroy(sim);
    }
}

VIRTUAL_TEST(a_pinned_segment_keeps_its_extents)
{
    struct sim_raid *sim = sim_raid_create((struct geometry){ 2, 1, 256, 16 }, 1);
    struct segment *segment = raid_allocate(sim->raid, SEGMENT_COMMITS);
    struct segment_descriptor rival = segment_describe(segment);
    rival.id++;
    raid_pin(segment);
    raid_release(sim->raid, segment);
    assert_int_equal(sim->raid->free_segments, 0);
    assert_null(raid_adopt(sim->raid, &rival));
    raid_unpin(sim->raid, segment);
    assert_int_equal(sim->raid->free_segments, 1);
    assert_non_null(raid_adopt(sim->raid, &rival));
    sim_raid_destroy(sim);
}

static void the_checksum_is_crc_64_xz(void **state)
{
    assert_int_equal(checksum_bytes("123456789", 9), 0x995dc9bbdf1939fa);
}

struct chore {
    struct raid *raid;
    struct block_read *reads;
    size_t count;
};

static void WAITS read_in_background(void *argument)
{
    struct chore *chore = argument;
    fiber_enter_background();
    assert_int_equal(raid_read(chore->raid, chore->reads, chore->count), 0);
}

static uint64_t total_reads(const struct sim_raid *sim)
{
    uint64_t reads = 0;
    drive_set_for_each(drive, &sim->set)
        reads += drive->counters->reads;
    return reads;
}

/* One block is asked for again and again, so each is a request of its own. */
VIRTUAL_TEST(what_a_host_may_need_does_not_wait_behind_reads_that_are_held_back)
{
    enum { COUNT = 300 };
    struct sim_raid *sim = sim_raid_create(geometries[3], 4);
    struct written written = { raid_allocate(sim->raid, SEGMENT_COMMITS) };
    write_commit(sim, &written, 0, 1);
    static struct block_read reads[COUNT];
    for (int i = 0; i < COUNT; i++)
        reads[i] = written.reads[0];
    struct chore bulk = { sim->raid, reads, COUNT }, page = { sim->raid, written.reads, 1 };
    struct latch bulk_done = { 0 }, page_done = { 0 };
    sim->set.traffic.background_depth = 1;

    uint64_t before = total_reads(sim);
    latch_spawn(&bulk_done, read_in_background, &bulk);
    latch_spawn(&page_done, read_in_background, &page);
    latch_wait(&page_done);
    assert_in_range(total_reads(sim) - before, 1, 3);
    latch_wait(&bulk_done);

    /* Now they must all be rebuilt, and a host's read needs a repair buffer too. */
    sim_drive_spoil(sim_raid_drive(sim, written.segment, cell_at(reads->address).column),
                    segment_offset(written.segment, cell_at(reads->address).column,
                                   cell_at(reads->address).row));
    latch_spawn(&bulk_done, read_in_background, &bulk);
    while (!sim->raid->in_background.count)
        fiber_sleep(MICROSECOND_NS);
    void *buffer = buffer_try_acquire(sim->raid->repair_buffers, 6 * BLOCK_BYTES);
    assert_non_null(buffer);
    buffer_release(sim->raid->repair_buffers, buffer);
    latch_wait(&bulk_done);
    forget(&written);
    sim_raid_destroy(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_commit_of_any_size_survives_as_many_bad_columns_as_it_has_parities),
        cmocka_unit_test(mending_leaves_the_good_cells_of_a_row_beyond_repair_alone),
        cmocka_unit_test(a_repaired_block_is_read_directly_afterwards_and_a_ruined_row_fails_alone),
        cmocka_unit_test(
            a_lone_write_costs_two_cells_and_the_parities_and_a_batch_one_write_a_drive),
        cmocka_unit_test(without_parity_a_header_has_a_copy),
        cmocka_unit_test(a_header_is_found_past_a_gap_even_without_its_drive),
        cmocka_unit_test(placement_strands_nothing_on_drives_of_any_sizes),
        cmocka_unit_test(a_pinned_segment_keeps_its_extents),
        cmocka_unit_test(the_checksum_is_crc_64_xz),
        cmocka_unit_test(what_a_host_may_need_does_not_wait_behind_reads_that_are_held_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
