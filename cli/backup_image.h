/* A raw image that a backup reads or writes: a file, or an NBD export.
 *
 * An image reads as zeros past its end, and ignores what is written there. So images of different
 * sizes can be compared and copied piece by piece. */
#pragma once

#include <signal.h>

#include "common/error.h"

struct nbd_handle;

/* A backup has its target and two snapshots open. */
enum { IMAGE_GROUP_MAX = 3 };

/* Images whose requests all make progress while one is awaited. Starts zeroed. */
struct image_group {
    struct image *members[IMAGE_GROUP_MAX];
    /* Once this is set, a wait in which nothing moves for a second gives -EINTR. */
    const volatile sig_atomic_t *interrupted;
};

/* Requests under way. Starts zeroed, and must outlive them, or else the image. */
struct transfer {
    unsigned pending;
    int err; /* Of the first that failed. */
};

/* The bytes from an offset up to `end`, of which something is true or not. */
struct stretch {
    uint64_t end;
    bool holds;
};

enum image_question { IMAGE_IS_ZERO, IMAGE_IS_CHANGED, IMAGE_QUESTIONS };

struct image_answers {
    uint64_t start;
    struct stretch *stretches;
    size_t count, next;
};

struct image {
    char *name;
    uint64_t size_bytes;
    uint64_t unit_bytes;        /* Requests start and end at multiples of this. */
    uint64_t max_request_bytes; /* Of data. */
    bool read_only;

    int fd;                 /* Of a file, or -1. */
    struct nbd_handle *nbd; /* Or NULL. */
    struct image_group *group;
    char *contexts[IMAGE_QUESTIONS];
    struct image_answers answers[IMAGE_QUESTIONS];
};

/* Takes the descriptor. */
struct image *image_of_file(const char *name, int fd, uint64_t size_bytes);

int image_connect_uri(struct image_group *group, const char *uri, struct image **image,
                      struct error *error);
/* Takes the socket. IMAGE_IS_CHANGED compares with the snapshot `base`, unless that is NULL. */
int image_connect_socket(struct image_group *group, int fd, const char *export, const char *base,
                         struct image **image, struct error *error);

/* Takes NULL, and leaves it. */
void image_close(struct image **image);

/* These start a request. Its data must stay until the transfer has been awaited. */
void image_read(struct image *image, void *data, uint64_t offset, uint64_t length,
                struct transfer *transfer);
void image_write(struct image *image, const void *data, uint64_t offset, uint64_t length,
                 struct transfer *transfer);
/* Makes a hole where it can. */
void image_zero(struct image *image, uint64_t offset, uint64_t length, struct transfer *transfer);

/* Returns the transfer's error, and leaves it ready for more. -ENOTCONN if the server has gone. */
int image_await(struct image *image, struct transfer *transfer);

/* Covers the writes that have been awaited. */
int image_flush(struct image *image);

/* Answers for the bytes from `offset` on. An image that cannot tell says: not zero, and changed.
 * Answers are kept, so ask in rising order, and write only below where you ask. */
int image_ask(struct image *image, enum image_question question, uint64_t offset,
              struct stretch *stretch);
/* Before the next pass. */
void image_forget_answers(struct image *image);
