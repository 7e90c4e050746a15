/* An open pool with all that serves it, on a worker of its own.
 *
 * The functions here are for the main thread, and cross to the worker themselves. The caller makes
 * one change at a time; visits that only look may overlap with anything. */
#pragma once

#include <stdatomic.h>

#include "controller/config.h"
#include "controller/estate.h"
#include "controller/record.h"
#include "export/attach.h"
#include "peer/locker.h"

struct service {
    /* Fixed for its life. */
    const struct paths *paths;
    struct locker *locker;
    struct nbd_registry *connections;
    int changed_fd; /* An eventfd, raised after `changed`. */

    atomic_bool changed; /* See `changed` in pool_options. */

    /* The main thread's. Each opening has a new worker, since the kernel lets go of a paused ublk
     * device only when the thread that served it has ended. */
    struct worker *worker;
    struct latch callers;

    /* The worker's. These five are there while `serving`, or a visit, lasts. */
    struct estate estate;
    struct pool *pool;
    struct lun_table *luns;
    struct nbd_server *nbd;
    struct attach_table *devices;
    bool serving;
    struct latch visits;
    struct host_id host;

    struct key_holders keys_left; /* After SERVICE_DESTROY. */
};

/* The worker must run before a pool is created or opened, and be stopped once there is none. */
int WAITS service_start(struct service *service, const char *name, struct error *error);
void WAITS service_stop(struct service *service);

/* Formats `devices`, which were opened on the worker and are its own from now on. */
int WAITS service_create(struct service *service, const struct pool_record *record,
                         const struct pool_shape *shape, struct device **devices,
                         const struct pool_options *options, struct error *error);

struct service_drives {
    const char *const *paths;
    unsigned count;
    /* The first so many give -EAGAIN if they are gone or are others: they may have moved. */
    unsigned expected_count;
    pid_t former_owner; /* If not 0, a drive that is still under this one's lock is left out. */
};

/* Locks the drives, and opens the pool on them. One that hangs or is unfit is left out, but one
 * that is in use gives -EBUSY. Other results are pool_open's. */
int WAITS service_open(struct service *service, struct pool_id id,
                       const struct service_drives *drives, const struct pool_options *options,
                       struct error *error);

enum service_ending {
    SERVICE_STOP,    /* Disconnects clients and pauses devices. Cannot fail. */
    SERVICE_RELEASE, /* The same, and leaves the pool to any host. */
    SERVICE_EXPORT,  /* That too, but is refused with -EBUSY while a volume has a user. */
    SERVICE_DESTROY, /* Refused likewise, and also if the pool is read-only. */
    SERVICE_LEAVE,   /* For a handover or a suspension: pauses clients and devices. Cannot fail. */
};

/* After any result but -EBUSY the pool is closed. */
int WAITS service_close(struct service *service, enum service_ending ending, struct error *error);

/* Runs `visitor` on the worker, while the pool stays open. SERVICE_CLOSED if it is not open. */
enum { SERVICE_CLOSED = -ENOTCONN };
int WAITS service_visit(struct service *service, int (*visitor)(struct service *, void *),
                        void *argument);

/* If the pool is open, waits until its devices have been picked up or attached. */
void WAITS service_await_devices(struct service *service);

/* Applies those settings that can change while the pool is open. */
void WAITS service_reconfigure(struct service *service, const struct config *config);

enum service_health { SERVICE_RUNS, SERVICE_LOST_DRIVES, SERVICE_FAILED };

/* Gives a new record of the open pool. */
enum service_health WAITS service_describe(struct service *service, struct pool_record *record);

/* For visitors: ends the waits that would keep the pool from being closed, which must follow. */
void service_interrupt(struct service *service);

/* For visitors. A client that has just hung up is a user until its socket is next read, so this
 * gives the users of `lun` a moment to leave. */
void WAITS service_await_unused(const struct lun *lun);
