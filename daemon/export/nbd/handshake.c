/* The handshake's I/O: the greeting, then options and their answers until an export is chosen. */
#include <poll.h>
#include <stdlib.h>

#include "common/alloc.h"
#include "export/nbd/options.h"
#include "export/nbd/peer.h"
#include "export/nbd/stream.h"
#include "runtime/log.h"
#include "runtime/ring.h"

/* A longer option is not worth reading past. */
#define MAX_SKIPPED_OPTION_BYTES MIB

struct handshake {
    int fd;
    uint64_t deadline_ns;
    struct nbd_stream in, out;
    struct nbd_negotiation negotiation;
    struct nbd_option option;
    struct error error; /* For the log, if the failure is worth a line. */
};

/* Always polls first, so that a client that never pauses still leaves the loop to others. */
static int WAITS transfer(struct handshake *handshake, unsigned direction, void *data, size_t bytes)
{
    struct iovec rest = { data, bytes };
    while (rest.iov_len) {
        int events = ring_poll(handshake->fd, direction, handshake->deadline_ns);
        if (loop_now_ns() >= handshake->deadline_ns)
            return error_set(&handshake->error, -ETIMEDOUT, "The handshake took too long.");
        if (events < 0)
            return events;

        ssize_t moved = direction == POLLIN
                            ? nbd_stream_receive(&handshake->in, handshake->fd, &rest, 1)
                            : nbd_stream_send(&handshake->out, handshake->fd, &rest, 1);
        if (moved < 0)
            return moved;
        /* The client has stopped both sending and reading, and every poll would return at once. */
        if (!moved && events & POLLRDHUP)
            return -ECONNRESET;
        rest = (struct iovec){ (char *)rest.iov_base + moved, rest.iov_len - moved };
    }
    return 0;
}

struct answer {
    FILE *file;
    char *bytes;
    size_t length;
};

static void answer_open(struct answer *answer)
{
    answer->file = open_memstream(&answer->bytes, &answer->length);
    if (!answer->file)
        abort();
}

static int WAITS answer_send(struct answer *answer, struct handshake *handshake)
{
    if (fclose(answer->file))
        abort();
    AUTO_FREE char *bytes = answer->bytes;
    return transfer(handshake, POLLOUT, bytes, answer->length);
}

static int WAITS greet(struct handshake *handshake)
{
    struct answer greeting;
    answer_open(&greeting);
    nbd_options_greet(greeting.file);
    uint32_t flags = 0;
    int err = answer_send(&greeting, handshake);
    if (err || (err = transfer(handshake, POLLIN, &flags, sizeof flags)))
        return err;

    flags = be32toh(flags);
    if (flags & ~(NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES))
        return error_set(&handshake->error, -EPROTO,
                         "It does not speak NBD: it answered the greeting with 0x%08x.", flags);
    handshake->negotiation.no_zeroes = flags & NBD_FLAG_NO_ZEROES;
    return 0;
}

static int WAITS receive_option(struct handshake *handshake)
{
    struct nbd_wire_option header = {};
    int err = transfer(handshake, POLLIN, &header, sizeof header);
    if (err)
        return err;
    if (be64toh(header.magic) != NBD_OPTION_MAGIC)
        return error_set(&handshake->error, -EPROTO, "An option had the wrong magic number.");

    struct nbd_option *option = &handshake->option;
    option->code = be32toh(header.option);
    option->length = be32toh(header.length);
    if (option->length > MAX_SKIPPED_OPTION_BYTES)
        return error_set(&handshake->error, -EPROTO,
                         "It sent an option of %u bytes, and the limit is %d.", option->length,
                         NBD_OPTION_MAX_BYTES);

    for (size_t left = option->length, part; left && !err; left -= part) {
        part = MIN(left, sizeof option->data);
        err = transfer(handshake, POLLIN, option->data, part);
    }
    return err;
}

static int WAITS negotiate(struct handshake *handshake, struct nbd_directory *directory,
                           const char *refusal)
{
    int err = greet(handshake);
    while (!err && !handshake->negotiation.finished && !(err = receive_option(handshake))) {
        struct error error = {};
        struct answer answer;
        answer_open(&answer);
        int verdict = nbd_options_answer(&handshake->negotiation, &handshake->option, directory,
                                         refusal, answer.file, &error);
        err = answer_send(&answer, handshake);
        if (verdict) {
            handshake->error = error;
            return verdict;
        }
    }
    return err;
}

int WAITS nbd_handshake(int fd, struct nbd_directory *directory, const char *refusal,
                        uint64_t deadline_ns, struct nbd_terms *terms)
{
    static _Thread_local struct log_limit log_limit;

    AUTO_FREE struct handshake *handshake = NEW(struct handshake);
    handshake->fd = fd;
    handshake->deadline_ns = deadline_ns;
    struct nbd_terms *agreed = &handshake->negotiation.terms;
    nbd_peer_tune(fd);
    nbd_peer_describe(fd, agreed->peer, sizeof agreed->peer);

    int err = negotiate(handshake, directory, refusal);
    if (err && *handshake->error.text && log_limit_allows(&log_limit))
        log_warning("Disconnected %s. %s", agreed->peer, handshake->error.text);
    *terms = *agreed;
    return err;
}
