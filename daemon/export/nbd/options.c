#include "export/nbd/options.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/names.h"

enum {
    MAX_NAMES_SUGGESTED = 8,
    /* This leaves room for one more name, and for the list's end. */
    LIST_PART_BYTES = NBD_ANSWER_MAX_BYTES - 2 * NBD_EXPORT_NAME_MAX_BYTES,
};
static_assert(sizeof(struct error) < LIST_PART_BYTES, "a refusal fits in an answer");

/* One option and its answer. */
struct exchange {
    struct nbd_negotiation *negotiation;
    struct nbd_directory *directory;
    struct nbd_listing *listing;
    uint32_t code;
    const uint8_t *unread, *end;
    bool overrun; /* A field reached past the end. */
    FILE *answer;
    struct error *error;
};

struct text {
    const char *bytes;
    size_t length;
};

static struct text take_bytes(struct exchange *exchange, size_t length)
{
    if (length > (size_t)(exchange->end - exchange->unread)) {
        exchange->overrun = true;
        length = 0;
    }
    struct text text = { (const char *)exchange->unread, length };
    exchange->unread += length;
    return text;
}

static uint32_t take_number(struct exchange *exchange, size_t bytes)
{
    struct text field = take_bytes(exchange, bytes);
    uint32_t value = 0;
    for (size_t i = 0; i < field.length; i++)
        value = value << 8 | (uint8_t)field.bytes[i];
    return value;
}

static struct text take_text(struct exchange *exchange)
{
    return take_bytes(exchange, take_number(exchange, 4));
}

static bool text_is(struct text text, const char *word)
{
    return text.length == strlen(word) && !memcmp(text.bytes, word, text.length);
}

static void put_number(FILE *answer, uint64_t value, size_t bytes)
{
    while (bytes--)
        fputc((uint8_t)(value >> 8 * bytes), answer);
}

static void begin_reply(struct exchange *exchange, uint32_t type, size_t length)
{
    put_number(exchange->answer, NBD_OPTION_REPLY_MAGIC, 8);
    put_number(exchange->answer, exchange->code, 4);
    put_number(exchange->answer, type, 4);
    put_number(exchange->answer, length, 4);
}

/* A reply that holds a number of `bytes`, which may be none, and then some text. */
static void reply(struct exchange *exchange, uint32_t type, uint32_t number, size_t bytes,
                  const char *text)
{
    begin_reply(exchange, type, bytes + strlen(text));
    put_number(exchange->answer, number, bytes);
    fputs(text, exchange->answer);
}

static void acknowledge(struct exchange *exchange)
{
    begin_reply(exchange, NBD_REP_ACK, 0);
}

static void refuse(struct exchange *exchange, uint32_t type, const char *message)
{
    reply(exchange, type, 0, 0, message);
}

/* Refuses the option unless its fields have taken all of its data, and no more. */
static bool check_length(struct exchange *exchange)
{
    bool exact = !exchange->overrun && exchange->unread == exchange->end;
    if (!exact)
        refuse(exchange, NBD_REP_ERR_INVALID, "The option's length does not fit its contents.");
    return exact;
}

static void WAITS suggest_exports(struct exchange *exchange)
{
    AUTO_FREE struct nbd_export *exports = NULL;
    size_t count = exchange->directory->list(exchange->directory, &exports);
    if (!count) {
        error_append(exchange->error, " There are no volumes; see `lunctl volume create --help`.");
        return;
    }
    error_append(exchange->error, " The exports are");
    for (size_t i = 0; i < MIN(count, MAX_NAMES_SUGGESTED); i++)
        error_append(exchange->error, "%s %s", i ? "," : "", exports[i].name);
    if (count > MAX_NAMES_SUGGESTED)
        error_append(exchange->error, " and %zu more", count - MAX_NAMES_SUGGESTED);
    error_append(exchange->error, ".");
}

static int WAITS find_export(struct exchange *exchange, struct text text, struct nbd_export *export)
{
    char name[NBD_EXPORT_NAME_MAX_BYTES + 1] = "";
    if (text.length >= sizeof name || memchr(text.bytes, '\0', text.length))
        return error_set(exchange->error, -ENOENT,
                         "An export is named like tank/db, in at most %d bytes of text.",
                         NBD_EXPORT_NAME_MAX_BYTES);
    memcpy(name, text.bytes, text.length);

    int err = exchange->directory->find(exchange->directory, name, export, exchange->error);
    if (err != -ENOENT)
        return err;
    if (*name)
        error_set(exchange->error, err, "There is no export named \"%s\".",
                  name_printable(name).text);
    else
        error_set(exchange->error, err, "There is no default export, so name one.");
    suggest_exports(exchange);
    return err;
}

static bool WAITS find_or_refuse(struct exchange *exchange, struct text name,
                                 struct nbd_export *export)
{
    int err = find_export(exchange, name, export);
    if (err)
        refuse(exchange, NBD_REP_ERR_UNKNOWN, exchange->error->text);
    return !err;
}

uint16_t nbd_transmission_flags(bool read_only)
{
    uint16_t for_changes = NBD_FLAG_SEND_FUA | NBD_FLAG_SEND_TRIM | NBD_FLAG_SEND_WRITE_ZEROES |
                           NBD_FLAG_SEND_FAST_ZERO;
    return NBD_FLAG_HAS_FLAGS | NBD_FLAG_SEND_FLUSH | NBD_FLAG_CAN_MULTI_CONN |
           NBD_FLAG_SEND_CACHE | (read_only ? NBD_FLAG_READ_ONLY : for_changes);
}

static void put_export(FILE *answer, const struct nbd_export *export)
{
    put_number(answer, export->size_bytes, 8);
    put_number(answer, nbd_transmission_flags(export->read_only), 2);
}

static void finish(struct nbd_negotiation *negotiation, const struct nbd_export *export)
{
    negotiation->terms.export = *export;
    if (negotiation->allocation_tag != export->tag)
        negotiation->terms.base_allocation = false;
    negotiation->finished = true;
}

static int WAITS answer_export_name(struct exchange *exchange)
{
    struct text name = take_bytes(exchange, exchange->end - exchange->unread);
    struct nbd_export export = {};
    int err = find_export(exchange, name, &export);
    if (err)
        return err;

    put_export(exchange->answer, &export);
    if (!exchange->negotiation->no_zeroes)
        fwrite((char[NBD_EXPORT_NAME_PADDING_BYTES]){}, NBD_EXPORT_NAME_PADDING_BYTES, 1,
               exchange->answer);
    finish(exchange->negotiation, &export);
    return 0;
}

static void WAITS answer_list(struct exchange *exchange)
{
    if (!check_length(exchange))
        return;
    struct nbd_listing *listing = exchange->listing;
    char *listed = exchange->negotiation->listed;
    if (!listing->exports)
        listing->count = exchange->directory->list(exchange->directory, &listing->exports);

    while (listing->next < listing->count) {
        const char *name = listing->exports[listing->next++].name;
        if (strcmp(name, listed) <= 0)
            continue;
        reply(exchange, NBD_REP_SERVER, strlen(name), 4, name);
        memcpy(listed, name, sizeof exchange->negotiation->listed);
        if (ftell(exchange->answer) >= LIST_PART_BYTES)
            return;
    }
    free(listing->exports);
    *listing = (struct nbd_listing){};
    *listed = '\0';
    acknowledge(exchange);
}

static void WAITS answer_info_or_go(struct exchange *exchange)
{
    struct text name = take_text(exchange);
    bool wants_name = false;
    for (uint32_t left = take_number(exchange, 2); left && !exchange->overrun; left--)
        wants_name |= take_number(exchange, 2) == NBD_INFO_NAME;
    struct nbd_export export = {};
    if (!check_length(exchange) || !find_or_refuse(exchange, name, &export))
        return;

    begin_reply(exchange, NBD_REP_INFO, 2 + 8 + 2);
    put_number(exchange->answer, NBD_INFO_EXPORT, 2);
    put_export(exchange->answer, &export);

    /* Offered even unasked, but never required: nbd-client does not ask, and sends sectors. */
    begin_reply(exchange, NBD_REP_INFO, 2 + 3 * 4);
    put_number(exchange->answer, NBD_INFO_BLOCK_SIZE, 2);
    put_number(exchange->answer, SECTOR_BYTES, 4);
    put_number(exchange->answer, BLOCK_BYTES, 4);
    put_number(exchange->answer, NBD_MAX_PAYLOAD_BYTES, 4);

    if (wants_name)
        reply(exchange, NBD_REP_INFO, NBD_INFO_NAME, 2, export.name);
    acknowledge(exchange);
    if (exchange->code == NBD_OPT_GO)
        finish(exchange->negotiation, &export);
}

static void answer_structured_reply(struct exchange *exchange)
{
    if (!check_length(exchange))
        return;
    exchange->negotiation->terms.structured_replies = true;
    acknowledge(exchange);
}

static void WAITS answer_meta_context(struct exchange *exchange)
{
    struct nbd_terms *terms = &exchange->negotiation->terms;
    bool listing = exchange->code == NBD_OPT_LIST_META_CONTEXT;
    if (!listing && !terms->structured_replies) {
        refuse(exchange, NBD_REP_ERR_INVALID, "Ask for structured replies first.");
        return;
    }

    struct text name = take_text(exchange);
    uint32_t query_count = take_number(exchange, 4);
    bool matched = listing && !query_count;
    for (; query_count && !exchange->overrun; query_count--) {
        struct text query = take_text(exchange);
        matched |= text_is(query, NBD_ALLOCATION_CONTEXT) || (listing && text_is(query, "base:"));
    }
    struct nbd_export export = {};
    if (!check_length(exchange) || !find_or_refuse(exchange, name, &export))
        return;

    if (matched)
        reply(exchange, NBD_REP_META_CONTEXT, listing ? 0 : NBD_ALLOCATION_CONTEXT_ID, 4,
              NBD_ALLOCATION_CONTEXT);
    acknowledge(exchange);
    if (!listing) {
        terms->base_allocation = matched;
        exchange->negotiation->allocation_tag = export.tag;
    }
}

static void WAITS answer_option(struct exchange *exchange, bool too_big)
{
    static void (*const handlers[])(struct exchange *) = {
        [NBD_OPT_LIST] = answer_list,
        [NBD_OPT_INFO] = answer_info_or_go,
        [NBD_OPT_GO] = answer_info_or_go,
        [NBD_OPT_STRUCTURED_REPLY] = answer_structured_reply,
        [NBD_OPT_LIST_META_CONTEXT] = answer_meta_context,
        [NBD_OPT_SET_META_CONTEXT] = answer_meta_context,
    };
    /* The earlier choice goes even if this one fails. */
    if (exchange->code == NBD_OPT_SET_META_CONTEXT)
        exchange->negotiation->terms.base_allocation = false;

    if (exchange->code == NBD_OPT_STARTTLS)
        refuse(exchange, NBD_REP_ERR_UNSUP, "lund has no TLS. Use nbdkit with the lund plugin.");
    else if (exchange->code >= ARRAY_COUNT(handlers) || !handlers[exchange->code])
        refuse(exchange, NBD_REP_ERR_UNSUP, "lund does not know this option.");
    else if (too_big)
        refuse(exchange, NBD_REP_ERR_TOO_BIG, "An option may hold at most 8 KiB.");
    else
        handlers[exchange->code](exchange);
}

void nbd_options_greet(FILE *answer)
{
    put_number(answer, NBD_GREETING_MAGIC, 8);
    put_number(answer, NBD_OPTION_MAGIC, 8);
    put_number(answer, NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES, 2);
}

int WAITS nbd_options_answer(struct nbd_negotiation *negotiation, const struct nbd_option *option,
                             const struct nbd_handshake *handshake, struct nbd_listing *listing,
                             FILE *answer, struct error *error)
{
    const char *refusal = handshake->refusal;
    uint32_t code = option->code;
    struct exchange exchange = {
        .negotiation = negotiation,
        .directory = handshake->directory,
        .listing = listing,
        .code = code,
        .unread = option->data,
        .end = option->data + MIN(option->length, sizeof option->data),
        .answer = answer,
        .error = error,
    };

    if (code == NBD_OPT_ABORT) {
        acknowledge(&exchange);
        return -ECONNABORTED;
    }
    if (code == NBD_OPT_EXPORT_NAME)
        return refusal ? -ECONNREFUSED : answer_export_name(&exchange);
    if (refusal && (code == NBD_OPT_LIST || code == NBD_OPT_INFO || code == NBD_OPT_GO)) {
        refuse(&exchange, NBD_REP_ERR_POLICY, refusal);
        return -ECONNREFUSED;
    }
    answer_option(&exchange, option->length > sizeof option->data);
    return 0;
}
