#include "drive/late_writes.h"

#include <string.h>

#include "drive/checksum.h"
#include "drive/set.h"

/* So that the entries of a drive that never returns come free in the end. */
#define OUT_OF_TOUCH_NS (24 * 3600 * SECOND_NS)
#define FULL_TABLE_RETRY_NS (10 * MILLISECOND_NS)

void late_writes_inherit(struct late_writes *table)
{
    if (!table)
        return;
    /* This also cuts short the times of an earlier boot, and mends a file that holds nonsense. */
    uint64_t latest_ns = loop_now_ns() + OUT_OF_TOUCH_NS;
    if (table->limit > MAX_NOTED_WRITES)
        table->limit = MAX_NOTED_WRITES;
    for (uint64_t i = 0; i < table->limit; i++)
        table->entries[i].until_ns = MIN(table->entries[i].until_ns, latest_ns);
    table->suspect_until_ns = MIN(table->suspect_until_ns, loop_now_ns() + LATE_WRITE_NS);
}

void late_writes_suspect_all(struct late_writes *table)
{
    if (table)
        table->suspect_until_ns = loop_now_ns() + LATE_WRITE_NS;
}

static struct late_writes *table_of(const struct drive *drive)
{
    return drive->device && drive->device->unfenced ? drive->set->late_writes : NULL;
}

bool late_writes_are_suspected(const struct drive *drive)
{
    const struct late_writes *table = table_of(drive);
    return table && loop_now_ns() < table->suspect_until_ns;
}

static bool is_free(const struct noted_write *entry)
{
    return entry->until_ns <= loop_now_ns();
}

bool late_writes_are_over(const struct late_writes *table)
{
    for (uint64_t i = 0; i < MIN(table->limit, MAX_NOTED_WRITES); i++)
        if (!is_free(&table->entries[i]))
            return false;
    return table->suspect_until_ns <= loop_now_ns();
}

static struct noted_write describe(const struct drive *drive, uint64_t offset, uint64_t length)
{
    return (struct noted_write){ .drive_tag = drive->tag,
                                 .path_checksum = checksum_bytes(drive->path, strlen(drive->path)),
                                 .offset = offset,
                                 .length = length };
}

static bool share_drive(const struct noted_write *a, const struct noted_write *b)
{
    return a->drive_tag == b->drive_tag || a->path_checksum == b->path_checksum;
}

static bool overlap(const struct noted_write *a, const struct noted_write *b)
{
    return a->offset < b->offset + b->length && b->offset < a->offset + a->length &&
           share_drive(a, b);
}

/* A server that was frozen carries out its old requests when it thaws, however late that is. */
static void note_contact(struct late_writes *table, const struct noted_write *write)
{
    uint64_t latest_ns = loop_now_ns() + LATE_WRITE_NS;
    for (struct noted_write *late = table->entries; late < table->entries + table->limit; late++)
        if (late->until_ns != NEVER && late->until_ns > latest_ns && share_drive(late, write))
            late->until_ns = latest_ns;
}

/* A cell of a segment only ever has one value, so a late write agrees with one that restores it. */
static uint64_t clear_ns(const struct late_writes *table, const struct noted_write *write,
                         bool restores)
{
    uint64_t end_ns = 0;
    for (const struct noted_write *late = table->entries; late < table->entries + table->limit;
         late++)
        if (!is_free(late) && late->until_ns != NEVER && overlap(late, write) &&
            !(restores && late->segment_nonce == write->segment_nonce))
            end_ns = MAX(end_ns, late->until_ns);
    return end_ns;
}

uint64_t late_writes_end_ns(const struct drive *drive, uint64_t offset, uint64_t length)
{
    /* A drive that is away may come back as it was. */
    const struct late_writes *table = drive->device ? table_of(drive) : drive->set->late_writes;
    if (!table)
        return 0;
    struct noted_write write = describe(drive, offset, length);
    return clear_ns(table, &write, false);
}

static struct noted_write *find_free_entry(struct late_writes *table)
{
    while (table->limit && is_free(&table->entries[table->limit - 1]))
        table->limit--;
    for (uint64_t i = 0; i < table->limit; i++)
        if (is_free(&table->entries[i]))
            return &table->entries[i];
    return table->limit < MAX_NOTED_WRITES ? &table->entries[table->limit++] : NULL;
}

uint64_t late_writes_admit(struct drive_io *io)
{
    struct late_writes *table = table_of(io->drive);
    enum device_operation operation = io->remainder.operation;
    if (!table || (operation != DEVICE_WRITE && operation != DEVICE_DISCARD))
        return 0;

    struct noted_write write = describe(io->drive, io->remainder.offset, io->remainder.length);
    write.segment_nonce = io->segment_nonce;
    note_contact(table, &write);
    uint64_t end_ns = clear_ns(table, &write, io->restores);
    if (end_ns)
        return end_ns;
    if (!(io->note = find_free_entry(table)))
        return loop_now_ns() + FULL_TABLE_RETRY_NS;
    *io->note = write;
    IN_ORDER();
    io->note->until_ns = NEVER;
    return 0;
}

void late_writes_note_end(struct drive_io *io, int result)
{
    if (io->note)
        io->note->until_ns =
            result == -ENODEV || result == -ETIMEDOUT ? loop_now_ns() + OUT_OF_TOUCH_NS : 0;
    io->note = NULL;
}

void late_writes_forgive(const struct drive *drive, uint64_t since_ns)
{
    struct late_writes *table = table_of(drive);
    for (uint64_t i = 0; table && i < table->limit; i++) {
        struct noted_write *late = &table->entries[i];
        if (late->drive_tag == drive->tag && late->until_ns >= since_ns + LATE_WRITE_NS)
            late->until_ns = 0;
    }
}
