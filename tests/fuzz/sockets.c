/* What clients send, to the sockets of a real controller. It must hang up once they have. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/operations.h"
#include "common/relay.h"
#include "export/nbd/protocol.h"
#include "tests/fuzz/controller.h"
#include "tests/fuzz/fuzz.h"

static const struct paths *paths;

static void start(const struct fuzz_target *target)
{
    paths = controller_start();
}

struct message {
    char bytes[32 * KIB];
    size_t length;
};

static void put(struct message *message, const void *data, size_t length)
{
    assert(length <= sizeof message->bytes - message->length);
    memcpy(message->bytes + message->length, data, length);
    message->length += length;
}

static void put_word(struct message *message, uint32_t word)
{
    put(message, &(uint32_t){ htobe32(word) }, sizeof word);
}

static void put_string(struct message *message, const char *text)
{
    put_word(message, strlen(text));
    put(message, text, strlen(text));
}

static void put_option(struct message *message, uint32_t code, const void *data, size_t length)
{
    struct nbd_wire_option head = { htobe64(NBD_OPTION_MAGIC), htobe32(code), htobe32(length) };
    put(message, &head, sizeof head);
    put(message, data, length);
}

static void put_go(struct message *message, uint32_t code, const char *export)
{
    struct message body = {};
    put_string(&body, export);
    put(&body, (uint16_t[]){ htobe16(2), htobe16(NBD_INFO_NAME), htobe16(NBD_INFO_BLOCK_SIZE) }, 6);
    put_option(message, code, body.bytes, body.length);
}

static void put_contexts(struct message *message, uint32_t code, const char *export,
                         const char *first, const char *second)
{
    struct message body = {};
    put_string(&body, export);
    put_word(&body, 2);
    put_string(&body, first);
    put_string(&body, second);
    put_option(message, code, body.bytes, body.length);
}

static void put_request(struct message *message, uint16_t type, uint16_t flags, uint64_t offset,
                        uint32_t length)
{
    struct nbd_wire_request request = { htobe32(NBD_REQUEST_MAGIC),
                                        htobe16(flags),
                                        htobe16(type),
                                        message->length,
                                        htobe64(offset),
                                        htobe32(length) };
    put(message, &request, sizeof request);
    for (uint32_t i = 0; type == NBD_CMD_WRITE && i < length; i++)
        put(message, "w", 1);
}

enum { ON_SNAPSHOT = 1, STRUCTURED = 2, RELAYED = 4, HANDSHAKE_KINDS = 8 };

static void put_handshake(struct message *message, unsigned kind)
{
    const char *export = kind & ON_SNAPSHOT ? "tank/db@new" : "tank/db";
    if (kind & RELAYED) {
        struct relay_note note = {};
        struct sockaddr_in client = { AF_INET, htons(40000), { inet_addr("192.0.2.7") } };
        memcpy(&note.client, &client, sizeof client);
        put_word(message, RELAY_MAGIC);
        put(message, &note, sizeof note);
    }
    put_word(message, NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES);
    if (!(kind & STRUCTURED))
        return put_option(message, NBD_OPT_EXPORT_NAME, export, strlen(export));
    put_option(message, NBD_OPT_STRUCTURED_REPLY, "", 0);
    put_contexts(message, NBD_OPT_SET_META_CONTEXT, export, NBD_ALLOCATION_CONTEXT,
                 NBD_CHANGED_CONTEXT "old");
    put_go(message, NBD_OPT_GO, export);
}

static void seed_handshakes(const struct fuzz_target *target)
{
    for (unsigned kind = 0; kind < HANDSHAKE_KINDS; kind++) {
        struct message message = {};
        put_handshake(&message, kind);
        put_request(&message, NBD_CMD_BLOCK_STATUS, 0, 0, BLOCK_BYTES);
        fuzz_add_seed(message.bytes, message.length);
    }
    struct message message = {};
    put_word(&message, NBD_FLAG_FIXED_NEWSTYLE);
    put_option(&message, NBD_OPT_STARTTLS, "", 0);
    put_option(&message, NBD_OPT_LIST, "", 0);
    put_go(&message, NBD_OPT_INFO, "tank/bd");
    put_go(&message, NBD_OPT_INFO, "");
    put_option(&message, NBD_OPT_STRUCTURED_REPLY, "", 0);
    put_contexts(&message, NBD_OPT_LIST_META_CONTEXT, "tank/db", "base:", "lund:");
    put_contexts(&message, NBD_OPT_SET_META_CONTEXT, "tank/db", NBD_CHANGED_CONTEXT "db@new", "x");
    put_option(&message, NBD_OPT_ABORT, "", 0);
    fuzz_add_seed(message.bytes, message.length);
}

static void send_handshake(const struct fuzz_target *target, const uint8_t *data, size_t size)
{
    const char *answer = controller_converse(paths->nbd_socket, data, size);
    assert(!strncmp(answer, "NBDMAGIC", strlen("NBDMAGIC")));
}

/* The first byte chooses the handshake, and the requests follow. */
static void seed_requests(const struct fuzz_target *target)
{
    for (unsigned kind = 0; kind < HANDSHAKE_KINDS; kind++) {
        struct message message = { { kind }, 1 };
        put_request(&message, NBD_CMD_WRITE, kind % 2, kind * 7 * SECTOR_BYTES, SECTOR_BYTES);
        put_request(&message, NBD_CMD_READ, 0, SECTOR_BYTES, kind ? BLOCK_BYTES : MIB + MIB / 2);
        put_request(&message, NBD_CMD_WRITE_ZEROES, NBD_CMD_FLAG_NO_HOLE, MIB, 64 * KIB);
        put_request(&message, NBD_CMD_TRIM, 0, MIB + SECTOR_BYTES, 8 * KIB);
        put_request(&message, NBD_CMD_CACHE, 0, 0, BLOCK_BYTES);
        put_request(&message, NBD_CMD_BLOCK_STATUS, 0, 0, CONTROLLER_VOLUME_BYTES);
        put_request(&message, NBD_CMD_BLOCK_STATUS, NBD_CMD_FLAG_REQ_ONE, MIB, MIB);
        put_request(&message, NBD_CMD_FLUSH, 0, 0, 0);
        put_request(&message, NBD_CMD_DISC, 0, 0, 0);
        fuzz_add_seed(message.bytes, message.length);
    }
}

static void send_requests(const struct fuzz_target *target, const uint8_t *data, size_t size)
{
    if (!size)
        return;
    struct message message = {};
    put_handshake(&message, data[0]);
    put(&message, data + 1, MIN(size - 1, sizeof message.bytes - message.length));
    send_handshake(target, (uint8_t *)message.bytes, message.length);
}

static json_t *example_of(const struct parameter *parameter)
{
    static const char *const examples[] = {
        "true",
        "\"tank\"",
        "\"tank/db\"",
        "\"tank/db@old\"",
        "[\"tank/db@old\", \"tank/x@y\"]",
        "\"5k\"",
        "6",
        "[\"/d0\", \"nbd+unix:///?socket=/d1\"]",
        "\"192.0.2.0/24, 2001:db8::7\"",
        "\"0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\"",
    };
    if (parameter->choices)
        return json_string(parameter->choices[0]);
    for (size_t i = 0; i < ARRAY_COUNT(examples); i++) {
        json_auto_t *value = json_loads(examples[i], JSON_DECODE_ANY, NULL), *checked = NULL;
        if (!parameter_check(parameter, value, &checked, &(struct error){}))
            return json_incref(value);
    }
    fprintf(stderr, "No example fits the parameter %s. Add one.\n", parameter->name);
    abort();
}

/* A request for each operation, with all its parameters. */
static void seed_messages(const struct fuzz_target *target)
{
    for (const struct operation *at = operations; at < operations + OPERATION_COUNT; at++) {
        json_t *arguments = json_object();
        parameters_for_each(parameter, at->parameters)
            json_object_set_new(arguments, parameter->name, example_of(parameter));
        json_auto_t *request = json_pack("{ss so}", "operation", at->name, "arguments", arguments);
        AUTO_FREE char *text = json_dumps(request, JSON_COMPACT);
        fuzz_add_seed(text, strlen(text));
    }
    static const char several[] = "\r\n{\"operation\": \"status\"}\n[]\n" CONTROL_NBD_LINE;
    fuzz_add_seed(several, strlen(several));
}

static void send_messages(const struct fuzz_target *target, const uint8_t *data, size_t size)
{
    const char *answer = controller_converse(paths->control_socket, data, size);
    const char *end = strchr(answer, '\n');
    if (end && *answer == '{') {
        json_auto_t *json = json_loadb(answer, end - answer, 0, NULL);
        assert(json_object_get(json, "result") ||
               *(argument_text(json_object_get(json, "error"), "message") ?: ""));
    }
}

const struct fuzz_target socket_targets[] = {
    { "handshake", start, seed_handshakes, send_handshake },
    { "requests", start, seed_requests, send_requests },
    { "control", start, seed_messages, send_messages },
    {},
};
