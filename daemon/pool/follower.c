/* While a checkpoint is under way, a takeover may find either its root or the one before. So the
 * follower then keeps the log before it in a digest of its own. */
#include "pool/follower.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/digest.h"

/* The log writes to its own segment and to one that bypasses it, and names a successor. */
enum { RECENT_SEGMENTS = 8 };

struct follower {
    const struct journal *journal;
    uint64_t position;
    struct digest *older, *newer; /* From the checkpoint before the last to begin, and from that. */
    bool warm; /* A durable root starts where one of them does, and knows of every failed drive. */
};

void digest_free(struct digest *digest)
{
    if (!digest)
        return;
    changes_clear(&digest->changes);
    for (size_t i = 0; i < digest->record_count; i++)
        free(digest->records[i]);
    free(digest->records);
    free(digest->segments);
    free(digest);
}

static struct digest *take(struct digest **place)
{
    struct digest *digest = *place;
    *place = NULL;
    return digest;
}

static void forget_all(struct follower *follower)
{
    digest_free(take(&follower->older));
    digest_free(take(&follower->newer));
    follower->warm = false;
}

struct follower *follower_create(const struct journal *journal)
{
    struct follower *follower = NEW(struct follower);
    *follower = (struct follower){ journal, journal->published };
    return follower;
}

void follower_destroy(struct follower *follower)
{
    if (follower)
        forget_all(follower);
    free(follower);
}

/* Room for one more, in an array that has only ever grown this way. */
static void *grown(void *items, size_t count, size_t item_bytes)
{
    return count & (count - 1) ? items : alloc_resize(items, MAX(2 * count, 1), item_bytes);
}

static void add_block(struct digest *digest, struct map_entry entry)
{
    size_t before = digest->changes.entries.entry_count;
    table_put(&digest->changes.entries, entry);
    digest->family_blocks[key_family(entry.key)] += digest->changes.entries.entry_count - before;
}

static void add_record(struct digest *digest, const struct record *record)
{
    size_t bytes = record_size(record->type, record->count);
    digest->records = grown(digest->records, digest->record_count, sizeof(struct record *));
    digest->records[digest->record_count++] = memcpy(alloc_array(1, bytes), record, bytes);
}

static void add_segment(struct digest *digest, const struct segment_note *segment)
{
    size_t count = digest->segment_count;
    for (size_t i = count - MIN(count, RECENT_SEGMENTS); i < count; i++) {
        struct segment_note *known = &digest->segments[i];
        if (known->descriptor.nonce == segment->descriptor.nonce) {
            known->rows_used = segment->rows_used;
            known->new_cells += segment->new_cells;
            return;
        }
    }
    digest->segments = grown(digest->segments, count, sizeof *segment);
    digest->segments[digest->segment_count++] = *segment;
}

static void extend(struct digest *digest, const struct digest *next)
{
    changes_extend(&digest->changes, &next->changes);
    for (unsigned family = 0; family < MAP_FAMILIES; family++)
        digest->family_blocks[family] += next->family_blocks[family];
    for (size_t i = 0; i < next->record_count; i++)
        add_record(digest, next->records[i]);
    for (size_t i = 0; i < next->segment_count; i++)
        add_segment(digest, &next->segments[i]);
    digest->end_sequence = next->end_sequence;
}

static void begin_digest(struct follower *follower, struct freeze_note freeze)
{
    digest_free(follower->older);
    follower->older = follower->newer;
    follower->newer = NEW(struct digest);
    follower->newer->epoch_tag = freeze.epoch_tag;
    follower->newer->first_sequence = follower->newer->end_sequence = freeze.sequence;
}

static void learn(struct follower *follower, struct note_head head, const void *body)
{
    struct digest *digest = follower->newer;
    if (!digest && head.type != NOTE_FREEZE)
        return;
    struct segment_note segment;
    switch ((enum note_type)head.type) {
    case NOTE_BLOCK:
        add_block(digest, *(const struct map_entry *)body);
        break;
    case NOTE_HOLE:
        changes_punch(&digest->changes, *(const struct map_hole *)body);
        break;
    case NOTE_RECORD:
        add_record(digest, body);
        break;
    case NOTE_SEGMENT:
        add_segment(digest, memcpy(memset(&segment, 0, sizeof segment), body, head.bytes));
        break;
    case NOTE_COMMIT:
        digest->end_sequence = *(const uint64_t *)body;
        break;
    case NOTE_FREEZE:
        begin_digest(follower, *(const struct freeze_note *)body);
        break;
    case NOTE_CHECKPOINT:
        digest_free(take(&follower->older));
        follower->warm = true;
        break;
    case NOTE_BREAK:
        forget_all(follower);
        break;
    }
}

bool follower_poll(struct follower *follower)
{
    uint64_t start = follower->position, end = follower->position = follower->journal->published;
    if (start == end)
        return false;

    AUTO_FREE char *notes =
        end - start <= JOURNAL_RING_BYTES ? alloc_resize(NULL, end - start, 1) : NULL;
    if (!notes || !journal_read(follower->journal, start, end, notes)) {
        forget_all(follower);
        return true;
    }
    for (const char *at = notes; at < notes + (end - start);) {
        const struct note_head *head = (const struct note_head *)at;
        learn(follower, *head, head + 1);
        at += sizeof *head + head->bytes;
    }
    return true;
}

enum follower_state follower_state(const struct follower *follower)
{
    return follower->warm ? FOLLOWER_WARM : follower->newer ? FOLLOWER_WARMING : FOLLOWER_COLD;
}

static bool starts_at(const struct digest *digest, struct freeze_note checkpoint)
{
    return digest && digest->epoch_tag == checkpoint.epoch_tag &&
           digest->first_sequence == checkpoint.sequence;
}

struct digest *follower_take_digest(struct follower *follower, struct freeze_note checkpoint)
{
    follower_poll(follower);
    struct digest *digest = NULL;
    if (follower->warm && starts_at(follower->newer, checkpoint)) {
        digest = take(&follower->newer);
    } else if (follower->warm && starts_at(follower->older, checkpoint)) {
        digest = take(&follower->older);
        extend(digest, follower->newer);
    }
    forget_all(follower);
    return digest;
}
