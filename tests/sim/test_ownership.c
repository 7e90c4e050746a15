/* Two hosts that reach the same drives. The rig is the first. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "tests/sim/admin.h"
#include "tests/sim/host.h"
#include "tests/sim/standby.h"

static const struct host_id second = { "second", 2 };

static struct rig *WAITS start(const struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_ROOMY);
    rig_share(rig);
    if (one_in(2))
        standby_join(rig);
    rig_format(rig);
    if (one_in(3))
        admin_start_write_back(rig, 2);
    admin_create(&rig->slots[0], MIB, false);
    hosts_run(rig, workload_random(skewed(200)));
    return rig;
}

static int WAITS open_with(struct rig *rig, struct pool_options options, struct pool **pool)
{
    struct device *devices[RIG_MAX_DRIVES + RIG_SSDS];
    unsigned count = 0;
    for_each_drive(member, rig)
        devices[count++] = sim_drive_open_beside(member->drive);
    options.budget = rig->options.budget;
    options.timeouts = rig->options.timeouts;
    int err = pool_open(rig->id, devices, count, &options, pool, &rig->error);
    trial_progress();
    trial_count(REFUSED_OPENS, err != 0);
    return err;
}

static int WAITS open_as(struct rig *rig, const struct host_id *host, bool takeover,
                         struct pool **pool)
{
    return open_with(rig, (struct pool_options){ .host = host, .takeover = takeover }, pool);
}

static uint64_t count_writes(struct rig *rig)
{
    uint64_t count = 0;
    for_each_drive(member, rig)
        count += member->drive->writes + member->drive->discards;
    return count;
}

static void expect_refusal(struct rig *rig, int err, const char *words)
{
    EXPECT(err == -EUSERS && strstr(rig->error.text, words), "\"%s\" is not in: %s", words,
           err ? rig->error.text : "it was opened");
}

static void WAITS only_an_export_frees_a_pool(struct trial *trial)
{
    struct rig *rig = start(trial);
    if (one_in(2))
        rig_cut(rig, one_in(2) ? CUT_KILL : CUT_POWER);
    rig_close(rig);

    struct pool *pool;
    uint64_t writes = count_writes(rig);
    expect_refusal(rig, open_as(rig, &second, false, &pool), "host first.");
    expect_refusal(rig, open_as(rig, &(struct host_id){ "first", 2 }, false, &pool), "machine id");
    expect_refusal(rig, open_as(rig, &(struct host_id){ "first2", 1 }, false, &pool),
                   "host first.");
    EXPECT(count_writes(rig) == writes, "a refused host has written");

    EXPECT(!open_as(rig, &(struct host_id){ "FIRST.example", 1 }, false, &pool) &&
               !pool_export(pool) && !open_as(rig, &second, false, &pool) && !pool_close(pool),
           "the pool did not move: %s", rig->error.text);
    expect_refusal(rig, rig_try_open(rig), "host second.");
    rig->options.takeover = true;
    rig_open(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

/* It takes the very extents that the first host would. */
static void WAITS use_as_second(struct rig *rig, struct pool *pool)
{
    struct volume_settings settings = { "scratch", REQUEST_MAX_DATA_BYTES };
    EXPECT(!pool_create_volume(pool, &settings, &rig->error), "%s", rig->error.text);
    unsigned number = pool_find_volume(pool, "scratch")->number;
    struct volume *volume = volume_open(pool, number);
    AUTO_FREE char *data = alloc_blocks(settings.size_bytes / BLOCK_BYTES);
    for (int round = 1; round <= 3; round++) {
        struct request write = { REQUEST_WRITE, 0, 0, settings.size_bytes, data };
        struct request read = { REQUEST_READ, 0, 0, settings.size_bytes, data };
        memset(data, round, settings.size_bytes);
        EXPECT(!volume_execute(volume, &write), "the second host cannot write");
        fiber_sleep(below(LEASE_NS));
        EXPECT(!volume_execute(volume, &read), "the second host's data is damaged");
        trial_progress();
    }
    volume_close(volume);
    EXPECT(!pool_destroy_volume(pool, number, &rig->error), "%s", rig->error.text);
    struct pool_report report;
    pool_describe(pool, &report);
    EXPECT(!report.repaired_blocks, "the first host has written over the second's blocks");
}

static void WAITS keep_busy(void *argument)
{
    struct rig *rig = argument;
    struct slot *slot = &rig->slots[0];
    while (!rig->closing &&
           !host_request(slot, REQUEST_WRITE, slot->start + below(64) * BLOCK_BYTES, BLOCK_BYTES,
                         one_in(8) ? REQUEST_FUA : 0))
        fiber_sleep(below(20 * MILLISECOND_NS));
}

static void WAITS a_live_owner_stops_before_its_heir_begins(struct trial *trial)
{
    struct rig *rig = start(trial);
    bool is_busy = !one_in(3);
    if (is_busy)
        latch_spawn(&rig->hosts, keep_busy, rig);
    fiber_sleep(below(is_busy ? LEASE_NS : 5 * SECOND_NS));

    struct pool *pool;
    rig->overwhelmed = true;
    EXPECT(!open_as(rig, &second, true, &pool), "no takeover: %s", rig->error.text);
    EXPECT(!is_busy || pool_has_lost_its_drives(rig->pool), "both hosts have the pool open");
    use_as_second(rig, pool);
    EXPECT(!pool_export(pool), "the second host cannot export the pool");

    uint64_t writes = count_writes(rig);
    EXPECT(host_request(&rig->slots[0], REQUEST_WRITE, rig->slots[0].start, BLOCK_BYTES, 0),
           "the first host has answered a write");
    rig_close(rig);
    if (rig->standby)
        expect_refusal(rig, rig_try_open(rig), "Another host has used");
    EXPECT(count_writes(rig) == writes, "the first host has written");
    rig_open(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

struct attempt {
    struct rig *rig;
    struct pool *pool;
};

static void WAITS take_over(void *argument)
{
    struct attempt *attempt = argument;
    EXPECT(!open_as(attempt->rig, &second, true, &attempt->pool), "no takeover: %s",
           attempt->rig->error.text);
}

static void WAITS an_owner_does_not_come_back_during_a_takeover(struct trial *trial)
{
    struct attempt attempt = { start(trial) };
    struct rig *rig = attempt.rig;
    rig_cut(rig, CUT_KILL);
    rig_close(rig);
    struct latch taking = { 0 };
    latch_spawn(&taking, take_over, &attempt);
    fiber_sleep(between(LEASE_NS / 2, LEASE_NS));
    expect_refusal(rig, rig_try_open(rig), "host second.");
    latch_wait(&taking);
    EXPECT(!pool_export(attempt.pool), "the second host cannot export the pool");
    rig_open(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

static void WAITS a_notice_that_cannot_be_read_gives_no_lease(struct trial *trial)
{
    struct rig *rig = start(trial);
    fiber_sleep(5 * SECOND_NS);
    struct pool *pool;
    rig->overwhelmed = true;
    EXPECT(!open_as(rig, &second, true, &pool) && !pool_export(pool), "the pool did not move: %s",
           rig->error.text);

    const struct member *readable = &rig->members[below(rig->member_count)];
    for_each_member(member, rig)
        if (member != readable)
            sim_drive_spoil(member->drive, NOTICE_OFFSET);
    readable->drive->faults.hung_until_ns = loop_now_ns() + LEASE_NS / 4;
    uint64_t writes = count_writes(rig);
    EXPECT(host_request(&rig->slots[0], REQUEST_WRITE, rig->slots[0].start, BLOCK_BYTES, 0),
           "the first host has answered a write");
    EXPECT(count_writes(rig) == writes, "the first host has written");
    rig_destroy(rig);
}

static int WAITS derive_slowly(int (*derive)(void *), void *argument)
{
    fiber_sleep(10 * SECOND_NS);
    return derive(argument);
}

static void WAITS open_slowly(void *argument)
{
    struct rig *rig = argument;
    struct pool_options options = { .host = rig->options.host,
                                    .passphrase = &rig->passphrase,
                                    .run_blocking = derive_slowly };
    struct pool *pool;
    EXPECT(open_with(rig, options, &pool) && strstr(rig->error.text, "host second "),
           "the first host has opened the pool too");
}

static void WAITS a_host_that_is_overtaken_while_it_opens_writes_nothing(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_ROOMY);
    rig_share(rig);
    rig_encrypt(rig);
    rig_format(rig);
    rig_close(rig);

    struct latch opening = { 0 };
    latch_spawn(&opening, open_slowly, rig);
    fiber_sleep(2 * SECOND_NS);
    struct pool *pool;
    EXPECT(!open_as(rig, &second, true, &pool) && !pool_close(pool), "no takeover: %s",
           rig->error.text);
    uint64_t writes = count_writes(rig);
    latch_wait(&opening);
    EXPECT(count_writes(rig) == writes, "the first host has written");
    rig_destroy(rig);
}

static void WAITS plant_notice(struct rig *rig, struct member *member, uint64_t epoch,
                               struct host_id host)
{
    AUTO_FREE struct notice *notice = notice_create(rig->id.words, epoch, host);
    struct device *device = sim_drive_open_beside(member->drive);
    EXPECT(!device_write(device, NOTICE_OFFSET, BLOCK_BYTES, notice), "no notice was planted");
    device->close(device);
}

/* Openings that were cut off can leave notices that are ahead of every root. */
static void WAITS an_owner_replaces_notices_that_are_stale_or_damaged(struct trial *trial)
{
    struct rig *rig = start(trial);
    rig_close(rig);
    plant_notice(rig, &rig->members[below(rig->member_count)], 9, *rig->options.host);
    rig_open(rig);
    struct sim_drive *drive = rig->members[0].drive;
    struct notice own = *(const struct notice *)sim_drive_peek(drive, NOTICE_OFFSET);

    for_each_member(member, rig) {
        plant_notice(rig, member, 1, second);
        if (one_in(2))
            sim_drive_spoil(member->drive, NOTICE_OFFSET);
    }
    for (int round = 0; round < 3; round++) {
        fiber_sleep(LEASE_NS);
        host_fill(&rig->slots[0], rig->slots[0].start, BLOCK_BYTES);
    }
    for_each_member(member, rig)
        EXPECT(!memcmp(sim_drive_peek(member->drive, NOTICE_OFFSET), &own, sizeof own),
               "%s lacks the owner's notice", member->drive->path);
    hosts_verify(rig);
    rig_destroy(rig);
}

static void WAITS a_slow_drive_holds_no_lease_up(struct trial *trial)
{
    struct rig *rig = rig_create(rig_redundant_level(trial->seed), RIG_ROOMY);
    rig_share(rig);
    rig->options.timeouts = POOL_DEFAULT_TIMEOUTS;
    rig_format(rig);
    struct slot *slot = &rig->slots[0];
    admin_create(slot, MIB, false);
    host_fill(slot, slot->start, MIB);
    fiber_sleep(10 * SECOND_NS);

    uint64_t wakes_ns = loop_now_ns() + 4 * SECOND_NS;
    rig->members[below(rig->member_count)].drive->faults.hung_until_ns = wakes_ns;
    EXPECT(!host_request(slot, REQUEST_READ, slot->start, MIB, 0) && loop_now_ns() < wakes_ns,
           "a read has waited for the drive");
    rig_destroy(rig);
}

static void WAITS a_write_to_the_cache_needs_no_data_drive(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_ROOMY);
    rig_share(rig);
    for_each_ssd(ssd, rig)
        ssd->drive->shared = trial->seed % 2;
    rig_format(rig);
    admin_start_write_back(rig, 2);
    struct slot *slot = &rig->slots[0];
    admin_create(slot, MIB, false);
    fiber_sleep(10 * SECOND_NS);

    uint64_t wakes_ns = loop_now_ns() + 4 * SECOND_NS;
    for_each_member(member, rig)
        member->drive->faults.hung_until_ns = wakes_ns;
    EXPECT(!host_request(slot, REQUEST_WRITE, slot->start, BLOCK_BYTES, REQUEST_FUA) &&
               loop_now_ns() < wakes_ns,
           "a write has waited for the data drives");
    rig_destroy(rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(only_an_export_frees_a_pool), 18, SEEN(REFUSED_OPENS) | SEEN(POWER_CUTS) },
        { SCENARIO(a_live_owner_stops_before_its_heir_begins), 27, SEEN(REQUESTS) },
        { SCENARIO(an_owner_does_not_come_back_during_a_takeover), 9, SEEN(KILLS) },
        { SCENARIO(a_notice_that_cannot_be_read_gives_no_lease), 9, SEEN(REQUESTS) },
        { SCENARIO(a_host_that_is_overtaken_while_it_opens_writes_nothing), 9,
          SEEN(REFUSED_OPENS) },
        { SCENARIO(an_owner_replaces_notices_that_are_stale_or_damaged), 9, SEEN(REQUESTS) },
        { SCENARIO(a_write_to_the_cache_needs_no_data_drive), 9, SEEN(REQUESTS) },
        { SCENARIO(a_slow_drive_holds_no_lease_up), 9, SEEN(REQUESTS) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
