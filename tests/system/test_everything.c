/* Every feature at once, while controllers are killed: an encrypted pool on NBD drives that come
 * and go, with a write-back cache, QoS, grants, snapshots, backups, scrubs and changes of shape.
 * LUND_TEST_SOAK=N goes on, in one pool, until it has made N kills. */
#include "tests/support/caches.h"
#include "tests/support/controllers.h"
#include "tests/support/enclosure.h"
#include "tests/support/network.h"
#include "tests/system/encryption.h"

#define HOST_BYTES (12 * MIB)

struct scene {
    struct daemon *daemon;
    struct enclosure enclosure;
    struct workload hosts[2];
    uint64_t random_state;
    unsigned kills;
    const char *snapshot_sum;
};

static void await_hosts(struct scene *scene)
{
    workload_await_progress(&scene->hosts[0]);
    workload_await_progress(&scene->hosts[1]);
}

static void kill_owner(struct scene *scene)
{
    pid_t owner = controllers_owner(scene->daemon, "tank");
    usleep(random_below(&scene->random_state, 200 * 1000));
    controllers_end(scene->daemon, owner, SIGKILL);
    scene->kills++;
    await_hosts(scene);
    controllers_start(scene->daemon, NULL);
}

static const char *sum_of(struct scene *scene, const char *volume)
{
    return run_ok(scene->daemon, "nbdcopy '%s' - | cksum", daemon_uri(scene->daemon, volume));
}

static void take_snapshots(struct scene *scene)
{
    run_ok(scene->daemon, "lunctl snapshot create tank/unix@kept tank/tcp@kept");
    scene->snapshot_sum = sum_of(scene, "tank/unix@kept");
    run_ok(scene->daemon, "lunctl volume clone tank/unix@kept tank/clone");
    mark_volume(scene->daemon, "tank/clone", scene->kills);
    run_ok(scene->daemon, "lunctl volume backup tank/tcp backup.img");
}

static void drop_snapshots(struct scene *scene)
{
    assert_string_equal(sum_of(scene, "tank/unix@kept"), scene->snapshot_sum);
    await_true(!run(scene->daemon, "lunctl volume destroy tank/clone --yes").status);
    await_true(!run(scene->daemon, "lunctl snapshot destroy tank/unix@kept --yes").status);
    run_ok(scene->daemon, "lunctl snapshot destroy tank/tcp@kept --yes");
}

/* They lose what they had not flushed. */
static void pull_drives(struct scene *scene)
{
    unsigned drives = BAY(random_below(&scene->random_state, 6));
    drives |= BAY(random_below(&scene->random_state, 6));
    await_healthy(scene->daemon);
    enclosure_pull(&scene->enclosure, drives);
    kill_owner(scene);
    enclosure_plug(&scene->enclosure, drives);
    await_true(!run(scene->daemon, "! lunctl drive list tank | grep -wE 'missing|failed'").status);
}

static void scrub(struct scene *scene)
{
    run_ok(scene->daemon, "lunctl pool scrub tank");
}

static void grow(struct scene *scene)
{
    await_healthy(scene->daemon);
    run_ok(scene->daemon, "lunctl pool grow tank --force %s",
           make_drives(scene->daemon, "extra", 1, DRIVE_BYTES));
}

static void raise_level(struct scene *scene)
{
    run_ok(scene->daemon, "lunctl pool migrate tank --level 7");
}

static void lower_level(struct scene *scene)
{
    run_ok(scene->daemon, "lunctl pool migrate tank --level 6 --width 6");
}

static void shrink(struct scene *scene)
{
    await_healthy(scene->daemon);
    run_ok(scene->daemon, "lunctl drive remove tank ./extra0");
}

static void drain_cache(struct scene *scene)
{
    run_ok(scene->daemon, "lunctl cache set tank --mode write-through");
}

static void resume_cache(struct scene *scene)
{
    run_ok(scene->daemon, "lunctl cache set tank --mode write-back");
}

static void change_passphrase(struct scene *scene)
{
    run_ok(scene->daemon, "lunctl pool rekey tank --key-file key --new-key-file other && "
                          "mv key spare.key && mv other key && mv spare.key other");
}

static void hand_over(struct scene *scene)
{
    run_ok(scene->daemon, "lunctl pool handover tank");
}

static void set_up(struct scene *scene)
{
    struct daemon *daemon = scene->daemon;
    write_keys();
    controllers_start(daemon, LEAST_MEMORY PATIENT "nbd_listen = [\"127.0.0.1:0\"];\n");
    run_ok(daemon, "lunctl pool create tank --level 6 --key-file key %s",
           enclosure_fill(&scene->enclosure, 6));
    add_write_back(daemon, 3, 64 * MIB);
    run_ok(daemon,
           "lunctl pool set tank --discard on && "
           "lunctl volume create tank/unix --size %zu --thick --min-iops 200 --keep-hourly 2 && "
           "lunctl volume create tank/tcp --size %zu --max-iops 2000 --burst-iops 4000",
           HOST_BYTES, HOST_BYTES);
    grant_to_loopback(daemon, "tank/tcp");
    scene->hosts[0] = workload_create(daemon, "tank/unix", HOST_BYTES);
    scene->hosts[1] = workload_create(daemon, "tank/tcp", HOST_BYTES);
    scene->hosts[1].uri =
        format_text(daemon, "nbd://%s/tank/tcp",
                    json_text_at(controllers_await_ready(daemon), "controllers.0.nbd_tcp.0"));
    workload_start(&scene->hosts[0]);
    workload_start(&scene->hosts[1]);
}

/* The drives alone must hold it all, and with their full redundancy. */
static void finish(struct scene *scene)
{
    struct daemon *daemon = scene->daemon;
    await_healthy(daemon);
    workload_stop(&scene->hosts[0]);
    workload_stop(&scene->hosts[1]);
    controllers_kill_both(daemon);
    enclosure_pull(&scene->enclosure, BAY(1) | BAY(4));
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool unlock tank --key-file key");
    for (struct workload *host = scene->hosts; host < scene->hosts + 2; host++) {
        host->uri = NULL;
        assert_int_equal(workload_verify(host), 0);
        workload_destroy(host);
    }
    assert_int_equal(pool_figure(daemon, "lost_blocks"), 0);
}

static void hosts_notice_nothing_whatever_goes_on(void **state)
{
    static void (*const steps[])(struct scene *) = {
        take_snapshots,    pull_drives, scrub,          grow,         raise_level,
        drain_cache,       lower_level, hand_over,      resume_cache, pull_drives,
        change_passphrase, shrink,      drop_snapshots,
    };
    struct scene scene = { *state, { *state, BAY(6) - 1 }, .random_state = workload_seed() };
    set_up(&scene);
    do {
        for (size_t i = 0; i < ARRAY_COUNT(steps); i++) {
            steps[i](&scene);
            kill_owner(&scene);
        }
    } while (scene.kills < strtoul(getenv("LUND_TEST_SOAK") ?: "0", NULL, 10));
    finish(&scene);
    print_message("%u kills\n", scene.kills + 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = { host_test(hosts_notice_nothing_whatever_goes_on) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
