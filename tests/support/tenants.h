/* A real RAID 6 pool on drives of a finite speed, usually six, and hosts that compete for it, in
 * virtual time. They write zeros, which take a simulated drive no memory. */
#pragma once

#include "export/lun.h"
#include "tests/support/paced_device.h"
#include "tests/support/sim_drive.h"

enum { ARENA_DRIVES = 6, ARENA_MAX_TENANTS = 64 };

/* Requests of one kind and size. Each is sent again shortly after it is answered. */
struct habit {
    enum request_operation operation;
    uint64_t bytes;
    unsigned depth;
    bool sequential; /* Or else at random. */
};

/* One connection. */
struct tenant {
    struct lun_user user;
    struct habit habit;
    bool stopping;
    struct latch senders;
    uint64_t sent, operations;
    double iops; /* From the last arena_measure. */
};

struct arena {
    unsigned drive_count;
    struct sim_drive *drives[POOL_MAX_DATA_DRIVES], *ssd;
    struct device *devices[POOL_MAX_DATA_DRIVES];
    struct pool_options options;
    struct pool *pool;
    struct lun_table *table;
    unsigned volume_count, tenant_count;
    struct tenant tenants[ARENA_MAX_TENANTS];
};

struct arena *WAITS arena_open(struct pace pace, uint64_t drive_bytes);
struct arena *WAITS arena_open_with(struct pace pace, uint64_t drive_bytes,
                                    struct pool_options options);
/* The same, on any number of drives. */
struct arena *WAITS arena_open_wide(struct pace pace, unsigned drive_count, uint64_t drive_bytes,
                                    struct pool_options options);
/* Leaves the pool as a kill would, and opens it again. It has no cache, and its LUNs are new. */
void WAITS arena_hand_over(struct arena *arena, struct pace pace);
void WAITS arena_close(struct arena *arena);
void WAITS arena_add_cache(struct arena *arena, struct pace pace, bool write_back);

struct pool_report arena_report(const struct arena *arena);
/* In whole MiB. */
uint64_t arena_usable_bytes(const struct arena *arena);
/* Waits until the tenants have made the cleaner move as much as the pool can hold. */
void WAITS arena_await_aging(const struct arena *arena);

struct lun *WAITS arena_add_empty_volume(struct arena *arena, uint64_t bytes);
/* One that has been written from end to end. */
struct lun *WAITS arena_add_volume(struct arena *arena, uint64_t bytes);
/* One that has as large a map, but whose blocks are only reserved. */
struct lun *WAITS arena_add_reserved_volume(struct arena *arena, uint64_t bytes);
void WAITS set_limits_of(struct lun *lun, struct qos_limits limits);

struct tenant *arena_start(struct arena *arena, struct lun *lun, struct habit habit);
/* Cancels what waits, and disconnects. */
void WAITS tenant_stop(struct tenant *tenant);
void WAITS arena_stop_all(struct arena *arena);

/* Sets each tenant's `iops`, and gives their sum. */
double WAITS arena_measure(struct arena *arena, uint64_t duration_ns);
