/* The handshake of an entry in the registry. Either controller can go on with it, at any point. */
#pragma once

#include "export/nbd.h"

#define NBD_HANDSHAKE_TIMEOUT_NS (30 * SECOND_NS)

/* What a handshake may ask of the controller. Both may wait. */
struct nbd_directory {
    /* Every export, in the order of strcmp, in an array that the caller frees. Returns how many. */
    size_t (*list)(struct nbd_directory *directory, struct nbd_export **exports);
    /* `name` is the client's text, and may be empty. On -ENOENT the handshake tells the client
     * what exists; on any other failure it passes on the message. */
    int (*find)(struct nbd_directory *directory, const char *name, struct nbd_export *export,
                struct error *error);
};

struct nbd_handshake {
    struct nbd_entry *entry;
    int fd;
    struct nbd_directory *directory;
    uint64_t deadline_ns;
    /* If set, such as to say that there are too many connections, the client's first request for an
     * export or a list is answered with this text, and the handshake fails with -ECONNREFUSED. */
    const char *refusal;

    bool interrupted, polling;
};

/* Negotiates from wherever the entry stands, reading nothing past the handshake's last byte. On 0
 * the entry holds the terms, and `export` is theirs. A failure costs only this connection, and is
 * logged if it is worth that.
 *   -ECANCELED  it was interrupted, and can be run again */
int WAITS nbd_handshake_run(struct nbd_handshake *handshake, struct nbd_export *export);

void nbd_handshake_interrupt(struct nbd_handshake *handshake);
