/* Families, and their trees of layers.
 *
 *     monday --- tuesday --- (dead) --- db          Each volume and snapshot stands on a layer, and
 *           \                                       sees for each block the version of the nearest
 *            +-- test                               layer that has one, going towards the root.
 *
 * A snapshot seals its volume's layer, and gives the volume a new one on top. A layer whose volume
 * or snapshot is destroyed is dead. A *sweep* then takes the family's blocks through a few merges,
 * which drop the versions that nobody sees and hand the others down, until the layer is empty and
 * can go. Only a dead layer that several branches share stays for long. */
#pragma once

#include "map/key.h"

enum layer_state { LAYER_DEAD, LAYER_OPEN, LAYER_SEALED };

/* A layer's entries in the tree. */
struct layer_tally {
    uint64_t blocks, masks;
    uint64_t covering;  /* Those, of both kinds, that hide an older layer's block. */
    uint64_t exclusive; /* The blocks of a sealed layer that no other sees. */
};

/* What the pool keeps about a layer: see space.h. */
struct layer_use {
    unsigned record;
    uint64_t merged, active, frozen, most;
};

struct layer {
    struct family *family;
    unsigned id;
    enum layer_state state;
    struct layer *parent;
    unsigned first, end; /* In the family's order: itself, and the first that is no descendant. */
    bool has_new_child;
    bool bereft; /* It may have had versions on a page that was lost. */
    struct layer_tally tally, recount;
    struct layer_use use;

    /* As of the last freeze. A merge goes by this, since what came later may not be durable. */
    struct {
        bool exists, has_entries;
        enum layer_state state;
        unsigned viewers; /* Those of it and its descendants that are not dead. */
        /* The first from it on, going down towards those, that is not dead or where they part. */
        struct layer *heir;
    } then;
};

struct family {
    unsigned number;
    unsigned count, live_count, count_then;
    struct layer **order; /* Each is followed by its descendants. */
    struct layer **by_id;
    unsigned id_limit;

    bool wants_sweep;                  /* From the next freeze on. */
    uint64_t abandoned_blocks;         /* For the pool: in dead layers that nobody descends from. */
    uint64_t sweep_from, sweep_blocks; /* What is left of it. It wraps round at the last block. */
};

/* Empty when zeroed. */
struct lineage {
    struct family *families[MAP_FAMILIES];
    unsigned family_limit; /* None has had this number, or a higher one. */
    unsigned layer_count;
    uint64_t version; /* Rises with each change. */
};

void lineage_clear(struct lineage *lineage);

/* The first family whose number is at least `from`, or NULL. */
struct family *lineage_next(const struct lineage *lineage, unsigned from);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define lineage_for_each(item, lineage)                                                            \
    for (struct family *item = lineage_next(lineage, 0); item;                                     \
         item = lineage_next(lineage, item->number + 1))

#define family_for_each(item, of)                                                                  \
    for (struct layer *const *item##_at = (of)->order, *item;                                      \
         item##_at < (of)->order + (of)->count && (item = *item##_at); item##_at++)
// NOLINTEND(bugprone-macro-parentheses)

/* NULL if there is no such layer or family. */
static inline struct layer *family_layer(const struct family *family, unsigned id)
{
    return family && id < family->id_limit ? family->by_id[id] : NULL;
}

static inline struct layer *lineage_layer_at(const struct lineage *lineage, uint64_t key)
{
    return family_layer(lineage->families[key_family(key)], key_layer(key));
}

/* True of the layer itself too. The two are of one family. */
static inline bool layer_descends(const struct layer *layer, const struct layer *from)
{
    return from->first <= layer->first && layer->first < from->end;
}

static inline uint64_t layer_key(const struct layer *layer, uint64_t block)
{
    return map_key(layer->family->number, block) + layer->id;
}

/* `wanted` if it is free, or else another; or MAP_FAMILIES. */
unsigned lineage_free_family(const struct lineage *lineage, unsigned wanted);
static inline bool layer_has_entries(const struct layer *layer)
{
    return layer->tally.blocks || layer->tally.masks;
}

unsigned family_free_id(const struct family *family);

/* Adds a layer, and its family if need be. `parent` may be NO_LAYER. NULL if the numbers are out of
 * range, the id is taken, or there is no such parent. */
struct layer *lineage_add(struct lineage *lineage, unsigned family, unsigned id, unsigned parent,
                          enum layer_state state);

void lineage_set_state(struct lineage *lineage, struct layer *layer, enum layer_state state);

/* How many blocks the layer sees that are no holes, going by the tree. */
uint64_t layer_visible_blocks(const struct layer *layer);

void lineage_freeze(struct lineage *lineage);

/* Removes the layers that were dead at the freeze, and are empty. Their ids can be used again, so
 * this waits for the checkpoint to be durable. */
void lineage_prune(struct lineage *lineage);

/* The layers of a checkpoint have been added. Leaves them as they were once it was durable. */
void lineage_load_done(struct lineage *lineage);

static inline bool family_is_sweeping(const struct family *family)
{
    return family->live_count && (family->wants_sweep || family->sweep_blocks);
}

bool lineage_is_sweeping(const struct lineage *lineage);
