/* The volumes, snapshots and hosts in memory, and what the log's records do to them. Replay and a
 * takeover make the same calls as the log did, so they arrive at the same state. */
#pragma once

#include "pool/header.h"
#include "pool/hosts.h"

struct pool_volume {
    struct volume_record record;
    struct layer *layer;
    struct list snapshots; /* A volume's, the oldest first. */
    unsigned snapshot_count;
    struct link link;

    uint64_t claimed;     /* Blocks charged to it for changes under way. */
    uint64_t kept_blocks; /* In its snapshots, and in dead layers that are put down to it. */
    struct meter *meter;  /* See pool_meter_volume. */
};

struct stored_volume volume_store(const struct volume_record *record, unsigned family,
                                  unsigned layer, unsigned parent);
struct stored_snapshot snapshot_store(const struct pool_volume *snapshot);
struct stored_host host_store(unsigned slot, const struct host_record *host);

/* For the catalog, which has made the layers. Each is false if the item makes no sense. */
bool records_load_volume(struct pool *pool, const struct stored_volume *stored);
bool records_load_snapshot(struct pool *pool, const struct stored_snapshot *stored);
bool records_load_host(struct pool *pool, const struct stored_host *stored);

/* Takes any record that is not about blocks. One that makes no sense has no effect. */
void records_apply(struct pool *pool, const struct record *record);

#define NO_KEY UINT64_MAX

/* The map's key for that of a record, at this place in the log; or NO_KEY if it has no volume. */
uint64_t records_resolve(const struct pool *pool, uint64_t key);

/* The volume or snapshot that stands on the key's layer, or else the first that descends from it.
 * NULL if there is none. */
const struct volume_record *records_find_viewer(const struct pool *pool, uint64_t key);

/* Appends a change to the log, and flushes it. Whatever space was held for it is then let go:
 * there is one change at a time. */
struct change;
int WAITS records_log(struct pool *pool, struct change *change, struct error *error);

/* Makes sure that so many more layers fit in the catalog, and that there is a free family. */
int WAITS records_make_room(struct pool *pool, unsigned layers, struct error *error);
