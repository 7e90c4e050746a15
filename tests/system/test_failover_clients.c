/* Other people's programs, with no option to reconnect, work on through kills of the owner. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/controllers.h"
#include "tests/support/exports.h"
#include "tests/support/host.h"
#include "tests/support/workload.h"

static unsigned kill_count;

static unsigned rounds(void)
{
    return getenv("LUND_TEST_FULL") ? 6 : 1;
}

static void start_pair(struct daemon *daemon)
{
    start_array(daemon, NULL);
    controllers_start(daemon, NULL);
}

static uint64_t count_writes(struct daemon *daemon)
{
    json_t *stats = json_at(lunctl_json(daemon, "stats"), "0.volumes.0.stats");
    return json_is_null(stats) ? 0 : json_number_at(stats, "total.writes");
}

static void await_writes(struct daemon *daemon, pid_t client)
{
    uint64_t goal = count_writes(daemon) + 64;
    await_true(count_writes(daemon) >= goal || has_ended(client));
    if (has_ended(client))
        fail_msg("The client has ended: %s", read_file(daemon, "client.log"));
}

/* The client logs to client.log. It must be writing before and after each kill. */
static void kill_owners_under(struct daemon *daemon, pid_t client)
{
    for (unsigned round = 0; round < rounds(); round++, kill_count++) {
        await_writes(daemon, client);
        controllers_fail_over(daemon, "tank", SIGKILL);
    }
    await_writes(daemon, client);
}

static const char *await_success(struct daemon *daemon, pid_t client)
{
    int status = reap(daemon, client, 0);
    const char *log = read_file(daemon, "client.log");
    if (status)
        fail_msg("The client exited with %d: %s", status, log);
    return log;
}

static void fio_verifies_through_kills(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    pid_t fio = spawn(daemon,
                      "fio --name=verify --ioengine=nbd --uri='%s' --rw=randwrite --iodepth=32 "
                      "--bsrange=512-128k --size=16M --time_based --runtime=1h --verify=crc32c "
                      "--verify_backlog=64 --verify_fatal=1 --verify_state_save=0 --thread "
                      "--output-format=json --output=fio.json >client.log 2>&1",
                      daemon_uri(daemon, "tank/db"));
    kill_owners_under(daemon, fio);
    reap(daemon, fio, SIGTERM);

    const char *report = read_file(daemon, "fio.json");
    assert_contains(report, "{");
    json_t *job = json_at(parse_json(daemon, strchr(report, '{')), "jobs.0");
    assert_int_equal(json_number_at(job, "error"), 0);
    assert_true(json_number_at(job, "read.io_bytes") > 0);
}

static void qemu_verifies_through_kills(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    /* Commands are padded, so that the pipe holds little work when it is time to end. */
    write_file("commands.sh", "for ((p = 0; ; p = (p + 1) % 200)); do\n"
                              "    [[ -e enough ]] && break\n"
                              "    printf \"read -q -P $p %-500s 700k\\n\" 512 {1..7}M\n"
                              "    next=$(((p + 1) % 200))\n"
                              "    printf \"aio_write -q -P $next %-500s 700k\\n\" 512 {1..7}M\n"
                              "    echo aio_flush\n"
                              "done\n");
    pid_t qemu =
        spawn(daemon, "bash -c \"bash commands.sh | qemu-io -f raw '%s'\" >client.log 2>&1",
              daemon_uri(daemon, "tank/db"));
    kill_owners_under(daemon, qemu);
    write_file("enough", "");
    assert_null(strstr(await_success(daemon, qemu), "fail"));
}

static void nbdkit_plugin_serves_through_kills(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    pid_t nbdkit = spawn(daemon, "%s -f -U kit.sock -P kit.pid \"$LUND_PLUGIN\" 2>client.log",
                         nbdkit_command(daemon));
    await_true(!access("kit.pid", F_OK));
    struct workload host = workload_create(daemon, "tank/db", 24 * MIB);
    host.uri = "nbd+unix:///tank/db?socket=kit.sock";
    workload_start(&host);
    kill_owners_under(daemon, host.pid);
    workload_stop(&host);
    workload_destroy(&host);
    kill(nbdkit, SIGTERM);
    assert_string_equal(await_success(daemon, nbdkit), "");
}

/* PostgreSQL refuses to run as root. Its programs find the server by its socket in ./mnt. */
static const char *postgres(struct daemon *daemon, const char *command)
{
    return format_text(
        daemon,
        "env LC_ALL=C PGHOST=%s/mnt PGUSER=nobody PGDATABASE=postgres PGDATA=mnt/data "
        "setpriv --reuid nobody --regid nogroup --clear-groups --pdeathsig keep "
        "\"$(pg_config --bindir)\"/%s",
        daemon->dir, command);
}

static pid_t start_postgres(struct daemon *daemon)
{
    pid_t server = spawn(daemon, "%s -k %s/mnt >>postgres.log 2>&1",
                         postgres(daemon, "postgres -h '' -c shared_buffers=1MB"), daemon->dir);
    await_true(!run(daemon, "%s", postgres(daemon, "pg_isready")).status);
    return server;
}

static const char *query(struct daemon *daemon, const char *sql)
{
    return run_ok(daemon, "%s \"%s\"", postgres(daemon, "psql -XAtc"), sql);
}

static uint64_t count_commits(struct daemon *daemon)
{
    return strtoull(query(daemon, "select count(*) from pgbench_history"), NULL, 10);
}

static void await_commits(struct daemon *daemon)
{
    uint64_t goal = count_commits(daemon) + 25;
    await_true(count_commits(daemon) >= goal);
}

static void postgresql_commits_through_kills(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    run_ok(daemon, "lunctl volume create tank/pg --size 1G");
    const char *file = host_nbd_file(daemon, daemon_uri(daemon, "tank/pg"), "fuse");
    const char *device = host_loop(daemon, file, (struct loop_options){});
    run_ok(daemon, "mkfs.ext4 -q -E lazy_itable_init=1,lazy_journal_init=1 %s", device);
    host_mount(daemon, device, "mnt", "ext4", "noinit_itable,errors=remount-ro");
    run_ok(daemon, "chmod 711 . && chown nobody mnt");
    run_ok(daemon, "%s", postgres(daemon, "initdb --data-checksums --no-sync --wal-segsize 1"));
    pid_t server = start_postgres(daemon);
    run_ok(daemon, "%s", postgres(daemon, "pgbench --initialize"));

    /* pgbench ends in good order at SIGALRM, which is how its own clock stops it. */
    pid_t pgbench = spawn(daemon, "%s >client.log 2>&1",
                          postgres(daemon, "pgbench --client 4 --time 3600 --no-vacuum"));
    for (unsigned round = 0; round < 3 * rounds(); round++, kill_count++) {
        await_commits(daemon);
        controllers_fail_over(daemon, "tank", SIGKILL);
    }
    await_commits(daemon);
    kill(pgbench, SIGALRM);
    const char *log = await_success(daemon, pgbench);
    assert_contains(log, "number of failed transactions: 0 ");

    /* From here on, all comes from the LUN and nothing from a cache of the host's. */
    assert_int_equal(reap(daemon, server, SIGINT), 0);
    run_ok(daemon, "umount mnt && blockdev --flushbufs %s", device);
    run_ok(daemon, "nbdcopy '%s' image && e2fsck -fn image", daemon_uri(daemon, "tank/pg"));
    run_ok(daemon, "mount %s mnt", host_loop(daemon, "image", (struct loop_options){}));
    server = start_postgres(daemon);

    uint64_t commits = count_commits(daemon);
    assert_contains(log, format_text(daemon, "transactions actually processed: %ju\n", commits));
    const char *moved = query(daemon, "select sum(delta) from pgbench_history");
    assert_string_equal(query(daemon, "select sum(abalance) from pgbench_accounts"), moved);
    assert_string_equal(query(daemon, "select sum(tbalance) from pgbench_tellers"), moved);
    assert_string_equal(query(daemon, "select sum(bbalance) from pgbench_branches"), moved);
    run_ok(daemon, "%s",
           postgres(daemon, "pg_amcheck --install-missing --heapallindexed --parent-check"));
    assert_int_equal(reap(daemon, server, SIGINT), 0);
    print_message("%u kills in %ju transactions of PostgreSQL\n", 3 * rounds(), commits);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        daemon_test(fio_verifies_through_kills),
        daemon_test(qemu_verifies_through_kills),
        daemon_test(nbdkit_plugin_serves_through_kills),
        host_test(postgresql_commits_through_kills),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    print_message("%u kills\n", kill_count);
    return failures;
}
