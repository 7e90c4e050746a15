/* A test stand: a cache on simulated drives, and blocks that follow from their key and version. */
#pragma once

#include "cache/cache.h"
#include "drive/set.h"
#include "tests/support/sim_drive.h"

enum { MAX_SSDS = 3, MAX_READ_BLOCKS = 256 };

#define AREA_OFFSET MIB

struct stand {
    bool hurried; /* An open does not wait for the index. */
    struct cache *cache;
    struct drive_set set;
    unsigned count;
    struct sim_drive *ssds[MAX_SSDS];
    bool missing[MAX_SSDS];
    size_t memory_bytes;
    uint64_t identity;
    uint64_t version; /* What every block should now hold. */
    char *buffer;
};

struct block {
    uint64_t words[BLOCK_BYTES / 8];
};

void WAITS stand_open(struct stand *stand);
void WAITS stand_close(struct stand *stand);
void WAITS stand_restart(struct stand *stand);

/* `how` is sim_drive_disconnect for a kill, or sim_drive_cut_power. */
void WAITS stand_crash(struct stand *stand, void (*how)(struct sim_drive *));

struct stand *WAITS stand_create(unsigned count, uint64_t area_bytes, size_t memory_bytes);
void WAITS stand_destroy(struct stand *stand);
struct cache_report stand_describe(const struct stand *stand);
uint64_t stand_used_blocks(const struct stand *stand);
struct block stand_contents(uint64_t key, uint64_t version);
void stand_offer_version(struct stand *stand, uint64_t key, uint64_t version);

/* At the pace of a disk, which the SSD can follow. */
void WAITS stand_offer(struct stand *stand, uint64_t first, uint64_t count);

/* One call of cache_read. Returns the hits, each of which must have the right contents. */
uint64_t WAITS stand_read(struct stand *stand, char *buffer, uint64_t first, size_t count,
                          uint64_t version);

uint64_t WAITS stand_hits(struct stand *stand, uint64_t first, uint64_t count);

/* Reads each block and offers those that miss, as the engine does. Returns the hits. */
uint64_t WAITS stand_read_through(struct stand *stand, uint64_t first, uint64_t count);
