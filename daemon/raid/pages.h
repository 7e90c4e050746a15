/* Writes blocks of metadata, row by row. Each has its address at once, and no header: whatever
 * points to it holds its checksum. */
#pragma once

#include "raid/stripe.h"

struct page_reference {
    le64 address, checksum;
};

/* Ready when zeroed, but for the first two. */
struct page_writer {
    struct raid *raid;
    enum segment_kind kind;
    struct segment *segment;
    struct stripe stripes[2]; /* One fills while the other is written. */
    unsigned filling;
    unsigned cells, capacity_cells;
    int error;
};

/* The trunk is the catalog, and the pages of the map above its leaves. */
struct page_writers {
    struct page_writer leaves, trunk;
};

static inline struct page_writers page_writers_of(struct raid *raid)
{
    return (struct page_writers){ { raid, SEGMENT_PAGES }, { raid, SEGMENT_TRUNK } };
}

/* Copies the page. After an error, which stays, the reference is worthless.
 *   -ENOSPC  no segment is free, or see stripe_await
 *   -EIO     the pool is broken */
int WAITS page_write(struct page_writer *writer, const void *page,
                     struct page_reference *reference);

/* On 0 every page so far can be read back. They are not flushed. */
int WAITS page_writer_drain(struct page_writer *writer);

/* The next page will start a new segment. The writer is drained. */
void page_writer_close_segment(struct page_writer *writer);

void WAITS page_writer_free(struct page_writer *writer);
