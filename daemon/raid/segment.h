/* A segment is one extent on each of several drives, seen as a grid of blocks.
 *
 *              data columns      parity
 *            0    1    2    3    P    Q
 *     row 0  H    d    d    d    p    q     a commit of seven cells, column by column
 *     row 1  d    d    d    .    p    q     a row with a fill of three
 *     row 2  H    d    .    .    p    q     a lone write
 *
 * A row is written once. Its filled cells are a prefix of the data columns; the others count as
 * zeros and are never written. Mirrors are the case of one data column.
 */
#pragma once

#include "drive/set.h"
#include "drive/stored.h"

enum segment_kind {
    SEGMENT_COMMITS = 1, /* Hosts' data, in commits: see commit.h. */
    SEGMENT_PAGES = 2,   /* Metadata, in full rows. Redundant at every level. */
    SEGMENT_CACHE = 3,   /* Commits, mirrored on the drives of a write-back cache. */
    /* The pages through which all others are found, mirrored on every drive that it touches. So
     * they outlast more losses than the data does, and what is left of that can be read. */
    SEGMENT_TRUNK = 4,
};

struct geometry {
    unsigned data_columns, parity_columns;
    uint32_t rows, strip_rows;
};

static inline unsigned geometry_width(const struct geometry *geometry)
{
    return geometry->data_columns + geometry->parity_columns;
}

static inline bool geometry_equal(const struct geometry *a, const struct geometry *b)
{
    return a->data_columns == b->data_columns && a->parity_columns == b->parity_columns &&
           a->rows == b->rows && a->strip_rows == b->strip_rows;
}

static inline uint64_t geometry_cells(const struct geometry *geometry)
{
    return (uint64_t)geometry->rows * geometry->data_columns;
}

struct column {
    uint64_t first_block : 48;
    uint64_t drive_id : 16;
};

/* A segment goes through these in order. From the third on, it is freed at the end of any
 * checkpoint that leaves it with no live cells. */
enum segment_stage {
    SEGMENT_OPEN,    /* More may be written to it. */
    SEGMENT_CLOSED,  /* The map's tables or its tree know of all that is in it. */
    SEGMENT_SETTLED, /* A checkpoint has begun since. */
    SEGMENT_COUNTED, /* That checkpoint has ended, so `live_cells` can only fall. */
};

enum segment_fate {
    SEGMENT_STAYING,
    SEGMENT_LEAVING, /* Its live cells have been copied out. */
    SEGMENT_DUE,     /* A checkpoint has begun since, which should leave it none. */
};

/* What the pool keeps about a segment. This layer only starts it off. */
struct segment_use {
    uint32_t rows_used;
    uint32_t logged_cells;  /* Of data, that the log has put in it since the pool was opened. */
    uint32_t live_cells;    /* That the map's tree names. */
    uint32_t recount_cells; /* The same, while the tree is being counted afresh. */
    enum segment_stage stage;
    enum segment_fate fate;
    bool search_map; /* Its headers do not tell of all that is live in it. */
    bool spared;     /* It has cells that only an absent drive could bring back. */
    bool discarded;  /* It has been given up: its live cells are to be recorded as lost. */
    bool suspect;    /* A read has found damage in it, so there may be more. */
    bool damaged;    /* It has damage that cannot be repaired where it is. */
    bool unmendable; /* Whatever it needs, that takes moving its live blocks. */
    bool unscrubbed; /* The scrub under way has yet to come to it. */
    uint8_t failed_mends;
    bool in_hand; /* It is being mended or emptied. */
};

struct segment {
    uint32_t id;
    enum segment_kind kind;
    struct geometry geometry;
    uint64_t nonce; /* Random: tells its headers from those of whatever had its extents before. */
    uint64_t stamp; /* The drive set's clock at its last write. */
    uint64_t birth; /* Rises with each segment placed; 0 if it is from before the pool opened. */
    unsigned pins;
    unsigned mendings; /* Rises when one ends: what was read before then may be out of date. */
    unsigned repairs;  /* Writes under way that put a cell right. */
    bool obsolete; /* Only reads that began earlier still use it, and drives need not have it. */
    bool released; /* To be freed with the last pin. */
    uint8_t *dead_cells; /* See dead_cells.h. */
    struct segment_use use;
    struct column columns[];
};

/* No checkpoint from now on names it. */
static inline bool segment_is_dead(const struct segment *segment)
{
    return segment->use.stage >= SEGMENT_SETTLED && !segment->use.live_cells;
}

static inline bool segment_holds_pages(const struct segment *segment)
{
    return segment->kind == SEGMENT_PAGES || segment->kind == SEGMENT_TRUNK;
}

static inline uint64_t segment_offset(const struct segment *segment, unsigned column, uint32_t row)
{
    return ((uint64_t)segment->columns[column].first_block + row) * BLOCK_BYTES;
}

/* A segment as stored. In the catalog it ends after its last column. */
struct segment_descriptor {
    le64 nonce;
    le32 id; /* From 1. A descriptor of zeros stands for no segment. */
    le32 rows;
    le16 strip_rows;
    uint8_t kind, data_columns, parity_columns;
    uint8_t unused[3];
    le64 columns[POOL_MAX_WIDTH]; /* The drive's id times 2^48, plus the extent's first block. */
};
static_assert(sizeof(struct segment_descriptor) == 280, "the format fixes a descriptor");

/* Where a block is. With the row's fill, that is all it takes to rebuild the block. */
struct cell {
    uint32_t segment_id, row;
    unsigned column, fill;
};

enum { MAX_SEGMENT_ID = (1 << 24) - 1, MAX_SEGMENT_ROWS = 1 << 24 };

/* The lowest addresses, those of segment 0, are left for the map's own meanings. */
static inline uint64_t cell_address(struct cell cell)
{
    return (uint64_t)cell.segment_id << 40 | (uint64_t)cell.column << 32 | (uint64_t)cell.row << 8 |
           cell.fill;
}

static inline struct cell cell_at(uint64_t address)
{
    return (struct cell){
        .segment_id = address >> 40,
        .column = address >> 32 & 0xff,
        .row = address >> 8 & (MAX_SEGMENT_ROWS - 1),
        .fill = address & 0xff,
    };
}

static inline bool address_is_cell(uint64_t address)
{
    return address >> 40;
}
