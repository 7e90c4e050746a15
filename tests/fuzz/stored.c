/* What is stored on the drives. An input chooses a specimen and a way to open it, and lists edits
 * to its blocks of one kind. An edit goes to every copy of its block. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "runtime/loop.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/specimen.h"
#include "tests/support/check.h"
#include "tests/support/virtual_time.h"

enum kind { LABELS, ROOTS, LOG, CATALOG, MAP, KINDS, UNKNOWN = KINDS };
enum { WORDS = BLOCK_BYTES / sizeof(uint64_t), MAX_BLOCKS = 128, MAX_PLACES = 64, MAX_EDITS = 8 };
enum { SWEPT_WORDS = 16 };

#define PATIENCE_NS (3600 * SECOND_NS)

struct PACKED choice {
    uint8_t specimen, trial_flags;
};

struct PACKED edit {
    uint8_t block;
    uint8_t action : 2, log_width : 2;
    uint8_t anywhere : 1;   /* Else `word` counts only the words that are in use. */
    uint8_t only_first : 1; /* The other copies stay. */
    uint8_t byte;           /* In the word. */
    uint16_t word;
    uint64_t value;
};

struct PACKED seed {
    struct choice choice;
    struct edit edit;
};

enum action { SET, ADD, FLIP, BORROW };

struct block {
    uint64_t words[WORDS];
    struct {
        unsigned drive;
        uint64_t offset;
    } places[MAX_PLACES];
    unsigned place_count;
};

static struct subject {
    struct specimen specimen;
    struct block blocks[MAX_BLOCKS];
    unsigned block_count;
} subjects[SPECIMEN_COUNT];

static enum kind kind_of(const struct sim_drive *drive, uint64_t offset)
{
    static const uint64_t zeros[WORDS];
    const uint64_t *words = sim_drive_peek(drive, offset);
    if (!memcmp(words, zeros, sizeof zeros))
        return UNKNOWN;
    if (offset < MIB || offset >= drive->size_bytes - MIB)
        return offset % MIB < 256 * KIB ? LABELS : ROOTS;
    if (!memcmp(words, "LUNDPAGE", sizeof *words))
        return MAP;
    if (!memcmp(words, "LUNDCATA", sizeof *words))
        return CATALOG;
    if (words[1] != SPECIMEN_CHECKSUM)
        return UNKNOWN;
    /* Before its checksum, a header has a random nonce, and the catalog's index a low address. */
    return *words >> 48 ? LOG : CATALOG;
}

static void note_block(struct subject *subject, unsigned drive, uint64_t offset)
{
    const void *words = sim_drive_peek(subject->specimen.drives[drive], offset);
    struct block *block = subject->blocks;
    while (block < subject->blocks + subject->block_count &&
           memcmp(block->words, words, BLOCK_BYTES) != 0)
        block++;
    if (block == subject->blocks + subject->block_count)
        subject->block_count++;
    assert(subject->block_count <= MAX_BLOCKS && block->place_count < MAX_PLACES);
    memcpy(block->words, words, BLOCK_BYTES);
    block->places[block->place_count].drive = drive;
    block->places[block->place_count++].offset = offset;
}

static struct specimen clone_specimen(const struct specimen *specimen)
{
    struct specimen clone = *specimen;
    for (unsigned i = 0; i < clone.drive_count; i++)
        clone.drives[i] = sim_drive_clone(specimen->drives[i], "drive");
    return clone;
}

static void destroy_specimen(struct specimen *specimen)
{
    for (unsigned i = 0; i < specimen->drive_count; i++)
        sim_drive_destroy(specimen->drives[i]);
}

static void WAITS make_subjects(void *argument)
{
    enum kind kind = (const struct fuzz_target *)argument - stored_targets;
    for (struct subject *subject = subjects; subject < subjects + SPECIMEN_COUNT; subject++) {
        subject->specimen = specimen_make(subject - subjects);
        for (unsigned number = 0; number < subject->specimen.drive_count; number++) {
            const struct sim_drive *drive = subject->specimen.drives[number];
            for (uint64_t i = 0; i < sim_drive_written_blocks(drive); i++)
                if (kind_of(drive, sim_drive_written_offset(drive, i)) == kind)
                    note_block(subject, number, sim_drive_written_offset(drive, i));
        }
        CLEANUP(destroy_specimen) struct specimen clone = clone_specimen(&subject->specimen);
        assert(subject->block_count && specimen_try(&clone, TRIAL_CHANGES));
    }
}

static void prepare(const struct fuzz_target *target)
{
    virtual_time_run(1, make_subjects, (void *)target);
}

static void make_seeds(const struct fuzz_target *target)
{
    static const uint8_t flags[] = { 0, TRIAL_CHANGES, TRIAL_READ_ONLY | TRIAL_CHANGES,
                                     TRIAL_ACCEPTS_DAMAGE | TRIAL_LACKS_A_DRIVE | TRIAL_CHANGES };
    for (unsigned number = 0; number < SPECIMEN_COUNT; number++)
        for (unsigned i = 0; i < ARRAY_COUNT(flags); i++) {
            struct seed seed = { { number, flags[i] },
                                 { i, i, 2, .word = 3 + number, .value = 1 } };
            fuzz_add_seed(&seed, sizeof seed);
        }

    /* In each of the first fields: an address past its segment's end, and one in no segment. */
    static const uint64_t wild[] = { UINT64_C(0x100ffffff01), UINT64_C(0x7f7f7f7f7f7f7f7f) };
    for (unsigned i = 0; i < 2 * SWEPT_WORDS; i++) {
        struct seed seed = { { i / 2, TRIAL_CHANGES },
                             { i / 2, SET, 3, .word = i / 2, .value = wild[i % 2] } };
        fuzz_add_seed(&seed, sizeof seed);
    }
}

/* A word is in use if it or a neighbour is not zero. */
static unsigned pick_word(const uint64_t *words, unsigned choice)
{
    unsigned used[WORDS], count = 0;
    for (unsigned i = 0; i < WORDS; i++)
        if (words[i] || !i || words[i - 1])
            used[count++] = i;
    return used[choice % count];
}

static void apply(const struct subject *subject, const struct edit *edit, const uint64_t *original,
                  uint64_t *words)
{
    unsigned word = edit->anywhere ? edit->word % WORDS : pick_word(original, edit->word);
    unsigned width = 1 << edit->log_width, start = round_down(edit->byte % 8, width);
    char *field = (char *)&words[word] + start;
    uint64_t value = 0;
    memcpy(&value, field, width);
    if (edit->action == SET) {
        value = edit->value;
    } else if (edit->action == ADD) {
        value += (int8_t)edit->value;
    } else if (edit->action == FLIP) {
        value ^= UINT64_C(1) << edit->value % (8 * width);
    } else {
        const uint64_t *lender = subject->blocks[(uint8_t)edit->value % subject->block_count].words;
        value = lender[pick_word(lender, edit->value >> 8)] >> 8 * start;
    }
    memcpy(field, &value, width);
}

static void WAITS edit_drives(const struct subject *subject, const struct edit *edit,
                              const struct specimen *clone)
{
    static _Alignas(BLOCK_BYTES) uint64_t words[WORDS];
    /* Most numbers choose among the blocks that were written last, since those still count. */
    unsigned age = edit->block < 96    ? edit->block % 2
                   : edit->block < 176 ? edit->block % 8
                                       : edit->block;
    const struct block *block =
        &subject->blocks[subject->block_count - 1 - age % subject->block_count];
    for (unsigned i = 0; i < (edit->only_first ? 1 : block->place_count); i++) {
        struct sim_drive *drive = clone->drives[block->places[i].drive];
        memcpy(words, sim_drive_peek(drive, block->places[i].offset), BLOCK_BYTES);
        apply(subject, edit, block->words, words);
        struct device *device = sim_drive_open(drive);
        assert(!device_write(device, block->places[i].offset, BLOCK_BYTES, words));
        device->close(device);
    }
}

static void give_up(struct timer *timer)
{
    fputs("The pool has waited for an hour.\n", stderr);
    abort();
}

struct input {
    struct choice choice;
    struct edit edits[MAX_EDITS];
    size_t edit_count;
};

static void WAITS try_input(void *argument)
{
    const struct input *input = argument;
    const struct subject *subject = &subjects[input->choice.specimen % SPECIMEN_COUNT];
    CLEANUP(destroy_specimen) struct specimen clone = clone_specimen(&subject->specimen);
    for (size_t i = 0; i < input->edit_count; i++)
        edit_drives(subject, &input->edits[i], &clone);
    struct timer patience = {};
    timer_start(&patience, loop_now_ns() + PATIENCE_NS, give_up);
    specimen_try(&clone, input->choice.trial_flags);
    timer_stop(&patience);
}

static void run(const struct fuzz_target *target, const uint8_t *data, size_t size)
{
    struct input input = {};
    size = MIN(size, sizeof input.choice + sizeof input.edits);
    if (size <= sizeof input.choice)
        return;
    memcpy(&input.choice, data, sizeof input.choice);
    memcpy(input.edits, data + sizeof input.choice, size - sizeof input.choice);
    input.edit_count = divide_up(size - sizeof input.choice, sizeof(struct edit));
    virtual_time_run(2, try_input, &input);
}

/* A run is slow, so each should try a new field: this replaces an edit, or adds one. */
static size_t mutate(uint8_t *data, size_t size, size_t room, uint64_t seed)
{
    uint64_t bit = UINT64_C(1) << random_below(&seed, 64);
    uint64_t values[] = { 0, UINT64_MAX, bit, bit - 1, random_below(&seed, 8), random_next(&seed) };
    uint64_t bits = random_next(&seed);
    struct edit edit = { bits,
                         bits >> 8,
                         bits >> 10,
                         .anywhere = bits >> 12 & bits >> 13 & bits >> 14,
                         .only_first = bits >> 15 & bits >> 16 & bits >> 17,
                         .byte = bits >> 18,
                         .word = bits >> 32,
                         .value = values[random_below(&seed, ARRAY_COUNT(values))] };
    size_t place = random_below(&seed, MIN(size / sizeof edit + 1, MAX_EDITS / 2));
    size_t start = sizeof(struct choice) + place * sizeof edit;
    if (start > size || start + sizeof edit > room)
        return size;
    memcpy(data + start, &edit, sizeof edit);
    return start + sizeof edit;
}

const struct fuzz_target stored_targets[KINDS + 1] = {
    [LABELS] = { "labels", prepare, make_seeds, run, mutate },
    [ROOTS] = { "roots", prepare, make_seeds, run, mutate },
    [LOG] = { "log", prepare, make_seeds, run, mutate },
    [CATALOG] = { "catalog", prepare, make_seeds, run, mutate },
    [MAP] = { "map", prepare, make_seeds, run, mutate },
};
