#include "pool/journal.h"

#include <string.h>

#include "raid/raid.h"

static void append(struct journal_writer *writer, const void *data, size_t bytes)
{
    struct journal *journal = writer->journal;
    size_t offset = writer->position % JOURNAL_RING_BYTES;
    size_t before_wrap = MIN(bytes, JOURNAL_RING_BYTES - offset);
    writer->position += bytes;
    if (writer->position > atomic_load_explicit(&journal->claimed, memory_order_relaxed))
        atomic_store_explicit(&journal->claimed, writer->position, memory_order_relaxed);
    atomic_thread_fence(memory_order_release);
    memcpy(journal->ring + offset, data, before_wrap);
    memcpy(journal->ring, (const char *)data + before_wrap, bytes - before_wrap);
}

static void note(struct journal_writer *writer, enum note_type type, const void *data, size_t bytes)
{
    if (!writer->writing)
        return;
    append(writer, &(struct note_head){ type, bytes }, sizeof(struct note_head));
    if (bytes)
        append(writer, data, bytes);
}

static void publish(struct journal_writer *writer, enum note_type type, const void *data,
                    size_t bytes)
{
    note(writer, type, data, bytes);
    if (writer->writing)
        atomic_store_explicit(&writer->journal->published, writer->position, memory_order_release);
}

void journal_open(struct journal_writer *writer, struct journal *journal, uint64_t sequence)
{
    if (!journal)
        return;
    *writer = (struct journal_writer){ journal, .writing = true, .position = journal->published };
    journal_break(writer);
    journal->answered_below = sequence;
}

void journal_note_block(struct journal_writer *writer, struct map_entry entry)
{
    note(writer, NOTE_BLOCK, &entry, sizeof entry);
}

void journal_note_hole(struct journal_writer *writer, struct map_hole hole)
{
    note(writer, NOTE_HOLE, &hole, sizeof hole);
}

void journal_note_record(struct journal_writer *writer, const struct record *record)
{
    note(writer, NOTE_RECORD, record, record_size(record->type, record->count));
}

void journal_note_segment(struct journal_writer *writer, const struct segment *segment,
                          unsigned new_cells)
{
    if (writer->writing)
        note(writer, NOTE_SEGMENT,
             &(struct segment_note){ segment->use.rows_used, new_cells, segment_describe(segment) },
             offsetof(struct segment_note, descriptor.columns) +
                 geometry_width(&segment->geometry) * sizeof(le64));
}

void journal_end_commit(struct journal_writer *writer, uint64_t next_sequence,
                        uint64_t answered_below)
{
    publish(writer, NOTE_COMMIT, &next_sequence, sizeof next_sequence);
    /* A takeover cuts the log at what was published, and takes any claim beyond that for a loss. */
    IN_ORDER();
    if (writer->journal)
        writer->journal->answered_below = answered_below;
}

void journal_note_freeze(struct journal_writer *writer, struct freeze_note freeze)
{
    writer->writing = writer->journal && writer->wanted;
    publish(writer, NOTE_FREEZE, &freeze, sizeof freeze);
}

void journal_note_checkpoint(struct journal_writer *writer)
{
    publish(writer, NOTE_CHECKPOINT, NULL, 0);
}

void journal_break(struct journal_writer *writer)
{
    publish(writer, NOTE_BREAK, NULL, 0);
    writer->writing = false;
}

bool journal_read(const struct journal *journal, uint64_t start, uint64_t end, void *notes)
{
    assert(end - start <= JOURNAL_RING_BYTES);
    size_t offset = start % JOURNAL_RING_BYTES;
    size_t before_wrap = MIN(end - start, JOURNAL_RING_BYTES - offset);
    memcpy(notes, journal->ring + offset, before_wrap);
    memcpy((char *)notes + before_wrap, journal->ring, end - start - before_wrap);
    atomic_thread_fence(memory_order_acquire);
    return journal->claimed - start <= JOURNAL_RING_BYTES;
}
