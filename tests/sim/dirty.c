#include "tests/sim/dirty.h"

#include "tests/sim/admin.h"
#include "tests/sim/faults.h"
#include "tests/sim/ssds.h"

struct write_back_report cache_of(const struct rig *rig)
{
    return rig_report(rig).write_back;
}

struct workload small_writes(unsigned hosts, uint64_t requests)
{
    return (struct workload){
        .hosts = hosts,
        .requests = requests,
        .weights[REQUEST_WRITE] = 1,
        .longest_bytes = 16 * KIB,
        .fua_rate = 8,
    };
}

void WAITS make_dirty(struct rig *rig)
{
    hosts_run(rig, small_writes(4, skewed(64)));
    pool_settle(rig->pool, NEVER);
    hosts_run(rig, small_writes(4, skewed(64)));
    host_request(&rig->slots[0], REQUEST_FLUSH, 0, 0, 0);
    EXPECT(cache_of(rig).dirty_bytes, "nothing is dirty");
}

void WAITS start_clean(struct rig *rig, unsigned ssds, uint64_t volume_bytes)
{
    rig_format(rig);
    admin_create(&rig->slots[0], volume_bytes, one_in(3));
    admin_start_write_back(rig, ssds);
    ssds_await_order(rig);
    pool_settle(rig->pool, NEVER);
}

struct rig *WAITS start_dirty(enum raid_level level, unsigned ssds)
{
    struct rig *rig = rig_create(level, RIG_SMALL);
    start_clean(rig, ssds, VOLUME_BYTES);
    make_dirty(rig);
    return rig;
}

void WAITS crash(struct rig *rig)
{
    rig_cut(rig, one_in(3) ? CUT_KILL : CUT_POWER);
    rig_close(rig);
}

void WAITS finish(struct rig *rig)
{
    hosts_verify(rig);
    crash(rig);
    faults_remove_most(rig);
    rig_open(rig);
    hosts_verify(rig);
    hosts_audit_space(rig);
    rig_destroy(rig);
}

void slow_down_data_drives(struct rig *rig)
{
    for_each_drive(member, rig)
        member->drive->latency_ns = member < rig_ssd(rig, 0) ? SLOW_DRIVE_NS : 100 * MICROSECOND_NS;
}

void keep_ssds_away(struct rig *rig, bool away)
{
    for_each_ssd(ssd, rig)
        ssd->absent = away;
}
