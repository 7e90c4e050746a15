#include "raid/gather.h"

#include <string.h>

/* The longest gaps that are cheaper to read than to skip. */
enum { FLASH_GAP_ROWS = 1, DISK_GAP_ROWS = 64 };

enum { MAX_SPAN_ROWS = 256 };
/* Under way at once, since the hosts' requests queue behind them. */
enum { SPANS_PER_COLUMN = 12 };

/* Blocks of one column, that one request brings along with what lies between them. */
struct span {
    struct drive_io io;
    struct block_read **reads;
    size_t count;
    struct segment *segment;
    unsigned column, mendings;
};

/* That is the order of segment, column and row. */
static int compare_addresses(const void *first, const void *second)
{
    const struct block_read *const *a = first, *const *b = second;
    return ((*a)->address > (*b)->address) - ((*a)->address < (*b)->address);
}

static uint32_t rows_between(const struct block_read *first, const struct block_read *later)
{
    struct cell from = cell_at(first->address), to = cell_at(later->address);
    return from.segment_id == to.segment_id && from.column == to.column ? to.row - from.row
                                                                        : UINT32_MAX;
}

/* Counts the reads, from the first on, that go into one request. */
static size_t measure_span(const struct gatherer *gatherer, struct block_read **reads, size_t count)
{
    uint32_t gap = gatherer->raid->set->traffic.seek_votes > 0 ? DISK_GAP_ROWS : FLASH_GAP_ROWS;
    uint32_t most_rows = MIN(MAX_SPAN_ROWS, gatherer->buffer_bytes / BLOCK_BYTES);
    size_t taken = 1;
    while (taken < count && rows_between(reads[taken - 1], reads[taken]) <= gap + 1 &&
           rows_between(reads[0], reads[taken]) < most_rows)
        taken++;
    return taken;
}

static size_t bytes_of(const struct span *span)
{
    return (rows_between(span->reads[0], span->reads[span->count - 1]) + 1) * (size_t)BLOCK_BYTES;
}

static void start_span(struct gatherer *gatherer, struct span *span, size_t buffer_offset,
                       struct latch *latch)
{
    struct cell cell = cell_at(span->reads[0]->address);
    const struct segment *segment = span->segment = raid_segment(gatherer->raid, cell.segment_id);
    assert(segment);
    span->mendings = segment->mendings;
    unsigned column = span->column = raid_column_to_read(gatherer->raid, segment, cell.column);
    span->io = (struct drive_io){
        .request = { DEVICE_READ, segment_offset(segment, column, cell.row), bytes_of(span),
                     gatherer->buffer->data + buffer_offset, .kept = gatherer->buffer,
                     .hasty = segment->geometry.parity_columns },
        .urgent = gatherer->urgent,
    };
    drive_submit_latched(raid_drive(gatherer->raid, segment, column), &span->io, latch);
}

/* The second try may take another copy, and so never come upon this one. */
static void note_wrong_block(struct raid *raid, const struct span *span)
{
    struct segment *segment = span->segment;
    if (segment->geometry.data_columns == 1 && span->mendings == segment->mendings &&
        raid_column_is_to_blame(raid, segment, span->column))
        raid_suspect(raid, segment);
}

static void offer_span(struct raid *raid, const struct span *span, block_taker *take, void *context)
{
    for (size_t i = 0; i < span->count && !span->io.result; i++) {
        const char *block = (char *)span->io.request.data +
                            (size_t)rows_between(span->reads[0], span->reads[i]) * BLOCK_BYTES;
        if (checksum_block(block) == span->reads[i]->checksum)
            take(context, span->reads[i], block);
        else
            note_wrong_block(raid, span);
    }
}

/* Reads as many spans at once as the buffer holds. Returns how many of the reads that was. */
static size_t WAITS offer_some(struct gatherer *gatherer, struct block_read **reads, size_t count,
                               block_taker *take, void *context)
{
    size_t buffer_blocks = gatherer->buffer_bytes / BLOCK_BYTES;
    /* A read that was given up may still land in the old one. */
    if (!gatherer->buffer || gatherer->buffer->holders > 1) {
        kept_blocks_drop(gatherer->buffer);
        gatherer->buffer = kept_blocks_create(buffer_blocks);
    }

    size_t most = SPANS_PER_COLUMN * geometry_width(&gatherer->raid->layout.geometry);
    AUTO_FREE struct span *spans = alloc_resize(NULL, most, sizeof *spans);
    struct span *end = spans;
    struct latch latch = { 0 };
    size_t taken = 0;
    for (size_t used_bytes = 0; taken < count && end < spans + most; end++) {
        end->reads = &reads[taken];
        end->count = measure_span(gatherer, end->reads, count - taken);
        if (used_bytes + bytes_of(end) > gatherer->buffer_bytes)
            break;
        start_span(gatherer, end, used_bytes, &latch);
        used_bytes += bytes_of(end);
        taken += end->count;
    }
    latch_wait(&latch);

    for (const struct span *span = spans; span < end; span++)
        offer_span(gatherer->raid, span, take, context);
    return taken;
}

void WAITS gatherer_offer(struct gatherer *gatherer, struct block_read *reads, size_t count,
                          block_taker *take, void *context)
{
    AUTO_FREE struct block_read **sorted = NEW_ARRAY(struct block_read *, count);
    for (size_t i = 0; i < count; i++)
        sorted[i] = &reads[i];
    qsort(sorted, count, sizeof(struct block_read *), compare_addresses);
    for (size_t done = 0; done < count;)
        done += offer_some(gatherer, &sorted[done], count - done, take, context);
}

static void copy_out(void *context, struct block_read *read, const void *block)
{
    memcpy(read->data, block, BLOCK_BYTES);
    read->result = 0;
}

int WAITS gatherer_read(struct gatherer *gatherer, struct block_read *reads, size_t count)
{
    for (size_t i = 0; i < count; i++)
        reads[i].result = -EAGAIN;
    gatherer_offer(gatherer, reads, count, copy_out, NULL);

    AUTO_FREE struct block_read *rest = NEW_ARRAY(struct block_read, count);
    size_t rest_count = 0;
    for (size_t i = 0; i < count; i++)
        if (reads[i].result)
            rest[rest_count++] = reads[i];
    int worst = raid_read(gatherer->raid, rest, rest_count);
    for (size_t i = 0, next = 0; i < count; i++)
        if (reads[i].result)
            reads[i].result = rest[next++].result;
    return worst;
}

void gatherer_free(struct gatherer *gatherer)
{
    kept_blocks_drop(gatherer->buffer);
}
