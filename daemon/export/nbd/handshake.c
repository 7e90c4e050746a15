/* The handshake's I/O: the greeting, then options and their answers until an export is chosen.
 *
 * Each step works on a copy of the progress, which becomes the entry's when the step is over. A
 * step that was cut off is taken again, and finds in the streams' positions what it had done. */
#include "export/nbd/handshake.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/tcp.h"
#include "export/nbd/entry.h"
#include "export/nbd/peer.h"
#include "runtime/log.h"
#include "runtime/ring.h"

/* A longer option is not worth reading past. */
#define MAX_SKIPPED_OPTION_BYTES MIB

struct session {
    struct nbd_handshake *handshake;
    struct nbd_handshake_state *state;
    struct nbd_progress progress;
    struct error error; /* For the log, if the failure is worth a line. */
};

/* Always polls first, so that a client that never pauses still leaves the loop to others. */
static int WAITS transfer(struct session *session, unsigned direction, struct iovec part)
{
    struct nbd_handshake *handshake = session->handshake;
    if (handshake->interrupted)
        return -ECANCELED;
    handshake->polling = true;
    int events = ring_poll(handshake->fd, direction, handshake->deadline_ns);
    handshake->polling = false;
    if (loop_now_ns() >= handshake->deadline_ns)
        return error_set(&session->error, -ETIMEDOUT, "The handshake took too long.");
    if (events < 0)
        return events;

    ssize_t moved = direction == POLLIN
                        ? nbd_stream_receive(&session->state->in, handshake->fd, &part, 1)
                        : nbd_stream_send(&session->state->out, handshake->fd, &part, 1);
    /* The client has stopped both sending and reading, and every poll would return at once. */
    if (!moved && events & POLLRDHUP)
        return -ECONNRESET;
    return MIN(moved, 0);
}

/* What does not fit in the field overwrites its beginning. */
static int WAITS receive(struct session *session, void *field, size_t field_bytes, size_t length)
{
    uint64_t start = session->progress.field_start;
    for (size_t done; (done = nbd_stream_position(&session->state->in) - start) < length;) {
        size_t place = done % field_bytes;
        struct iovec part = { (char *)field + place, MIN(field_bytes - place, length - done) };
        int err = transfer(session, POLLIN, part);
        if (err)
            return err;
    }
    session->progress.field_start += length;
    return 0;
}

static int WAITS send_answer(struct session *session)
{
    const struct nbd_progress *progress = &session->progress;
    for (uint64_t sent;
         (sent = nbd_stream_position(&session->state->out)) < progress->answer_end;) {
        struct iovec part = { session->state->answer + (sent - progress->answer_start),
                              progress->answer_end - sent };
        int err = transfer(session, POLLOUT, part);
        if (err)
            return err;
    }
    return 0;
}

/* The last one has been sent. */
static FILE *open_answer(struct session *session)
{
    FILE *answer = fmemopen(session->state->answer, sizeof session->state->answer, "w");
    if (!answer)
        abort();
    return answer;
}

static void close_answer(struct session *session, FILE *answer)
{
    size_t bytes = ftell(answer);
    if (fclose(answer) || bytes >= sizeof session->state->answer)
        abort();
    session->progress.answer_start = session->progress.answer_end;
    session->progress.answer_end += bytes;
}

static int greet(struct session *session)
{
    struct nbd_terms *terms = &session->progress.negotiation.terms;
    tcp_tune(session->handshake->fd);
    int err = nbd_peer_identify(session->handshake->fd, terms);
    if (err)
        return err;

    FILE *answer = open_answer(session);
    nbd_options_greet(answer);
    close_answer(session, answer);
    session->progress.step = NBD_STEP_RECEIVE_FLAGS;
    return 0;
}

static int WAITS receive_flags(struct session *session)
{
    uint32_t *field = &session->state->client_flags;
    int err = receive(session, field, sizeof *field, sizeof *field);
    if (err)
        return err;

    uint32_t flags = be32toh(*field);
    struct nbd_negotiation *negotiation = &session->progress.negotiation;
    if (flags == RELAY_MAGIC && negotiation->terms.initiator.kind == INITIATOR_LOCAL &&
        !negotiation->relayed) {
        session->progress.step = NBD_STEP_RECEIVE_RELAY;
        return 0;
    }
    if (flags & ~(NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES))
        return error_set(&session->error, -EPROTO,
                         "It does not speak NBD: it answered the greeting with 0x%08x.", flags);
    negotiation->no_zeroes = flags & NBD_FLAG_NO_ZEROES;
    session->progress.step = NBD_STEP_RECEIVE_HEADER;
    return 0;
}

static int WAITS receive_relay(struct session *session)
{
    struct relay_note *note = &session->state->relay;
    int err = receive(session, note, sizeof *note, sizeof *note);
    if (err)
        return err;

    struct nbd_negotiation *negotiation = &session->progress.negotiation;
    if (nbd_peer_identify_relayed(note, &negotiation->terms))
        return error_set(&session->error, -EPROTO,
                         "It relays a client whose address is neither IPv4 nor IPv6.");
    negotiation->relayed = true;
    negotiation->reads_only = note->reads_only;
    session->progress.step = NBD_STEP_RECEIVE_FLAGS;
    return 0;
}

static int WAITS receive_header(struct session *session)
{
    struct nbd_wire_option *header = &session->state->header;
    int err = receive(session, header, sizeof *header, sizeof *header);
    if (err)
        return err;
    if (be64toh(header->magic) != NBD_OPTION_MAGIC)
        return error_set(&session->error, -EPROTO, "An option had the wrong magic number.");

    struct nbd_option *option = &session->state->option;
    option->code = be32toh(header->option);
    option->length = be32toh(header->length);
    if (option->length > MAX_SKIPPED_OPTION_BYTES)
        return error_set(&session->error, -EPROTO,
                         "It sent an option of %u bytes, and the limit is %d.", option->length,
                         NBD_OPTION_MAX_BYTES);
    session->progress.step = NBD_STEP_RECEIVE_DATA;
    return 0;
}

static int WAITS receive_data(struct session *session)
{
    struct nbd_option *option = &session->state->option;
    session->progress.step = NBD_STEP_ANSWER;
    return receive(session, option->data, sizeof option->data, option->length);
}

static int WAITS answer_option(struct session *session)
{
    struct nbd_progress *progress = &session->progress;
    struct error error = {};
    FILE *answer = open_answer(session);
    progress->verdict = nbd_options_answer(&progress->negotiation, &session->state->option,
                                           session->handshake, answer, &error);
    close_answer(session, answer);
    /* The directory may have given up early, and that is no answer for the client. */
    if (session->handshake->interrupted)
        return -ECANCELED;

    if (progress->verdict)
        session->error = error;
    if (progress->verdict || progress->negotiation.finished)
        progress->step = NBD_STEP_END;
    else if (!*progress->negotiation.listed)
        progress->step = NBD_STEP_RECEIVE_HEADER;
    return 0;
}

static void publish(struct session *session)
{
    struct nbd_handshake_state *state = session->state;
    state->progress[!state->current] = session->progress;
    IN_ORDER();
    state->current = !state->current;
    IN_ORDER();
}

static int WAITS negotiate(struct session *session)
{
    static int (*const steps[])(struct session *) = {
        [NBD_STEP_GREET] = greet,
        [NBD_STEP_RECEIVE_FLAGS] = receive_flags,
        [NBD_STEP_RECEIVE_RELAY] = receive_relay,
        [NBD_STEP_RECEIVE_HEADER] = receive_header,
        [NBD_STEP_RECEIVE_DATA] = receive_data,
        [NBD_STEP_ANSWER] = answer_option,
    };
    for (;;) {
        int err = send_answer(session);
        if (err || session->progress.step == NBD_STEP_END)
            return err ?: session->progress.verdict;
        err = steps[session->progress.step](session);
        if (err)
            return err;
        publish(session);
    }
}

int WAITS nbd_handshake_run(struct nbd_handshake *handshake, struct nbd_export *export)
{
    static _Thread_local struct log_limit log_limit;

    AUTO_FREE struct session *session = NEW(struct session);
    session->handshake = handshake;
    session->state = &handshake->entry->handshake;
    session->progress = session->state->progress[session->state->current];
    int err = negotiate(session);

    const struct nbd_terms *agreed = &session->progress.negotiation.terms;
    if (err && *session->error.text && log_limit_allows(&log_limit))
        log_warning("Disconnected %s. %s", agreed->peer, session->error.text);
    handshake->entry->terms = *agreed;
    *export = agreed->export;
    return err;
}

void nbd_page_offer(struct nbd_page *page, const char *name)
{
    if (strcmp(name, page->after) <= 0)
        return;
    unsigned place = page->count;
    while (place && strcmp(name, page->names[place - 1]) < 0)
        place--;
    if (place == NBD_PAGE_NAMES)
        return;
    page->count = MIN(page->count + 1, NBD_PAGE_NAMES);
    memmove(page->names + place + 1, page->names + place,
            (page->count - place - 1) * sizeof *page->names);
    snprintf(page->names[place], sizeof *page->names, "%s", name);
}

void nbd_handshake_interrupt(struct nbd_handshake *handshake)
{
    handshake->interrupted = true;
    if (handshake->polling)
        io_uring_prep_cancel_fd(ring_entry(NULL), handshake->fd, 0);
}
