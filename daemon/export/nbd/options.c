#include "export/nbd/options.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/names.h"
#include "runtime/log.h"

enum {
    MAX_NAMES_SUGGESTED = 8,
    /* This leaves room for one more name, and for the list's end. */
    LIST_PART_BYTES = NBD_ANSWER_MAX_BYTES - 2 * NBD_EXPORT_NAME_MAX_BYTES,
};
static_assert(sizeof(struct error) < LIST_PART_BYTES, "a message fits in an answer");

/* One option and its answer. */
struct exchange {
    struct nbd_negotiation *negotiation;
    struct nbd_directory *directory;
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

/* This and a refusal end the answer, also of a list. */
static void acknowledge(struct exchange *exchange)
{
    *exchange->negotiation->listed = '\0';
    begin_reply(exchange, NBD_REP_ACK, 0);
}

static void refuse(struct exchange *exchange, uint32_t type, const char *message)
{
    *exchange->negotiation->listed = '\0';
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

/* Free it. */
static struct nbd_page *WAITS fetch_page(struct exchange *exchange, const char *snapshots_of,
                                         const char *after)
{
    struct nbd_page *page = NEW(struct nbd_page);
    page->initiator = &exchange->negotiation->terms.initiator;
    page->snapshots_of = snapshots_of;
    page->after = after;
    exchange->directory->list(exchange->directory, page);
    return page;
}

static void WAITS suggest_exports(struct exchange *exchange)
{
    const struct initiator *initiator = &exchange->negotiation->terms.initiator;
    bool needs_grant = initiator->kind == INITIATOR_NETWORK;
    if (needs_grant)
        error_append(exchange->error,
                     " %s sees only those volumes of open pools that `lunctl volume grant` has "
                     "given it.",
                     address_format(&initiator->address).text);

    AUTO_FREE struct nbd_page *page = fetch_page(exchange, NULL, "");
    if (!page->count) {
        if (!needs_grant)
            error_append(exchange->error,
                         " There are no volumes; see `lunctl volume create --help`.");
        return;
    }
    error_append(exchange->error, " The exports are");
    for (size_t i = 0; i < MIN(page->count, MAX_NAMES_SUGGESTED); i++)
        error_append(exchange->error, "%s %s", i ? "," : "", page->names[i]);
    error_append(exchange->error, page->count > MAX_NAMES_SUGGESTED ? " and more." : ".");
}

static bool is_name(struct text text)
{
    return text.length <= NBD_EXPORT_NAME_MAX_BYTES && !memchr(text.bytes, '\0', text.length);
}

static int WAITS find_export(struct exchange *exchange, struct text text, struct nbd_export *export)
{
    if (!is_name(text))
        return error_set(exchange->error, -ENOENT,
                         "An export is named like tank/db, in at most %d bytes of text.",
                         NBD_EXPORT_NAME_MAX_BYTES);
    char name[NBD_EXPORT_NAME_MAX_BYTES + 1] = "";
    memcpy(name, text.bytes, text.length);

    struct nbd_query query = {
        .initiator = &exchange->negotiation->terms.initiator,
        .name = name,
        .opens = exchange->code == NBD_OPT_GO || exchange->code == NBD_OPT_EXPORT_NAME,
        .reads_only = exchange->negotiation->reads_only,
    };
    int err = exchange->directory->find(exchange->directory, &query, export, exchange->error);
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
    /* libnbd shows no text, and gives the first of these as EPERM and the second as ENOENT. */
    if (err)
        refuse(exchange, err == -ENOKEY ? NBD_REP_ERR_POLICY : NBD_REP_ERR_UNKNOWN,
               exchange->error->text);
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

static void forget_contexts(struct nbd_terms *terms)
{
    terms->base_allocation = false;
    terms->base_count = 0;
}

static void finish(struct exchange *exchange, const struct nbd_export *export)
{
    static _Thread_local struct log_limit log_limit;

    struct nbd_negotiation *negotiation = exchange->negotiation;
    if (*exchange->error->text && log_limit_allows(&log_limit))
        log_warning("%s can only read. %s", negotiation->terms.peer, exchange->error->text);
    negotiation->terms.export = *export;
    if (negotiation->contexts_tag != export->tag)
        forget_contexts(&negotiation->terms);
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
    finish(exchange, &export);
    return 0;
}

static void reply_changed_context(struct exchange *exchange, uint32_t id, struct text base)
{
    AUTO_FREE char *name = alloc_printf(NBD_CHANGED_CONTEXT "%.*s", (int)base.length, base.bytes);
    reply(exchange, NBD_REP_META_CONTEXT, id, 4, name);
}

/* Writes the next part of a list, and after the last part its end: of the exports, or of the
 * contexts for an export's snapshots. */
static void WAITS list_part(struct exchange *exchange, const char *snapshots_of)
{
    char *listed = exchange->negotiation->listed;
    AUTO_FREE struct nbd_page *page = fetch_page(exchange, snapshots_of, listed);
    for (unsigned i = 0; i < page->count; i++) {
        const char *name = page->names[i], *snapshot = strchr(name, '@');
        if (!snapshots_of)
            reply(exchange, NBD_REP_SERVER, strlen(name), 4, name);
        else if (snapshot)
            reply_changed_context(exchange, 0, (struct text){ snapshot + 1, strlen(snapshot + 1) });
        memcpy(listed, name, sizeof exchange->negotiation->listed);
        if (ftell(exchange->answer) >= LIST_PART_BYTES || i + 1 == NBD_PAGE_NAMES)
            return;
    }
    acknowledge(exchange);
}

static void WAITS answer_list(struct exchange *exchange)
{
    if (check_length(exchange))
        list_part(exchange, NULL);
}

static void WAITS answer_info_or_go(struct exchange *exchange)
{
    struct text name = take_text(exchange);
    bool wants_name = false, wants_description = false;
    for (uint32_t left = take_number(exchange, 2); left && !exchange->overrun; left--) {
        uint32_t wanted = take_number(exchange, 2);
        wants_name |= wanted == NBD_INFO_NAME;
        wants_description |= wanted == NBD_INFO_DESCRIPTION;
    }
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
    if (wants_description && *exchange->error->text)
        reply(exchange, NBD_REP_INFO, NBD_INFO_DESCRIPTION, 2, exchange->error->text);
    acknowledge(exchange);
    if (exchange->code == NBD_OPT_GO)
        finish(exchange, &export);
}

static void answer_structured_reply(struct exchange *exchange)
{
    if (!check_length(exchange))
        return;
    exchange->negotiation->terms.structured_replies = true;
    acknowledge(exchange);
}

/* What the queries of one option ask for. */
struct context_wishes {
    bool allocation, every_snapshot;
    unsigned base_count;
    struct text bases[NBD_MAX_BASES]; /* "monday", "db@monday". Further ones are passed over. */
};

static void add_wish(struct context_wishes *wishes, struct text query, bool listing)
{
    size_t prefix_bytes = strlen(NBD_CHANGED_CONTEXT);
    if (text_is(query, NBD_ALLOCATION_CONTEXT) || (listing && text_is(query, "base:")))
        wishes->allocation = true;
    else if (text_is(query, "lund:") || text_is(query, NBD_CHANGED_CONTEXT))
        wishes->every_snapshot |= listing;
    else if (query.length > prefix_bytes && wishes->base_count < NBD_MAX_BASES &&
             !memcmp(query.bytes, NBD_CHANGED_CONTEXT, prefix_bytes))
        wishes->bases[wishes->base_count++] =
            (struct text){ query.bytes + prefix_bytes, query.length - prefix_bytes };
}

static bool WAITS find_base(struct exchange *exchange, const struct nbd_export *export,
                            struct text base, struct nbd_export *found)
{
    if (!is_name(base))
        return false;
    bool names_volume = memchr(base.bytes, '@', base.length);
    const char *separator = names_volume ? "/" : "@";
    AUTO_FREE char *name = alloc_printf("%.*s%s%.*s", (int)strcspn(export->name, separator),
                                        export->name, separator, (int)base.length, base.bytes);
    struct nbd_query query = { &exchange->negotiation->terms.initiator, name, .base_for = export };
    return !exchange->directory->find(exchange->directory, &query, found, &(struct error){});
}

static void WAITS list_contexts(struct exchange *exchange, const struct nbd_export *export,
                                const struct context_wishes *wishes)
{
    bool is_first_part = !*exchange->negotiation->listed;
    if (is_first_part && wishes->allocation)
        reply(exchange, NBD_REP_META_CONTEXT, 0, 4, NBD_ALLOCATION_CONTEXT);
    for (unsigned i = 0; is_first_part && i < wishes->base_count; i++)
        if (find_base(exchange, export, wishes->bases[i], &(struct nbd_export){}))
            reply_changed_context(exchange, 0, wishes->bases[i]);
    if (wishes->every_snapshot)
        list_part(exchange, export->name);
    else
        acknowledge(exchange);
}

static void WAITS set_contexts(struct exchange *exchange, const struct nbd_export *export,
                               const struct context_wishes *wishes)
{
    struct nbd_terms *terms = &exchange->negotiation->terms;
    exchange->negotiation->contexts_tag = export->tag;
    terms->base_allocation = wishes->allocation;
    if (wishes->allocation)
        reply(exchange, NBD_REP_META_CONTEXT, NBD_ALLOCATION_CONTEXT_ID, 4, NBD_ALLOCATION_CONTEXT);
    for (unsigned i = 0; i < wishes->base_count; i++) {
        struct nbd_export base;
        if (!find_base(exchange, export, wishes->bases[i], &base))
            continue;
        reply_changed_context(exchange, NBD_FIRST_BASE_CONTEXT_ID + terms->base_count,
                              wishes->bases[i]);
        terms->bases[terms->base_count++] = (struct nbd_base){ base.number, base.tag };
    }
    acknowledge(exchange);
}

static void WAITS answer_meta_context(struct exchange *exchange)
{
    bool listing = exchange->code == NBD_OPT_LIST_META_CONTEXT;
    if (!listing && !exchange->negotiation->terms.structured_replies) {
        refuse(exchange, NBD_REP_ERR_INVALID, "Ask for structured replies first.");
        return;
    }

    struct text name = take_text(exchange);
    uint32_t query_count = take_number(exchange, 4);
    bool wants_all = listing && !query_count;
    struct context_wishes wishes = { .allocation = wants_all, .every_snapshot = wants_all };
    for (; query_count && !exchange->overrun; query_count--)
        add_wish(&wishes, take_text(exchange), listing);
    struct nbd_export export = {};
    if (check_length(exchange) && find_or_refuse(exchange, name, &export))
        (listing ? list_contexts : set_contexts)(exchange, &export, &wishes);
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
        forget_contexts(&exchange->negotiation->terms);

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
                             const struct nbd_handshake *handshake, FILE *answer,
                             struct error *error)
{
    const char *refusal = handshake->refusal;
    uint32_t code = option->code;
    struct exchange exchange = {
        .negotiation = negotiation,
        .directory = handshake->directory,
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
