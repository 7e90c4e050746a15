/* Hosts and grants: where they are kept, and that no change to them widens access by accident.
 * Every client comes from 127.0.0.1, so a host at 127.0.0.2 is another machine. */
#include <unistd.h>

#include "tests/support/controllers.h"
#include "tests/system/upkeep.h"

#define TCP PATIENT "nbd_listen = [\"127.0.0.1:0\"];\n"

enum reach { NOTHING, READS, WRITES };

static const char *tcp_uri(struct daemon *daemon, const char *volume)
{
    return format_text(daemon, "nbd://%s/%s",
                       json_text_at(lunctl_json(daemon, "controller list"), "0.nbd_tcp.0"), volume);
}

static enum reach reach_at(const char *uri)
{
    struct nbd_handle *nbd = nbd_create();
    enum reach reach = nbd_connect_uri(nbd, uri) ? NOTHING : nbd_is_read_only(nbd) ? READS : WRITES;
    nbd_close(nbd);
    return reach;
}

static enum reach reach_of(struct daemon *daemon, const char *volume)
{
    return reach_at(tcp_uri(daemon, volume));
}

static bool is_served(struct nbd_handle *nbd)
{
    return !nbd_pread(nbd, (char[SECTOR_BYTES]){}, SECTOR_BYTES, 0, 0);
}

/* With the volume POOL/db, on the file POOL0. */
static void create_pool(struct daemon *daemon, const char *pool)
{
    run_ok(daemon, "lunctl pool create %s --level 0 %s && lunctl volume create %s/db --size 1M",
           pool, make_drives(daemon, pool, 1, DRIVE_BYTES), pool);
}

static void grant_opens_one_volume_until_it_is_revoked(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, TCP);
    create_pool(daemon, "tank");
    json_t *host = lunctl_json(
        daemon,
        "host create kvm1 --address '2001:DB8:0::/32, 127.0.0.1/32' --address ::ffff:127.0.0.1");
    assert_true(json_equal(json_at(host, "addresses"),
                           parse_json(daemon, "[\"127.0.0.1\", \"2001:db8::/32\"]")));
    assert_int_equal(reach_of(daemon, "tank/db"), NOTHING);
    run_ok(daemon, "lunctl volume grant tank/db kvm1 --read-only");
    assert_int_equal(reach_of(daemon, "tank/db"), READS);
    run_ok(daemon, "lunctl volume grant tank/db kvm1 && lunctl snapshot create tank/db@a && "
                   "lunctl volume clone tank/db@a tank/copy");
    daemon_restart(daemon, SIGKILL);
    assert_int_equal(reach_of(daemon, "tank/db@a"), READS);
    assert_int_equal(reach_of(daemon, "tank/copy"), NOTHING);
    assert_contains(run_ok(daemon, "lunctl host list | tr -s ' '"),
                    "kvm1 127.0.0.1, 2001:db8::/32 - tank/db");

    struct nbd_handle *remote = daemon_connect_uri(daemon, tcp_uri(daemon, "tank/db"), true);
    assert_true(is_served(remote));
    json_t *connection = json_at(lunctl_json(daemon, "volume show tank/db"), "connections.0");
    assert_string_equal(json_text_at(connection, "host"), "kvm1");
    assert_string_equal(json_text_at(connection, "access"), "read-write");
    struct nbd_handle *local = daemon_connect(daemon, "tank/db");
    assert_true(is_served(local));
    run_refused(daemon, "or give --all", "lunctl volume disconnect tank/db");
    run_ok(daemon, "lunctl volume disconnect tank/db %ju",
           (uintmax_t)json_number_at(connection, "id"));
    assert_false(is_served(remote));

    remote = daemon_connect_uri(daemon, tcp_uri(daemon, "tank/db"), true);
    run_ok(daemon, "lunctl volume revoke tank/db kvm1");
    assert_false(is_served(remote));
    assert_true(is_served(local));
    assert_int_equal(
        json_number_at(lunctl_json(daemon, "volume disconnect tank/db --all"), "disconnected"), 1);

    /* The next host takes the same place in the pool, and none of its grants. */
    run_ok(daemon,
           "lunctl host create kvm2 --address 127.0.0.0/8 && lunctl volume grant tank/copy kvm2");
    assert_int_equal(reach_of(daemon, "tank/copy"), WRITES);
    assert_int_equal(reach_of(daemon, "tank/db"), NOTHING);

    const char *cases[][2] = {
        { "host create kvm1 --address ::1", "lunctl host set kvm1" },
        { "host create local --address ::1", "Unix sockets" },
        { "host create x --address kvm1.example", "Names are not looked up" },
        { "host create x --address 192.0.2.7/24", "or 192.0.2.0/24 for the whole range" },
        { "host create x --address $(seq -s, -f 192.0.2.%g 9)", "at most 8 addresses" },
        { "host set kmv1 --address ::1", "Did you mean \"kvm1\"?" },
        { "volume grant tank/db kvm3", "no host named kvm3" },
        { "volume revoke tank/db kvm2", "kvm2 has no grant for tank/db" },
        { "host destroy kvm2", "grant for tank/copy. Nothing was changed. Add --revoke" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        run_refused(daemon, cases[i][1], "lunctl %s", cases[i][0]);
    run_ok(daemon, "lunctl host destroy kvm1");
    assert_int_equal(json_array_size(lunctl_json(daemon, "host list")), 1);
}

/* What a controller leaves that is killed just after it has recorded `host set kvm1`. */
static void leave_change_undone(struct daemon *daemon, const char *from, const char *to)
{
    write_file(
        "hosts.new",
        format_text(
            daemon,
            "{\"version\": 1, \"hosts\": {\"kvm1\": [\"%s\"]}, \"changes\": [{\"pool\": \"%s\", "
            "\"host\": \"kvm1\", \"from\": [\"%s\"], \"to\": [\"%s\"]}]}",
            to, pool_text(daemon, "tank", "id"), from, to));
    assert_int_equal(rename("hosts.new", "hosts.json"), 0);
}

static void change_reaches_the_pools_of_both_controllers_and_survives_a_kill(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, TCP);
    create_pool(daemon, "tank");
    create_pool(daemon, "pond");
    assert_int_not_equal(controllers_owner(daemon, "tank"), controllers_owner(daemon, "pond"));
    run_ok(daemon, "lunctl host create kvm1 --address 127.0.0.1 && "
                   "lunctl volume grant tank/db kvm1 && lunctl volume grant pond/db kvm1");
    struct nbd_handle *tank = daemon_connect_uri(daemon, tcp_uri(daemon, "tank/db"), true);
    struct nbd_handle *pond = daemon_connect_uri(daemon, tcp_uri(daemon, "pond/db"), true);
    run_ok(daemon, "lunctl host set kvm1 --address 127.0.0.0/30");
    assert_true(is_served(tank) && is_served(pond));
    run_ok(daemon, "lunctl host set kvm1 --address 127.0.0.2");
    assert_false(is_served(tank) || is_served(pond));
    assert_int_equal(json_array_size(lunctl_json(daemon, "host list")), 1);

    run_ok(daemon, "lunctl pool destroy pond --yes");
    leave_change_undone(daemon, "127.0.0.2", "127.0.0.1");
    controllers_end(daemon, controllers_standby(daemon, "tank"), SIGKILL);
    await_true(reach_of(daemon, "tank/db") == WRITES);
    await_true(!strstr(read_file(daemon, "hosts.json"), "from"));
    leave_change_undone(daemon, "127.0.0.1", "127.0.0.3");
    daemon_restart(daemon, SIGKILL);
    await_true(reach_of(daemon, "tank/db") == NOTHING);

    run_ok(daemon,
           "lunctl host destroy kvm1 --revoke && lunctl host create kvm1 --address 127.0.0.1");
    assert_int_equal(reach_of(daemon, "tank/db"), NOTHING);
}

static void killed_change_ends_up_in_every_pool_or_in_none(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, TCP);
    create_pool(daemon, "tank");
    create_pool(daemon, "pond");
    run_ok(daemon, "lunctl host create kvm1 --address 127.0.0.1 && "
                   "lunctl volume grant tank/db kvm1 && lunctl volume grant pond/db kvm1");
    uint64_t seed = workload_seed();
    unsigned rounds = getenv("LUND_TEST_FULL") ? 60 : 2, half_done = 0;
    for (unsigned round = 0; round < rounds; round++) {
        const char *address = format_text(daemon, "127.0.1.%u", round);
        pid_t victim = round % 2 ? daemon->pid : daemon->peer_pid;
        int fd = socket_connect("control.sock");
        socket_send(fd, format_text(daemon,
                                    "{\"operation\": \"host.set\", \"arguments\": "
                                    "{\"host\": \"kvm1\", \"address\": \"%s\"}}\n",
                                    address));
        /* At once, or just after the change is recorded. */
        for (unsigned looks = random_below(&seed, 4) ? 10000 : 0;
             looks && !strstr(read_file(daemon, "hosts.json"), address); looks--)
            usleep(100);
        half_done += strstr(read_file(daemon, "hosts.json"), "from") != NULL;
        controllers_end(daemon, victim, SIGKILL);
        const char *answer = socket_receive_line(daemon, fd);
        close(fd);

        json_t *hosts;
        await_true(json_array_size(hosts = lunctl_json(daemon, "host list")) == 1);
        assert_int_equal(json_array_size(json_at(hosts, "0.grants")), 2);
        if (answer)
            assert_string_equal(json_text_at(parse_json(daemon, answer), "result.addresses.0"),
                                address);
        controllers_start(daemon, NULL);
        run_ok(daemon, "lunctl pool handover pond");
    }
    print_message("%u of %u kills came in the middle.\n", half_done, rounds);
}

/* Without a pause, so as to meet the moment at which a pool opens. */
static bool stays_out_until_changes_are_done(struct daemon *daemon, const char *uri)
{
    for (unsigned tries = 0; tries < 50; tries++)
        assert_int_equal(reach_at(uri), NOTHING);
    return !strstr(read_file(daemon, "hosts.json"), "from");
}

static void closed_pool_follows_when_it_opens_and_a_read_only_one_is_reported(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, TCP);
    create_pool(daemon, "tank");
    run_ok(daemon,
           "lunctl host create kvm1 --address 127.0.0.1 && lunctl volume grant tank/db kvm1");
    daemon_stop(daemon);
    run_ok(daemon, "mkdir away && mv tank0 away");
    daemon_start(daemon, NULL);
    run_refused(daemon, "Pool tank is not open, and may hold grants", "lunctl host destroy kvm1");
    run_ok(daemon, "lunctl host set kvm1 --address 127.0.0.3");
    assert_contains(run_ok(daemon, "lunctl host set kvm1 --address 127.0.0.2"),
                    "Pool tank is not open, and follows");
    const char *uri = tcp_uri(daemon, "tank/db");
    run_ok(daemon, "mv away/tank0 .");
    await_true(stays_out_until_changes_are_done(daemon, uri));
    await_true(pool_is(daemon, "tank", "healthy"));
    await_true(
        !strcmp(json_text_at(lunctl_json(daemon, "volume show tank/db"), "grants.0.addresses.0"),
                "127.0.0.2"));

    run_ok(daemon, "lunctl pool export tank && lunctl pool import tank --read-only");
    run_refused(daemon, "pool tank still admits host kvm1", "lunctl host destroy kvm1 --revoke");
    run_ok(daemon, "lunctl pool export tank && lunctl pool import tank");
    await_true(!json_array_size(lunctl_json(daemon, "host list")));
}

static void imported_pool_keeps_its_grants_and_gives_none_to_a_namesake(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, TCP);
    create_pool(daemon, "tank");
    run_ok(
        daemon,
        "lunctl volume create tank/logs --size 1M && lunctl volume create tank/new --size 1M && "
        "lunctl host create kvm1 --address 127.0.0.2 && lunctl volume grant tank/db kvm1 && "
        "lunctl host create kvm2 --address 127.0.0.1 && lunctl volume grant tank/logs kvm2 && "
        "lunctl pool export tank && rm hosts.json && lunctl host create kvm1 --address 127.0.0.9");
    assert_contains(run(daemon, "lunctl pool import tank").err,
                    "Pool tank brought a host kvm1 of its own");
    assert_int_equal(reach_of(daemon, "tank/logs"), WRITES);
    json_t *hosts = lunctl_json(daemon, "host list");
    assert_int_equal(json_array_size(hosts), 3);
    assert_string_equal(json_text_at(hosts, "1.pool"), "tank");
    assert_string_equal(json_text_at(hosts, "1.grants.0.volume"), "tank/db");

    run_ok(daemon, "lunctl host set kvm1 --address 127.0.0.1");
    assert_int_equal(reach_of(daemon, "tank/db"), NOTHING);
    run_refused(daemon, "--namesakes", "lunctl volume grant tank/new kvm1");
    run_refused(daemon, "a grant of tank/db was left out", "lunctl dump >array.conf");
    run_ok(daemon, "lunctl apply array.conf");
    assert_int_equal(reach_of(daemon, "tank/db"), NOTHING);

    run_ok(daemon, "lunctl host set kvm1 --address 127.0.0.1 --namesakes");
    assert_int_equal(reach_of(daemon, "tank/db"), WRITES);
    assert_int_equal(json_array_size(lunctl_json(daemon, "host list")), 2);
}

static void damaged_list_of_hosts_is_named_and_changes_no_grant(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, TCP);
    create_pool(daemon, "tank");
    run_ok(daemon,
           "lunctl host create kvm1 --address 127.0.0.1 && lunctl volume grant tank/db kvm1");
    const char *texts[] = {
        "",
        "[]",
        "{\"version\": 2}",
        "{\"hosts\": {\"kvm1\": [\"::/0\", 7]}, \"changes\": []}",
        "{\"hosts\": {\"a\\nb\": [\"::1\"]}, \"changes\": []}",
        "{\"hosts\": {}, \"changes\": [{}]}",
    };
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++) {
        write_file("hosts.json", texts[i]);
        run_refused(daemon, "hosts.json, the list of hosts, cannot be read",
                    "lunctl host create x --address ::1");
    }
    daemon_restart(daemon, SIGKILL);
    assert_int_equal(reach_of(daemon, "tank/db"), WRITES);
    run_refused(daemon, "hosts without a grant were left out", "lunctl dump >array.conf");
    run_ok(daemon, "lunctl volume revoke tank/db kvm1");
    assert_int_equal(reach_of(daemon, "tank/db"), NOTHING);
    run_ok(daemon, "rm hosts.json && lunctl apply array.conf");
    assert_int_equal(reach_of(daemon, "tank/db"), WRITES);

    write_file("hosts.json", run_ok(daemon, "echo \"{\\\"changes\\\": [], \\\"hosts\\\": {$(seq "
                                            "-s, -f '\"h%%g\": [\"::1\"]' 256)}}\""));
    run_refused(daemon, "256 hosts, which is the limit", "lunctl host create x --address ::1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(grant_opens_one_volume_until_it_is_revoked),
        daemon_test(change_reaches_the_pools_of_both_controllers_and_survives_a_kill),
        daemon_test(killed_change_ends_up_in_every_pool_or_in_none),
        daemon_test(closed_pool_follows_when_it_opens_and_a_read_only_one_is_reported),
        daemon_test(imported_pool_keeps_its_grants_and_gives_none_to_a_namesake),
        daemon_test(damaged_list_of_hosts_is_named_and_changes_no_grant),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
