#include "tests/sim/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "tests/sim/trial.h"

enum { SECTOR_WORDS = SECTOR_BYTES / sizeof(uint64_t), BLOCK_SECTORS = BLOCK_BYTES / SECTOR_BYTES };

/* A sector's value is the tick at which its write began, or one of these. */
#define ZEROS UINT32_C(0)
#define GARBAGE UINT32_MAX

#define UNDER_WAY UINT32_MAX

/* Admits `value`, and that of any change that had not ended by `tick`. */
struct bound {
    uint32_t tick, value;
};

struct sector {
    struct bound current, durable, checkpointed, marked;
    uint32_t last_change_ended, last_zeroing_ended, damaged;
    uint16_t changes_under_way, zeroings_under_way;
};

/* Sectors, by their index in the model. */
struct range {
    size_t first, end;
};

struct unflushed {
    struct link link;
    struct range range;
    struct bound bound;
    uint32_t ended;
};

struct model {
    uint32_t salt;
    uint32_t *salts; /* By tick. A fork has a new one, or it could take its origin's writes for its
                        own. */
    uint64_t first_sector;
    struct sector *sectors;
    size_t sector_count;

    uint32_t now, durable_until;
    uint32_t *write_ended; /* By the tick at which it began. */
    size_t tick_capacity;
    struct list unflushed; /* In the order of their answers. */
};

static uint32_t tick(struct model *model)
{
    if (model->now + 1 >= model->tick_capacity) {
        model->tick_capacity = 2 * model->tick_capacity + 1024;
        model->write_ended =
            alloc_resize(model->write_ended, model->tick_capacity, sizeof(uint32_t));
        model->salts = alloc_resize(model->salts, model->tick_capacity, sizeof(uint32_t));
    }
    model->write_ended[++model->now] = UNDER_WAY;
    model->salts[model->now] = model->salt;
    return model->now;
}

static void fill_pattern(const struct model *model, uint64_t sector, uint32_t value,
                         uint64_t *words)
{
    uint64_t name = (uint64_t)model->salts[value] << 32 | value;
    uint64_t word = (name ^ sector << 20) * 0x9e3779b97f4a7c15,
             step = (word >> 23 | word << 41) | 1;
    for (size_t i = 0; i < SECTOR_WORDS; i++, word += step)
        words[i] = word;
    words[0] = name;
    words[1] = sector;
}

static uint32_t value_of(const struct model *model, uint64_t sector, const uint64_t *words)
{
    uint64_t expected[SECTOR_WORDS];
    uint32_t value = words[0];
    if (value > model->now)
        return GARBAGE;
    if (value == ZEROS)
        memset(expected, 0, sizeof expected);
    else
        fill_pattern(model, sector, value, expected);
    return memcmp(words, expected, SECTOR_BYTES) != 0 ? GARBAGE : value;
}

static struct range range_of(const struct model *model, uint64_t offset, uint64_t length)
{
    return (struct range){
        MAX(offset / SECTOR_BYTES, model->first_sector) - model->first_sector,
        MAX((offset + length) / SECTOR_BYTES, model->first_sector) - model->first_sector,
    };
}

static struct range request_range(const struct model *model, const struct request *request)
{
    return range_of(model, request->offset, request->length);
}

static bool is_change(const struct request *request)
{
    return request->operation == REQUEST_WRITE || request->operation == REQUEST_ZERO;
}

static bool admits(const struct model *model, size_t index, struct bound bound, uint32_t value)
{
    const struct sector *sector = &model->sectors[index];
    if (value == bound.value)
        return true;
    if (value == ZEROS)
        return sector->zeroings_under_way || sector->last_zeroing_ended > bound.tick;
    return value != GARBAGE && model->write_ended[value] > bound.tick;
}

static void raise_bound(struct bound *bound, struct bound to)
{
    if (to.tick > bound->tick)
        *bound = to;
}

static void raise_durable(struct model *model, struct range range, struct bound to)
{
    for (size_t i = range.first; i < MIN(range.end, model->sector_count); i++)
        raise_bound(&model->sectors[i].durable, to);
}

static void flush_before(struct model *model, uint32_t began)
{
    list_for_each(change, &model->unflushed, struct unflushed, link) {
        if (change->ended > began)
            break;
        raise_durable(model, change->range, change->bound);
        list_remove(&model->unflushed, &change->link);
        free(change);
    }
}

static void forget_unflushed(struct model *model)
{
    for (struct unflushed *change; (change = list_pop(&model->unflushed, struct unflushed, link));)
        free(change);
}

struct model_ticket model_begin(struct model *model, const struct request *request)
{
    struct range range = request_range(model, request);
    struct model_ticket ticket = {
        request, tick(model), alloc_resize(NULL, range.end - range.first, sizeof(struct bound))
    };
    for (size_t i = range.first; i < range.end; i++) {
        struct sector *sector = &model->sectors[i];
        ticket.bounds[i - range.first] = sector->current;
        sector->changes_under_way += is_change(request);
        sector->zeroings_under_way += request->operation == REQUEST_ZERO;
        if (request->operation == REQUEST_WRITE)
            fill_pattern(model, model->first_sector + i, ticket.began,
                         (uint64_t *)request->data + (i - range.first) * SECTOR_WORDS);
    }
    return ticket;
}

static void end_change(struct model *model, const struct model_ticket *ticket, bool answered)
{
    const struct request *request = ticket->request;
    struct range range = request_range(model, request);
    bool zeroing = request->operation == REQUEST_ZERO;
    struct bound bound = { ticket->began, zeroing ? ZEROS : ticket->began };
    uint32_t ended = tick(model);
    model->write_ended[ticket->began] = ended;

    for (size_t i = range.first; i < range.end; i++) {
        struct sector *sector = &model->sectors[i];
        sector->changes_under_way--;
        sector->last_change_ended = ended;
        if (zeroing) {
            sector->zeroings_under_way--;
            sector->last_zeroing_ended = ended;
        }
        if (answered)
            raise_bound(&sector->current, bound);
    }
    if (answered && request->flags & REQUEST_FUA) {
        raise_durable(model, range, bound);
    } else if (answered) {
        struct unflushed *change = NEW(struct unflushed);
        *change = (struct unflushed){ .range = range, .bound = bound, .ended = ended };
        list_append(&model->unflushed, &change->link);
    }
}

static void observe(struct model *model, const struct model_ticket *ticket, size_t index,
                    uint32_t value, bool answered)
{
    struct sector *sector = &model->sectors[index];
    struct bound bound = ticket->bounds[index - request_range(model, ticket->request).first];
    uint64_t offset = (model->first_sector + index) * SECTOR_BYTES;
    EXPECT(value != GARBAGE, "the sector at %" PRIu64 " holds what was never written there",
           offset);
    EXPECT(admits(model, index, bound, value),
           "the sector at %" PRIu64
           " holds write %u, but must hold write %u or one that ended after "
           "tick %u (write 0 is zeros; the last durable one is %u)",
           offset, value, bound.value, bound.tick, sector->durable.value);

    if (!answered || sector->changes_under_way || sector->last_change_ended > ticket->began)
        return;
    struct bound settled = { ticket->began, value };
    raise_bound(&sector->current, settled);
    if (sector->last_change_ended <= model->durable_until)
        raise_bound(&sector->durable, settled);
}

static void end_read(struct model *model, const struct model_ticket *ticket, bool answered)
{
    struct range range = request_range(model, ticket->request);
    const uint64_t *words = ticket->request->data;
    for (size_t i = range.first; i < range.end; i++, words += SECTOR_WORDS)
        observe(model, ticket, i, value_of(model, model->first_sector + i, words), answered);
}

static void end_extents(struct model *model, const struct model_ticket *ticket, bool answered)
{
    const struct request *request = ticket->request;
    uint64_t offset = request->offset;
    EXPECT(request->extent_count, "no extents were found at %" PRIu64, offset);
    for (size_t i = 0; i < request->extent_count; i++) {
        const struct volume_extent *extent = &request->extents[i];
        EXPECT(extent->length && extent->length % SECTOR_BYTES == 0 &&
                   extent->length <= request->offset + request->length - offset &&
                   (extent->zero || !extent->hole),
               "the extent of %" PRIu64 " bytes at %" PRIu64 " is malformed", extent->length,
               offset);
        EXPECT(extent->zero || offset >= model->first_sector * SECTOR_BYTES,
               "there is data at %" PRIu64 ", where none was written", offset);

        struct range range = range_of(model, offset, extent->length);
        for (size_t index = range.first; extent->zero && index < range.end; index++)
            observe(model, ticket, index, ZEROS, answered);
        offset += extent->length;
    }
}

void model_end(struct model *model, struct model_ticket *ticket, enum model_outcome outcome)
{
    enum request_operation operation = ticket->request->operation;
    bool answered = outcome == MODEL_ANSWERED;
    if (is_change(ticket->request))
        end_change(model, ticket, answered);
    else if (operation == REQUEST_FLUSH && answered)
        flush_before(model, ticket->began);
    else if (operation == REQUEST_READ && outcome != MODEL_FAILED)
        end_read(model, ticket, answered);
    else if (operation == REQUEST_EXTENTS && outcome != MODEL_FAILED)
        end_extents(model, ticket, answered);
    free(ticket->bounds);
}

bool model_may_be_hole(const struct model *model, const struct model_ticket *ticket)
{
    struct range range = request_range(model, ticket->request);
    for (size_t i = range.first; i < range.end; i++)
        if (admits(model, i, ticket->bounds[i - range.first], ZEROS))
            return true;
    return false;
}

bool model_needs_damaged(const struct model *model, const struct model_ticket *ticket)
{
    struct range range = request_range(model, ticket->request);
    for (size_t i = range.first; i < range.end; i++) {
        size_t block = round_down(i, BLOCK_SECTORS);
        bool replaced = is_change(ticket->request) && block >= range.first &&
                        block + BLOCK_SECTORS <= range.end;
        if (!replaced && ticket->bounds[i - range.first].tick < model->sectors[i].damaged)
            return true;
    }
    return false;
}

bool model_recognise(const struct model *model, const void *block, uint64_t *offset)
{
    const uint64_t *words = block;
    uint32_t value = value_of(model, words[1], words);
    *offset = words[1] * SECTOR_BYTES;
    return value != ZEROS && value != GARBAGE;
}

void model_note_damage(struct model *model, uint64_t offset, uint64_t length)
{
    struct range range = range_of(model, offset, length);
    uint32_t now = tick(model);
    for (size_t i = range.first; i < MIN(range.end, model->sector_count); i++)
        model->sectors[i].damaged = now;
}

void model_lose_power(struct model *model)
{
    forget_unflushed(model);
    for (size_t i = 0; i < model->sector_count; i++)
        model->sectors[i].current = model->sectors[i].durable;
}

void model_make_durable(struct model *model)
{
    forget_unflushed(model);
    model->durable_until = model->now;
    for (size_t i = 0; i < model->sector_count; i++)
        model->sectors[i].durable = model->sectors[i].current;
}

void model_accept_loss(struct model *model)
{
    forget_unflushed(model);
    for (size_t i = 0; i < model->sector_count; i++)
        model->sectors[i].current = model->sectors[i].durable = (struct bound){ 0, ZEROS };
}

void model_note_checkpoint(struct model *model)
{
    for (size_t i = 0; i < model->sector_count; i++)
        model->sectors[i].checkpointed = model->sectors[i].current;
}

void model_return_to_checkpoint(struct model *model)
{
    for (size_t i = 0; i < model->sector_count; i++)
        model->sectors[i].durable = model->sectors[i].checkpointed;
    model_lose_power(model);
}

void model_resize(struct model *model, uint64_t size_bytes)
{
    size_t count = size_bytes / SECTOR_BYTES - model->first_sector;
    struct bound blank = { tick(model), ZEROS };
    model->sectors = alloc_resize(model->sectors, count, sizeof *model->sectors);
    for (size_t i = model->sector_count; i < count; i++)
        model->sectors[i] = (struct sector){ .current = blank, .durable = blank };
    model->sector_count = count;
}

struct model *model_create(uint64_t start, uint64_t size_bytes)
{
    assert(start % BLOCK_BYTES == 0);
    struct model *model = NEW(struct model);
    model->salt = loop_random();
    model->first_sector = start / SECTOR_BYTES;
    model_resize(model, size_bytes);
    return model;
}

void model_mark(struct model *model)
{
    for (size_t i = 0; i < model->sector_count; i++)
        model->sectors[i].marked = model->sectors[i].current;
}

static void *copy_of(const void *items, size_t count, size_t item_bytes)
{
    return memcpy(alloc_resize(NULL, count, item_bytes), items, count * item_bytes);
}

struct model *model_fork(const struct model *model)
{
    struct model *fork = copy_of(model, 1, sizeof *model);
    fork->salt = loop_random();
    fork->unflushed = (struct list){ 0 };
    fork->sectors = copy_of(model->sectors, model->sector_count, sizeof *model->sectors);
    fork->write_ended = copy_of(model->write_ended, model->tick_capacity, sizeof(uint32_t));
    fork->salts = copy_of(model->salts, model->tick_capacity, sizeof(uint32_t));

    uint32_t now = fork->durable_until = tick(fork);
    for (uint32_t began = 1; began <= now; began++)
        fork->write_ended[began] = MIN(fork->write_ended[began], now);
    for (struct sector *sector = fork->sectors; sector < fork->sectors + fork->sector_count;
         sector++) {
        sector->current = sector->durable = sector->marked;
        if (sector->zeroings_under_way)
            sector->last_zeroing_ended = now;
        sector->changes_under_way = sector->zeroings_under_way = 0;
    }
    return fork;
}

void model_destroy(struct model *model)
{
    if (!model)
        return;
    forget_unflushed(model);
    free(model->write_ended);
    free(model->salts);
    free(model->sectors);
    free(model);
}
