/* Failure domains as a user meets them. Each address of loopback plays a storage host. */
#include "tests/support/network.h"
#include "tests/system/upkeep.h"

#define READER "\"$LUND_SOURCE/tests/format/read_pool.py\""

enum { HOSTS = 3 };

struct storage_host {
    const char *address, *port;
    pid_t pid;
};

static void start_host(struct daemon *daemon, struct storage_host *host)
{
    const char *pid_file = format_text(daemon, "%s.pid", host->address);
    unlink(pid_file);
    host->pid =
        spawn(daemon,
              "nbdkit --foreground --threads 1 -i %s -p %s --pidfile %s file dir=%s 2>>nbdkit.log",
              host->address, host->port, pid_file, host->address);
    await_true(!access(pid_file, F_OK));
}

/* Each has two drives. Returns their URIs, host by host. */
static const char *start_hosts(struct daemon *daemon, struct storage_host *hosts)
{
    const char *port = strchr(network_free_door(daemon), ':') + 1, *uris = "";
    for (unsigned i = 0; i < HOSTS; i++) {
        const char *address = format_text(daemon, "127.0.0.%u", i + 2);
        hosts[i] = (struct storage_host){ address, port };
        run_ok(daemon, "mkdir %s && truncate -s 128M %s/0 %s/1", address, address, address);
        start_host(daemon, &hosts[i]);
        uris = format_text(daemon, "%s nbd://%s:%s/0 nbd://%s:%s/1", uris, address, port, address,
                           port);
    }
    return uris;
}

static bool survives(struct daemon *daemon)
{
    return json_is_true(json_at(lunctl_json(daemon, "status"), "pools.0.survives_domain_loss"));
}

static const char *domains_of(struct daemon *daemon, json_t *drives)
{
    const char *text = "";
    size_t i;
    json_t *drive;
    json_array_foreach(drives, i, drive) {
        const char *domain = json_text_at(drive, "domain");
        text = format_text(daemon, "%s%s ", text,
                           strcmp(domain, json_text_at(drive, "path")) ? domain : "-");
    }
    return text;
}

#define assert_domains(daemon, arguments, path, expected)                                          \
    assert_string_equal(domains_of(daemon, json_at(lunctl_json(daemon, arguments), path)), expected)
#define assert_members(daemon, expected)                                                           \
    assert_domains(daemon, "pool show tank", "drives", expected)

static void check_loss_of_a_host(struct daemon *daemon, const char *layout)
{
    struct storage_host hosts[HOSTS];
    daemon_start(daemon, PATIENT);
    assert_contains(
        run_ok(daemon, "lunctl pool create tank %s %s", layout, start_hosts(daemon, hosts)),
        "It survives the loss of any one failure domain.");
    assert_members(daemon, "127.0.0.2 127.0.0.2 127.0.0.3 127.0.0.3 127.0.0.4 127.0.0.4 ");
    assert_contains(run_ok(daemon, "lunctl status"), "tank: It survives the loss of any one");
    AUTO_WORKLOAD struct workload workload = fill_new_volume(daemon, 4 * MIB);

    workload_start(&workload);
    reap(daemon, hosts[1].pid, SIGKILL);
    workload_await_progress(&workload);
    workload_stop(&workload);
    daemon_restart(daemon, SIGKILL);
    assert_int_equal(workload_verify(&workload), 0);
    assert_contains(run_ok(daemon, "lunctl status"),
                    "not survive the loss of failure domain 127.0.0.2 or 127.0.0.4. It will once");
    run_refused(daemon, "cannot do without", "lunctl drive fail tank 0");

    start_host(daemon, &hosts[1]);
    await_true(survives(daemon));
    reap(daemon, hosts[0].pid, SIGKILL);
    assert_int_equal(workload_verify(&workload), 0);
    run_ok(daemon, "nbdcopy '%s' served", daemon_uri(daemon, "tank/db"));
    daemon_stop(daemon);
    run_ok(daemon, READER " db found 127.0.0.[34]/? && cmp found served");
}

static void a_host_with_as_many_drives_as_parities_is_lost_and_returns(void **state)
{
    check_loss_of_a_host(*state, "--level 6");
}

static void a_host_with_more_drives_than_parities_is_lost_and_returns(void **state)
{
    check_loss_of_a_host(*state, "--level 5 --width 3");
}

#define SHELVES "--domain a d0 d1 --domain b d2 d3 --domain c d4 d5"
#define TRY "lunctl pool create tank --dry-run "

static void a_layout_that_does_not_survive_is_made_and_told_what_would(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    make_drives(daemon, "d", 6, DRIVE_BYTES);
    assert_contains(run_ok(daemon, TRY "--level 5 d?"),
                    "any one failure domain. Each drive is one");
    assert_contains(run_ok(daemon, TRY "--level 0 d?"),
                    "does not survive the loss of a failure domain");
    assert_contains(run_ok(daemon, TRY "--level 5 " SHELVES),
                    "domain a, b or c. It would with --level 5 --width 3.");
    assert_contains(run_ok(daemon, TRY "--level 5 --domain a,a,a,b,b,b d?"),
                    "It would with --level 6 --width 4.");
    assert_contains(run_ok(daemon, TRY "--level 6 d? --domain a"), "takes drives in more domains");
    assert_contains(run_ok(daemon, TRY "--level 10 " SHELVES), "the order of the drives");
    assert_contains(run_ok(daemon, TRY "--level 00 --domain a,a,b,a,a,b d?"),
                    "It would with --level 10 --width 3.");
    assert_contains(run_ok(daemon, TRY "--level 10 --domain a,a,a,a,b,b d?"),
                    "It would with --level 6 --width 4.");
    assert_contains(run_ok(daemon, TRY "--level 10 --domain a,b,c,a,b,c d?"),
                    "It survives the loss of any one");

    assert_contains(run_ok(daemon, "lunctl pool create tank --level 5 " SHELVES),
                    "lunctl pool migrate tank --level 5 --width 3");
    json_t *pool = lunctl_json(daemon, "pool show tank");
    assert_int_equal(json_array_size(json_at(pool, "exposed_domains")), 3);
    assert_string_equal(json_text_at(pool, "exposure_cause"), "layout");
    AUTO_WORKLOAD struct workload workload = fill_new_volume(daemon, 4 * MIB);
    assert_contains(run_ok(daemon, "lunctl pool migrate tank --width 3 --dry-run"),
                    "It survives the loss of any one");
    assert_false(survives(daemon));
    run_ok(daemon, "lunctl pool migrate tank --width 3 && timeout 60 lunctl task wait tank");
    assert_true(survives(daemon));
    assert_survives(&workload, "2 3");
}

static void domains_are_given_changed_and_move_with_the_pool(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    make_drives(daemon, "d", 6, DRIVE_BYTES);
    make_drives(daemon, "n", 6, DRIVE_BYTES);
    run_ok(daemon, "lunctl pool create tank --level 5 --width 3 d0 d1 --domain b d2 d3 --domain "
                   "Default d4 d5");
    assert_members(daemon, "- - b b - - ");
    AUTO_WORKLOAD struct workload workload = fill_new_volume(daemon, DATA_BYTES);
    run_ok(daemon, "lunctl drive set tank d0 1 --domain a && lunctl drive set tank 4 --domain C && "
                   "lunctl drive set tank 5 --domain c && timeout 60 lunctl task wait tank");
    assert_int_equal(json_array_size(json_at(lunctl_json(daemon, "pool show tank"), "domains")), 3);
    assert_true(survives(daemon));

    run_ok(daemon,
           "lunctl pool grow tank n0 --domain e && lunctl spare add --pool tank --domain b n1 && "
           "lunctl cache add tank --domain a n2");
    run_ok(daemon, "lunctl pool export tank && mv d0 moved && lunctl pool import moved d? n[0-2]");
    assert_members(daemon, "a a b b C c e b a ");
    assert_contains(run_ok(daemon, "lunctl drive list"), "DOMAIN");
    run_refused(daemon, "Set each kind", "lunctl drive set tank n1 n2 --domain z");
    run_ok(daemon, "lunctl drive set tank n2 --domain default && lunctl spare remove n1");

    /* The global spare in the drive's own domain goes before one that is first by its path. */
    run_ok(daemon, "lunctl spare add --domain b n3 --domain a n4");
    run_refused(daemon, "A spare keeps the domain", "lunctl drive replace tank d1 n3 --domain a");
    run_ok(daemon, "lunctl drive replace tank d1 && lunctl drive replace tank d2 n5 --domain b");
    await_healthy(daemon);
    assert_string_equal(json_text_at(drive_at(daemon, "n4"), "domain"), "a");
    assert_string_equal(json_text_at(drive_at(daemon, "n5"), "domain"), "b");
    assert_string_equal(json_text_at(lunctl_json(daemon, "spare list"), "0.domain"), "b");
    assert_true(survives(daemon));
    assert_survives(&workload, "moved n4");
}

static void a_dump_brings_the_domains_back(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    make_drives(daemon, "d", 8, DRIVE_BYTES);
    run_ok(daemon,
           "lunctl pool create tank --level 6 " SHELVES " && lunctl spare add --pool tank d6 "
           "--domain b && lunctl cache add tank d7 --domain c && lunctl dump >array.conf");
    assert_contains(run_ok(daemon, "lunctl apply array.conf"), "Nothing to change.");
    run_ok(daemon,
           "lunctl drive set tank d0 --domain default && lunctl drive set tank d7 --domain z");
    assert_contains(run_ok(daemon, "lunctl apply array.conf"),
                    "put 1 drive of pool tank in domain a");
    assert_members(daemon, "a a b b c c b c ");
    run_ok(daemon, "lunctl pool destroy tank --yes && lunctl apply array.conf");
    assert_members(daemon, "a a b b c c b c ");

    write_file("bad.conf", "pools = ({ name = \"tank\"; drives = [\"d0\"]; domains = ({ name = "
                           "\"a\"; drives = [\"d1\"]; }); });");
    run_refused(daemon, "is not among the pool's drives", "lunctl apply bad.conf");
}

static void domains_that_make_no_sense_are_refused(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    make_drives(daemon, "d", 6, DRIVE_BYTES);
    run_refused(daemon, "not allowed", TRY "--level 6 --domain 'shelf 1' d?");
    run_refused(daemon, "is empty", TRY "--level 6 --domain a,,b d?");
    run_refused(daemon, "too long", TRY "--level 6 --domain $(printf %%064d 0) d?");
    run_refused(daemon, "2 domains are given for 6 drives", TRY "--level 6 --domain a,b d?");
    struct outcome outcome = run(daemon, TRY "--level 6 d0 d1 --domain a d2 d3 --domain b");
    assert_int_equal(outcome.status, 2);
    assert_contains(outcome.err, "No drive follows --domain b");
    assert_domains(daemon, "pool create tank --dry-run --level 1 --domain fe80::1 d0 d1", "drives",
                   "fe80::1 fe80::1 ");

    run_ok(daemon, "lunctl pool create tank --level 5 --width 3 d?");
    run_refused(daemon, "is a member already", "lunctl pool grow tank d0 --domain a");
    run_refused(daemon, "for 0 drives", "lunctl pool grow tank --domain a");
    run_ok(daemon, "lunctl volume create tank/db --size 300M --thick");
    run_refused(daemon, "would have room for", "lunctl drive set tank 0 1 2 3 --domain a");
    assert_members(daemon, "- - - - - - ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(a_host_with_as_many_drives_as_parities_is_lost_and_returns),
        daemon_test(a_host_with_more_drives_than_parities_is_lost_and_returns),
        daemon_test(a_layout_that_does_not_survive_is_made_and_told_what_would),
        daemon_test(domains_are_given_changed_and_move_with_the_pool),
        daemon_test(a_dump_brings_the_domains_back),
        daemon_test(domains_that_make_no_sense_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
