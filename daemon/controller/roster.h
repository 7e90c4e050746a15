/* The pools that the controllers keep, open or not. Both know every pool: its owner publishes it on
 * the board, and the other keeps a copy. All on the main thread. */
#pragma once

#include "controller/board.h"
#include "controller/service.h"
#include "peer/pair.h"

struct controller;

/* Whose a pool is. custody.h has the changes between these. */
enum custody {
    CUSTODY_PEER,
    CUSTODY_ARRIVING,
    CUSTODY_HERE,
    CUSTODY_LEAVING,
};

/* Its owner changes its fields only under `changes`, but they may be read at any time. */
struct kept_pool {
    struct link link;
    struct controller *controller;
    struct service service;
    struct mutex changes;
    struct latch holds; /* It is freed only when it is gone and nobody holds it. */
    unsigned sheet;     /* Its place on the board. */

    /* These are published. */
    struct pool_record record;
    uint64_t birth;   /* Random: tells it from the last pool on its sheet. */
    uint64_t opening; /* Random, and new with each opening. 0 while it is closed. */
    bool recorded;    /* It belongs in the file. */
    bool listed;      /* Users see it: the command that added it has succeeded. */
    bool awaited;     /* Since the first controller started, it was neither opened nor given up. */
    bool failed;      /* It is open, but takes no requests, and not for lack of drives. */
    bool suspended;   /* See suspension.h. It is closed, or about to be. */
    pid_t opener_pid; /* Of the controller that last opened it, or 0. */
    uint64_t memory_bytes; /* Its share, while it is open or suspended. */
    json_t *new_drives;    /* Names of drives that a command is adding, or NULL. */

    /* These are this controller's own. */
    enum custody custody;
    unsigned arrivals; /* How often it has come here from the peer. */
    bool promised;     /* To a peer that started together with this controller. */
    bool starting;     /* The controller is not ready until it has dealt with this pool. */
    bool open;         /* Here. */
    bool retired;      /* Its keeper has ended, or will never start. */
    bool gone;
    struct error reason;                 /* Why it is not open. */
    const struct passphrase *passphrase; /* Of a command, while it creates or opens the pool. */
    struct shared_memory journal;
    struct follower *follower; /* Of the present opening, at the peer; or NULL. */
};

struct roster {
    struct list pools;
    struct board board;
    uint64_t editions[MAX_POOLS]; /* Of the sheets, when they were last read. */
    /* Runs for each pool that the peer adds. May be NULL. */
    void (*noticed)(struct kept_pool *kept);
    struct condition changed; /* A pool has moved, become ready or gone, or lund is stopping. */
    int changed_fd;           /* An eventfd, by which the workers raise it. */

    struct pair_watcher watcher;
    struct latch keepers, departures;
    struct latch starting; /* Counts the pools that are still `starting`. */

    char *saved_text;
    bool unsaved; /* The last save failed. */
};

/* Adds the peer's pools, or if this is the first controller, the file's. All are `starting`. */
int WAITS roster_load(struct controller *controller, struct error *error);
/* Every pool is closed, and its keeper has ended. */
void WAITS roster_release(struct roster *roster);

/* The owner makes known what has changed. A takeover goes on from there. */
void roster_publish(struct kept_pool *kept);
/* Publishes the pool and writes the file, unless that would stay the same. */
int WAITS roster_save(struct kept_pool *kept, struct error *error);
/* Catches up with what the peer has published. */
void roster_refresh(struct roster *roster);

/* Adds a pool that is neither recorded nor listed, if its name is free. */
int WAITS roster_add(struct controller *controller, struct pool_id id, const char *name,
                     struct kept_pool **kept, struct error *error);
/* False if another pool has the name. */
bool WAITS roster_rename(struct kept_pool *kept, const char *name);
/* The pool is closed and no longer recorded. This drops all that the controllers share of it. */
void WAITS roster_remove(struct kept_pool *kept);

void roster_end_starting(struct kept_pool *kept);
/* Wakes the pool's keeper, and whatever waits for `changed`. */
void roster_wake(struct kept_pool *kept);

/* Scans also look where members were that no record may name. Gives a new array of paths. */
json_t *roster_former_drives(const struct roster *roster);
void WAITS roster_remember_drives(struct roster *roster, const struct pool_record *record);

/* NBD drives have no lock, so this is what keeps two commands from formatting one: -EBUSY. */
int WAITS roster_reserve_drives(struct kept_pool *kept, const char *const *names, unsigned count,
                                struct error *error);
/* Once the record names them, or never will. */
void roster_release_drives(struct kept_pool *kept);

/* On either controller. */
bool roster_is_open(const struct kept_pool *kept);

unsigned roster_count(const struct roster *roster);

/* Finds an unlisted pool too. NULL if there is none. */
struct kept_pool *roster_by_id(const struct roster *roster, struct pool_id id);

/* Holds the listed pool of this name or id, whichever controller has it. */
int roster_hold(struct roster *roster, const char *name, struct kept_pool **kept,
                struct error *error);
void roster_drop(struct kept_pool **kept);
#define HELD CLEANUP(roster_drop)

/* For messages to the peer: a new object that names the pool, and the pool that one names, held. */
json_t *roster_mention(const struct kept_pool *kept);
struct kept_pool *roster_hold_mentioned(struct roster *roster, const json_t *message);

struct held_pools {
    struct kept_pool *pools[MAX_POOLS];
    unsigned count;
};

/* Holds every listed pool, in the order of their names. */
struct held_pools roster_hold_all(struct roster *roster);
void roster_drop_all(struct held_pools *held);

enum whereabouts {
    POOL_HERE, /* Open or not: it will be no different in a moment. */
    POOL_AT_PEER,
    POOL_UNDER_WAY, /* It is being taken over, handed over, or opened at the start. */
};

/* Waits until the pool is no longer under way, or until the deadline, which may be past. A visit
 * that finds a pool closed should ask again: it may have begun to move. */
enum whereabouts WAITS roster_locate(struct kept_pool *kept, uint64_t deadline_ns);

enum { POOL_ELSEWHERE = -EREMOTE };

/* Says that the pool is not open, and why. Gives SERVICE_CLOSED, or if it is not in this
 * controller's custody, POOL_ELSEWHERE. */
int roster_explain_closed(const struct kept_pool *kept, struct error *error);
