/* Who may use a LUN: grants over TCP, one writing host, and the groups of the sockets. */
#include <linux/filter.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "common/relay.h"
#include "tests/support/control.h"
#include "tests/support/controllers.h"
#include "tests/support/network.h"
#include "tests/support/wire.h"

#define KVM1 "127.0.0.2"
#define KVM2 "127.0.0.3" /* These two are the host "rack". */
#define KVM3 "127.0.0.4"
#define STRANGER "127.0.0.9"

/* Gives lund's IPv4 address. */
static const char *start_with_hosts(struct daemon *daemon)
{
    start_array(daemon, ON_LOOPBACK);
    run_ok(daemon, "lunctl host create kvm1 --address " KVM1 " && "
                   "lunctl host create rack --address " KVM2 "," KVM3 "/31");
    return network_door(daemon, KVM1);
}

static const char *refusal_of(struct daemon *daemon, int fd, const char *export)
{
    wire_send_named_option(fd, NBD_OPT_GO, export, "\0", 2);
    struct wire_option_reply reply = wire_await_verdict(fd);
    assert_int_equal(reply.type, NBD_REP_ERR_UNKNOWN);
    return format_text(daemon, "%s", reply.data);
}

static int greet_from(const char *from, const char *door)
{
    int fd = network_socket(from, door);
    wire_receive(fd, (char[18]){}, 18);
    wire_send(fd, "\0\0\0\3", 4);
    return fd;
}

static json_t *connections(struct daemon *daemon)
{
    return json_at(lunctl_json(daemon, "volume show tank/db"), "connections");
}

static void host_sees_and_opens_only_what_is_granted(void **state)
{
    struct daemon *daemon = *state;
    const char *door = start_with_hosts(daemon), *door6 = network_door(daemon, "::1");
    run_ok(daemon, "lunctl volume create tank/iso --size 1M && lunctl snapshot create tank/db@a");
    assert_string_equal(network_list(daemon, KVM1, door), "");
    assert_string_equal(network_access(KVM1, door, "tank/db"), "none");

    run_ok(daemon,
           "lunctl volume grant tank/db kvm1 && lunctl volume grant tank/iso rack --read-only");
    assert_string_equal(network_list(daemon, KVM1, door), "tank/db tank/db@a ");
    assert_string_equal(network_access(KVM1, door, "tank/db"), "write");
    assert_string_equal(network_access(KVM1, door, "tank/db@a"), "read");
    assert_string_equal(network_access(KVM1, door, "tank/iso"), "none");
    assert_string_equal(network_list(daemon, "127.0.0.5", door), "tank/iso ");
    assert_string_equal(network_access("127.0.0.5", door, "tank/iso"), "read");
    assert_string_equal(network_access("127.0.0.5", door, "tank/db@a"), "none");
    assert_string_equal(network_access("127.0.0.6", door, "tank/iso"), "none");
    assert_string_equal(network_access("::1", door6, "tank/db"), "none");

    /* A grant stays with its volume: not with a clone, nor with the name, nor with a snapshot. */
    run_ok(daemon,
           "lunctl volume clone tank/db@a tank/new && lunctl snapshot create tank/db@b && "
           "lunctl volume rename tank/db tank/old && lunctl volume rename tank/new tank/db");
    assert_string_equal(network_list(daemon, KVM1, door), "tank/old tank/old@a tank/old@b ");
    assert_string_equal(network_access(KVM1, door, "tank/db"), "none");
    run_ok(daemon,
           "lunctl volume revoke tank/old kvm1 && lunctl snapshot rollback tank/old@b --yes");
    assert_string_equal(network_list(daemon, KVM1, door), "");

    /* Grants add up, and a range of one family holds nothing of the other. */
    run_ok(daemon,
           "lunctl host create six --address ::/0 && lunctl volume grant tank/iso six && "
           "lunctl host create kvm2 --address " KVM2 " && lunctl volume grant tank/iso kvm2");
    assert_string_equal(network_access("::1", door6, "tank/iso"), "write");
    assert_string_equal(network_access(KVM2, door, "tank/iso"), "write");
    assert_string_equal(network_list(daemon, STRANGER, door), "");
    await_true(count_events(daemon, "tank", "access.refused"));
}

static void what_is_not_granted_looks_like_what_does_not_exist(void **state)
{
    struct daemon *daemon = *state;
    const char *door = start_with_hosts(daemon);
    int fd = greet_from(STRANGER, door);
    const char *missing = refusal_of(daemon, fd, "tank/vm");
    assert_contains(missing, STRANGER " sees only");
    assert_contains(missing, "lunctl volume grant");
    assert_null(strstr(missing, "tank/db"));
    run_ok(daemon, "lunctl volume create tank/vm --size 1M");
    assert_string_equal(refusal_of(daemon, fd, "tank/vm"), missing);

    wire_send_option(fd, NBD_OPT_EXPORT_NAME, "tank/vm", 7);
    assert_int_equal(wire_await_hangup(fd), 0);

    /* Only a client of the Unix socket may speak for another. */
    fd = network_socket(STRANGER, door);
    wire_receive(fd, (char[18]){}, 18);
    wire_send(fd, &(uint32_t){ htobe32(RELAY_MAGIC) }, 4);
    assert_int_equal(wire_await_hangup(fd), 0);
}

static void losing_a_grant_ends_just_the_connections_that_need_it(void **state)
{
    struct daemon *daemon = *state;
    const char *door = start_with_hosts(daemon);
    run_ok(daemon, "lunctl volume grant tank/db kvm1 && lunctl snapshot create tank/db@a && "
                   "lunctl volume grant tank/db rack --read-only");
    controllers_start(daemon, NULL);
    struct nbd_handle *writer = network_open(KVM1, door, "tank/db"),
                      *of_snapshot = network_open(KVM1, door, "tank/db@a"),
                      *reader = network_open(KVM2, door, "tank/db"),
                      *moved = network_open(KVM3, door, "tank/db"),
                      *undecided = network_greet(KVM1, door);
    assert_nbd_ok(nbd_set_export_name(undecided, "tank/db"));
    assert_nbd_ok(nbd_opt_info(undecided));
    controllers_fail_over(daemon, "tank", SIGKILL);
    assert_true(can_read(writer) && can_read(moved));
    assert_nbd_fails(nbd_trim(reader, BLOCK_BYTES, 0, 0), EPERM);

    run_ok(daemon, "lunctl volume grant tank/db kvm1 --read-only");
    assert_false(can_read(writer));
    assert_true(can_read(of_snapshot));
    run_ok(daemon, "lunctl volume revoke tank/db kvm1");
    assert_false(can_read(of_snapshot));
    assert_nbd_fails(nbd_opt_go(undecided), ENOENT);

    run_ok(daemon, "lunctl host set rack --address " KVM2);
    assert_false(can_read(moved));
    assert_true(can_read(reader));
    run_ok(daemon, "lunctl host destroy rack --revoke");
    assert_false(can_read(reader));
    assert_int_equal(count_users(daemon, "tank/db"), 0);

    struct nbd_handle *all[] = { writer, of_snapshot, reader, moved, undecided };
    for (size_t i = 0; i < ARRAY_COUNT(all); i++)
        nbd_close(all[i]);
}

static void second_host_can_only_read_also_after_a_takeover(void **state)
{
    struct daemon *daemon = *state;
    const char *door = start_with_hosts(daemon), *local = daemon_uri(daemon, "tank/db");
    run_ok(daemon, "lunctl volume grant tank/db rack");
    controllers_start(daemon, NULL);
    struct nbd_handle *first = network_open(KVM2, door, "tank/db");
    assert_string_equal(network_access(KVM2, door, "tank/db"), "write");
    controllers_fail_over(daemon, "tank", SIGKILL);

    assert_string_equal(network_access(KVM3, door, "tank/db"), "read");
    assert_contains(daemon_log(daemon), "one writing host at a time, and that is NBD client " KVM2);
    assert_contains(run_ok(daemon, "nbdinfo --no-content '%s'", local), "--shared");
    run_refused(daemon, "one writing host at a time", "lunctl attach tank/db");
    check_round_trip(first, 0, BLOCK_BYTES);

    /* It need not say goodbye. All clients of the Unix socket are one host. */
    nbd_close(first);
    await_true(!count_users(daemon, "tank/db"));
    check_round_trip(daemon_connect(daemon, "tank/db"), 0, BLOCK_BYTES);
    check_round_trip(daemon_connect(daemon, "tank/db"), 0, BLOCK_BYTES);
    assert_string_equal(network_access(KVM2, door, "tank/db"), "read");
}

/* The destination opens the disk while the source still writes to it. */
static void live_migration_shares_a_volume_for_a_while(void **state)
{
    struct daemon *daemon = *state;
    const char *door = start_with_hosts(daemon);
    run_ok(daemon, "lunctl volume grant tank/db rack");
    struct nbd_handle *source = network_open(KVM2, door, "tank/db");
    run_ok(daemon, "lunctl volume set tank/db --shared");
    struct nbd_handle *destination = network_open(KVM3, door, "tank/db");
    char last_write[BLOCK_BYTES] = "from the source", found[BLOCK_BYTES];
    assert_nbd_ok(nbd_pwrite(source, last_write, sizeof last_write, 0, 0));
    assert_nbd_ok(nbd_pread(destination, found, sizeof found, 0, 0));
    assert_memory_equal(found, last_write, sizeof found);
    check_round_trip(destination, 0, BLOCK_BYTES);

    assert_contains(run_refused(daemon, KVM2, "lunctl volume set tank/db --shared=no"), KVM3);
    hang_up(source);
    run_ok(daemon, "lunctl volume set tank/db --shared=no");
    check_round_trip(destination, 0, BLOCK_BYTES);
    assert_string_equal(network_access(KVM2, door, "tank/db"), "read");
    nbd_close(destination);
}

static void users_are_listed_and_disconnected_by_id_host_or_address(void **state)
{
    struct daemon *daemon = *state;
    const char *door = start_with_hosts(daemon);
    run_ok(daemon, "lunctl volume set tank/db --shared && lunctl volume grant tank/db kvm1 && "
                   "lunctl volume grant tank/db rack --read-only");
    const char *from[] = { KVM1, KVM2, KVM3, KVM1 };
    struct nbd_handle *clients[ARRAY_COUNT(from) + 1];
    for (size_t i = 0; i < ARRAY_COUNT(clients); i++) {
        clients[i] = i < ARRAY_COUNT(from) ? network_open(from[i], door, "tank/db")
                                           : export_connect(daemon_uri(daemon, "tank/db"), true);
        assert_true(can_read(clients[i]));
    }
    json_t *listed = connections(daemon);
    assert_string_equal(json_text_at(listed, "0.host"), "kvm1");
    assert_string_equal(json_text_at(listed, "0.access"), "read-write");
    assert_string_equal(json_text_at(listed, "1.host"), "rack");
    assert_string_equal(json_text_at(listed, "1.access"), "read-only");
    assert_string_equal(json_text_at(listed, "4.host"), "local");
    run_refused(daemon, KVM2, "lunctl volume disconnect tank/db " STRANGER);

    const char *names[] = { format_text(daemon, "%zu", json_number_at(listed, "0.id")), KVM2,
                            "rack", "kvm1", "local" };
    for (size_t ended = 0; ended < ARRAY_COUNT(names); ended++) {
        run_ok(daemon, "lunctl volume disconnect tank/db %s", names[ended]);
        for (size_t i = 0; i < ARRAY_COUNT(clients); i++)
            assert_int_equal(can_read(clients[i]), i > ended);
    }
    for (size_t i = 0; i < ARRAY_COUNT(clients); i++)
        nbd_close(clients[i]);
}

#define OTHER_USER "setpriv --reuid=4241 --regid=4241 "

static void group_that_may_use_luns_can_do_nothing_else(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, "nbd_group = 4242; control_group = 4243;");
    controllers_start(daemon, NULL);
    /* The build may lie where others cannot go. */
    run_ok(daemon,
           "mkdir bin && cp \"$(command -v lunctl)\" bin && chmod -R 755 bin && chmod 755 .");
    const char *open_lun = "nbdinfo --size 'nbd+unix:///tank/db?socket=nbd.sock'";

    run_refused(daemon, "Permission denied", OTHER_USER "--clear-groups %s", open_lun);
    run_ok(daemon, OTHER_USER "--groups=4242 %s", open_lun);
    run_refused(daemon, "control_group",
                OTHER_USER "--groups=4242 bin/lunctl volume destroy tank/db --yes");
    run_ok(daemon, OTHER_USER "--groups=4243 bin/lunctl volume show tank/db");

    /* Of all that lund has made, both groups together reach the two sockets alone. */
    const char *member = OTHER_USER "--groups=4242,4243";
    assert_contains(run_ok(daemon, "ls"), "seat1.sock");
    assert_string_equal(run_ok(daemon,
                               "%s find . -mindepth 1 -maxdepth 1 ! -name bin ! -name 'd[012]' "
                               "! -name 'lund.*' "
                               "\\( -readable -o -writable \\) | sort",
                               member),
                        "./control.sock\n./nbd.sock\n");

    const char *memory = run_ok(
        daemon, "find /proc/%d/fd -lname '/memfd:lund*' | head -1 | tr -d '\\n'", daemon->pid);
    run_ok(daemon, "head -c1 %s", memory);
    run_refused(daemon, "Permission denied", "%s head -c1 %s", member, memory);
}

static void fall_silent(struct nbd_handle *nbd)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog program = { 1, &drop };
    assert_return_code(
        setsockopt(nbd_aio_get_fd(nbd), SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program),
        errno);
}

static uint64_t unread_bytes(struct nbd_handle *nbd)
{
    int bytes;
    assert_return_code(ioctl(nbd_aio_get_fd(nbd), FIONREAD, &bytes), errno);
    return bytes;
}

/* Asks for more than the sockets hold, and reads none of it. */
static int64_t stall(struct nbd_handle *nbd)
{
    static char data[32 * MIB];
    return nbd_aio_pread(nbd, data, sizeof data, 0, NBD_NULL_COMPLETION, 0);
}

static void end_stall(struct nbd_handle *nbd, int64_t cookie)
{
    int completed;
    while (!(completed = nbd_aio_command_completed(nbd, cookie)))
        assert_nbd_ok(nbd_poll(nbd, -1));
    assert_int_equal(completed, 1);
}

static bool kernel_can_spare_stalled_peer(struct nbd_handle *nbd)
{
    return !getsockopt(nbd_aio_get_fd(nbd), IPPROTO_TCP, TCP_RTO_MAX_MS, &(int){ 0 },
                       &(socklen_t){ sizeof(int) });
}

/* Each kind of client comes once directly, and once through nbdkit. */
static void dead_peers_expire_within_a_minute_and_live_ones_stay(void **state)
{
    struct daemon *daemon = *state;
    const char *door = start_with_hosts(daemon), *plugin = network_free_door(daemon);
    run_ok(daemon, "lunctl volume set tank/db --shared && lunctl volume grant tank/db rack && "
                   "lunctl volume grant tank/db kvm1");
    spawn(daemon, "%s -f -i 127.0.0.1 -p %s -P kit.pid \"$LUND_PLUGIN\" 2>kit.log",
          nbdkit_command(daemon), strchr(plugin, ':') + 1);
    await_true(!access("kit.pid", F_OK));

    enum { IDLE, STALLED, DIES_IDLE, DIES_ASKING, DIES_STALLED, KINDS, WAYS = 2 };
    struct nbd_handle *clients[WAYS][KINDS];
    int64_t cookies[WAYS];
    for (unsigned way = 0; way < WAYS; way++) {
        for (unsigned kind = 0; kind < KINDS; kind++)
            clients[way][kind] =
                network_open(kind < DIES_IDLE ? KVM1 : KVM2, way ? plugin : door, "tank/db");
        assert_nbd_ok(cookies[way] = stall(clients[way][STALLED]));
        assert_nbd_ok(stall(clients[way][DIES_STALLED]));
        await_true(unread_bytes(clients[way][STALLED]) && unread_bytes(clients[way][DIES_STALLED]));
    }
    sleep(5); /* So the stalls outlast what the dead are given. */

    time_t died_at = time(NULL);
    for (unsigned way = 0; way < WAYS; way++) {
        for (unsigned kind = DIES_IDLE; kind < KINDS; kind++)
            fall_silent(clients[way][kind]);
        assert_nbd_ok(stall(clients[way][DIES_ASKING]));
    }
    while (strstr(run_ok(daemon, "lunctl volume show tank/db"), "client " KVM2)) {
        assert_in_range(time(NULL) - died_at, 0, 60);
        sleep(1);
    }
    print_message("They expired after %ld s.\n", time(NULL) - died_at);
    assert_contains(daemon_log(daemon), "it no longer answers");

    for (unsigned way = 0; way < WAYS; way++) {
        assert_true(can_read(clients[way][IDLE]));
        if (kernel_can_spare_stalled_peer(clients[way][STALLED]))
            end_stall(clients[way][STALLED], cookies[way]);
        else
            print_message("Not checked before Linux 6.15: that a stalled client stays.\n");
        for (unsigned kind = 0; kind < KINDS; kind++)
            nbd_close(clients[way][kind]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(host_sees_and_opens_only_what_is_granted),
        daemon_test(what_is_not_granted_looks_like_what_does_not_exist),
        daemon_test(losing_a_grant_ends_just_the_connections_that_need_it),
        daemon_test(second_host_can_only_read_also_after_a_takeover),
        daemon_test(live_migration_shares_a_volume_for_a_while),
        daemon_test(users_are_listed_and_disconnected_by_id_host_or_address),
        daemon_test(group_that_may_use_luns_can_do_nothing_else),
    };
    const struct CMUnitTest long_ones[] = {
        daemon_test(dead_peers_expire_within_a_minute_and_live_ones_stay),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    if (getenv("LUND_TEST_FULL"))
        failed += cmocka_run_group_tests(long_ones, NULL, NULL);
    return failed != 0;
}
