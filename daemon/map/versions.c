#include "map/versions.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

struct version {
    struct map_entry entry;
    const struct layer *layer;
    struct version *older; /* The one that it hides. */
    unsigned viewers;
};

void versions_free(struct versions *versions)
{
    free(versions->entries);
}

static const struct map_entry *find(const struct versions *versions, uint64_t key)
{
    size_t place = entries_search(versions->entries, versions->count, key);
    return place < versions->count && versions->entries[place].key == key
               ? &versions->entries[place]
               : NULL;
}

void versions_put(struct versions *versions, struct map_entry entry)
{
    if (versions->count == versions->capacity) {
        versions->capacity = 2 * versions->capacity + 8;
        versions->entries = alloc_resize(versions->entries, versions->capacity, sizeof entry);
    }
    size_t place = entries_search(versions->entries, versions->count, entry.key);
    if (place == versions->count || versions->entries[place].key != entry.key)
        memmove(&versions->entries[place + 1], &versions->entries[place],
                (versions->count++ - place) * sizeof entry);
    versions->entries[place] = entry;
}

/* The layer's ancestors have been seen to, so one that is bereft and has no version passes it on.
 */
static bool inherits_loss(const struct versions *versions, const struct layer *layer, uint64_t key)
{
    while ((layer = layer->parent)) {
        const struct map_entry *version = find(versions, key + layer->id);
        if (version || layer->bereft)
            return !version || (version->address & ~ENTRY_FLAGS) == ADDRESS_LOST;
    }
    return false;
}

void versions_assume_the_worst(struct versions *versions, const struct family *family, uint64_t key)
{
    family_for_each(layer, family)
        if (layer->bereft && !find(versions, key + layer->id) &&
            !inherits_loss(versions, layer, key))
            versions_put(versions, (struct map_entry){ key + layer->id, ADDRESS_LOST });
}

static int compare_layers(const void *first, const void *second)
{
    const struct version *a = first, *b = second;
    return (int)a->layer->first - (int)b->layer->first;
}

/* Puts them in the family's order, and finds which hides which. */
static void arrange(struct version *items, size_t count)
{
    qsort(items, count, sizeof *items, compare_layers);
    for (size_t i = 0; i < count; i++) {
        struct version *older = i ? &items[i - 1] : NULL;
        while (older && !layer_descends(items[i].layer, older->layer))
            older = older->older;
        items[i].older = older;
        items[i].viewers = items[i].layer->then.viewers;
        if (older)
            older->viewers -= items[i].viewers;
    }
}

/* The child of `fork` that has all the viewers of the version, or NULL. */
static const struct layer *find_only_branch(const struct version *version,
                                            const struct version *end, const struct layer *fork)
{
    const struct version *later = version + 1;
    for (unsigned place = fork->first + 1; place < fork->end;) {
        const struct layer *child = fork->family->order[place];
        unsigned viewers = child->then.viewers;
        for (place = child->end; later < end && later->layer->first < place; later++)
            if (later->older == version && layer_descends(later->layer, child))
                viewers -= later->layer->then.viewers;
        if (viewers)
            return viewers == version->viewers ? child : NULL;
    }
    return NULL;
}

static const struct layer *find_heir(const struct version *version, const struct version *end)
{
    const struct layer *layer = version->layer->then.heir;
    for (const struct layer *branch;
         layer->then.state == LAYER_DEAD && (branch = find_only_branch(version, end, layer));)
        layer = branch->then.heir;
    return layer;
}

static size_t hand_down(struct version *items, size_t count)
{
    for (struct version *version = items; version < items + count; version++)
        if (version->viewers)
            version->layer = find_heir(version, items + count);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (items[i].viewers)
            items[kept++] = items[i];
    return kept;
}

static bool is_mask(const struct version *version)
{
    return version->entry.address == ADDRESS_MASK;
}

void versions_settle(struct versions *versions, const struct family *family)
{
    AUTO_FREE struct version *items = alloc_resize(NULL, versions->count, sizeof *items);
    size_t count = 0;
    for (size_t i = 0; i < versions->count; i++) {
        struct map_entry entry = versions->entries[i];
        const struct layer *layer = family_layer(family, key_layer(entry.key));
        entry.address &= ~ENTRY_FLAGS;
        if (layer)
            items[count++] = (struct version){ entry, layer };
    }
    arrange(items, count);
    count = hand_down(items, count);
    arrange(items, count);

    versions->count = 0;
    for (const struct version *version = items; version < items + count; version++) {
        bool covers = version->older && !is_mask(version->older);
        if (is_mask(version) && !covers)
            continue;
        bool exclusive = !is_mask(version) && version->viewers == 1 &&
                         version->layer->then.state == LAYER_SEALED;
        versions->entries[versions->count++] = (struct map_entry){
            layer_key(version->layer, key_block(version->entry.key)),
            version->entry.address | (covers ? ENTRY_COVERS : 0) |
                (exclusive ? ENTRY_EXCLUSIVE : 0),
            version->entry.checksum,
        };
    }
    qsort(versions->entries, versions->count, sizeof *versions->entries, entries_compare);
}
