/* What a table of attached devices asks of each kernel driver. */
#pragma once

#include "export/attach/record.h"
#include "runtime/sync.h"

/* What the devices of one pool share. */
struct attach_context {
    struct lun_table *luns;
    struct nbd_server *nbd;
    const struct paths *paths;
    struct pool_id pool;
    bool closing; /* Give up waiting for the kernel. */

    size_t ublk_bytes;
    struct mutex ublk_preparing;
    struct buffer_pool *ublk_buffers; /* Made for the first ublk device. */
    unsigned ublk_count;
};

/* A device that this controller serves. Each driver embeds it. */
struct attachment {
    struct link link;
    struct attach_context *context;
    struct attach_record record;
};

struct attach_driver {
    const char *module;
    uint64_t max_queue_depth;

    /* These block, and run on a thread of their own. */

    /* -ENOENT if the driver is not loaded. */
    int (*probe)(void);
    /* 0 if the kernel has the record's device, and -ENODEV if it has none or another's. */
    int (*find)(const struct attach_record *record);

    /* These block, and run in a process of their own. */

    /* Sets what the driver needs of a new device's queue. */
    int (*tune)(const char *device);
    /* Removes a device that was just found, served or not. Whatever waits for it fails. */
    int (*remove)(const struct attach_record *record);

    /* These run on the pool's loop, and wait. */

    /* Makes the device and serves it; -EEXIST if its index is taken. A failure may leave a device
     * to remove. A process that takes part keeps `claim_fd` open: see record_claim. */
    int (*create)(struct attach_context *context, const struct attach_record *record, int claim_fd,
                  struct lun *lun, struct attachment **attachment);
    /* Serves a paused device again. */
    int (*resume)(struct attach_context *context, const struct attach_record *record,
                  struct lun *lun, struct attachment **attachment);
    /* 0 also where the kernel cannot. */
    int (*grow)(struct attachment *attachment, uint64_t size_bytes);
    /* Frees an attachment whose device has been removed, or whose LUN has told it to stop. */
    void (*release)(struct attachment *attachment);
};

extern const struct attach_driver ublk_driver, kernel_nbd_driver;

const struct attach_driver *attach_driver_of(enum attach_via via);

/* lun_submit, for a fiber that waits for the result. */
int WAITS attach_execute(struct lun_user *user, const struct request *request);

/* The `stop` of a user that only lasts as long as a change to the table. */
void attach_ignore_stop(struct lun_user *user);
