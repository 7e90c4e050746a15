#include "tests/support/wire.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/alloc.h"

enum { PATIENCE_SECONDS = 120, GREETING_BYTES = 18 };

int wire_connect(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
    assert_return_code(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience), errno);
    assert_return_code(setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience), errno);
    struct sockaddr_un address = { AF_UNIX, "nbd.sock" };
    assert_return_code(connect(fd, (struct sockaddr *)&address, sizeof address), errno);
    return fd;
}

int wire_greet(void)
{
    int fd = wire_connect();
    char greeting[GREETING_BYTES];
    wire_receive(fd, greeting, sizeof greeting);
    assert_memory_equal(greeting, "NBDMAGICIHAVEOPT\0\3", sizeof greeting);
    wire_send(fd, "\0\0\0\3", 4);
    return fd;
}

int wire_open(const char *volume)
{
    int fd = wire_greet();
    wire_send_named_option(fd, NBD_OPT_GO, volume, "\0", 2);
    assert_int_equal(wire_await_verdict(fd).type, NBD_REP_ACK);
    return fd;
}

void wire_send(int fd, const void *data, size_t bytes)
{
    if (bytes)
        assert_int_equal(send(fd, data, bytes, MSG_NOSIGNAL), bytes);
}

void wire_offer(int fd, const void *data, size_t bytes)
{
    send(fd, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void wire_await_readable(int fd)
{
    assert_int_equal(recv(fd, &(char){ 0 }, 1, MSG_PEEK), 1);
}

void wire_receive(int fd, void *data, size_t bytes)
{
    if (bytes)
        assert_int_equal(recv(fd, data, bytes, MSG_WAITALL), bytes);
}

size_t wire_await_hangup(int fd)
{
    static char ignored[64 * KIB];
    size_t total = 0;
    ssize_t got;
    while ((got = recv(fd, ignored, sizeof ignored, 0)) > 0)
        total += got;
    if (got && errno != ECONNRESET)
        fail_msg("lund did not hang up: %m");
    close(fd);
    return total;
}

static void send_option_header(int fd, uint32_t option, uint32_t bytes)
{
    struct nbd_wire_option header = { htobe64(NBD_OPTION_MAGIC), htobe32(option), htobe32(bytes) };
    wire_send(fd, &header, sizeof header);
}

void wire_send_option(int fd, uint32_t option, const void *data, uint32_t bytes)
{
    send_option_header(fd, option, bytes);
    wire_send(fd, data, bytes);
}

void wire_send_named_option(int fd, uint32_t option, const char *name, const void *tail,
                            uint32_t tail_bytes)
{
    send_option_header(fd, option, 4 + strlen(name) + tail_bytes);
    wire_send(fd, &(uint32_t){ htobe32(strlen(name)) }, 4);
    wire_send(fd, name, strlen(name));
    wire_send(fd, tail, tail_bytes);
}

struct wire_option_reply wire_await_verdict(int fd)
{
    for (;;) {
        struct PACKED {
            uint64_t magic;
            uint32_t option, type, length;
        } header = {};
        wire_receive(fd, &header, sizeof header);
        assert_int_equal(be64toh(header.magic), NBD_OPTION_REPLY_MAGIC);
        assert_in_range(be32toh(header.length), 0, NBD_STRING_MAX_BYTES);
        struct wire_option_reply reply = { .type = be32toh(header.type) };
        wire_receive(fd, reply.data, be32toh(header.length));
        if (reply.type == NBD_REP_ACK || reply.type >= NBD_REP_ERR_UNSUP)
            return reply;
    }
}

struct nbd_wire_request wire_request(uint16_t type, uint64_t offset, uint32_t length)
{
    return (struct nbd_wire_request){ .magic = htobe32(NBD_REQUEST_MAGIC),
                                      .type = htobe16(type),
                                      .offset = htobe64(offset),
                                      .length = htobe32(length) };
}

void wire_send_request(int fd, uint16_t type, uint64_t offset, uint32_t length)
{
    struct nbd_wire_request request = wire_request(type, offset, length);
    wire_send(fd, &request, sizeof request);
}

uint32_t wire_await_reply(int fd)
{
    struct nbd_wire_simple_reply reply = {};
    wire_receive(fd, &reply, sizeof reply);
    assert_int_equal(be32toh(reply.magic), NBD_SIMPLE_REPLY_MAGIC);
    return be32toh(reply.error);
}

void wire_offer_reads(int fd, unsigned count, uint32_t bytes)
{
    AUTO_FREE struct nbd_wire_request *requests = NEW_ARRAY(struct nbd_wire_request, count);
    for (unsigned i = 0; i < count; i++)
        requests[i] = wire_request(NBD_CMD_READ, 0, bytes);
    wire_offer(fd, requests, count * sizeof *requests);
}

int wire_open_stalled(const char *volume, enum stall stall)
{
    static const char payload[100 * KIB];
    if (stall == STALL_IN_HANDSHAKE)
        return wire_greet();

    int fd = wire_open(volume);
    if (stall == STALL_IN_WRITE) {
        wire_send_request(fd, NBD_CMD_WRITE, 0, 32 * MIB);
        wire_offer(fd, payload, sizeof payload);
    } else {
        wire_offer_reads(fd, 1536, 2 * MIB);
        wire_await_readable(fd);
    }
    return fd;
}
