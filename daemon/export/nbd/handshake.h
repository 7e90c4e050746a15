/* The handshake of an entry in the registry. Either controller can go on with it, at any point. */
#pragma once

#include "export/nbd.h"

#define NBD_HANDSHAKE_TIMEOUT_NS (30 * SECOND_NS)

/* A list is fetched in pages, so that clients who stall in one cannot hold much memory. */
enum { NBD_PAGE_NAMES = 32 };

/* The first names after `after`, in the order of strcmp. */
struct nbd_page {
    const struct initiator *initiator; /* Only what is granted to it. */
    const char *snapshots_of; /* If not NULL, only the snapshots of this export's volume. */
    const char *after;

    unsigned count;
    char names[NBD_PAGE_NAMES][NBD_EXPORT_NAME_MAX_BYTES + 1];
};

/* Puts the name in its place, if it has one on this page. */
void nbd_page_offer(struct nbd_page *page, const char *name);

struct nbd_query {
    const struct initiator *initiator;
    const char *name; /* The client's text, which may be empty. */
    bool opens;       /* Transmission follows. */
    bool reads_only;
    /* If not NULL, only a snapshot that can be compared with this export will do. */
    const struct nbd_export *base_for;
};

/* What a handshake may ask of the controller. Both may wait. */
struct nbd_directory {
    void (*list)(struct nbd_directory *directory, struct nbd_page *page);
    /* On -ENOENT, which is also for what is not granted, the handshake tells the client what it may
     * have; on any other failure it passes on the message. On 0, `error` is empty, or says
     * that the export is read-only because of another writer. */
    int (*find)(struct nbd_directory *directory, const struct nbd_query *query,
                struct nbd_export *export, struct error *error);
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
