#include "cache/slab.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/stored.h"

enum {
    MIN_IMAGES = 2,
    /* Slabs shrink until there are this many, so that eviction has some to choose from. */
    ENOUGH_SLABS = 128,
    HEADERS_READ_AT_ONCE = 64,
};

#define SLAB_MAGIC "LUNDSLAB"

/* The rest of its block is zero. */
struct slab_header {
    char magic[8];
    le64 checksum;
    le64 identity;
    le32 position, slab_blocks;
    le64 sequence; /* Where two slabs name one block, the higher has the newer copy. */
    le64 names[SLAB_MAX_BLOCKS - 1];
};
static_assert(sizeof(struct slab_header) == 544, "docs/cache.md gives this layout");

struct geometry {
    unsigned slab_blocks, image_count;
    uint64_t slab_count;
    bool complete; /* More memory would not give more slabs. */
};

static uint64_t slabs_in(const struct cache_area *area, unsigned slab_blocks)
{
    return area->drive->state == DRIVE_ONLINE ? area->length / BLOCK_BYTES / slab_blocks : 0;
}

static struct geometry plan(const struct slab_table *table, size_t memory_bytes)
{
    uint64_t area_bytes = 0, slabs = 0;
    for (unsigned i = 0; i < table->area_count; i++)
        area_bytes += table->areas[i].place.length;

    size_t image_budget = memory_bytes / 4;
    unsigned blocks = SLAB_MAX_BLOCKS;
    while (blocks > SLAB_MIN_BLOCKS &&
           (size_t)blocks * BLOCK_BYTES > MIN(image_budget / MIN_IMAGES, area_bytes / ENOUGH_SLABS))
        blocks /= 2;
    size_t slab_bytes = (size_t)blocks * BLOCK_BYTES;

    for (unsigned i = 0; i < table->area_count; i++)
        slabs += slabs_in(&table->areas[i].place, blocks);
    slabs = MIN(slabs, NO_SLOT / blocks);
    unsigned images =
        MAX(MIN_IMAGES, MIN(SLAB_MAX_IMAGES, MIN(image_budget / slab_bytes, slabs / 4)));

    /* A block covers the fixed structures. Loading takes a sequence number per slab. */
    size_t index_budget = memory_bytes - images * slab_bytes - BLOCK_BYTES;
    size_t per_slab = index_bytes(blocks - 1) + sizeof(struct slab) + sizeof(uint64_t);
    uint64_t affordable = index_budget / per_slab;
    return (struct geometry){ blocks, images, MIN(slabs, affordable), slabs <= affordable };
}

static uint64_t memory_for_all(const struct slab_table *table)
{
    uint64_t too_little = CACHE_MIN_MEMORY_BYTES - BLOCK_BYTES, enough = TIB;
    while (enough - too_little > BLOCK_BYTES) {
        uint64_t middle = round_down((too_little + enough) / 2, BLOCK_BYTES);
        *(plan(table, middle).complete ? &enough : &too_little) = middle;
    }
    return enough;
}

static void deal_slabs(struct slab_table *table)
{
    for (uint32_t dealt = 0, i = 0; dealt < table->slab_count; i = (i + 1) % table->area_count) {
        struct slab_area *area = &table->areas[i];
        uint64_t available = slabs_in(&area->place, table->slab_blocks);
        if (area->slab_count == available)
            continue;
        table->slabs[dealt++] = (struct slab){ .area = i, .position = area->slab_count++ };
        area->usable_bytes = area->slab_count == available
                                 ? area->place.length
                                 : area->slab_count * table->slab_blocks * BLOCK_BYTES;
    }
}

void slab_table_create(struct slab_table *table, const struct cache_area *areas,
                       unsigned area_count, size_t memory_bytes, uint64_t identity)
{
    assert(area_count && area_count <= POOL_MAX_CACHE_DRIVES);
    assert(memory_bytes >= CACHE_MIN_MEMORY_BYTES);
    *table = (struct slab_table){ .identity = identity, .area_count = area_count };
    for (unsigned i = 0; i < area_count; i++)
        table->areas[i].place = areas[i];

    struct geometry geometry = plan(table, memory_bytes);
    table->slab_blocks = geometry.slab_blocks;
    table->slab_slots = geometry.slab_blocks - 1;
    table->image_count = geometry.image_count;
    table->slab_count = geometry.slab_count;
    table->memory_for_all_bytes = memory_for_all(table);

    table->slabs = NEW_ARRAY(struct slab, table->slab_count);
    deal_slabs(table);
    index_create(&table->index, table->slab_count * table->slab_slots);
}

void slab_table_destroy(struct slab_table *table)
{
    index_destroy(&table->index);
    free(table->slabs);
}

void slab_claim(struct slab_table *table, struct slab *slab)
{
    assert(slab->state != SLAB_CLAIMED);
    if (slab->state == SLAB_ROOMY)
        list_remove(&table->roomy, &slab->link);
    slab->state = SLAB_CLAIMED;
}

void slab_release(struct slab_table *table, struct slab *slab)
{
    bool roomy = slab_is_worth_writing(table, table->slab_slots - slab->used_slots) &&
                 slab_is_online(table, slab);
    slab->image = NULL;
    slab->state = roomy ? SLAB_ROOMY : SLAB_FULL;
    if (roomy)
        list_append(&table->roomy, &slab->link);
}

void slot_fill(struct slab_table *table, uint32_t slot, uint64_t name)
{
    struct slab *slab = slab_of_slot(table, slot);
    index_insert(&table->index, slot, name);
    slab->used_slots++;
    table->areas[slab->area].used_slots++;
}

void slot_empty(struct slab_table *table, uint32_t slot)
{
    if (!table->index.entries[slot].name)
        return;
    struct slab *slab = slab_of_slot(table, slot);
    index_remove(&table->index, slot);
    slab->used_slots--;
    table->areas[slab->area].used_slots--;
    if (slab->state == SLAB_FULL)
        slab_release(table, slab);
}

static void empty_slab(struct slab_table *table, struct slab *slab)
{
    for (unsigned i = 0; i < table->slab_slots; i++)
        slot_empty(table, slab_first_slot(table, slab) + i);
}

/* What a slab holds is unknown after a failure, so it is emptied. */
static int WAITS transfer(struct slab_table *table, struct slab *slab,
                          enum device_operation operation, unsigned blocks, void *data)
{
    struct drive_io io = {
        .request = { operation, slab_offset(table, slab), (size_t)blocks * BLOCK_BYTES, data },
        .may_skip = true,
    };
    int err = drive_execute(slab_drive(table, slab), &io);
    if (err)
        empty_slab(table, slab);
    return err;
}

void WAITS slab_read(struct slab_table *table, struct slab *slab, char *image)
{
    if (slab->used_slots)
        transfer(table, slab, DEVICE_READ, table->slab_blocks, image);
    slab->image = image;
}

int WAITS slab_write(struct slab_table *table, struct slab *slab, unsigned slot_count)
{
    struct slab_header *header = memset(slab->image, 0, BLOCK_BYTES);
    memcpy(header->magic, SLAB_MAGIC, sizeof header->magic);
    header->identity = table->identity;
    header->position = slab->position;
    header->slab_blocks = table->slab_blocks;
    header->sequence = ++table->sequence;
    for (unsigned i = 0; i < table->slab_slots; i++)
        header->names[i] = table->index.entries[slab_first_slot(table, slab) + i].name;
    header->checksum = stored_checksum(header, sizeof *header);
    return transfer(table, slab, DEVICE_WRITE, 1 + slot_count, slab->image);
}

static bool header_belongs(const struct slab_table *table, const struct slab *slab,
                           const struct slab_header *header)
{
    return !memcmp(header->magic, SLAB_MAGIC, sizeof header->magic) &&
           header->checksum == stored_checksum(header, sizeof *header) &&
           header->identity == table->identity && header->position == slab->position &&
           header->slab_blocks == table->slab_blocks;
}

struct load {
    struct slab_table *table;
    const bool *stop;
    uint64_t *sequences; /* By slab. */
    uint32_t next_slab;
};

static void index_header(struct load *load, uint32_t number, const struct slab_header *header)
{
    struct slab_table *table = load->table;
    uint64_t sequence = load->sequences[number] = header->sequence;
    if (sequence > table->sequence) {
        table->sequence = sequence;
        table->newest = number;
    }

    for (unsigned i = 0; i < table->slab_slots; i++) {
        uint64_t name = header->names[i];
        if (!name || name >> INDEX_NAME_BITS)
            continue;
        uint32_t rival = index_find(&table->index, name);
        if (rival != NO_SLOT) {
            if (load->sequences[rival / table->slab_slots] > sequence)
                continue;
            slot_empty(table, rival);
        }
        slot_fill(table, number * table->slab_slots + i, name);
    }
}

static void WAITS load_headers(void *argument)
{
    struct load *load = argument;
    struct slab_table *table = load->table;
    AUTO_FREE struct slab_header *header = alloc_blocks(1);
    while (load->next_slab < table->slab_count && !*load->stop) {
        uint32_t number = load->next_slab++;
        struct slab *slab = &table->slabs[number];
        if (!transfer(table, slab, DEVICE_READ, 1, header) && header_belongs(table, slab, header))
            index_header(load, number, header);
    }
}

void WAITS slab_table_load(struct slab_table *table, const bool *stop)
{
    AUTO_FREE uint64_t *sequences = NEW_ARRAY(uint64_t, table->slab_count);
    struct load load = { table, stop, sequences };
    struct latch readers = { 0 };
    /* The readers use the memory of the images, which do not exist yet. */
    unsigned count = MIN(HEADERS_READ_AT_ONCE, table->image_count * table->slab_blocks / 2);
    for (unsigned i = 0; i < count; i++)
        latch_spawn(&readers, load_headers, &load);
    latch_wait(&readers);

    for (uint32_t i = 0; i < table->slab_count; i++)
        slab_release(table, &table->slabs[i]);
}
