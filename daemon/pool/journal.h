/* What the log does to a pool, told to the standby through a ring in memory that both map.
 *
 * A commit is published after it is on the drives and before it is answered. The owner never waits
 * for the reader, who finds out afterwards if it has been overtaken. */
#pragma once

#include <stdatomic.h>

#include "pool/follower.h"
#include "pool/tail.h"
#include "pool/volumes.h"

enum { JOURNAL_RING_BYTES = 4 * MIB };

/* A bit for each volume whose next flush is to fail. */
struct owed_flushes {
    uint64_t pool_id;
    uint8_t bits[VOLUME_NUMBERS / 8];
};

struct journal {
    /* Positions in the endless stream of notes: below the first they are whole, and below the
     * second the ring may have been written. */
    _Atomic uint64_t published, claimed;
    uint64_t answered_below; /* See pool_options. It is kept even while no notes are. */
    uint64_t masks;          /* That the next checkpoint may have to find room for. */
    struct host_id owner;    /* As the last opening here left it in the root, or nobody. */
    struct owed_flushes owed_flushes;
    struct tail tail;
    uint8_t ring[JOURNAL_RING_BYTES];
};
static_assert(sizeof(struct journal) <= JOURNAL_BYTES, "follower.h gives its size");

enum note_type {
    NOTE_BLOCK = 1,  /* A map_entry. */
    NOTE_HOLE,       /* A map_hole. */
    NOTE_RECORD,     /* One of the log's that is not about blocks. */
    NOTE_SEGMENT,    /* A segment_note, up to its last column. */
    NOTE_COMMIT,     /* The sequence of the next: the notes since the last one were a commit. */
    NOTE_FREEZE,     /* A freeze_note: a checkpoint begins. */
    NOTE_CHECKPOINT, /* It is durable. */
    NOTE_BREAK,      /* What came before is not to be relied on. */
};

struct note_head {
    uint32_t type, bytes;
};

/* The log has named this segment, and perhaps written to it. */
struct segment_note {
    uint32_t rows_used, new_cells;
    struct segment_descriptor descriptor;
};

struct freeze_note {
    uint64_t epoch_tag, sequence;
};

/* Zeroed, it writes nothing. */
struct journal_writer {
    struct journal *journal;
    bool wanted; /* From the next checkpoint on. */
    bool writing;
    uint64_t position;
};

/* Takes the journal over from its last writer. It may be NULL. */
void journal_open(struct journal_writer *writer, struct journal *journal, uint64_t sequence);

/* The parts of a commit. */
void journal_note_block(struct journal_writer *writer, struct map_entry entry);
void journal_note_hole(struct journal_writer *writer, struct map_hole hole);
void journal_note_record(struct journal_writer *writer, const struct record *record);
void journal_note_segment(struct journal_writer *writer, const struct segment *segment,
                          unsigned new_cells);

/* Each of these publishes. */
void journal_end_commit(struct journal_writer *writer, uint64_t next_sequence,
                        uint64_t answered_below);
void journal_note_freeze(struct journal_writer *writer, struct freeze_note freeze);
void journal_note_checkpoint(struct journal_writer *writer);
void journal_break(struct journal_writer *writer);

/* Copies the stream from `start` to `end`. False if some of that has been overwritten. */
bool journal_read(const struct journal *journal, uint64_t start, uint64_t end, void *notes);
