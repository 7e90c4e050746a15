/* nbdkit on TCP with the lund plugin: grants behind it, and the TLS of the shipped units. */
#include <string.h>
#include <unistd.h>

#include "tests/support/network.h"

static void plugin_passes_on_who_its_client_is(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, ON_LOOPBACK);
    run_ok(daemon, "lunctl host create rack --address 127.0.0.2/31 && "
                   "lunctl volume grant tank/db rack && lunctl snapshot create tank/db@a && "
                   "lunctl volume create tank/iso --size 1M && "
                   "lunctl volume grant tank/iso rack --read-only");
    const char *doors[3], *arguments[] = { "", "volume=tank/db", "--readonly" };
    for (size_t i = 0; i < ARRAY_COUNT(doors); i++) {
        doors[i] = network_free_door(daemon);
        spawn(daemon, "%s -f -i 127.0.0.1 -p %s -P kit%zu.pid \"$LUND_PLUGIN\" %s 2>>kit.log",
              nbdkit_command(daemon), strchr(doors[i], ':') + 1, i, arguments[i]);
        await_true(!access(format_text(daemon, "kit%zu.pid", i), F_OK));
    }

    for (size_t i = 0; i < ARRAY_COUNT(doors); i++) {
        assert_string_equal(network_list(daemon, "127.0.0.9", doors[i]), "");
        assert_string_equal(network_access("127.0.0.9", doors[i], "tank/db"), "none");
    }
    assert_contains(read_file(daemon, "kit.log"), "\"tank/db\" to 127.0.0.9");
    assert_string_equal(network_list(daemon, "127.0.0.2", doors[0]), "tank/db tank/db@a tank/iso ");
    assert_string_equal(network_list(daemon, "127.0.0.2", doors[1]), "tank/db ");
    assert_string_equal(network_access("127.0.0.2", doors[0], "tank/iso"), "read");
    assert_string_equal(network_access("127.0.0.2", doors[0], "tank/db@a"), "read");

    /* A read-only nbdkit leaves the writing to others. A host is the same on either way in. */
    struct nbd_handle *reader = network_open("127.0.0.3", doors[2], "tank/db");
    struct nbd_handle *writer = network_open("127.0.0.2", doors[0], "tank/db");
    check_round_trip(writer, 0, BLOCK_BYTES);
    assert_string_equal(network_access("127.0.0.2", network_door(daemon, "127.0.0.2"), "tank/db"),
                        "write");
    assert_string_equal(network_access("127.0.0.3", doors[0], "tank/db"), "read");
    assert_contains(run_ok(daemon, "lunctl volume show tank/db"), "(nbdkit)");

    assert_true(can_read(reader));
    run_ok(daemon, "lunctl volume revoke tank/db rack");
    assert_false(can_read(reader) || can_read(writer));
    nbd_close(reader);
    nbd_close(writer);
}

/* Does what systemd would with the unit, whose keys are in the folder tls: as a user that has only
 * the NBD socket's group. Gives the address. */
static const char *start_unit(struct daemon *daemon, const char *name)
{
    start_array(daemon, "nbd_group = 4242;");
    const char *unit = format_text(daemon, "\"$LUND_BUILD\"/systemd/%s", name);
    run_ok(daemon,
           "mkdir credentials && cp \"$LUND_PLUGIN\" credentials/plugin.so && "
           "sed -n 's,^LoadCredential=\\(.*\\):/etc/lund/\\(.*\\),cp \\2 credentials/\\1,p' %s | "
           "sh -e && "
           "chown -R 4241 credentials && chmod 755 .",
           unit);
    const char *door = network_free_door(daemon);
    write_file("unit", run_ok(daemon,
                              "sed -n 's,^ExecStart=nbdkit\\(.*\\) [^ ]*/nbdkit-lund-plugin.so,"
                              "exec %s\\1 credentials/plugin.so,p' %s",
                              nbdkit_command(daemon), unit));
    spawn(daemon,
          "env CREDENTIALS_DIRECTORY=\"$PWD\"/credentials LISTEN='-i 127.0.0.1 -p %s -P "
          "credentials/pid' setpriv --reuid=4241 --regid=4241 --groups=4242 sh -c \"$(cat unit)\" "
          "2>kit.log",
          strchr(door, ':') + 1);
    await_true(!access("credentials/pid", F_OK));
    return door;
}

static void assert_needs_a_grant_and_tls(struct daemon *daemon, const char *door, const char *uri)
{
    write_file("sector", format_text(daemon, "%512s", ""));
    assert_int_equal(run(daemon, "nbdcopy sector '%s'", uri).status, 1);
    assert_contains(read_file(daemon, "kit.log"), "it is not granted");
    grant_to_loopback(daemon, "tank/db");
    run_ok(daemon, "nbdcopy sector '%s'", uri);
    run_ok(daemon, "qemu-io -r -f raw -c 'read -P 32 0 512' '%s'", daemon_uri(daemon, "tank/db"));
    run_refused(daemon, "TLS", "nbdinfo --size nbd://%s/tank/db", door);
}

static void unit_serves_hosts_that_have_a_pre_shared_key(void **state)
{
    struct daemon *daemon = *state;
    run_ok(daemon, "mkdir tls && echo kvm1:$(openssl rand -hex 32) >tls/keys.psk && "
                   "echo kvm1:$(openssl rand -hex 32) >other.psk");
    const char *door = start_unit(daemon, "lund-tls-psk.service");
    const char *uri = format_text(daemon, "nbds://kvm1@%s/tank/db?tls-psk-file=", door);
    assert_needs_a_grant_and_tls(daemon, door, format_text(daemon, "%stls/keys.psk", uri));
    assert_int_equal(run(daemon, "nbdinfo --size '%sother.psk'", uri).status, 1);
}

/* Makes FOLDER/KIND-key.pem and KIND-cert.pem, signed by the authority in `signer` or by itself. */
static void certify(struct daemon *daemon, const char *folder, const char *kind, const char *signer)
{
    const char *signing = signer
                              ? format_text(daemon,
                                            "-CA %1$s/ca-cert.pem -CAkey %1$s/ca-key.pem -addext "
                                            "basicConstraints=CA:FALSE",
                                            signer)
                              : "";
    run_ok(daemon,
           "mkdir -p %1$s && openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 "
           "-keyout %1$s/%2$s-key.pem -out %1$s/%2$s-cert.pem -subj /CN=%2$s "
           "-addext subjectAltName=IP:127.0.0.1 %3$s",
           folder, kind, signing);
}

static void unit_serves_hosts_that_have_a_certificate_of_its_authority(void **state)
{
    struct daemon *daemon = *state;
    certify(daemon, "tls", "ca", NULL);
    certify(daemon, "tls", "server", "tls");
    certify(daemon, "kvm1", "client", "tls");
    certify(daemon, "elsewhere", "ca", NULL);
    certify(daemon, "stranger", "client", "elsewhere");
    run_ok(daemon,
           "mkdir nameless && for d in kvm1 stranger nameless; do cp tls/ca-cert.pem $d; done");

    const char *door = start_unit(daemon, "lund-tls.service");
    const char *uri = format_text(daemon, "nbds://%s/tank/db?tls-certificates=", door);
    assert_needs_a_grant_and_tls(daemon, door, format_text(daemon, "%skvm1", uri));
    assert_int_equal(run(daemon, "nbdinfo --size '%sstranger'", uri).status, 1);
    assert_int_equal(run(daemon, "nbdinfo --size '%snameless'", uri).status, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(plugin_passes_on_who_its_client_is),
        daemon_test(unit_serves_hosts_that_have_a_pre_shared_key),
        daemon_test(unit_serves_hosts_that_have_a_certificate_of_its_authority),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
