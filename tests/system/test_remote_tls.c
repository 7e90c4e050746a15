/* Drives and targets of backups behind TLS, with certificates and with a pre-shared key. */
#include "tests/support/controllers.h"
#include "tests/support/rack.h"
#include "tests/system/upkeep.h"

#define WITH_CERTIFICATES "--tls=require --tls-verify-peer --tls-certificates=$PWD/server"
#define WITH_KEY "--tls=require --tls-psk=$PWD/server/keys"

/* Makes FOLDER/KIND-key.pem and KIND-cert.pem, for the hosts of drives 0 and 1. */
static void certify(struct daemon *daemon, const char *folder, const char *kind, bool is_signed)
{
    run_ok(daemon,
           "mkdir -p %1$s && openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 "
           "-keyout %1$s/%2$s-key.pem -out %1$s/%2$s-cert.pem -subj /CN=%2$s "
           "-addext subjectAltName=IP:10.9.0.2,IP:10.9.1.2 %3$s",
           folder, kind,
           is_signed ? "-CA server/ca-cert.pem -CAkey server/ca-key.pem "
                       "-addext basicConstraints=CA:FALSE"
                     : "");
}

/* lund's are in the folder mine. */
static void make_keys(struct daemon *daemon)
{
    certify(daemon, "server", "ca", false);
    certify(daemon, "server", "server", true);
    certify(daemon, "mine", "client", true);
    run_ok(daemon, "echo lund:$(openssl rand -hex 32) >server/keys && "
                   "cp server/keys server/ca-cert.pem mine");
}

/* Two drives are across TCP, and one is on a Unix socket. The paths are relative to a folder that
 * is not lund's. */
static void check_whole_life(struct daemon *daemon, const char *options, const char *keys)
{
    struct rack rack = { daemon, options };
    make_keys(daemon);
    rack_build(&rack, 2);
    run_ok(daemon, "truncate -s 128M far/2");
    host_nbdkit(daemon, "s", format_text(daemon, "%s file far/2", options));
    controllers_start(daemon, PATIENT);
    const char *uris = format_text(daemon,
                                   "'nbds://lund@10.9.0.2/?%1$s' 'nbds://lund@10.9.1.2/?%1$s' "
                                   "'nbds+unix://lund@/?%1$s&socket=../s'",
                                   keys);
    run_ok(daemon, "cd mine && lunctl pool create tank --level 5 %s", uris);
    AUTO_WORKLOAD struct workload workload = fill_new_volume(daemon, 4 * MIB);

    workload_start(&workload);
    controllers_fail_over(daemon, "tank", SIGKILL);
    workload_await_progress(&workload);
    rack_stop(&rack, BAY(1));
    rack_start(&rack, BAY(1));
    await_true(count_events(daemon, "tank", "drive.returned"));
    workload_stop(&workload);

    while (daemon->pid)
        daemon_stop(daemon);
    daemon_start(daemon, NULL);
    await_true(pool_is(daemon, "tank", "healthy"));
    run_ok(daemon, "lunctl pool export tank && cd mine && lunctl pool import %s", uris);
    await_healthy(daemon);
    assert_survives(&workload, "0");
}

static void pool_lives_on_drives_with_certificates(void **state)
{
    check_whole_life(*state, WITH_CERTIFICATES, "tls-certificates=.");
}

static void pool_lives_on_drives_with_a_pre_shared_key(void **state)
{
    check_whole_life(*state, WITH_KEY, "tls-psk-file=keys");
}

static void assert_refused(struct daemon *daemon, const char *uri, const char *remedy)
{
    run_refused(daemon, remedy, "lunctl pool create tank --level 0 '%s'", uri);
}

static void servers_are_verified_and_refusals_name_the_remedy(void **state)
{
    struct daemon *daemon = *state;
    struct rack rack = { daemon, WITH_CERTIFICATES };
    make_keys(daemon);
    certify(daemon, "other", "ca", false);
    run_ok(daemon, "cp mine/client-* other && mkdir nameless && cp mine/ca-cert.pem nameless && "
                   "echo lund:$(openssl rand -hex 32) >other/keys");
    rack_build(&rack, 3);
    daemon_start(daemon, PATIENT);
    const char *before = fingerprint(daemon, "far/0 far/1 far/2");

    assert_refused(daemon, "nbds://10.9.0.2/?tls-certificates=other", "is signed by ca-cert.pem");
    assert_refused(daemon, "nbds://10.9.2.2/?tls-certificates=mine", "names the host");
    assert_refused(daemon, "nbds://10.9.0.2/?tls-certificates=absent", "absent/ca-cert.pem");
    assert_refused(daemon, "nbds://10.9.0.2/?tls-certificates=nameless", "trusts client-cert.pem");
    assert_refused(daemon, "nbds://10.9.0.2", "Add tls-certificates=");
    assert_refused(daemon, "nbd://10.9.0.2", "begin the URI with nbds");
    assert_refused(daemon, "nbd://10.9.0.2/?tls-certificates=mine", "would not be encrypted");

    rack_stop(&rack, BAY(0) | BAY(1));
    rack.options = WITH_KEY;
    rack_start(&rack, BAY(0));
    assert_refused(daemon, "nbds://lund@10.9.0.2/?tls-psk-file=other/keys", "the same line");
    assert_refused(daemon, "nbds://who@10.9.0.2/?tls-psk-file=mine/keys", "for the URI's user");
    assert_refused(daemon, "nbds://10.9.0.2/?tls-psk-file=mine/keys", "Put USER@");
    assert_refused(daemon, "nbds://lund@10.9.0.2/?tls-psk-file=absent", "cannot be read from");
    assert_refused(daemon, "nbds://10.9.0.2/?tls-certificates=mine", "uses certificates");

    rack.options = "--tls=off";
    rack_start(&rack, BAY(1));
    assert_refused(daemon, "nbds://10.9.1.2/?tls-certificates=mine", "does not offer TLS");
    assert_refused(daemon, "nbds://lund@10.9.1.2/?tls-psk-file=mine/keys", "does not offer TLS");
    assert_string_equal(fingerprint(daemon, "far/0 far/1 far/2"), before);
}

static void server_that_returns_without_tls_stays_out_and_keeps_no_pool_closed(void **state)
{
    struct daemon *daemon = *state;
    struct rack rack = { daemon, WITH_KEY };
    make_keys(daemon);
    rack_build(&rack, 2);
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank --level 1 "
                   "$(seq -f 'nbds://lund@10.9.%%g.2/?tls-psk-file=mine/keys' 0 1)");
    AUTO_WORKLOAD struct workload workload = fill_new_volume(daemon, MIB);

    rack_stop(&rack, BAY(1));
    rack.options = "--tls=off";
    rack_start(&rack, BAY(1));
    await_true(count_events(daemon, "tank", "drive.refused"));
    daemon_await_log(daemon, "does not offer TLS");
    daemon_restart(daemon, SIGTERM);
    assert_true(pool_is(daemon, "tank", "degraded"));
    workload_fill(&workload);

    rack_stop(&rack, BAY(1));
    rack.options = WITH_KEY;
    rack_start(&rack, BAY(1));
    await_true(pool_is(daemon, "tank", "healthy"));
    assert_survives(&workload, "0");
}

static void target_of_a_backup_is_verified(void **state)
{
    struct daemon *daemon = *state;
    struct rack rack = { daemon, "--tls=require --tls-certificates=$PWD/server" };
    make_keys(daemon);
    certify(daemon, "other", "ca", false);
    rack_build(&rack, 1);
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "mkdir empty && truncate -s 128M near && lunctl pool create tank --level 0 near "
                   "&& lunctl volume create tank/db --size 1M");
    mark_volume(daemon, "tank/db", 1);
    const char *before = fingerprint(daemon, "far/0");

    const char *const cases[][2] = {
        { "nbds://10.9.0.2/?tls-certificates=empty", "empty/ca-cert.pem" },
        { "nbds://10.9.0.2/?tls-certificates=other", "is signed by ca-cert.pem" },
        { "nbds://10.9.0.2", "Add tls-certificates=" },
        { "nbd://10.9.0.2", "begin the URI with nbds" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        run_refused(daemon, cases[i][1], "lunctl volume backup tank/db '%s'", cases[i][0]);
    assert_string_equal(fingerprint(daemon, "far/0"), before);
    run_ok(daemon, "lunctl volume backup tank/db 'nbds://10.9.0.2/?tls-certificates=mine'");

    rack_stop(&rack, BAY(0));
    rack.options = WITH_KEY;
    rack_start(&rack, BAY(0));
    run_ok(daemon, "LOGNAME=lund lunctl volume backup tank/db "
                   "'nbds://10.9.0.2/?tls-psk-file=mine/keys' --verify");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(pool_lives_on_drives_with_certificates),
        host_test(pool_lives_on_drives_with_a_pre_shared_key),
        host_test(servers_are_verified_and_refusals_name_the_remedy),
        host_test(server_that_returns_without_tls_stays_out_and_keeps_no_pool_closed),
        host_test(target_of_a_backup_is_verified),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
