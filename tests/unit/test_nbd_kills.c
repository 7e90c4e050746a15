/* A client that checks every byte, against an NBD server that is killed again and again. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/alloc.h"
#include "common/relay.h"
#include "tests/support/wire.h"
#include "tests/unit/nbd_stand.h"

enum { MAX_BATCH = 160, SILENCE_MS = 60 * 1000 };

#define REGION_BYTES (STAND_BYTES / STAND_CONNECTIONS)

struct asked {
    uint16_t type;
    uint64_t offset;
    uint32_t length, received, error;
    unsigned contexts; /* A bit for the id of each that has been answered. */
    bool answered;
};

/* Each has a region of the volume to itself, and no two requests of a batch overlap. */
struct client {
    struct stand *stand;
    int fd;
    bool structured, ended;
    uint64_t random, region;
    uint32_t serial, serials[STAND_BYTES / SECTOR_BYTES];

    struct asked batch[MAX_BATCH];
    uint64_t first_cookie;
    unsigned count, unanswered;

    size_t out_bytes, sent, in_bytes, parsed;
    char out[REGION_BYTES + MIB], in[REGION_BYTES + MIB];
};

static unsigned scaled(unsigned count)
{
    return getenv("LUND_TEST_FULL") ? 5 * count : count;
}

static void put(struct client *client, const void *data, size_t bytes)
{
    memcpy(client->out + client->out_bytes, data, bytes);
    client->out_bytes += bytes;
}

/* Moves a random amount each way, for each client that is ready. */
static void pump(struct client *clients)
{
    struct pollfd polls[STAND_CONNECTIONS];
    for (unsigned i = 0; i < STAND_CONNECTIONS; i++)
        polls[i] =
            (struct pollfd){ clients[i].ended ? -1 : clients[i].fd,
                             POLLIN | (clients[i].sent < clients[i].out_bytes ? POLLOUT : 0) };
    assert_true(poll(polls, STAND_CONNECTIONS, SILENCE_MS) > 0);

    for (struct client *client = clients; client < clients + STAND_CONNECTIONS; client++) {
        size_t most = 1 + random_below(&client->random, 2 << random_below(&client->random, 19));
        ssize_t sent =
            send(client->fd, client->out + client->sent,
                 MIN(most, client->out_bytes - client->sent), MSG_DONTWAIT | MSG_NOSIGNAL);
        client->sent += MAX(sent, 0);
        ssize_t received = recv(client->fd, client->in + client->in_bytes,
                                MIN(most, sizeof client->in - client->in_bytes), MSG_DONTWAIT);
        client->in_bytes += MAX(received, 0);
        if (sent > 0 || received > 0)
            client->stand->fruitless_lives = 0;
        client->ended |= !received || (received < 0 && errno != EAGAIN);
    }
}

static void put_option(struct client *client, uint32_t code, const void *data, uint32_t bytes)
{
    struct nbd_wire_option header = { htobe64(NBD_OPTION_MAGIC), htobe32(code), htobe32(bytes) };
    put(client, &header, sizeof header);
    put(client, data, bytes);
}

#define PUT_OPTION(client, code, text) put_option(client, code, text, sizeof(text) - 1)

static void put_handshake(struct client *client)
{
    static const char too_long[20000];
    struct sockaddr_storage own = {};
    getsockname(client->fd, (struct sockaddr *)&own, &(socklen_t){ sizeof own });
    if (own.ss_family == AF_UNIX) {
        put(client, &(uint32_t){ htobe32(RELAY_MAGIC) }, sizeof(uint32_t));
        put(client, &(struct relay_note){ .client.v4 = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } } },
            sizeof(struct relay_note));
    }
    put(client, &(uint32_t){ htobe32(NBD_FLAG_FIXED_NEWSTYLE) }, sizeof(uint32_t));
    PUT_OPTION(client, NBD_OPT_LIST, "");
    put_option(client, NBD_OPT_INFO, too_long, sizeof too_long);
    PUT_OPTION(client, NBD_OPT_INFO, "\0\0\0\4none\0\0");
    PUT_OPTION(client, NBD_OPT_STARTTLS, "");
    PUT_OPTION(client, NBD_OPT_LIST, "");
    if (client->structured) {
        PUT_OPTION(client, NBD_OPT_STRUCTURED_REPLY, "");
        PUT_OPTION(client, NBD_OPT_SET_META_CONTEXT,
                   "\0\0\0\7" STAND_EXPORT "\0\0\0\2\0\0\0\17" NBD_ALLOCATION_CONTEXT
                   "\0\0\0\16" NBD_CHANGED_CONTEXT "a");
    }
    PUT_OPTION(client, NBD_OPT_GO, "\0\0\0\7" STAND_EXPORT "\0\1\0\1");
}

static bool has_shaken_hands(const struct client *client)
{
    struct nbd_wire_option go = { htobe64(NBD_OPTION_REPLY_MAGIC), htobe32(NBD_OPT_GO),
                                  htobe32(NBD_REP_ACK) };
    size_t bytes = sizeof go + sizeof(uint32_t);
    return client->in_bytes >= bytes &&
           !memcmp(client->in + client->in_bytes - bytes, &go, sizeof go);
}

/* The server's words stay in `in`. */
static struct client *connect_clients(struct stand_options options, bool structured)
{
    struct stand *stand = stand_start(options);
    struct client *clients = NEW_ARRAY(struct client, STAND_CONNECTIONS);
    for (unsigned i = 0; i < STAND_CONNECTIONS; i++) {
        clients[i].stand = stand;
        clients[i].fd = stand->clients[i];
        clients[i].structured = structured ^ i;
        clients[i].random = options.seed + i;
        clients[i].region = i * REGION_BYTES;
        put_handshake(&clients[i]);
    }
    for (unsigned i = 0; i < STAND_CONNECTIONS; i++) {
        while (!has_shaken_hands(&clients[i])) {
            assert_false(clients[i].ended);
            pump(clients);
        }
    }
    return clients;
}

static void permit(struct client *client, const struct asked *asked, uint32_t serial)
{
    for (uint64_t done = 0; done < asked->length; done += SECTOR_BYTES)
        client->stand->permitted[(asked->offset + done) / SECTOR_BYTES] = serial;
}

static void put_change(struct client *client, const struct asked *asked)
{
    uint32_t serial = asked->type == NBD_CMD_WRITE ? ++client->serial : 0;
    permit(client, asked, asked->error ? STAND_FORBIDDEN : serial);
    for (uint64_t done = 0; done < asked->length; done += sizeof(uint64_t)) {
        uint64_t sector = (asked->offset + done) / SECTOR_BYTES;
        if (!asked->error)
            client->serials[sector] = serial;
        if (serial)
            put(client, &(uint64_t){ stand_word(sector, serial) }, sizeof(uint64_t));
    }
}

static void put_request(struct client *client, uint64_t offset, uint32_t length)
{
    static const uint16_t types[] = { NBD_CMD_WRITE, NBD_CMD_WRITE, NBD_CMD_WRITE,
                                      NBD_CMD_READ,  NBD_CMD_READ,  NBD_CMD_READ,
                                      NBD_CMD_TRIM,  NBD_CMD_CACHE, NBD_CMD_BLOCK_STATUS };
    struct asked *asked = &client->batch[client->count];
    *asked =
        (struct asked){ types[random_below(&client->random, ARRAY_COUNT(types))], offset, length };
    if (asked->type == NBD_CMD_BLOCK_STATUS && !client->structured)
        asked->type = NBD_CMD_READ;
    if (asked->type == NBD_CMD_READ && offset + length > STAND_BAD_OFFSET)
        asked->error = NBD_EIO;

    struct nbd_wire_request request = wire_request(asked->type, offset, length);
    request.cookie = client->first_cookie + client->count++;
    if (!random_below(&client->random, 1000)) {
        request.flags = htobe16(1 << 15);
        asked->error = NBD_EINVAL;
    }
    put(client, &request, sizeof request);
    if (asked->type == NBD_CMD_WRITE || asked->type == NBD_CMD_TRIM)
        put_change(client, asked);
}

/* It ends where the region does, so that batches overlap and meet the bad sector. */
static void put_batch(struct client *client, uint64_t most_bytes, uint64_t most_count)
{
    client->first_cookie += client->count;
    client->count = client->out_bytes = client->sent = client->in_bytes = client->parsed = 0;
    uint64_t left = REGION_BYTES;
    most_count = MIN(most_count, 4 * MIB / most_bytes);
    for (uint64_t count = 1 + random_below(&client->random, most_count); count; count--) {
        uint64_t length =
            (1 + random_below(&client->random, most_bytes / SECTOR_BYTES)) * SECTOR_BYTES;
        left -= length;
        put_request(client, client->region + left, length);
    }
    client->unanswered = client->count;
}

static struct asked *find_asked(struct client *client, uint64_t cookie)
{
    assert_in_range(cookie, client->first_cookie, client->first_cookie + client->count - 1);
    struct asked *asked = &client->batch[cookie - client->first_cookie];
    assert_false(asked->answered);
    return asked;
}

static void check_data(struct client *client, struct asked *asked, uint64_t offset,
                       const char *data, size_t bytes)
{
    assert_true(offset >= asked->offset && offset + bytes <= asked->offset + asked->length);
    for (size_t done = 0; done < bytes; done += SECTOR_BYTES) {
        uint64_t sector = (offset + done) / SECTOR_BYTES;
        uint64_t word = stand_word(sector, client->serials[sector]);
        assert_memory_equal(data + done, &word, sizeof word);
        assert_false(memcmp(data + done, data + done + sizeof word, SECTOR_BYTES - sizeof word));
    }
    asked->received += bytes;
}

static void conclude(struct client *client, struct asked *asked, uint32_t error)
{
    assert_int_equal(error, asked->error);
    if (asked->type == NBD_CMD_READ && !error)
        assert_int_equal(asked->received, asked->length);
    if (asked->type == NBD_CMD_BLOCK_STATUS && !error)
        assert_int_equal(asked->contexts,
                         1 << NBD_ALLOCATION_CONTEXT_ID | 1 << NBD_FIRST_BASE_CONTEXT_ID);
    permit(client, asked, STAND_FORBIDDEN);
    asked->answered = true;
    client->unanswered--;
}

/* These two return the length of the reply, or 0 if it is not whole yet. */

static size_t parse_simple_reply(struct client *client, const char *bytes, size_t length)
{
    const struct nbd_wire_simple_reply *reply = (const void *)bytes;
    struct asked *asked = find_asked(client, reply->cookie);
    size_t data_bytes = asked->type == NBD_CMD_READ && !reply->error ? asked->length : 0;
    if (length < sizeof *reply + data_bytes)
        return 0;
    check_data(client, asked, asked->offset, bytes + sizeof *reply, data_bytes);
    conclude(client, asked, be32toh(reply->error));
    return sizeof *reply + data_bytes;
}

static size_t parse_chunk(struct client *client, const char *bytes, size_t length)
{
    const struct nbd_wire_chunk *chunk = (const void *)bytes;
    const size_t header_bytes = offsetof(struct nbd_wire_chunk, body);
    assert_int_equal(be32toh(chunk->magic), NBD_CHUNK_MAGIC);
    if (length < header_bytes || length < header_bytes + be32toh(chunk->length))
        return 0;

    struct asked *asked = find_asked(client, chunk->cookie);
    uint32_t error = 0;
    if (be16toh(chunk->type) == NBD_CHUNK_OFFSET_DATA) {
        check_data(client, asked, be64toh(chunk->body.offset), bytes + sizeof *chunk,
                   be32toh(chunk->length) - sizeof chunk->body.offset);
    } else if (be16toh(chunk->type) == NBD_CHUNK_BLOCK_STATUS) {
        uint32_t id = be32toh(chunk->body.context_id);
        assert_in_range(id, NBD_ALLOCATION_CONTEXT_ID, NBD_FIRST_BASE_CONTEXT_ID);
        assert_false(asked->contexts & 1 << id);
        asked->contexts |= 1 << id;
        uint32_t extent[] = { htobe32(id), htobe32(asked->length),
                              htobe32(id == NBD_FIRST_BASE_CONTEXT_ID) };
        assert_memory_equal(bytes + header_bytes, extent, sizeof extent);
    } else {
        assert_int_equal(be16toh(chunk->type), NBD_CHUNK_ERROR);
        error = be32toh(chunk->body.error.code);
    }
    if (chunk->flags)
        conclude(client, asked, error);
    return header_bytes + be32toh(chunk->length);
}

static void parse_replies(struct client *client)
{
    for (size_t length, taken = 1; taken && (length = client->in_bytes - client->parsed) >=
                                                sizeof(struct nbd_wire_simple_reply);
         client->parsed += taken) {
        const struct nbd_wire_simple_reply *reply = (const void *)(client->in + client->parsed);
        taken = be32toh(reply->magic) == NBD_SIMPLE_REPLY_MAGIC
                    ? parse_simple_reply(client, (const char *)reply, length)
                    : parse_chunk(client, (const char *)reply, length);
    }
    assert_true(client->unanswered || client->parsed == client->in_bytes);
}

/* The last requests have NBD_CMD_DISC right behind them, and are answered all the same. */
static void say_goodbye(struct client *clients)
{
    struct nbd_wire_request goodbye = wire_request(NBD_CMD_DISC, 0, 0);
    for (unsigned i = 0; i < STAND_CONNECTIONS; i++) {
        if (!clients[i].unanswered)
            put_batch(&clients[i], 4 * KIB, 4);
        put(&clients[i], &goodbye, sizeof goodbye);
    }
    for (unsigned i = 0; i < STAND_CONNECTIONS; i++) {
        while (!clients[i].ended)
            pump(clients);
        parse_replies(&clients[i]);
        assert_int_equal(clients[i].unanswered, 0);
    }
    stand_finish(clients->stand);
    free(clients);
}

static void handshakes_say_the_same_through_kills(void **state)
{
    struct stand_options options = { .export_bytes = 64 * MIB, .immortal = true };
    struct client *clients = connect_clients(options, false);
    AUTO_FREE struct client *undisturbed = NEW_ARRAY(struct client, STAND_CONNECTIONS);
    for (unsigned i = 0; i < STAND_CONNECTIONS; i++) {
        undisturbed[i].in_bytes = clients[i].in_bytes;
        memcpy(undisturbed[i].in, clients[i].in, clients[i].in_bytes);
    }
    for (unsigned i = 0; i < STAND_LISTED_EXPORTS; i++) {
        AUTO_FREE char *name = alloc_printf("tank/%060u", i);
        assert_non_null(memmem(clients->in, clients->in_bytes, name, strlen(name)));
    }
    say_goodbye(clients);

    options.immortal = false;
    for (unsigned kills = 0; kills < scaled(500);) {
        options.seed++;
        options.tcp = !options.tcp;
        clients = connect_clients(options, false);
        kills += clients->stand->kills;
        for (unsigned i = 0; i < STAND_CONNECTIONS; i++) {
            assert_int_equal(clients[i].in_bytes, undisturbed[i].in_bytes);
            assert_memory_equal(clients[i].in, undisturbed[i].in, clients[i].in_bytes);
        }
        say_goodbye(clients);
    }
}

static void check_transmission(size_t export_bytes, uint64_t most_request_bytes)
{
    for (unsigned round = 0; round < 4; round++) {
        struct stand_options options = { export_bytes, .tcp = round / 2, .seed = round };
        struct client *clients = connect_clients(options, round % 2);
        const struct stand *stand = clients->stand;
        unsigned batches = 0;
        while (stand->kills < scaled(150) || !stand->handovers || batches < 8) {
            for (struct client *client = clients; client < clients + STAND_CONNECTIONS; client++) {
                assert_false(client->ended);
                if (client->count)
                    parse_replies(client);
                if (!client->unanswered)
                    put_batch(client, batches++ % 3 ? most_request_bytes : 4 * KIB,
                              random_below(&client->random, 4) ? 12 : MAX_BATCH);
            }
            pump(clients);
        }
        say_goodbye(clients);
    }
}

static void small_requests_are_answered_once_through_kills(void **state)
{
    check_transmission(256 * MIB, SECTOR_BYTES);
}

static void long_requests_are_answered_once_through_kills(void **state)
{
    check_transmission(256 * MIB, 2 * MIB);
}

static void requests_that_compete_for_memory_are_answered_once_through_kills(void **state)
{
    check_transmission(3 * MIB, 512 * KIB);
}

static void requests_that_can_borrow_nothing_are_answered_once_through_kills(void **state)
{
    check_transmission(16 * KIB, 64 * KIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(handshakes_say_the_same_through_kills),
        cmocka_unit_test(small_requests_are_answered_once_through_kills),
        cmocka_unit_test(long_requests_are_answered_once_through_kills),
        cmocka_unit_test(requests_that_compete_for_memory_are_answered_once_through_kills),
        cmocka_unit_test(requests_that_can_borrow_nothing_are_answered_once_through_kills),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
