/* Malformed, oversized, stalled and vanished NBD clients cost only their own connection. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"
#include "tests/support/exports.h"
#include "tests/support/wire.h"

static char filler[2 * MIB];

/* Block `i` is to begin with the number i + 1. */
static void send_numbered_writes(int fd, unsigned count)
{
    struct PACKED numbered_write {
        struct nbd_wire_request request;
        uint32_t words[SECTOR_BYTES / 4];
    };
    AUTO_FREE struct numbered_write *writes = NEW_ARRAY(struct numbered_write, count);
    for (unsigned i = 0; i < count; i++)
        writes[i] =
            (struct numbered_write){ wire_request(NBD_CMD_WRITE, i * BLOCK_BYTES, SECTOR_BYTES),
                                     { i + 1 } };
    wire_send(fd, writes, count * sizeof *writes);
}

static bool numbered_write_landed(struct nbd_handle *nbd, unsigned i)
{
    uint32_t words[SECTOR_BYTES / 4];
    assert_nbd_ok(nbd_pread(nbd, words, sizeof words, i * BLOCK_BYTES, 0));
    return words[0] == i + 1;
}

static void assert_verdict(int fd, uint32_t type)
{
    assert_int_equal(wire_await_verdict(fd).type, type);
}

static void bad_option_is_refused_and_the_handshake_goes_on(void **state)
{
    start_array(*state, NULL);
    int fd = wire_greet();
    wire_send_option(fd, 12345, filler, 100 * KIB);
    assert_verdict(fd, NBD_REP_ERR_UNSUP);
    wire_send_option(fd, NBD_OPT_STARTTLS, NULL, 0);
    assert_contains(wire_await_verdict(fd).data, "Use nbdkit");
    wire_send_option(fd, NBD_OPT_GO, filler, 100 * KIB);
    assert_verdict(fd, NBD_REP_ERR_TOO_BIG);
    wire_send_option(fd, NBD_OPT_LIST, "x", 1);
    assert_verdict(fd, NBD_REP_ERR_INVALID);
    wire_send_option(fd, NBD_OPT_STRUCTURED_REPLY, "x", 1);
    assert_verdict(fd, NBD_REP_ERR_INVALID);
    wire_send_option(fd, NBD_OPT_GO, "\xff\xff\xff\xff\0\0", 6);
    assert_verdict(fd, NBD_REP_ERR_INVALID);
    wire_send_named_option(fd, NBD_OPT_GO, "tank/db", "\0\2\0\1", 4);
    assert_verdict(fd, NBD_REP_ERR_INVALID);
    wire_send_named_option(fd, NBD_OPT_LIST_META_CONTEXT, "tank/db", "\xff\xff\xff\xff", 4);
    assert_verdict(fd, NBD_REP_ERR_INVALID);
    wire_send_named_option(fd, NBD_OPT_SET_META_CONTEXT, "tank/db", "\0\0\0\0", 4);
    assert_verdict(fd, NBD_REP_ERR_INVALID);
    wire_send_option(fd, NBD_OPT_GO, "\0\0\0\11tank/db\0x\0\0", 15);
    assert_verdict(fd, NBD_REP_ERR_UNKNOWN);
    wire_send_named_option(fd, NBD_OPT_GO, format_text(*state, "tank/db%4000s", ""), "\0", 2);
    assert_verdict(fd, NBD_REP_ERR_UNKNOWN);

    wire_send_named_option(fd, NBD_OPT_GO, "tank/db", "\0", 2);
    assert_verdict(fd, NBD_REP_ACK);
    wire_send_request(fd, 99, 0, 512);
    assert_int_equal(wire_await_reply(fd), NBD_EINVAL);
    wire_send_request(fd, NBD_CMD_BLOCK_STATUS, 0, 512);
    assert_int_equal(wire_await_reply(fd), NBD_EINVAL);
    wire_send_request(fd, NBD_CMD_FLUSH, 0, 0);
    assert_int_equal(wire_await_reply(fd), 0);
    close(fd);
}

static void broken_framing_ends_only_that_connection(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    struct nbd_handle *bystander = daemon_connect(daemon, "tank/db");

    int fd = wire_connect();
    wire_send(fd, "GET / HTTP/1.0\r\n\r\n", 18);
    wire_await_hangup(fd);
    daemon_await_log(daemon, "It does not speak NBD");

    wire_send(fd = wire_greet(), filler, sizeof(struct nbd_wire_option));
    assert_int_equal(wire_await_hangup(fd), 0);
    daemon_await_log(daemon, "An option had the wrong magic number");

    wire_send(fd = wire_greet(), "IHAVEOPT\0\0\0\7\xff\xff\xff\xff", 16);
    assert_int_equal(wire_await_hangup(fd), 0);
    daemon_await_log(daemon, "It sent an option of 4294967295 bytes");

    wire_send_option(fd = wire_greet(), NBD_OPT_EXPORT_NAME, "a\nb", 3);
    assert_int_equal(wire_await_hangup(fd), 0);
    daemon_await_log(daemon, "There is no export named \"a\\x0ab\". The exports are tank/db.");

    wire_send(fd = wire_open("tank/db"), filler, sizeof(struct nbd_wire_request));
    assert_int_equal(wire_await_hangup(fd), 0);
    daemon_await_log(daemon, "a request had the wrong magic number");

    wire_send_request(fd = wire_open("tank/db"), NBD_CMD_WRITE, 0, UINT32_MAX);
    assert_int_equal(wire_await_hangup(fd), 0);
    daemon_await_log(daemon, "it wrote 4294967295 bytes at once");

    check_round_trip(bystander, 0, MIB);
    assert_int_equal(count_users(daemon, "tank/db"), 1);
}

static void request_may_arrive_a_byte_at_a_time(void **state)
{
    start_array(*state, NULL);
    struct PACKED {
        struct nbd_wire_request request;
        char data[SECTOR_BYTES];
    } write = { wire_request(NBD_CMD_WRITE, 512, SECTOR_BYTES), "slowly" };
    int fd = wire_open("tank/db");
    for (size_t i = 0; i < sizeof write; i++) {
        wire_send(fd, (char *)&write + i, 1);
        usleep(100);
    }
    assert_int_equal(wire_await_reply(fd), 0);

    char read[SECTOR_BYTES];
    assert_nbd_ok(nbd_pread(daemon_connect(*state, "tank/db"), read, sizeof read, 512, 0));
    assert_memory_equal(read, write.data, sizeof read);
    close(fd);
}

static void requests_before_a_goodbye_are_carried_out(void **state)
{
    enum { WRITES = 200, READS = 40 };
    struct daemon *daemon = *state;
    start_array(daemon, NULL);

    /* This client has stopped sending, and takes its replies only later. */
    int fd = wire_open("tank/db");
    wire_offer_reads(fd, READS, MIB);
    wire_send_request(fd, NBD_CMD_DISC, 0, 0);
    shutdown(fd, SHUT_WR);
    wire_await_readable(fd);
    assert_int_equal(wire_await_hangup(fd), READS * (sizeof(struct nbd_wire_simple_reply) + MIB));

    /* This one does not wait for them at all. */
    run_ok(daemon, "lunctl volume set tank/db --max-iops 1000");
    send_numbered_writes(fd = wire_open("tank/db"), WRITES);
    wire_await_readable(fd);
    wire_send_request(fd, NBD_CMD_DISC, 0, 0);
    close(fd);
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    for (unsigned i = 0; i < WRITES; i++)
        await_true(numbered_write_landed(nbd, i));
}

/* At one a second, the queue would take longer than the test waits. The longer one is more than
 * lund takes in, so that it is not reading when the client goes. */
static void throttled_writes_of_a_vanished_client_never_land(void **state)
{
    static const unsigned queues[] = { 100, 250 };
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "lunctl volume set tank/db --max-iops 1");
    for (size_t i = 0; i < ARRAY_COUNT(queues); i++) {
        int fd = wire_open("tank/db");
        send_numbered_writes(fd, queues[i]);
        assert_int_equal(wire_await_reply(fd), 0);
        close(fd);
        await_true(count_users(daemon, "tank/db") == 0);
    }

    run_ok(daemon, "lunctl volume set tank/db --max-iops 0");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    assert_true(numbered_write_landed(nbd, 0));
    assert_false(numbered_write_landed(nbd, 99));
    assert_false(numbered_write_landed(nbd, 249));
}

/* Takes all the pool's space for another volume, and leaves a write to tank/db waiting for some. */
static int block_on_a_full_pool(struct daemon *daemon)
{
    run_ok(daemon, "lunctl volume create tank/hog --size 4G --when-full error");
    struct nbd_handle *hog = daemon_connect(daemon, "tank/hog");
    uint64_t offset = 0;
    for (uint64_t bytes = GIB; bytes >= BLOCK_BYTES; bytes /= 2) {
        while (!nbd_zero(hog, bytes, offset, LIBNBD_CMD_FLAG_NO_HOLE))
            offset += bytes;
        assert_int_equal(nbd_get_errno(), ENOSPC);
    }

    /* Replies overtake the write, so once this read is answered the write has been taken in. */
    int fd = wire_open("tank/db");
    wire_send_request(fd, NBD_CMD_WRITE, 0, MIB);
    wire_send(fd, memset(filler, 1, MIB), MIB);
    wire_send_request(fd, NBD_CMD_READ, 2 * MIB, SECTOR_BYTES);
    assert_int_equal(wire_await_reply(fd), 0);
    wire_receive(fd, filler, SECTOR_BYTES);
    return fd;
}

static void write_that_waits_for_space_ends_with_its_client(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    int fd = block_on_a_full_pool(daemon);
    /* More than lund takes in, and then only the half of a close that TCP shows. */
    for (unsigned i = 0; i < 130; i++) {
        struct nbd_wire_request zero = wire_request(NBD_CMD_WRITE_ZEROES, 4 * MIB, MIB);
        zero.flags = htobe16(NBD_CMD_FLAG_NO_HOLE);
        wire_send(fd, &zero, sizeof zero);
    }
    shutdown(fd, SHUT_WR);
    assert_int_equal(wire_await_hangup(fd), 0);
    assert_nbd_ok(nbd_trim(daemon_connect(daemon, "tank/hog"), GIB, 0, 0));
    run_ok(daemon, "qemu-io -f raw -c 'read -P 0 0 1M' '%s'", daemon_uri(daemon, "tank/db"));
}

/* A client sends an unanswered request again, but takes any error as final. */
static void stopping_lund_answers_no_waiting_request_with_an_error(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "lunctl volume create tank/slow --size 1M --max-iops 1");
    int waiting = block_on_a_full_pool(daemon), in_handshake = wire_greet();
    int throttled = wire_open("tank/slow"), stalled = wire_open("tank/db");
    wire_offer_reads(throttled, 200, SECTOR_BYTES);
    wire_offer_reads(stalled, 200, MIB);
    wire_await_readable(throttled);
    wire_await_readable(stalled);

    daemon_stop(daemon);
    assert_int_equal(wire_await_hangup(waiting), 0);
    assert_int_equal(wire_await_hangup(in_handshake), 0);
    while (recv(throttled, filler, 1, MSG_PEEK) > 0) {
        assert_int_equal(wire_await_reply(throttled), 0);
        wire_receive(throttled, filler, SECTOR_BYTES);
    }
    close(throttled);
    close(stalled);
}

/* So many leave the volume nothing to borrow, and the others go on with their own small piece. */
static void stalled_clients_starve_nobody(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, LEAST_MEMORY);
    int fds[60];
    for (unsigned i = 0; i < ARRAY_COUNT(fds); i++)
        fds[i] = wire_open_stalled("tank/db", i % STALL_KINDS);

    for (int structured = 0; structured < 2; structured++) {
        struct nbd_handle *nbd = export_connect(daemon_uri(daemon, "tank/db"), structured);
        check_round_trip(nbd, 512, 2 * MIB);
        nbd_close(nbd);
    }
    for (unsigned i = 0; i < ARRAY_COUNT(fds); i++)
        close(fds[i]);
    await_true(count_users(daemon, "tank/db") == 0);
}

static void client_past_the_connection_limit_is_told_so(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, "max_connections = 2;\n");
    const char *uri = daemon_uri(daemon, "tank/db");
    struct nbd_handle *first = daemon_connect(daemon, "tank/db");
    struct nbd_handle *second = daemon_connect(daemon, "tank/db");
    run_refused(daemon, "max_connections", "qemu-img info '%s'", uri);
    check_round_trip(first, 0, 4096);

    daemon_disconnect(daemon, second);
    await_true(run(daemon, "qemu-img info '%s'", uri).status == 0);
}

struct script {
    uint64_t random;
    size_t length;
    uint8_t bytes[128 * KIB];
};

static void script_add(struct script *script, const void *data, size_t bytes)
{
    bytes = MIN(bytes, sizeof script->bytes - script->length);
    memcpy(script->bytes + script->length, data, bytes);
    script->length += bytes;
}

static void script_add_option(struct script *script, uint32_t code, const char *data, size_t bytes)
{
    struct nbd_wire_option header = { htobe64(NBD_OPTION_MAGIC), htobe32(code), htobe32(bytes) };
    script_add(script, &header, sizeof header);
    script_add(script, data, bytes);
}

/* Mostly a small number of sectors, and sometimes a number at an edge. */
static uint64_t awkward_number(uint64_t *random)
{
    static const uint64_t edges[] = { 0, MIB, 3 * MIB, EXPORT_BYTES, UINT64_C(1) << 32 };
    if (random_below(random, 6))
        return random_below(random, 40) * SECTOR_BYTES;
    return edges[random_below(random, ARRAY_COUNT(edges))] - random_below(random, 3) * 256;
}

/* A plausible conversation, with a few bytes spoilt. */
static void write_script(struct script *script)
{
    static const char name[] = "\0\0\0\7tank/db\0\0";
    static const char context[] = "\0\0\0\7tank/db\0\0\0\1\0\0\0\17base:allocation";
    uint64_t *random = &script->random;
    script->length = 0;
    script_add(script, "\0\0\0\3", 4);
    if (random_below(random, 2))
        script_add_option(script, NBD_OPT_STRUCTURED_REPLY, "", 0);
    script_add_option(script, random_below(random, 12), name, sizeof name - 1);
    script_add_option(script, NBD_OPT_SET_META_CONTEXT, context, sizeof context - 1);
    script_add_option(script, NBD_OPT_GO, name, sizeof name - 1);
    size_t handshake_bytes = script->length;

    for (uint64_t left = random_below(random, 60); left; left--) {
        uint16_t type = random_below(random, 9);
        if (type == NBD_CMD_DISC && left > 1)
            type = NBD_CMD_READ;
        uint64_t offset = awkward_number(random);
        uint32_t length = type == NBD_CMD_FLUSH ? 0 : awkward_number(random);
        struct nbd_wire_request request = wire_request(type, offset, length);
        request.flags = htobe16(random_below(random, 4) ? 0 : 1 << random_below(random, 6));
        script_add(script, &request, sizeof request);
        if (type == NBD_CMD_WRITE)
            script_add(script, filler, length);
    }
    for (uint64_t left = random_below(random, 3); left; left--) {
        size_t range = random_below(random, 3) ? script->length : handshake_bytes;
        script->bytes[random_below(random, range)] = random_next(random);
    }
}

static void random_conversations_harm_no_other_volume_or_client(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, LEAST_MEMORY);
    run_ok(daemon, "lunctl volume create tank/other --size 1M");
    const char *other = daemon_uri(daemon, "tank/other");
    run_ok(daemon, "qemu-io -f raw -c 'write -P 7 0 1M' '%s'", other);
    struct nbd_handle *bystander = daemon_connect(daemon, "tank/db");

    AUTO_FREE struct script *script = NEW(struct script);
    unsigned seeds = getenv("LUND_TEST_FULL") ? 20000 : 500;
    for (unsigned seed = 0; seed < seeds; seed++) {
        script->random = seed;
        write_script(script);
        int fd = wire_connect();
        wire_offer(fd, script->bytes, script->length);
        /* Leave in the middle of the replies, or wait to be sent away. */
        for (uint64_t left = random_below(&script->random, 12); left; left--)
            if (poll(&(struct pollfd){ fd, POLLIN }, 1, 2) == 1)
                recv(fd, filler, sizeof filler, 0);
        if (seed % 2) {
            close(fd);
        } else {
            shutdown(fd, SHUT_WR);
            wire_await_hangup(fd);
        }
    }

    await_true(count_users(daemon, "tank/db") == 1);
    check_round_trip(bystander, 0, MIB);
    run_ok(daemon, "qemu-io -f raw -c 'read -P 7 0 1M' '%s'", other);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(bad_option_is_refused_and_the_handshake_goes_on),
        daemon_test(broken_framing_ends_only_that_connection),
        daemon_test(request_may_arrive_a_byte_at_a_time),
        daemon_test(requests_before_a_goodbye_are_carried_out),
        daemon_test(throttled_writes_of_a_vanished_client_never_land),
        daemon_test(write_that_waits_for_space_ends_with_its_client),
        daemon_test(stopping_lund_answers_no_waiting_request_with_an_error),
        daemon_test(stalled_clients_starve_nobody),
        daemon_test(client_past_the_connection_limit_is_told_so),
        daemon_test(random_conversations_harm_no_other_volume_or_client),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
