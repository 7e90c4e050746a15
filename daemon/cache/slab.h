/* The cache's areas, cut into slabs: a header block that names what the slab holds, then one slot
 * for each cached block. A slab is written in one piece. docs/cache.md has the format. */
#pragma once

#include "cache/cache.h"
#include "cache/index.h"

enum { SLAB_MIN_BLOCKS = 8, SLAB_MAX_BLOCKS = 64, SLAB_MAX_IMAGES = 16 };

enum slab_state {
    SLAB_CLAIMED, /* Being loaded or refilled. */
    SLAB_ROOMY,   /* In the list of those with enough empty slots to be worth a write. */
    SLAB_FULL,
};

struct slab {
    struct link link;
    char *image;       /* While it is refilled: its blocks, newer than those on the drive. */
    uint32_t position; /* In its area, counted in slabs. */
    uint8_t area, state;
    uint8_t used_slots;
};

struct slab_area {
    struct cache_area place;
    uint64_t usable_bytes, slab_count, used_slots;
};

struct slab_table {
    uint64_t identity;
    unsigned slab_blocks, slab_slots;
    unsigned image_count; /* How many images of slabs the memory has room for. */
    uint64_t memory_for_all_bytes;

    struct slab_area areas[POOL_MAX_CACHE_DRIVES];
    unsigned area_count;

    struct slab *slabs; /* The areas take turns. Slots are numbered through them in order. */
    uint32_t slab_count;
    struct list roomy;
    struct cache_index index;

    uint64_t sequence; /* Of the newest header. */
    uint32_t newest;   /* The slab that had it when they were loaded. */
};

/* Lays out as many slabs as `memory_bytes` can index, all empty and claimed. */
void slab_table_create(struct slab_table *table, const struct cache_area *areas,
                       unsigned area_count, size_t memory_bytes, uint64_t identity);
void slab_table_destroy(struct slab_table *table);

/* Indexes what the headers name, then releases every slab. Ends early once `*stop` is set. */
void WAITS slab_table_load(struct slab_table *table, const bool *stop);

static inline struct slab *slab_of_slot(const struct slab_table *table, uint32_t slot)
{
    return &table->slabs[slot / table->slab_slots];
}

static inline uint32_t slab_first_slot(const struct slab_table *table, const struct slab *slab)
{
    return (slab - table->slabs) * table->slab_slots;
}

static inline struct drive *slab_drive(const struct slab_table *table, const struct slab *slab)
{
    return table->areas[slab->area].place.drive;
}

static inline bool slab_is_online(const struct slab_table *table, const struct slab *slab)
{
    return slab_drive(table, slab)->state == DRIVE_ONLINE;
}

/* On its drive. */
static inline uint64_t slab_offset(const struct slab_table *table, const struct slab *slab)
{
    return table->areas[slab->area].place.offset +
           (uint64_t)slab->position * table->slab_blocks * BLOCK_BYTES;
}

/* Within its slab. */
static inline size_t slot_offset(const struct slab_table *table, uint32_t slot)
{
    return (size_t)(1 + slot % table->slab_slots) * BLOCK_BYTES;
}

/* Whether gaining this many slots justifies rewriting a slab. It bounds the wear on the SSD. */
static inline bool slab_is_worth_writing(const struct slab_table *table, unsigned slots)
{
    return slots >= table->slab_blocks / 4;
}

void slot_fill(struct slab_table *table, uint32_t slot, uint64_t name);
/* Does nothing to a slot that is empty already. */
void slot_empty(struct slab_table *table, uint32_t slot);

void slab_claim(struct slab_table *table, struct slab *slab);
void slab_release(struct slab_table *table, struct slab *slab);

/* Gives a claimed slab its image. What cannot be read is dropped from the index. */
void WAITS slab_read(struct slab_table *table, struct slab *slab, char *image);

/* Writes a new header and the first `slot_count` slots. A failure leaves the slab empty. */
int WAITS slab_write(struct slab_table *table, struct slab *slab, unsigned slot_count);
