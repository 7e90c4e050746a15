/* nbdkit with the lund plugin, in front of a real lund. */
#include <string.h>
#include <unistd.h>

#include "tests/support/network.h"

#define NBDKIT_URI(volume) "nbd+unix:///" volume "?socket=kit.sock"
#define PLUGIN "\"$LUND_PLUGIN\""

/* `arguments` name the plugin. */
static pid_t start_nbdkit(struct daemon *daemon, const char *arguments)
{
    start_array(daemon, NULL);
    pid_t pid = spawn(daemon, "%s -f -U kit.sock -P kit.pid %s 2>kit.log", nbdkit_command(daemon),
                      arguments);
    await_true(!access("kit.pid", F_OK));
    return pid;
}

/* A crash of nbdkit, or a sanitizer's report, shows in its status. */
static void stop_nbdkit(struct daemon *daemon, pid_t pid)
{
    if (reap(daemon, pid, SIGTERM))
        fail_msg("nbdkit failed: %s", read_file(daemon, "kit.log"));
}

static void plugin_passes_on_every_ability(void **state)
{
    pid_t nbdkit = start_nbdkit(*state, PLUGIN);
    check_every_ability_is_advertised(NBDKIT_URI("tank/db"));
    check_allocation_follows_changes(NBDKIT_URI("tank/db"));
    stop_nbdkit(*state, nbdkit);
    assert_contains(run_ok(*state, "%s --dump-plugin " PLUGIN, nbdkit_command(*state)),
                    "\nthread_model=parallel\n");
}

static void pool_refuses_its_own_lun_behind_the_plugin(void **state)
{
    pid_t nbdkit = start_nbdkit(*state, PLUGIN " volume=tank/db");
    run_refused(*state, "tank/db, a LUN of this very pool",
                "lunctl cache add tank '" NBDKIT_URI("") "'");
    assert_int_equal(json_number_at(lunctl_json(*state, "volume show tank/db"), "used_bytes"), 0);
    stop_nbdkit(*state, nbdkit);
}

static void parallel_requests_match_a_model(void **state)
{
    pid_t nbdkit = start_nbdkit(*state, PLUGIN);
    check_queued_requests_match_a_model(NBDKIT_URI("tank/db"), true, 3);
    stop_nbdkit(*state, nbdkit);
}

static void nbdcopy_and_fio_work_through_the_plugin(void **state)
{
    pid_t nbdkit = start_nbdkit(*state, PLUGIN);
    check_nbdcopy_round_trip(*state, NBDKIT_URI("tank/db"));
    check_fio_verifies(*state, NBDKIT_URI("tank/db"));
    stop_nbdkit(*state, nbdkit);
}

static void request_longer_than_lund_takes_is_split(void **state)
{
    pid_t nbdkit = start_nbdkit(*state, PLUGIN);
    struct nbd_handle *nbd = export_connect(NBDKIT_URI("tank/db"), true);
    check_round_trip(nbd, 512, 33 * MIB);
    assert_nbd_fails(nbd_pread(nbd, (char[100]){}, 100, 0, 0), EINVAL);
    nbd_close(nbd);
    stop_nbdkit(*state, nbdkit);
}

static const char *list_exports(struct daemon *daemon)
{
    return run_ok(daemon, "nbdinfo --list '%s' | grep ^export= | sort", NBDKIT_URI(""));
}

static void every_volume_is_listed(void **state)
{
    struct daemon *daemon = *state;
    pid_t nbdkit = start_nbdkit(daemon, PLUGIN);
    run_ok(daemon, "lunctl volume create tank/logs --size 1M");
    assert_string_equal(list_exports(daemon), "export=\"tank/db\":\nexport=\"tank/logs\":\n");
    assert_int_equal(run(daemon, "nbdinfo '%s'", NBDKIT_URI("tank/none")).status, 1);
    assert_contains(read_file(daemon, "kit.log"), "\"tank/none\": there is no such volume");
    stop_nbdkit(daemon, nbdkit);
}

static void named_volume_is_the_only_one_served(void **state)
{
    struct daemon *daemon = *state;
    pid_t nbdkit = start_nbdkit(daemon, PLUGIN " dir=. volume=tank/db");
    run_ok(daemon, "lunctl volume create tank/logs --size 1M");
    assert_string_equal(list_exports(daemon), "export=\"tank/db\":\n");
    assert_string_equal(run_ok(daemon, "nbdinfo --size '%s'", NBDKIT_URI("")), "67108864\n");
    assert_int_equal(run(daemon, "nbdinfo '%s'", NBDKIT_URI("tank/logs")).status, 1);
    assert_contains(read_file(daemon, "kit.log"), "only tank/db is served");
    stop_nbdkit(daemon, nbdkit);
}

static void tls_and_filters_apply(void **state)
{
    struct daemon *daemon = *state;
    write_file("keys.psk", "host:000102030405060708090a0b0c0d0e0f\n");
    pid_t nbdkit = start_nbdkit(daemon, "--tls=require --tls-psk=keys.psk --filter=offset " PLUGIN
                                        " tank/db offset=1M");
    write_file("sector", format_text(daemon, "%512s", ""));
    run_ok(daemon, "nbdcopy sector 'nbds+unix://host@/?socket=kit.sock&tls-psk-file=keys.psk'");
    run_ok(daemon, "qemu-io -f raw -c 'read -P 32 1M 512' '%s'", daemon_uri(daemon, "tank/db"));
    stop_nbdkit(daemon, nbdkit);
}

static void mistake_is_reported_before_nbdkit_serves(void **state)
{
    struct daemon *daemon = *state;
    const char *nbdkit = format_text(daemon, "%s -U - --run true " PLUGIN, nbdkit_command(daemon));
    run_refused(daemon, "Is it running?", "%s", nbdkit);
    start_array(daemon, NULL);
    run_ok(daemon, "%s", nbdkit);
    run_refused(daemon, "there is no such volume", "%s volume=tank/bd", nbdkit);
    run_refused(daemon, "tank/db", "%s volume=db", nbdkit);
    run_refused(daemon, "There is no parameter \"pool\"", "%s pool=tank", nbdkit);
    run_refused(daemon, "too long", "%s dir=/%0200d", nbdkit, 0);
}

static void requests_fail_with_eio_when_lund_dies(void **state)
{
    struct daemon *daemon = *state;
    pid_t nbdkit = start_nbdkit(daemon, PLUGIN);
    run_ok(daemon, "lunctl volume set tank/db --max-iops 1");
    struct nbd_handle *nbd = export_connect(NBDKIT_URI("tank/db"), true);
    char sector[SECTOR_BYTES];
    for (unsigned i = 0; i < 100; i++)
        assert_nbd_ok(nbd_aio_pread(nbd, sector, sizeof sector, 0, NBD_NULL_COMPLETION, 0));
    assert_nbd_ok(nbd_poll(nbd, -1));

    daemon_kill(daemon);
    while (nbd_aio_in_flight(nbd))
        assert_nbd_ok(nbd_poll(nbd, -1));
    assert_nbd_fails(nbd_pread(nbd, sector, sizeof sector, 0, 0), EIO);
    assert_contains(read_file(daemon, "kit.log"), "lund has closed the connection");
    nbd_close(nbd);
    stop_nbdkit(daemon, nbdkit);
}

static void retry_filter_carries_a_client_over_a_restart(void **state)
{
    struct daemon *daemon = *state;
    pid_t nbdkit = start_nbdkit(daemon, "--filter=retry " PLUGIN " retry-delay=1");
    struct nbd_handle *nbd = export_connect(NBDKIT_URI("tank/db"), true);
    check_round_trip(nbd, 0, MIB);
    daemon_restart(daemon, SIGTERM);
    check_round_trip(nbd, 0, MIB);
    nbd_close(nbd);
    stop_nbdkit(daemon, nbdkit);
}

/* A client that reconnects sends again what got no answer, but passes an error on. */
static void hangup_ends_connections_and_fails_no_request(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    grant_to_loopback(daemon, "tank/db");
    run_ok(daemon, "lunctl volume set tank/db --max-iops 1");
    const char *door = network_free_door(daemon);
    pid_t nbdkit =
        spawn(daemon, "%s -f -i 127.0.0.1 -p %s -P kit.pid " PLUGIN " hangup=true 2>kit.log",
              nbdkit_command(daemon), strchr(door, ':') + 1);
    await_true(!access("kit.pid", F_OK));

    /* The first is idle. Each of the others is a chance for nbdkit to abort: see upstream.c. */
    enum { CLIENTS = 32, DEPTH = 32 };
    struct nbd_handle *clients[CLIENTS];
    int64_t cookies[CLIENTS][DEPTH];
    char sector[SECTOR_BYTES];
    for (unsigned i = 0; i < CLIENTS; i++) {
        clients[i] = network_open("127.0.0.1", door, "tank/db");
        for (unsigned j = 0; i && j < DEPTH; j++)
            assert_nbd_ok(cookies[i][j] = nbd_aio_pread(clients[i], sector, sizeof sector, 0,
                                                        NBD_NULL_COMPLETION, 0));
    }
    run_ok(daemon, "lunctl pool export tank --disconnect");
    for (unsigned i = 0; i < CLIENTS; i++) {
        await_true(nbd_poll(clients[i], 10) < 0);
        for (unsigned j = 0; i && j < DEPTH; j++)
            if (nbd_aio_command_completed(clients[i], cookies[i][j]) != 1)
                assert_int_equal(nbd_get_errno(), ENOTCONN);
        nbd_close(clients[i]);
    }
    stop_nbdkit(daemon, nbdkit);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(plugin_passes_on_every_ability),
        daemon_test(pool_refuses_its_own_lun_behind_the_plugin),
        daemon_test(parallel_requests_match_a_model),
        daemon_test(nbdcopy_and_fio_work_through_the_plugin),
        daemon_test(request_longer_than_lund_takes_is_split),
        daemon_test(every_volume_is_listed),
        daemon_test(named_volume_is_the_only_one_served),
        daemon_test(tls_and_filters_apply),
        daemon_test(mistake_is_reported_before_nbdkit_serves),
        daemon_test(requests_fail_with_eio_when_lund_dies),
        daemon_test(retry_filter_carries_a_client_over_a_restart),
        daemon_test(hangup_ends_connections_and_fails_no_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
