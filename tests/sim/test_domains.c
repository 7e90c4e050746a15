/* Whole failure domains go at once. Each drive is on a host named by one letter, and the checks go
 * by that letter and by the segments, not by what the pool believes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/internal.h"
#include "tests/sim/mechanic.h"
#include "tests/sim/ssds.h"

#define LONG_NS (20 * SECOND_NS)
#define SCHEME "nbd://"

struct site {
    struct pool_shape shape;
    const char *hosts; /* Of the drives, in order. */
};

/* Each survives any of its hosts. */
static const struct site sites[] = {
    { { RAID_6, .width = 8 }, "aaabbbcccddd" },
    { { RAID_5, .width = 3 }, "aabbcc" },
    { { RAID_6 }, "aabbcc" },
    { { RAID_6, .width = 4 }, "aaaabbbb" },
    { { RAID_7, .width = 7 }, "aaaaabbcc" },
    { { RAID_5, .width = 3 }, "aaabbcd" },
    { { RAID_1 }, "aab" },
    { { RAID_10 }, "abacbc" },
    { { RAID_50, .width = 3 }, "aabcabbc" },
    { { RAID_60, .width = 4 }, "aaabbaabbb" },
};

static const struct site *site_of(const struct trial *trial)
{
    return &sites[trial->seed % ARRAY_COUNT(sites)];
}

static char host_of(const char *path)
{
    return strncmp(path, SCHEME, strlen(SCHEME)) != 0 ? '\0' : path[strlen(SCHEME)];
}

static void put_on_host(struct rig *rig, struct member *member, char host)
{
    snprintf(member->drive->path, sizeof member->drive->path, SCHEME "%c/%td", host,
             member - rig->members);
}

/* `blanks` has the hosts of the drives that the pool is not created with. */
static struct rig *WAITS create_site(struct site site, const char *blanks)
{
    struct rig *rig = mechanic_create_rig(site.shape, strlen(site.hosts));
    rig_add_blanks(rig, strlen(blanks));
    AUTO_FREE char *hosts = alloc_printf("%s%s", site.hosts, blanks);
    for_each_member(member, rig)
        put_on_host(rig, member, hosts[member - rig->members]);
    return rig;
}

/* No drive is larger than the last blank. */
static void make_equal(struct rig *rig)
{
    for_each_member(member, rig)
        sim_drive_grow(member->drive, rig->members[rig->member_count - 1].drive->size_bytes);
}

static struct rig *WAITS start_site(struct site site, const char *blanks, unsigned percent_full)
{
    struct rig *rig = create_site(site, blanks);
    mechanic_set_up(rig, 0, percent_full);
    return rig;
}

static void expect_success(struct rig *rig, int err)
{
    EXPECT(!err, "a good change was refused: %s", rig->error.text);
}

static char any_host(const struct site *site)
{
    return site->hosts[below(strlen(site->hosts))];
}

static void lose_host(struct rig *rig, char host)
{
    for_each_drive(member, rig)
        if (host_of(member->drive->path) == host)
            faults_remove(member);
}

/* The pool notices a loss at its next write. */
static void WAITS write_root(struct rig *rig)
{
    expect_success(rig, pool_set_upkeep(rig->pool, POOL_DEFAULT_UPKEEP, &rig->error));
}

static void WAITS bring_back(struct rig *rig, char host)
{
    write_root(rig);
    for_each_member(member, rig) {
        const struct drive *drive = rig_drive(rig, member);
        if (host_of(member->drive->path) == host && drive && !member->drive->handle)
            expect_success(rig, rig_readmit(rig, member, true));
    }
}

static bool claims_to_survive(struct rig *rig, char host)
{
    AUTO_FREE struct exposure *exposure = NEW(struct exposure);
    pool_describe_exposure(rig->pool, exposure);
    for (unsigned i = 0; host && i < exposure->count; i++)
        if (exposure->domains[i].label[0] == host && !exposure->domains[i].label[1])
            return !exposure->domains[i].is_exposed;
    return host || !exposure->is_exposed;
}

static bool claims_to_survive_any(struct rig *rig)
{
    return claims_to_survive(rig, '\0');
}

/* The segments that have too much on this host, or with '\0' on any. */
static unsigned count_crowded(struct rig *rig, char host)
{
    unsigned crowded = 0;
    raid_for_each_segment(segment, rig->pool->raid) {
        unsigned counts[128] = { 0 }, most = 0;
        for (unsigned i = 0; i < geometry_width(&segment->geometry); i++) {
            unsigned count = ++counts[(int)host_of(raid_drive(rig->pool->raid, segment, i)->path)];
            most = MAX(most, count);
        }
        crowded += (host ? counts[(int)host] : most) > segment->geometry.parity_columns;
    }
    return crowded;
}

static void WAITS expect_spread(struct rig *rig)
{
    mechanic_await_tasks(rig);
    EXPECT(claims_to_survive_any(rig), "the pool does not claim to survive every host");
    EXPECT(!count_crowded(rig, '\0'), "%u segments have too much on one host",
           count_crowded(rig, '\0'));
}

/* It serves without the host, and opens without it. */
static void WAITS finish_without(struct rig *rig, char host)
{
    lose_host(rig, host);
    hosts_run(rig, workload_small_writes(20));
    rig_cut(rig, CUT_POWER);
    rig_close(rig);
    rig_open(rig);
    hosts_verify(rig);
    EXPECT(!rig_report(rig).lost_blocks, "blocks are lost");
    rig_destroy(rig);
}

static void WAITS a_host_goes_under_load_and_returns(struct trial *trial)
{
    const struct site *site = site_of(trial);
    struct rig *rig = start_site(*site, "", 10);
    for (char host = 'a'; strchr(site->hosts, host); host++) {
        expect_spread(rig);
        struct workload workload = workload_random(150);
        hosts_start(rig, &workload);
        fiber_sleep(skewed(20000) * MICROSECOND_NS);
        lose_host(rig, host);
        if (one_in(2)) {
            fiber_sleep(skewed(20000) * MICROSECOND_NS - MICROSECOND_NS);
            rig_cut(rig, one_in(3) ? CUT_KILL : CUT_POWER);
            rig_close(rig);
            rig_open(rig);
        }
        latch_wait(&rig->hosts);
        hosts_verify(rig);
        bring_back(rig, host);
    }
    expect_spread(rig);
    mechanic_finish(rig);
}

static void WAITS a_host_that_hangs_is_not_taken_for_the_cable(struct trial *trial)
{
    struct rig *rig = start_site(*site_of(trial), "", 5);
    uint64_t back_ns = loop_now_ns() + 12 * SECOND_NS;
    for_each_member(member, rig) {
        if (host_of(member->drive->path) == 'a') {
            member->troubled = member->behind = true;
            member->drive->faults.hung_until_ns = back_ns;
        }
    }
    host_fill(&rig->slots[0], 0, rig->slots[0].settings.size_bytes);
    host_request(&rig->slots[0], REQUEST_FLUSH, 0, 0, 0);
    EXPECT(loop_now_ns() < back_ns, "the writes have waited for the host");
    fiber_sleep(LONG_NS);
    expect_spread(rig);
    finish_without(rig, 'b');
}

static void WAITS a_rebuild_without_a_host_survives_the_next(struct trial *trial)
{
    struct rig *rig = start_site(sites[0], "", 20);
    lose_host(rig, 'd');
    write_root(rig);
    EXPECT(!claims_to_survive(rig, 'a'), "a pool without one host claims to survive another");
    fiber_sleep(LONG_NS);
    hosts_run(rig, workload_random(50));
    expect_spread(rig);
    EXPECT(rig_report(rig).working_width <= 6, "its stripes are %u wide",
           rig_report(rig).working_width);
    trial_count(REBUILDS, 1);
    finish_without(rig, any_host(&sites[0]));
}

static void WAITS a_host_that_was_out_for_long_is_survived_again(struct trial *trial)
{
    const struct site *site = site_of(trial);
    struct rig *rig = start_site(*site, "", between(5, 50));
    char host = any_host(site);
    lose_host(rig, host);
    write_root(rig);
    fiber_sleep(LONG_NS);
    hosts_run(rig, workload_random(50));
    bring_back(rig, host);
    fiber_sleep(SECOND_NS);
    expect_spread(rig);
    EXPECT(rig_report(rig).working_width == rig->plan.shape.width, "it has stayed narrow");
    finish_without(rig, any_host(site));
}

static void WAITS one_drive_is_rebuilt_within_the_limit(struct trial *trial)
{
    struct rig *rig = start_site(sites[(int[]){ 0, 1, 3, 5, 8 }[trial->seed % 5]], "", 20);
    faults_remove(&rig->members[0]);
    write_root(rig);
    fiber_sleep(LONG_NS);
    expect_spread(rig);
    EXPECT(rig_drive(rig, &rig->members[0])->vacant, "the drive has not been rebuilt");
    finish_without(rig, one_in(2) ? 'a' : 'b');
}

static void WAITS the_spare_that_keeps_the_limit_is_taken(struct trial *trial)
{
    struct rig *rig = start_site(sites[2], trial->seed % 2 ? "bac" : "bdc", 20);
    for (unsigned i = 6; i < 9; i++)
        expect_success(rig, mechanic_add_spare(rig, &rig->members[i]));
    faults_remove(&rig->members[0]);
    write_root(rig);
    fiber_sleep(LONG_NS);
    expect_spread(rig);
    EXPECT(rig_drive(rig, &rig->members[7])->role == DRIVE_DATA, "another spare was taken");
    finish_without(rig, any_host(&sites[2]));
}

static void WAITS a_spare_on_the_wrong_host_is_the_last_resort(struct trial *trial)
{
    bool is_full = trial->seed % 2;
    struct rig *rig = create_site(sites[2], "b");
    make_equal(rig);
    mechanic_set_up(rig, 0, is_full ? 90 : 20);
    struct member *spare = &rig->members[6];
    expect_success(rig, mechanic_add_spare(rig, spare));
    faults_remove(&rig->members[0]);
    write_root(rig);
    while (!mechanic_is_under_way(rig, TASK_REBUILD))
        fiber_sleep(MILLISECOND_NS);
    EXPECT((rig_drive(rig, spare)->role == DRIVE_DATA) == is_full, "the spare was misjudged");
    if (is_full) {
        expect_success(rig, pool_pause_task(rig->pool, TASK_REBUILD, true, &rig->error));
        EXPECT(!claims_to_survive(rig, 'b'), "three drives on a host count as two");
        bring_back(rig, 'a');
        fiber_sleep(SECOND_NS);
        pool_pause_task(rig->pool, TASK_REBUILD, false, &rig->error);
    }
    expect_spread(rig);
    EXPECT(rig_drive(rig, spare)->role == DRIVE_SPARE, "the spare has kept the place");
    finish_without(rig, 'b');
}

static void WAITS a_replacement_on_another_host_gets_only_its_share(struct trial *trial)
{
    struct rig *rig = start_site(sites[trial->seed % 2 ? 0 : 3], "b", 30);
    if (one_in(2))
        faults_remove(&rig->members[0]);
    expect_success(rig, mechanic_replace(rig, &rig->members[0], mechanic_pick_blank(rig)));
    while (mechanic_is_under_way(rig, TASK_REPLACE) || mechanic_is_under_way(rig, TASK_REBUILD)) {
        EXPECT(!count_crowded(rig, '\0'), "the new drive crowds its host");
        fiber_sleep(5 * MILLISECOND_NS);
    }
    expect_spread(rig);
    finish_without(rig, 'b');
}

static void WAITS fill_up(struct rig *rig)
{
    struct slot *slot = &rig->slots[1];
    uint64_t bytes = rig_report(rig).plan.usable_bytes - rig->slots[0].settings.size_bytes;
    expect_success(rig, admin_create(slot, bytes, true));
    EXPECT(host_fill(slot, 0, bytes) == bytes, "the pool cannot be filled");
    hosts_run(rig, workload_random(200));
}

static void WAITS all_of_the_usable_size_can_be_used(struct trial *trial)
{
    struct rig *rig = create_site(*site_of(trial), "");
    struct sim_drive *drive = rig->members[below(rig->member_count)].drive;
    sim_drive_grow(drive, 2 * drive->size_bytes);
    mechanic_set_up(rig, 0, 50);
    fill_up(rig);
    expect_spread(rig);
    finish_without(rig, any_host(site_of(trial)));
}

/* Without that drive, the others make more and narrower stripes than the pool has room for. */
static void WAITS a_pool_takes_no_more_while_a_small_domain_is_out(struct trial *trial)
{
    struct rig *rig = start_site((struct site){ { RAID_5, .width = 3 }, "aaaabbbbc" }, "", 10);
    lose_host(rig, 'c');
    write_root(rig);
    fiber_sleep(LONG_NS);
    EXPECT(rig->pool->working.usable_bytes > rig->plan.usable_bytes, "it has not become roomier");
    rig->overcommitted = true;
    EXPECT(admin_create(&rig->slots[1], rig->plan.usable_bytes, true) == -ENOSPC,
           "the pool has promised more than its usable size");
    bring_back(rig, 'c');
    fiber_sleep(SECOND_NS);
    expect_spread(rig);
    finish_without(rig, 'a');
}

static void WAITS growth_keeps_the_limit_and_gives_all_its_space(struct trial *trial)
{
    static const char *const blanks[] = { "abc", "a", "dd", "aab" };
    const char *hosts = blanks[trial->seed / 2 % ARRAY_COUNT(blanks)];
    struct rig *rig = start_site(sites[1 + trial->seed % 2], hosts, 80);
    expect_success(rig, mechanic_grow(rig, strlen(hosts)));
    EXPECT(claims_to_survive_any(rig), "growing costs the pool a host");
    expect_spread(rig);
    fill_up(rig);
    expect_spread(rig);
    finish_without(rig, 'a');
}

static void WAITS removals_and_migrations_keep_the_limit(struct trial *trial)
{
    static const enum raid_level levels[] = { RAID_5, RAID_7, RAID_10, RAID_50, RAID_60 };
    struct rig *rig = start_site(sites[0], "", 15);
    unsigned choice = trial->seed % (ARRAY_COUNT(levels) + 1);
    if (choice < ARRAY_COUNT(levels))
        expect_success(rig, mechanic_migrate(rig, (struct pool_shape){ levels[choice] }));
    else
        expect_success(rig,
                       pool_remove_drives(rig->pool, (unsigned[]){ 9, 10, 11 }, 3, &rig->error));
    EXPECT(claims_to_survive_any(rig), "the change costs the pool a host");
    if (one_in(2))
        expect_spread(rig);
    else
        fiber_sleep(skewed(200) * MILLISECOND_NS);
    finish_without(rig, 'a');
}

/* With '\0', each drive becomes a domain by itself. */
static int WAITS set_domain(struct rig *rig, struct member *member, char host)
{
    unsigned id = rig_drive(rig, member)->id;
    AUTO_FREE char *name = host ? alloc_printf("%c", host) : alloc_printf("alone%u", id);
    return pool_set_domain(rig->pool, &id, 1, name, &rig->error);
}

/* The data is placed with no regard for hosts. */
static struct rig *WAITS start_unaware(const struct site *site, unsigned percent_full)
{
    struct rig *rig = start_site(*site, "", 0);
    uint64_t free_bytes = rig->plan.usable_bytes - rig->slots[0].settings.size_bytes;
    uint64_t bytes = round_down(free_bytes / 100 * percent_full, BLOCK_BYTES);
    for_each_member(member, rig)
        expect_success(rig, set_domain(rig, member, '\0'));
    expect_success(rig, admin_create(&rig->slots[1], bytes, true));
    host_fill(&rig->slots[1], 0, bytes);
    return rig;
}

static void WAITS data_moves_when_drives_get_their_domains(struct trial *trial)
{
    const struct site *site = site_of(trial);
    struct rig *rig = start_unaware(site, 25);
    for_each_member(member, rig)
        expect_success(rig, set_domain(rig, member, host_of(member->drive->path)));
    if (count_crowded(rig, '\0')) {
        expect_success(rig, pool_pause_task(rig->pool, TASK_RESHAPE, true, &rig->error));
        fiber_sleep(LONG_NS);
        EXPECT(!count_crowded(rig, '\0') || !claims_to_survive_any(rig),
               "the pool goes by its goal, and not by its segments");
        pool_pause_task(rig->pool, TASK_RESHAPE, false, &rig->error);
        trial_count(RESHAPES, 1);
    }
    if (one_in(2)) {
        rig_cut_later(rig, CUT_POWER, one_in(2) ? AT_ROOT_WRITE : AT_ANY_IO, skewed(200));
        mechanic_await_tasks(rig);
        rig_cut_later(rig, CUT_POWER, AT_ANY_IO, 0);
        rig_close(rig);
        rig_open(rig);
    }
    /* The first moment at which it says so is the one to doubt. */
    char host = any_host(site);
    for (uint64_t end_ns = loop_now_ns() + LONG_NS;
         !claims_to_survive(rig, host) || rig->pool->root_mutex.held;
         fiber_sleep(100 * MICROSECOND_NS))
        EXPECT(loop_now_ns() < end_ns, "the pool never comes to survive host %c", host);
    if (one_in(2))
        expect_spread(rig);
    finish_without(rig, host);
}

static void WAITS a_nearly_full_pool_finishes_what_it_takes_on(struct trial *trial)
{
    const struct site *site = site_of(trial);
    struct rig *rig = start_unaware(site, between(70, 95));
    struct workload workload = workload_random(300);
    hosts_start(rig, &workload);
    int err = 0;
    for_each_member(member, rig)
        err = err ?: set_domain(rig, member, host_of(member->drive->path));
    EXPECT(!err || err == -ENOSPC, "a domain was refused: %s", rig->error.text);
    trial_count(err ? REFUSED_CHANGES : RESHAPES, 1);
    latch_wait(&rig->hosts);
    if (!err)
        expect_spread(rig);
    mechanic_finish(rig);
}

static void WAITS the_default_follows_the_path_and_a_given_domain_stays(struct trial *trial)
{
    struct rig *rig = start_site((struct site){ { RAID_5, .width = 3 }, "abcdef" }, "", 20);
    expect_success(rig, set_domain(rig, &rig->members[5], 'c'));
    rig_close(rig);
    for_each_member(member, rig)
        put_on_host(rig, member, "aabbcz"[member - rig->members]);
    rig_open(rig);
    fiber_sleep(SECOND_NS);
    expect_spread(rig);
    EXPECT(!strcmp(rig_drive(rig, &rig->members[5])->domain.name, "c"), "a given domain is gone");
    faults_remove(&rig->members[5]);
    finish_without(rig, 'c');
}

static void WAITS expect_refusal(struct rig *rig, int wanted)
{
    rig->options.known_generation = 0;
    int err = rig_try_open(rig);
    EXPECT(err == wanted, "opening gave %d: %s", err, rig->error.text);
    trial_count(REFUSED_OPENS, 1);
}

static void WAITS a_loss_that_the_segments_do_not_survive_is_refused(struct trial *trial)
{
    bool is_unaware = trial->seed % 2;
    struct rig *rig = is_unaware ? start_unaware(&sites[1], 25) : start_site(sites[0], "", 10);
    for (int i = 0; is_unaware && i < 2; i++) {
        expect_success(rig, set_domain(rig, &rig->members[i], 'a'));
        pool_pause_task(rig->pool, TASK_RESHAPE, true, &rig->error);
    }
    bool is_doomed = !is_unaware || count_crowded(rig, 'a');
    rig_close(rig);
    for_each_member(member, rig)
        member->absent =
            host_of(member->drive->path) == 'a' || (!is_unaware && member == &rig->members[3]);
    if (is_doomed)
        expect_refusal(rig, -ENODEV);
    mechanic_finish(rig);
}

static void WAITS two_hosts_that_each_went_on_alone_are_found_out(struct trial *trial)
{
    struct rig *rig = create_site(sites[3], "");
    rig_format(rig);
    for (char host = 'a'; strchr(sites[3].hosts, host); host++) {
        rig_close(rig);
        for_each_member(member, rig) {
            member->absent = host_of(member->drive->path) != host;
            member->behind = true;
        }
        if (host == 'b')
            EXPECT(rig_try_open(rig) == -ESTALE, "the stale host was opened: %s", rig->error.text);
        rig->options.known_generation = 0;
        rig_open(rig);
    }
    rig_close(rig);
    faults_end(rig);
    expect_refusal(rig, -ENOTUNIQ);
    rig_destroy(rig);
}

static void WAITS dirty_data_survives_the_host_with_most_ssds(struct trial *trial)
{
    struct rig *rig = create_site(sites[1], "");
    for_each_ssd(ssd, rig)
        put_on_host(rig, ssd, "aab"[ssd - rig_ssd(rig, 0)]);
    mechanic_set_up(rig, 0, 5);
    admin_start_write_back(rig, 2);
    ssds_await_order(rig);
    EXPECT(!claims_to_survive(rig, 'a'), "a mirror on one host is said to survive it");
    admin_add_ssds(rig, 1, true);
    ssds_await_order(rig);
    hosts_run(rig, workload_small_writes(300));
    EXPECT(rig_report(rig).write_back.dirty_bytes, "nothing is dirty");
    expect_spread(rig);
    finish_without(rig, 'a');
}

static void expect_cover_is_true(struct rig *rig)
{
    raid_for_each_segment(segment, rig->pool->raid) {
        unsigned counts[POOL_MAX_DRIVES] = { 0 };
        for (unsigned i = 0; i < geometry_width(&segment->geometry); i++) {
            const struct drive_domain *domain = &raid_drive(rig->pool->raid, segment, i)->domain;
            EXPECT(!domain->is_covered ||
                       ++counts[domain->number] <= segment->geometry.parity_columns,
                   "segment %u has too many columns on covered drives", segment->id);
        }
    }
}

/* The faults go to the edge of what the pool claims, so a claim too many loses data. */
static void WAITS no_change_makes_the_pool_claim_too_much(struct trial *trial)
{
    struct rig *rig = start_site(*site_of(trial), "abce", 8);
    for (int round = 0; round < 12; round++) {
        struct workload workload = workload_random(skewed(60));
        hosts_start(rig, &workload);
        write_root(rig);
        if (one_in(3))
            set_domain(rig, mechanic_pick_member(rig), "abc"[below(4)]);
        else
            mechanic_do_something(rig);
        expect_cover_is_true(rig);
        latch_wait(&rig->hosts);
        fiber_sleep(skewed(15000) * MILLISECOND_NS);
        expect_cover_is_true(rig);
        if (one_in(4) && !rig->pool->root_mutex.held) {
            mechanic_lose_most(rig);
            rig_cut(rig, CUT_POWER);
            rig_close(rig);
            rig_open(rig);
            hosts_verify(rig);
        }
    }
    mechanic_finish(rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(a_host_goes_under_load_and_returns), 10, SEEN(POWER_CUTS) | SEEN(RETURNS) },
        { SCENARIO(a_host_that_hangs_is_not_taken_for_the_cable), 4, SEEN(DRIVE_LOSSES) },
        { SCENARIO(a_rebuild_without_a_host_survives_the_next), 1, SEEN(REBUILDS) },
        { SCENARIO(a_host_that_was_out_for_long_is_survived_again), 3, SEEN(MOVED_BLOCKS) },
        { SCENARIO(one_drive_is_rebuilt_within_the_limit), 3, SEEN(DRIVE_LOSSES) },
        { SCENARIO(the_spare_that_keeps_the_limit_is_taken), 2, SEEN(DRIVE_LOSSES) },
        { SCENARIO(a_spare_on_the_wrong_host_is_the_last_resort), 2, SEEN(RETURNS) },
        { SCENARIO(a_replacement_on_another_host_gets_only_its_share), 2, SEEN(REPLACEMENTS) },
        { SCENARIO(all_of_the_usable_size_can_be_used), 3, SEEN(DRIVE_LOSSES) },
        { SCENARIO(a_pool_takes_no_more_while_a_small_domain_is_out), 1, SEEN(RETURNS) },
        { SCENARIO(growth_keeps_the_limit_and_gives_all_its_space), 2, SEEN(RESHAPES) },
        { SCENARIO(removals_and_migrations_keep_the_limit), 6, SEEN(RESHAPES) },
        { SCENARIO(data_moves_when_drives_get_their_domains), 5, SEEN(RESHAPES) },
        { SCENARIO(a_nearly_full_pool_finishes_what_it_takes_on), 2, SEEN(RESHAPES) },
        { SCENARIO(the_default_follows_the_path_and_a_given_domain_stays), 1, SEEN(DRIVE_LOSSES) },
        { SCENARIO(a_loss_that_the_segments_do_not_survive_is_refused), 2, SEEN(REFUSED_OPENS) },
        { SCENARIO(two_hosts_that_each_went_on_alone_are_found_out), 1, SEEN(REFUSED_OPENS) },
        { SCENARIO(dirty_data_survives_the_host_with_most_ssds), 2, SEEN(DRIVE_LOSSES) },
        { SCENARIO(no_change_makes_the_pool_claim_too_much), 6, SEEN(POWER_CUTS) | SEEN(RESHAPES) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
