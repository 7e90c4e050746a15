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

static int WAITS open_as(struct rig *rig, const struct host_id *host, bool takeover,
                         struct pool **pool)
{
    struct device *devices[RIG_MAX_DRIVES + RIG_SSDS];
    unsigned count = 0;
    for_each_drive(member, rig)
        devices[count++] = sim_drive_open_beside(member->drive);
    struct pool_options options = { rig->options.budget, rig->options.timeouts, .host = host,
                                    .takeover = takeover };
    int err = pool_open(rig->id, devices, count, &options, pool, &rig->error);
    trial_progress();
    trial_count(REFUSED_OPENS, err != 0);
    return err;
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

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(only_an_export_frees_a_pool), 18, SEEN(REFUSED_OPENS) | SEEN(POWER_CUTS) },
        { SCENARIO(a_live_owner_stops_before_its_heir_begins), 27, SEEN(REQUESTS) },
        { SCENARIO(an_owner_does_not_come_back_during_a_takeover), 9, SEEN(KILLS) },
        { SCENARIO(a_slow_drive_holds_no_lease_up), 9, SEEN(REQUESTS) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
