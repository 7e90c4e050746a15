/* The list of global spares: spares.json in the state directory, which both controllers change. */
#pragma once

#include "controller/controller.h"

enum { MAX_GLOBAL_SPARES = 64 };

/* Of the message that tells the peer of a change. */
#define SHELF_TOPIC "spares"

enum spare_state {
    SPARE_READY,
    SPARE_MISSING, /* That has been reported. */
    /* These two are written before the label is, so that what a kill cuts off can be told. */
    SPARE_JOINING,
    SPARE_LEAVING, /* For the pool `taker`. */
};

struct spare {
    uint64_t tag; /* Its label's. */
    char path[DRIVE_PATH_MAX_BYTES + 1];
    char serial[DRIVE_SERIAL_MAX_BYTES + 1];
    char domain[NAME_MAX_BYTES + 1]; /* Empty unless it was given one. */
    uint64_t size_bytes;
    enum spare_state state;
    struct pool_id_text taker;
};

/* The file as it was last read, smallest spare first. It changes during any wait. */
struct shelf {
    struct spare spares[MAX_GLOBAL_SPARES];
    unsigned count;
    struct mutex access;
    bool unreadable;
};

int WAITS shelf_load(struct controller *controller, struct error *error);

/* NULL if there is none. */
const struct spare *shelf_find(const struct shelf *shelf, uint64_t tag);

/* For whoever has the spare's lock. Each is durable on 0. The first adds it, or updates it. */
int WAITS shelf_put(struct controller *controller, const struct spare *spare, struct error *error);
int WAITS shelf_drop(struct controller *controller, uint64_t tag, struct error *error);

uint64_t shelf_new_tag(void);

/* Keeps other fibers and the peer from one spare, also if that is an NBD URI, which has no lock of
 * its own. Gives a descriptor, or -EBUSY after `wait_ns`. */
int WAITS shelf_lock(struct controller *controller, uint64_t tag, uint64_t wait_ns,
                     struct error *error);
void shelf_unlock(int *lock);
#define SPARE_LOCK CLEANUP(shelf_unlock)
