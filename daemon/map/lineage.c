#include "map/lineage.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

static void free_family(struct lineage *lineage, struct family *family)
{
    family_for_each(layer, family)
        free(layer);
    lineage->families[family->number] = NULL;
    free(family->order);
    free(family->by_id);
    free(family);
}

void lineage_clear(struct lineage *lineage)
{
    for (unsigned number = 0; number < lineage->family_limit; number++)
        if (lineage->families[number])
            free_family(lineage, lineage->families[number]);
}

struct family *lineage_next(const struct lineage *lineage, unsigned from)
{
    while (from < lineage->family_limit && !lineage->families[from])
        from++;
    return from < lineage->family_limit ? lineage->families[from] : NULL;
}

unsigned lineage_free_family(const struct lineage *lineage, unsigned wanted)
{
    for (unsigned step = 0; step < MAP_FAMILIES - 1; step++)
        if (!lineage->families[(wanted + step) % (MAP_FAMILIES - 1)])
            return (wanted + step) % (MAP_FAMILIES - 1);
    return MAP_FAMILIES;
}

unsigned family_free_id(const struct family *family)
{
    unsigned id = 0;
    while (family_layer(family, id))
        id++;
    return id;
}

static struct family *obtain_family(struct lineage *lineage, unsigned number, unsigned id)
{
    struct family *family = lineage->families[number] ?: NEW(struct family);
    lineage->families[number] = family;
    lineage->family_limit = MAX(lineage->family_limit, number + 1);
    family->number = number;
    if (id >= family->id_limit) {
        unsigned limit = 2 * id + 1;
        family->order = alloc_resize(family->order, limit, sizeof(struct layer *));
        family->by_id = alloc_resize(family->by_id, limit, sizeof(struct layer *));
        while (family->id_limit < limit)
            family->by_id[family->id_limit++] = NULL;
    }
    return family;
}

struct layer *lineage_add(struct lineage *lineage, unsigned number, unsigned id, unsigned parent_id,
                          enum layer_state state)
{
    /* The last family is left out, since the end of its keys is past the largest. */
    if (number >= MAP_FAMILIES - 1 || id >= NO_LAYER || family_layer(lineage->families[number], id))
        return NULL;
    struct layer *parent = family_layer(lineage->families[number], parent_id);
    if (!parent && parent_id != NO_LAYER)
        return NULL;

    struct family *family = obtain_family(lineage, number, id);
    unsigned place = parent ? parent->end : family->count;
    for (unsigned i = family->count++; i > place; i--) {
        family->order[i] = family->order[i - 1];
        family->order[i]->first++;
        family->order[i]->end++;
    }
    for (struct layer *ancestor = parent; ancestor; ancestor = ancestor->parent)
        ancestor->end++;
    if (parent)
        parent->has_new_child = true;

    struct layer *layer = family->order[place] = family->by_id[id] = NEW(struct layer);
    *layer = (struct layer){ family, id, state, parent, place, place + 1, .use.most = UINT64_MAX };
    family->live_count += state != LAYER_DEAD;
    lineage->layer_count++;
    lineage->version++;
    return layer;
}

void lineage_set_state(struct lineage *lineage, struct layer *layer, enum layer_state state)
{
    struct family *family = layer->family;
    family->live_count += (state != LAYER_DEAD) - (layer->state != LAYER_DEAD);
    family->wants_sweep |= state == LAYER_DEAD;
    layer->state = state;
    lineage->version++;
}

uint64_t layer_visible_blocks(const struct layer *layer)
{
    int64_t blocks = 0;
    for (; layer; layer = layer->parent)
        blocks += (int64_t)(layer->tally.blocks - layer->tally.covering);
    return MAX(blocks, 0);
}

static void freeze_family(struct family *family)
{
    family_for_each(layer, family) {
        bool lives = layer->state != LAYER_DEAD;
        layer->then =
            (typeof(layer->then)){ true, layer_has_entries(layer), layer->state, lives, layer };
        /* A clone sees what its snapshot alone did. */
        family->wants_sweep |= layer->has_new_child && layer->tally.exclusive;
        layer->has_new_child = false;
    }
    for (unsigned i = family->count; i--;) {
        const struct layer *layer = family->order[i];
        struct layer *parent = layer->parent;
        if (!parent || !layer->then.viewers)
            continue;
        parent->then.heir = parent->then.viewers ? parent : layer->then.heir;
        parent->then.viewers += layer->then.viewers;
    }

    family->count_then = family->count;
    if (family->wants_sweep || !family->live_count)
        family->sweep_blocks = family->live_count ? FAMILY_BLOCKS : 0;
    family->wants_sweep = false;
}

void lineage_freeze(struct lineage *lineage)
{
    lineage_for_each(family, lineage)
        freeze_family(family);
}

static bool is_spent(const struct layer *layer)
{
    return layer->then.exists && layer->then.state == LAYER_DEAD && !layer_has_entries(layer);
}

static void prune_family(struct family *family)
{
    family_for_each(layer, family) {
        if (layer->parent && is_spent(layer->parent)) {
            layer->bereft |= layer->parent->bereft;
            layer->parent = layer->parent->parent;
        }
    }

    unsigned kept = 0;
    family_for_each(layer, family) {
        if (is_spent(layer)) {
            family->by_id[layer->id] = NULL;
            free(layer);
            continue;
        }
        layer->first = kept;
        layer->end = kept + 1;
        family->order[kept++] = layer;
    }
    family->count = kept;
    while (kept--) {
        const struct layer *layer = family->order[kept];
        if (layer->parent)
            layer->parent->end = MAX(layer->parent->end, layer->end);
    }
    if (family->count == 1)
        family->sweep_blocks = 0;
}

void lineage_prune(struct lineage *lineage)
{
    lineage->layer_count = 0;
    lineage->version++;
    for (unsigned number = 0; number < lineage->family_limit; number++) {
        struct family *family = lineage->families[number];
        if (!family)
            continue;
        prune_family(family);
        lineage->layer_count += family->count;
        if (!family->count)
            free_family(lineage, family);
    }
}

void lineage_load_done(struct lineage *lineage)
{
    lineage_for_each(family, lineage)
        family_for_each(layer, family)
            layer->has_new_child = false;
    lineage_freeze(lineage);
    lineage_prune(lineage);
}

bool lineage_is_sweeping(const struct lineage *lineage)
{
    lineage_for_each(family, lineage)
        if (family_is_sweeping(family))
            return true;
    return false;
}
