/* The pages of the map's tree, and the bounded cache through which they are read. */
#pragma once

#include "map/key.h"
#include "map/table.h"
#include "raid/pages.h"

enum { PAGE_ENTRIES = 170, MAX_TREE_HEIGHT = 10 };

/* In a leaf, an entry is a block's. Above, it gives where a child's keys start, and the child. */
struct map_page {
    uint8_t magic[8];
    le32 level; /* 0 for a leaf. */
    le32 count;
    struct map_entry entries[PAGE_ENTRIES];
};
static_assert(sizeof(struct map_page) == BLOCK_BYTES, "a page fills one block");

static inline struct page_reference page_of_entry(const struct map_entry *entry)
{
    return (struct page_reference){ entry->address, entry->checksum };
}

/* A leaf's entry, or in place of one whose address leads nowhere, one that says it is lost. */
static inline struct map_entry entry_or_lost(const struct raid *raid, struct map_entry entry)
{
    uint64_t address = entry.address & ~ENTRY_FLAGS;
    if (address_is_cell(address) ? raid_has_cell(raid, address)
                                 : address && address <= ADDRESS_MASK)
        return entry;
    return (struct map_entry){ entry.key, ADDRESS_LOST | (entry.address & ENTRY_FLAGS) };
}

/* The keys of a branch's child, given the branch's own. */
static inline struct key_range page_child_range(const struct map_page *page, unsigned child,
                                                struct key_range range)
{
    return (struct key_range){ child ? page->entries[child].key : range.start,
                               child + 1 < page->count ? page->entries[child + 1].key : range.end };
}

/* entries_search, for a leaf. Where each block has one version, as in a volume that has been
 * written through, the key gives the position away. That spares several waits for memory. */
static inline size_t leaf_search(const struct map_page *leaf, uint64_t key)
{
    uint64_t guess = key / KEY_STEP - leaf->entries[0].key / KEY_STEP;
    if (guess < leaf->count && leaf->entries[guess].key >= key &&
        (!guess || leaf->entries[guess - 1].key < key))
        return guess;
    return entries_search(leaf->entries, leaf->count, key);
}

/* Whether a block from the drives can be searched as a page. */
bool page_is_in_order(const struct map_page *page);

struct page_cache;

struct cached_page {
    struct map_page *page;
    bool retired; /* The next tree will not have it, so it is the first to go. */

    struct page_cache *cache;
    struct page_reference reference;
    struct cached_page *next_in_bucket;
    struct link link;
    unsigned holders;
    bool loading;
    int error;
    struct condition loaded;
};

struct page_cache *page_cache_create(struct raid *raid, size_t bytes);
void WAITS page_cache_destroy(struct page_cache *cache);

/* The memory that it has touched. */
size_t page_cache_bytes(const struct page_cache *cache);

/* Holds the page until page_put. The reference comes from the current tree, with no wait since.
 * Results are those of a block_read. A page that is not in order, or not of this level, counts as
 * beyond repair; the addresses in it are yet to be checked. Only a merge may hold one page while it
 * gets another. */
int WAITS page_get(struct page_cache *cache, struct page_reference reference, unsigned level,
                   struct cached_page **held);
/* `*held` may be NULL, and is afterwards. */
void page_put(struct cached_page **held);

/* Starts to read a page that will soon be wanted. */
void page_prefetch(struct page_cache *cache, struct page_reference reference);

bool page_cache_has(const struct page_cache *cache, struct page_reference reference);

/* Offers a page that is in order. */
void page_cache_add(struct page_cache *cache, struct page_reference reference,
                    const struct map_page *page);

/* The next tree is in place. */
void page_cache_drop_retired(struct page_cache *cache);
