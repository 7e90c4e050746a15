/* The read cache, on simulated drives. */
#include <stdlib.h>

#include "cache/slab.h"
#include "common/alloc.h"
#include "drive/checksum.h"
#include "tests/support/cache_stand.h"
#include "tests/support/virtual_test.h"

/* 4 MiB make 128 slabs of 7 slots, and 32 MiB make 128 of 63. */
enum { SMALL_SLOTS = 128 * 7, LARGE_SLOTS = 128 * 63 };

static struct stand *WAITS small_stand(unsigned count)
{
    return stand_create(count, 4 * MIB, 4 * MIB);
}

VIRTUAL_TEST(offered_blocks_hit_and_others_miss)
{
    struct stand *stand = small_stand(1);
    assert_int_equal(stand_hits(stand, 0, 100), 0);
    stand_offer(stand, 0, 100);
    assert_int_equal(stand_hits(stand, 0, 150), 100);
    cache_forget(stand->cache, 7);
    cache_forget(stand->cache, 1000);
    assert_int_equal(stand_hits(stand, 0, 100), 99);

    struct cache_report report = stand_describe(stand);
    assert_int_equal(report.used_bytes, 99 * BLOCK_BYTES);
    assert_int_equal(report.size_bytes, 4 * MIB);
    assert_int_equal(report.usable_bytes, 4 * MIB);
    stand_destroy(stand);
}

VIRTUAL_TEST(stale_copy_is_a_miss_and_a_new_offer_replaces_it)
{
    struct stand *stand = small_stand(1);
    stand_offer(stand, 0, 100);
    stand->version++;
    stand_offer(stand, 0, 40);
    assert_int_equal(stand_used_blocks(stand), 100);
    assert_int_equal(stand_hits(stand, 0, 100), 40);
    assert_int_equal(stand_used_blocks(stand), 40);
    stand_destroy(stand);
}

VIRTUAL_TEST(smallest_cache_in_least_memory_fills_every_slot)
{
    struct stand *stand = stand_create(1, MIB, CACHE_MIN_MEMORY_BYTES);
    stand_offer(stand, 0, 1000);
    assert_int_equal(stand_hits(stand, 0, 1000), 32 * 7);
    stand_destroy(stand);
}

VIRTUAL_TEST(writes_are_gathered_and_neighbouring_reads_merged)
{
    struct stand *stand = stand_create(1, 32 * MIB, 32 * MIB);
    struct drive_counters *counters = stand->set.drives[0]->counters;
    stand_offer(stand, 0, 10 * 63);
    fiber_sleep(10 * SECOND_NS);
    assert_int_equal(counters->writes, 10);
    assert_int_equal(counters->write_bytes, 10 * 256 * KIB);

    uint64_t reads = counters->reads;
    assert_int_equal(stand_hits(stand, 0, 4 * 63), 4 * 63);
    assert_int_equal(counters->reads - reads, 4);

    /* Every other block: more runs than are read at once. */
    for (uint64_t key = 0; key < 256; key += 2)
        cache_forget(stand->cache, key);
    fiber_sleep(SECOND_NS);
    reads = counters->reads;
    assert_int_equal(stand_hits(stand, 0, 256), 128);
    assert_int_equal(counters->reads - reads, 128);
    stand_destroy(stand);
}

VIRTUAL_TEST(neighbours_with_separate_buffers_are_read_separately)
{
    struct stand *stand = small_stand(1);
    stand_offer(stand, 0, 70);
    struct block first = stand_contents(0, 0), second = stand_contents(1, 0);
    struct cache_block blocks[] = { { 0, checksum_block(&first), stand->buffer + BLOCK_BYTES },
                                    { 1, checksum_block(&second), stand->buffer } };
    cache_read(stand->cache, blocks, 2);
    assert_true(blocks[0].hit && blocks[1].hit);
    stand_destroy(stand);
}

VIRTUAL_TEST(idle_cache_does_no_io)
{
    struct stand *stand = small_stand(1);
    stand_offer(stand, 0, 3);
    fiber_sleep(2 * SECOND_NS);
    struct drive_counters before = *stand->set.drives[0]->counters;
    assert_int_equal(before.writes, 1);
    fiber_sleep(3600 * SECOND_NS);
    assert_memory_equal(&before, stand->set.drives[0]->counters, sizeof before);
    stand_destroy(stand);
}

VIRTUAL_TEST(scan_does_not_evict_the_hot_set)
{
    struct stand *stand = small_stand(1);
    stand_offer(stand, 0, SMALL_SLOTS);
    fiber_sleep(2 * SECOND_NS);
    uint64_t writes = stand->set.drives[0]->counters->writes;
    for (int night = 0; night < 2; night++)
        stand_read_through(stand, 10000, 20 * SMALL_SLOTS);
    /* Of 36,000 blocks, about two are mistaken for ghosts. */
    assert_in_range(stand_hits(stand, 0, SMALL_SLOTS), SMALL_SLOTS - 8, SMALL_SLOTS);
    assert_in_range(stand->set.drives[0]->counters->writes - writes, 0, 8);

    /* The control: the same blocks do evict once each is offered twice. */
    for (uint64_t key = 10000; key < 10000 + 20 * SMALL_SLOTS; key++) {
        stand_offer(stand, key, 1);
        stand_offer(stand, key, 1);
    }
    assert_int_equal(stand_hits(stand, 0, SMALL_SLOTS), 0);
    stand_destroy(stand);
}

VIRTUAL_TEST(blocks_in_use_outlast_a_stream_that_is_admitted)
{
    struct stand *stand = small_stand(1);
    stand_offer(stand, 0, SMALL_SLOTS);
    for (uint64_t round = 1; round <= 50; round++) {
        for (uint64_t key = 0; key < SMALL_SLOTS; key += 2)
            assert_int_equal(stand_hits(stand, key, 1), 1);
        stand_offer(stand, 1000 * round, 100);
        stand_offer(stand, 1000 * round, 100);
    }
    assert_int_equal(stand_hits(stand, 0, SMALL_SLOTS), SMALL_SLOTS / 2);
    stand_destroy(stand);
}

VIRTUAL_TEST(new_hot_set_displaces_the_old)
{
    struct stand *stand = small_stand(1);
    for (int pass = 0; pass < 5; pass++)
        stand_read_through(stand, 0, SMALL_SLOTS);
    for (int pass = 0; pass < 8; pass++)
        stand_read_through(stand, 5000, SMALL_SLOTS / 2);
    assert_int_equal(stand_hits(stand, 5000, SMALL_SLOTS / 2), SMALL_SLOTS / 2);
    stand_destroy(stand);
}

VIRTUAL_TEST(overwrites_reuse_their_own_room_at_bounded_wear)
{
    struct stand *stand = stand_create(1, 32 * MIB, 32 * MIB);
    enum { BLOCKS = LARGE_SLOTS * 6 / 10, OVERWRITES = 3 * LARGE_SLOTS };
    stand_offer(stand, 0, BLOCKS);
    for (int i = 0; i < OVERWRITES; i++) {
        uint64_t key = loop_random() % (BLOCKS / 2) * 2;
        cache_forget(stand->cache, key);
        stand_offer(stand, key, 1);
    }
    assert_int_equal(stand_hits(stand, 0, BLOCKS), BLOCKS);
    assert_in_range(stand->set.drives[0]->counters->write_bytes / BLOCK_BYTES, BLOCKS + OVERWRITES,
                    BLOCKS + 4 * OVERWRITES);
    stand_destroy(stand);
}

VIRTUAL_TEST(room_freed_in_a_full_cache_is_filled_at_the_first_offer)
{
    struct stand *stand = small_stand(1);
    stand_offer(stand, 0, SMALL_SLOTS);
    for (uint64_t key = 0; key < SMALL_SLOTS; key++)
        cache_forget(stand->cache, key);
    stand_offer(stand, 5000, SMALL_SLOTS / 2);
    assert_int_equal(stand_hits(stand, 5000, SMALL_SLOTS / 2), SMALL_SLOTS / 2);
    stand_destroy(stand);
}

struct lru {
    struct list order;
    struct lru_entry {
        struct link link;
        bool present;
    } entries[4 * LARGE_SLOTS];
    uint64_t count;
};

static bool lru_touch(struct lru *lru, uint64_t key)
{
    struct lru_entry *entry = &lru->entries[key];
    bool hit = entry->present;
    if (hit)
        list_remove(&lru->order, &entry->link);
    else if (++lru->count > LARGE_SLOTS)
        list_pop(&lru->order, struct lru_entry, link)->present = false;
    entry->present = true;
    list_append(&lru->order, &entry->link);
    return hit;
}

/* Below `count`. The chance of the nth key is in proportion to 1/n. */
static uint64_t draw_zipf(uint64_t count)
{
    for (;;) {
        uint64_t octave = UINT64_C(1) << loop_random() % 32, n = octave + loop_random() % octave;
        if (n <= count && loop_random() % n < octave)
            return n - 1;
    }
}

VIRTUAL_TEST(zipf_load_four_times_the_cache_hits_more_than_with_lru)
{
    enum { WARM_UP = 100000, MEASURED = 100000 };
    struct stand *stand = stand_create(1, 32 * MIB, 32 * MIB);
    AUTO_FREE struct lru *lru = NEW(struct lru);
    uint64_t hits = 0, lru_hits = 0;
    for (int i = 0; i < WARM_UP + MEASURED; i++) {
        uint64_t key = draw_zipf(4 * LARGE_SLOTS);
        hits += stand_read_through(stand, key, 1) && i >= WARM_UP;
        lru_hits += lru_touch(lru, key) && i >= WARM_UP;
    }
    print_message("hits: %.1f%%, and with LRU %.1f%%\n", 100.0 * hits / MEASURED,
                  100.0 * lru_hits / MEASURED);
    assert_true(hits > lru_hits);
    stand_destroy(stand);
}

VIRTUAL_TEST(cache_is_warm_after_a_clean_restart)
{
    struct stand *stand = small_stand(2);
    stand_offer(stand, 0, 1000);
    stand_restart(stand);
    assert_int_equal(stand_hits(stand, 0, 1000), 1000);

    stand_offer(stand, 1000, 2 * SMALL_SLOTS - 1000);
    for (int i = 0; i < 3; i++)
        stand_restart(stand);
    assert_in_range(stand_hits(stand, 0, 2 * SMALL_SLOTS), 2 * SMALL_SLOTS - 1, 2 * SMALL_SLOTS);

    /* The control: another cache on the same drives believes none of it. */
    stand->identity++;
    stand_restart(stand);
    assert_int_equal(stand_used_blocks(stand), 0);
    stand_destroy(stand);
}

VIRTUAL_TEST(kill_loses_only_the_last_seconds_offers)
{
    struct stand *stand = small_stand(1);
    stand_offer(stand, 0, 500);
    fiber_sleep(1100 * MILLISECOND_NS);
    stand_offer(stand, 500, 2);
    stand_crash(stand, sim_drive_disconnect);
    assert_int_equal(stand_hits(stand, 0, 500), 500);
    assert_int_equal(stand_hits(stand, 500, 2), 0);
    stand_destroy(stand);
}

VIRTUAL_TEST(restart_finds_the_newest_of_several_copies)
{
    struct stand *stand = small_stand(1);
    for (int round = 0; round < 12; round++) {
        stand->version++;
        stand_offer(stand, 0, 200);
        if (round % 3 == 2) {
            stand_restart(stand);
            assert_int_equal(stand_used_blocks(stand), 200);
            assert_int_equal(stand_hits(stand, 0, 200), 200);
        }
    }
    stand_destroy(stand);
}

VIRTUAL_TEST(slow_load_does_not_hold_up_the_open)
{
    struct stand *stand = small_stand(1);
    stand_offer(stand, 0, 500);
    stand_close(stand);
    uint64_t start_ns = loop_now_ns();
    stand->ssds[0]->faults.hung_until_ns = start_ns + 10 * SECOND_NS;
    stand_open(stand);
    assert_int_equal((loop_now_ns() - start_ns) / MILLISECOND_NS, 1000);
    stand_offer(stand, 500, 10);
    assert_int_equal(stand_hits(stand, 0, 510), 0);

    /* Nor does a close in the middle of it spoil anything. */
    stand_restart(stand);
    assert_int_equal(stand_hits(stand, 0, 510), 500);
    stand_destroy(stand);
}

VIRTUAL_TEST(open_need_not_wait_and_the_cache_warms_by_itself)
{
    struct stand *stand = small_stand(1);
    stand_offer(stand, 0, 500);
    stand_close(stand);
    uint64_t start_ns = loop_now_ns();
    stand->ssds[0]->faults.hung_until_ns = start_ns + SECOND_NS;
    stand->hurried = true;
    stand_open(stand);
    assert_int_equal(stand_hits(stand, 0, 500), 0);
    assert_true(loop_now_ns() - start_ns < MILLISECOND_NS);

    fiber_sleep(2 * SECOND_NS);
    assert_int_equal(stand_hits(stand, 0, 500), 500);
    stand_destroy(stand);
}

VIRTUAL_TEST(damaged_block_or_header_costs_only_itself)
{
    struct stand *stand = small_stand(1);
    stand_offer(stand, 0, 70);
    sim_drive_rot(stand->ssds[0], AREA_OFFSET + BLOCK_BYTES);
    assert_int_equal(stand_hits(stand, 0, 70), 69);
    assert_int_equal(stand_hits(stand, 0, 1), 0);

    sim_drive_spoil(stand->ssds[0], AREA_OFFSET + 32 * KIB);
    stand_restart(stand);
    assert_int_equal(stand_hits(stand, 0, 70), 69 - 7);
    stand_read_through(stand, 0, 70);
    assert_int_equal(stand_hits(stand, 0, 70), 70);
    stand_destroy(stand);
}

VIRTUAL_TEST(cache_goes_on_with_the_drives_that_are_left)
{
    struct stand *stand = small_stand(2);
    stand_offer(stand, 0, 700);
    sim_drive_disconnect(stand->ssds[0]);
    assert_in_range(stand_hits(stand, 0, 700), 350 - 14, 350 + 14);
    assert_int_equal(stand->set.drives[0]->state, DRIVE_FAILED);
    assert_int_equal(stand_describe(stand).usable_bytes, 4 * MIB);
    assert_in_range(stand_used_blocks(stand), 350 - 14, 350 + 14);

    stand_read_through(stand, 0, 700);
    assert_int_equal(stand_hits(stand, 0, 700), 700);
    stand->missing[0] = true;
    stand_restart(stand);
    assert_int_equal(stand_hits(stand, 0, 700), 700);

    sim_drive_disconnect(stand->ssds[1]);
    stand->missing[1] = true;
    stand_hits(stand, 0, 700);
    for (int restarts = 0; restarts < 2; restarts++) {
        stand_read_through(stand, 0, 700);
        assert_int_equal(stand_hits(stand, 0, 700), 0);
        assert_int_equal(stand_describe(stand).usable_bytes, 0);
        stand_restart(stand);
    }
    stand_destroy(stand);
}

VIRTUAL_TEST(full_file_system_neither_fails_the_drive_nor_blocks_the_close)
{
    struct stand *stand = small_stand(1);
    stand_offer(stand, 0, 70);
    stand->ssds[0]->faults.room = SIM_ROOM_NONE;
    stand_offer(stand, 1000, 10000);
    assert_in_range(stand->ssds[0]->refusals, 1, 16 * 11);
    stand_restart(stand);
    assert_int_equal(stand->set.drives[0]->state, DRIVE_ONLINE);
    assert_int_equal(stand_used_blocks(stand), 70);

    stand_offer(stand, 1000, 1000);
    stand->ssds[0]->faults.room = SIM_ROOM_PLENTY;
    fiber_sleep(2 * SECOND_NS);
    stand_offer(stand, 70, 500);
    assert_int_equal(stand_hits(stand, 0, 570), 570);
    stand_destroy(stand);
}

VIRTUAL_TEST(offers_beyond_the_ssds_pace_are_declined)
{
    struct stand *stand = small_stand(1);
    for (uint64_t key = 0; key < 500; key++)
        stand_offer_version(stand, key, 0);
    assert_int_equal(stand_hits(stand, 0, 500), 16 * 7);
    stand_destroy(stand);
}

VIRTUAL_TEST(report_names_the_memory_that_would_index_it_all)
{
    struct stand *stand = stand_create(2, 256 * MIB, CACHE_MIN_MEMORY_BYTES);
    struct cache_report report = stand_describe(stand);
    assert_in_range(report.usable_bytes, 32 * MIB, 48 * MIB);

    stand->memory_bytes = report.memory_for_all_bytes - BLOCK_BYTES;
    stand_restart(stand);
    assert_in_range(stand_describe(stand).usable_bytes, 500 * MIB, 512 * MIB - 1);
    stand->memory_bytes = report.memory_for_all_bytes;
    stand_restart(stand);
    assert_int_equal(stand_describe(stand).usable_bytes, 512 * MIB);
    stand_destroy(stand);
}

VIRTUAL_TEST(tib_of_ssd_needs_at_most_4_gib)
{
    struct drive drive = { 0 };
    struct cache_area area = { &drive, 0, TIB };
    struct slab_table table;
    slab_table_create(&table, &area, 1, 4 * MIB, 1);
    assert_in_range(table.memory_for_all_bytes, 3 * GIB, 4 * GIB);
    size_t bytes = index_bytes((uint64_t)table.slab_count * table.slab_slots) +
                   table.slab_count * sizeof(struct slab) +
                   (size_t)table.image_count * table.slab_blocks * BLOCK_BYTES;
    assert_in_range(bytes, 3 * MIB, 4 * MIB);
    slab_table_destroy(&table);
}

enum { STORM_KEYS = 1500 };

struct storm {
    struct stand *stand;
    uint64_t versions[STORM_KEYS];
    uint64_t hits;
};

static void WAITS use_at_random(void *argument)
{
    struct storm *storm = argument;
    AUTO_FREE char *buffer = alloc_blocks(1);
    for (int step = 0; step < 150; step++) {
        uint64_t key = loop_random() % (1 + loop_random() % STORM_KEYS);
        uint64_t *version = &storm->versions[key];
        bool overwritten = loop_random() % 4 == 0;
        *version += overwritten;
        if (overwritten && loop_random() % 2)
            cache_forget(storm->stand->cache, key);
        else if (!overwritten && stand_read(storm->stand, buffer, key, 1, *version))
            storm->hits++;
        else
            stand_offer_version(storm->stand, key, *version);
        fiber_sleep(loop_random() % (200 * MICROSECOND_NS));
    }
}

static void WAITS weather_storm(void *argument)
{
    unsigned count = 1 + loop_random() % MAX_SSDS;
    struct stand *stand = stand_create(count, MIB, CACHE_MIN_MEMORY_BYTES << loop_random() % 3);
    struct storm storm = { stand };
    for (int life = 0; life < 6; life++) {
        struct sim_drive *victim = stand->ssds[loop_random() % count];
        victim->faults = (struct sim_faults){ .short_transfers = 10,
                                              .read_errors = 50,
                                              .write_errors = 300,
                                              .lost_writes = 20,
                                              .misdirected_writes = life ? 20 : 0 };
        struct latch users = { 0 };
        for (int i = 0; i < 12; i++)
            latch_spawn(&users, use_at_random, &storm);
        latch_wait(&users);
        victim->faults = (struct sim_faults){ 0 };
        stand_crash(stand, life % 2 ? sim_drive_cut_power : sim_drive_disconnect);
    }
    assert_true(storm.hits > 100);

    /* No slot has been lost from the books. */
    for (uint64_t key = 0; key < STORM_KEYS; key++)
        cache_forget(stand->cache, key);
    assert_int_equal(stand_used_blocks(stand), 0);
    stand_destroy(stand);
}

static void hit_is_never_wrong_through_faults_kills_and_power_cuts(void **state)
{
    for (uint64_t seed = 1; seed <= (getenv("LUND_TEST_FULL") ? 300 : 20); seed++)
        virtual_time_run(seed, weather_storm, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(offered_blocks_hit_and_others_miss),
        cmocka_unit_test(stale_copy_is_a_miss_and_a_new_offer_replaces_it),
        cmocka_unit_test(smallest_cache_in_least_memory_fills_every_slot),
        cmocka_unit_test(writes_are_gathered_and_neighbouring_reads_merged),
        cmocka_unit_test(neighbours_with_separate_buffers_are_read_separately),
        cmocka_unit_test(idle_cache_does_no_io),
        cmocka_unit_test(scan_does_not_evict_the_hot_set),
        cmocka_unit_test(blocks_in_use_outlast_a_stream_that_is_admitted),
        cmocka_unit_test(new_hot_set_displaces_the_old),
        cmocka_unit_test(overwrites_reuse_their_own_room_at_bounded_wear),
        cmocka_unit_test(room_freed_in_a_full_cache_is_filled_at_the_first_offer),
        cmocka_unit_test(zipf_load_four_times_the_cache_hits_more_than_with_lru),
        cmocka_unit_test(cache_is_warm_after_a_clean_restart),
        cmocka_unit_test(kill_loses_only_the_last_seconds_offers),
        cmocka_unit_test(restart_finds_the_newest_of_several_copies),
        cmocka_unit_test(slow_load_does_not_hold_up_the_open),
        cmocka_unit_test(open_need_not_wait_and_the_cache_warms_by_itself),
        cmocka_unit_test(damaged_block_or_header_costs_only_itself),
        cmocka_unit_test(cache_goes_on_with_the_drives_that_are_left),
        cmocka_unit_test(full_file_system_neither_fails_the_drive_nor_blocks_the_close),
        cmocka_unit_test(offers_beyond_the_ssds_pace_are_declined),
        cmocka_unit_test(report_names_the_memory_that_would_index_it_all),
        cmocka_unit_test(tib_of_ssd_needs_at_most_4_gib),
        cmocka_unit_test(hit_is_never_wrong_through_faults_kills_and_power_cuts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
