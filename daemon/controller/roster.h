/* The pools that this controller keeps, open or not, and their file. All on the main thread. */
#pragma once

#include "controller/service.h"

struct controller;

/* Its fields change only under `changes`, but may be read at any time. */
struct kept_pool {
    struct link link;
    struct controller *controller;
    struct pool_record record;
    struct service service;
    struct mutex changes;
    struct latch holds; /* It is freed only when it is gone and nobody holds it. */

    bool recorded; /* It belongs in the file. */
    bool listed;   /* Users see it: the command that added it has succeeded. */
    bool starting; /* The controller is not ready until it is opened, or given up on. */
    bool open;
    bool gone;
    struct error reason;   /* Why it is not open. */
    uint64_t memory_bytes; /* Its share, while it is open. */
};

struct roster {
    struct list pools;
    json_t *former_drives; /* Paths of members that no record may name. Scans look there too. */
    struct latch keepers;
    struct latch starting; /* Counts the pools that are. */

    struct mutex saving;
    char *saved_text;
    bool unsaved; /* The last save failed. */
};

/* Adds the file's pools, all `starting`. */
int roster_load(struct controller *controller, struct error *error);
/* Writes the file, unless it would stay the same. */
int WAITS roster_save(struct controller *controller, struct error *error);
/* Every pool is closed, and its keeper has ended. */
void WAITS roster_release(struct roster *roster);

/* Adds a pool that is neither recorded nor listed, if its name is free. */
int roster_add(struct controller *controller, struct pool_id id, const char *name,
               struct kept_pool **kept, struct error *error);
/* The pool is closed. It is out of the next save, and its keeper frees it. */
void roster_remove(struct kept_pool *kept);
void WAITS roster_free_pool(struct kept_pool *kept);

void roster_remember_drives(struct roster *roster, const struct pool_record *record);

unsigned roster_count(const struct roster *roster);

/* These find unlisted pools too, and give NULL if there is none. */
struct kept_pool *roster_by_name(const struct roster *roster, const char *name);
struct kept_pool *roster_by_id(const struct roster *roster, struct pool_id id);

/* Holds the listed pool of this name or id. */
int roster_hold(const struct roster *roster, const char *name, struct kept_pool **kept,
                struct error *error);
void roster_drop(struct kept_pool **kept);
#define HELD CLEANUP(roster_drop)

struct held_pools {
    struct kept_pool *pools[MAX_POOLS];
    unsigned count;
};

/* Holds every listed pool, by name. */
struct held_pools roster_hold_all(const struct roster *roster);
void roster_drop_all(struct held_pools *held);

enum whereabouts {
    POOL_HERE, /* Open or not: it will be no different in a moment. */
    POOL_AT_PEER,
    POOL_UNDER_WAY, /* It is being taken over, handed over, or opened at the start. */
};

/* Waits until the pool is no longer under way, or until the deadline, which may be past. A visit
 * that finds a pool closed should ask again: it may have begun to move. */
enum whereabouts WAITS roster_locate(struct kept_pool *kept, uint64_t deadline_ns);

/* Says that the pool is not open, and why. */
int roster_explain_closed(const struct kept_pool *kept, struct error *error);
