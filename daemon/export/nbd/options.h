/* What the options of a handshake mean. There is no I/O here: an option goes in, and the bytes of
 * its answer come out. */
#pragma once

#include <stdio.h>

#include "export/nbd/handshake.h"
#include "export/nbd/protocol.h"

/* Room for the longest export name, and as much again for what is asked about it. */
enum { NBD_OPTION_MAX_BYTES = 2 * NBD_STRING_MAX_BYTES };
/* Only a list can be longer, and it is answered in parts. */
enum { NBD_ANSWER_MAX_BYTES = 4096 };

struct nbd_option {
    uint32_t code, length;
    uint8_t data[NBD_OPTION_MAX_BYTES]; /* Meaningless if `length` is greater. */
};

/* What has been agreed so far. Plain data. */
struct nbd_negotiation {
    struct nbd_terms terms;
    bool no_zeroes;
    bool relayed, reads_only; /* See relay_note. */
    uint64_t contexts_tag;    /* The export for which the meta contexts were chosen. */
    bool finished;            /* Transmission follows the answer. */
    /* The last name in a list that has more parts to come; otherwise empty. */
    char listed[NBD_EXPORT_NAME_MAX_BYTES + 1];
};

/* Writes the server's first words. */
void nbd_options_greet(FILE *answer);

/* Writes the answer to `option`, or its next part. After an error, send it and then hang up.
 *   -ECONNABORTED  the client asked to end
 *   -ECONNREFUSED  the handshake has a `refusal`
 *   others         the protocol has no way to tell the client; `error` says what happened */
int WAITS nbd_options_answer(struct nbd_negotiation *negotiation, const struct nbd_option *option,
                             const struct nbd_handshake *handshake, FILE *answer,
                             struct error *error);
