/* A pass walks the target from start to end, and asks the images' maps what each part needs. Parts
 * that need work become pieces in a ring: the reads of the newest start while the oldest is being
 * compared or written. */
#include "cli/backup_pass.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/output.h"
#include "cli/screen.h"
#include "common/alloc.h"
#include "common/units.h"

/* Half of the ring is being read, and half written. */
enum { RING_PIECES = 64, READING_PIECES = RING_PIECES / 2 };
enum { SAMPLES = 256, SAMPLE_BYTES = 64 * KIB };
enum { MAX_ZEROED_BYTES = 8 * MIB };

/* Progress is saved often at first, when that costs little against what could be lost. */
enum { FIRST_SAVE_BYTES = 4 * MIB, LONGEST_SAVE_BYTES = 512 * MIB };
#define LONGEST_SAVE_NS (10 * SECOND_NS)
#define REDRAW_NS (100 * MILLISECOND_NS)

enum side { BASE, NEXT, TARGET, SIDES };

struct piece {
    uint64_t offset, length;
    bool is_read[SIDES]; /* A snapshot that is not read is zeros here, or does not matter. */
    char *data[SIDES];
    struct transfer reads[SIDES], writes;
};

/* What the maps say of the bytes from an offset to `end`. */
struct survey {
    uint64_t end;
    bool zero[SIDES], changed, gap;
};

struct pass {
    const char *verb;
    struct chain *chain;
    struct chain_state *state;
    struct target *target;
    struct image *images[SIDES];
    const volatile sig_atomic_t *interrupted;
    struct pass_totals *totals;
    struct error *error;

    int (*finish)(struct pass *pass, struct piece *piece);
    struct piece ring[RING_PIECES];
    uint64_t started, finished; /* Counts of pieces. */
    struct gaps found;          /* Unreadable in this pass. */
    uint64_t drawn_ns;
};

static int explain(struct pass *pass, enum side side, const char *verb, int err)
{
    const char *name = pass->images[side]->name;
    if (err == -EINTR)
        return error_set(pass->error, err, "Interrupted.");
    if (err == -ENOTCONN)
        return error_set(pass->error, err, "The connection to %s broke.", name);
    if (err == -ENOSPC || err == -EDQUOT || err == -EFBIG)
        return error_set(pass->error, err, "%s is out of room (%s). Make room for it.", name,
                         strerror(-err));
    return err ? error_set(pass->error, -EIO, "Cannot %s %s: %s.", verb, name, strerror(-err)) : 0;
}

static int open_snapshot(struct pass *pass, struct image_group *group, enum side side)
{
    const struct link *base = &pass->state->base, *link = side == BASE ? base : &pass->state->next;
    if (!link_exists(link))
        return 0;
    int fd = client_connect_nbd(pass->chain->paths, pass->error);
    const char *since = side == NEXT && link_exists(base) ? link_short_name(base) : NULL;
    return fd < 0 ? fd
                  : image_connect_socket(group, fd, link->name, since, &pass->images[side],
                                         pass->error);
}

static int pass_open(struct pass *pass, struct image_group *group)
{
    pass->state = &pass->chain->state;
    pass->interrupted = group->interrupted;
    pass->images[TARGET] = pass->target->image;
    image_forget_answers(pass->images[TARGET]);
    for (struct piece *piece = pass->ring; piece < pass->ring + RING_PIECES; piece++)
        for (enum side side = 0; side < SIDES; side++)
            piece->data[side] = alloc_blocks(pass->images[TARGET]->max_request_bytes / BLOCK_BYTES);
    return open_snapshot(pass, group, BASE) ?: open_snapshot(pass, group, NEXT);
}

static void pass_close(struct pass *pass)
{
    if (pass->drawn_ns)
        fputs("\r\033[K", stderr);
    image_close(&pass->images[BASE]);
    image_close(&pass->images[NEXT]);
    /* No request may outlive its piece. */
    for (struct piece *piece = pass->ring; piece < pass->ring + RING_PIECES; piece++) {
        struct transfer *transfers[] = { &piece->reads[TARGET], &piece->writes };
        for (size_t i = 0; pass->target->image && i < ARRAY_COUNT(transfers); i++) {
            image_await(pass->target->image, transfers[i]);
            if (transfers[i]->pending)
                image_close(&pass->target->image);
        }
    }
    for (struct piece *piece = pass->ring; piece < pass->ring + RING_PIECES; piece++)
        for (enum side side = 0; side < SIDES; side++)
            free(piece->data[side]);
}

static void draw_bar(struct pass *pass, uint64_t offset, uint64_t end, uint64_t moved_bytes)
{
    uint64_t now_ns = screen_now_ns();
    if (now_ns - pass->drawn_ns < REDRAW_NS || !isatty(STDERR_FILENO))
        return;
    pass->drawn_ns = now_ns;
    AUTO_FREE char *line =
        alloc_printf("%s [%s] %3.0f%%, %s", pass->verb, output_bar(offset, end).text,
                     100.0 * offset / end, units_size(moved_bytes).text);
    /* A line that wraps cannot be drawn over. */
    struct winsize window = {};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : -1, line);
}

/* Narrows the survey to a stretch. Where that ends inside the first unit, the unit is of both
 * kinds, and `careful` is the answer that leads to looking at its data. */
static bool narrow(struct survey *survey, uint64_t offset, uint64_t unit, struct stretch stretch,
                   bool careful)
{
    uint64_t end = round_down(stretch.end, unit);
    survey->end = MIN(survey->end, MAX(end, offset + unit));
    return end > offset ? stretch.holds : careful;
}

static int survey_from(struct pass *pass, uint64_t offset, uint64_t end, struct survey *survey)
{
    uint64_t unit = pass->images[TARGET]->unit_bytes;
    *survey = (struct survey){ .end = end, .changed = true };
    struct stretch stretch;
    for (enum side side = 0; side < SIDES; side++) {
        stretch = (struct stretch){ UINT64_MAX, true };
        struct image *image = pass->images[side];
        int err = image ? image_ask(image, IMAGE_IS_ZERO, offset, &stretch) : 0;
        if (err)
            return explain(pass, side, "map", err);
        survey->zero[side] = narrow(survey, offset, unit, stretch, false);
    }
    survey->gap = narrow(survey, offset, unit, gaps_ask(&pass->state->gaps, offset), true);

    uint64_t common_bytes = MIN(pass->state->base.size_bytes, pass->state->next.size_bytes);
    if (offset >= common_bytes)
        return 0;
    int err = image_ask(pass->images[NEXT], IMAGE_IS_CHANGED, offset, &stretch);
    if (pass->state->base.size_bytes != pass->state->next.size_bytes || stretch.end < common_bytes)
        stretch.end = MIN(stretch.end, common_bytes);
    else
        stretch.end = UINT64_MAX;
    survey->changed = narrow(survey, offset, unit, stretch, true);
    return explain(pass, NEXT, "map", err);
}

/* Reads a snapshot's part of a piece again unit by unit, to find just what is lost. */
static int salvage(struct pass *pass, struct piece *piece, enum side side)
{
    uint64_t unit = pass->images[TARGET]->unit_bytes;
    for (uint64_t at = 0; at < piece->length; at += unit) {
        image_read(pass->images[side], piece->data[side] + at, piece->offset + at, unit,
                   &piece->reads[side]);
        int err = image_await(pass->images[side], &piece->reads[side]);
        if (err == -EIO)
            gaps_add(&pass->found, piece->offset + at, piece->offset + at + unit);
        else if (err)
            return err;
    }
    return 0;
}

static int finish_oldest(struct pass *pass)
{
    struct piece *piece = &pass->ring[pass->finished++ % RING_PIECES];
    for (enum side side = 0; side < SIDES; side++) {
        int err = piece->is_read[side] ? image_await(pass->images[side], &piece->reads[side]) : 0;
        if (err == -EIO && side != TARGET)
            err = salvage(pass, piece, side);
        if (err)
            return explain(pass, side, "read", err);
    }
    return pass->finish(pass, piece);
}

static int await_writes(struct pass *pass, struct piece *piece)
{
    return explain(pass, TARGET, "write to", image_await(pass->images[TARGET], &piece->writes));
}

static int start_piece(struct pass *pass, uint64_t offset, uint64_t length,
                       const bool is_read[SIDES])
{
    struct piece *piece = &pass->ring[pass->started % RING_PIECES];
    int err = pass->started - pass->finished == READING_PIECES ? finish_oldest(pass) : 0;
    if (err || (err = await_writes(pass, piece)))
        return err;
    pass->started++;
    piece->offset = offset;
    piece->length = length;
    for (enum side side = 0; side < SIDES; side++)
        if ((piece->is_read[side] = is_read[side]))
            image_read(pass->images[side], piece->data[side], offset, length, &piece->reads[side]);
    return 0;
}

static int drain(struct pass *pass)
{
    int err = 0;
    while (!err && pass->finished < pass->started)
        err = finish_oldest(pass);
    for (size_t i = 0; !err && i < RING_PIECES; i++)
        err = await_writes(pass, &pass->ring[i]);
    return err;
}

static bool is_zero(const char *data, size_t length)
{
    return !data[0] && !memcmp(data, data + 1, length - 1);
}

static bool sector_matches(const struct piece *piece, enum side side, uint64_t at)
{
    const char *found = piece->data[TARGET] + at;
    return piece->is_read[side] ? !memcmp(found, piece->data[side] + at, SECTOR_BYTES)
                                : is_zero(found, SECTOR_BYTES);
}

static int compare_piece(struct pass *pass, struct piece *piece)
{
    bool may_be_next = link_exists(&pass->state->next);
    bool may_be_base = piece->offset >= pass->state->done_bytes;
    pass->totals->compared_bytes += piece->length;
    for (uint64_t at = 0; at < piece->length; at += SECTOR_BYTES) {
        if ((may_be_base && sector_matches(piece, BASE, at)) ||
            (may_be_next && sector_matches(piece, NEXT, at)) ||
            gaps_ask(&pass->found, piece->offset + at).holds)
            continue;
        return error_set(pass->error, -EILSEQ, "it differs in the sector at byte %" PRIu64,
                         piece->offset + at);
    }
    return 0;
}

/* Compares from `start` to `end`, or until it has read `budget_bytes` of the target. */
static int compare_range(struct pass *pass, uint64_t start, uint64_t end, uint64_t budget_bytes)
{
    const struct image *target = pass->images[TARGET];
    uint64_t done_bytes = pass->state->done_bytes;
    for (uint64_t offset = start; offset < end && budget_bytes;) {
        if (*pass->interrupted)
            return explain(pass, TARGET, "read", -EINTR);
        draw_bar(pass, offset, target->size_bytes, pass->totals->compared_bytes);
        bool is_done = offset < done_bytes;
        struct survey survey;
        int err = survey_from(pass, offset, is_done ? MIN(end, done_bytes) : end, &survey);
        if (err)
            return err;

        uint64_t length = survey.end - offset;
        if (!survey.gap && !(survey.zero[TARGET] && survey.zero[is_done ? NEXT : BASE])) {
            bool is_read[SIDES] = { [BASE] = !is_done && !survey.zero[BASE],
                                    [NEXT] = !survey.zero[NEXT],
                                    [TARGET] = true };
            length = MIN(MIN(length, target->max_request_bytes), budget_bytes);
            budget_bytes -= length;
            if ((err = start_piece(pass, offset, length, is_read)))
                return err;
        }
        offset += length;
    }
    return 0;
}

static int compare(struct pass *pass, bool only_samples)
{
    uint64_t unit = pass->images[TARGET]->unit_bytes;
    uint64_t end = round_up(pass->images[TARGET]->size_bytes, unit);
    if (pass->state->overwrites)
        end = MIN(end, pass->state->done_bytes);
    if (!only_samples)
        return compare_range(pass, 0, end, UINT64_MAX) ?: drain(pass);

    /* One sample in each stride, from a random place on. The start holds what names a disk. */
    uint64_t stride = round_up(MAX(end / SAMPLES, MIB), unit);
    for (uint64_t start = 0; start < end; start += stride) {
        uint64_t stop = MIN(start + stride, end);
        uint64_t place = start ? start + arc4random_uniform((stop - start) / unit) * unit : 0;
        int err = compare_range(pass, place, stop, round_up(SAMPLE_BYTES, unit));
        if (err)
            return err;
    }
    return drain(pass);
}

int pass_compare(struct chain *chain, struct target *target, struct image_group *group,
                 bool only_samples, struct pass_totals *totals, struct error *error)
{
    struct pass pass = { "Comparing",      chain,          .target = target,
                         .totals = totals, .error = error, .finish = compare_piece };
    int err = pass_open(&pass, group) ?: compare(&pass, only_samples);
    for (size_t i = 0; !err && i < pass.found.count; i++)
        gaps_add(&chain->state.gaps, pass.found.items[i].start, pass.found.items[i].end);
    pass_close(&pass);
    return err;
}

enum treatment { LEAVE, ZERO, WRITE };

static enum treatment treatment_of(struct pass *pass, const struct piece *piece, uint64_t at)
{
    if (gaps_ask(&pass->found, piece->offset + at).holds)
        return LEAVE;
    return is_zero(piece->data[NEXT] + at, pass->images[TARGET]->unit_bytes) ? ZERO : WRITE;
}

static void treat(struct pass *pass, struct piece *piece, enum treatment treatment, uint64_t at,
                  uint64_t length)
{
    struct image *target = pass->images[TARGET];
    uint64_t offset = piece->offset + at, inside = MIN(length, target->size_bytes - offset);
    if (treatment == WRITE) {
        image_write(target, piece->data[NEXT] + at, offset, length, &piece->writes);
        pass->totals->copied_bytes += inside;
    } else if (treatment == ZERO) {
        image_zero(target, offset, length, &piece->writes);
        pass->totals->zeroed_bytes += inside;
    }
}

static int write_piece(struct pass *pass, struct piece *piece)
{
    if (!piece->is_read[NEXT]) {
        treat(pass, piece, ZERO, 0, piece->length);
        return 0;
    }
    uint64_t unit = pass->images[TARGET]->unit_bytes;
    for (uint64_t start = 0, end; start < piece->length; start = end) {
        enum treatment treatment = treatment_of(pass, piece, start);
        for (end = start + unit; end < piece->length; end += unit)
            if (treatment_of(pass, piece, end) != treatment)
                break;
        treat(pass, piece, treatment, start, end - start);
    }
    return 0;
}

/* Makes all below `offset` durable, and records that. Old gaps there have been tried again. */
static int save_progress(struct pass *pass, uint64_t offset)
{
    int err = drain(pass) ?: explain(pass, TARGET, "flush", image_flush(pass->images[TARGET]));
    if (err)
        return err;
    struct chain_state *state = pass->state;
    struct gaps gaps = pass->found;
    for (struct gap *old = state->gaps.items; old < state->gaps.items + state->gaps.count; old++) {
        gaps_add(&gaps, old->start, MIN(old->end, state->done_bytes));
        gaps_add(&gaps, MAX(old->start, offset), MIN(old->end, pass->images[TARGET]->size_bytes));
    }
    state->gaps = gaps;
    state->done_bytes = offset;
    return chain_save(pass->chain, pass->error);
}

static bool needs_copy(const struct chain_state *state, const struct survey *survey)
{
    bool holds_base = !state->overwrites && !survey->gap;
    if (survey->zero[NEXT] && (survey->zero[TARGET] || (holds_base && survey->zero[BASE])))
        return false;
    return !holds_base || survey->changed;
}

static int copy(struct pass *pass)
{
    const struct image *target = pass->images[TARGET];
    uint64_t end = round_up(target->size_bytes, target->unit_bytes);
    uint64_t offset = round_down(pass->state->done_bytes, target->unit_bytes);
    uint64_t moved_bytes = 0, save_at_bytes = FIRST_SAVE_BYTES, saved_ns = screen_now_ns();
    while (offset < end && !*pass->interrupted) {
        draw_bar(pass, offset, end, pass->totals->copied_bytes);
        struct survey survey;
        int err = survey_from(pass, offset, end, &survey);
        if (err)
            return err;

        uint64_t length = survey.end - offset;
        if (needs_copy(pass->state, &survey)) {
            length = MIN(length, survey.zero[NEXT] ? MAX_ZEROED_BYTES : target->max_request_bytes);
            moved_bytes += length;
            err = start_piece(pass, offset, length, (bool[SIDES]){ [NEXT] = !survey.zero[NEXT] });
        }
        offset += length;
        if (!err &&
            (moved_bytes >= save_at_bytes || screen_now_ns() - saved_ns > LONGEST_SAVE_NS)) {
            err = save_progress(pass, offset);
            save_at_bytes = moved_bytes + MIN(moved_bytes + FIRST_SAVE_BYTES, LONGEST_SAVE_BYTES);
            saved_ns = screen_now_ns();
        }
        if (err)
            return err;
    }
    return save_progress(pass, offset) ?: explain(pass, TARGET, "copy", offset < end ? -EINTR : 0);
}

int pass_copy(struct chain *chain, struct target *target, struct image_group *group,
              struct pass_totals *totals, struct error *error)
{
    struct pass pass = { "Copying",        chain,          .target = target,
                         .totals = totals, .error = error, .finish = write_piece };
    int err = pass_open(&pass, group) ?: copy(&pass);
    pass_close(&pass);
    return err;
}
