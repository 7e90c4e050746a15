/* What each sector of one volume may hold.
 *
 * Every start and end of a request is a tick. A write fills each sector with a pattern that names
 * the volume, the sector and the tick at which the write began, so data that is read says where it
 * came from. One change is older than another only if it ended before the other began. A sector
 * therefore needs no history, only two bounds on how old its data may be:
 *
 *   current   raised when a change is answered            (promise 1)
 *   durable   raised when a flush has covered the change  (promise 2)
 *
 * A power cut lowers the first to the second. Where races or crashes leave a choice, the first
 * read settles it, and what lost may never appear again.
 */
#pragma once

#include "volume/request.h"

struct model;

/* A request under way. */
struct model_ticket {
    const struct request *request;
    uint32_t began;
    struct bound *bounds; /* Of its sectors, when it began. */
};

/* Covers the bytes from `start` to `size_bytes`. Before `start` a volume is only ever zeroed, so
 * that a huge one takes little memory. */
struct model *model_create(uint64_t start, uint64_t size_bytes);
void model_destroy(struct model *model);
void model_resize(struct model *model, uint64_t size_bytes);

/* A copy that goes its own way. It may hold whatever the model could at any time since the mark,
 * and holds that for good. */
void model_mark(struct model *model);
struct model *model_fork(const struct model *model);

/* Fills the data of a write. */
struct model_ticket model_begin(struct model *model, const struct request *request);

enum model_outcome {
    MODEL_ANSWERED,
    MODEL_UNHEARD, /* It succeeded, but in a process that was already dead. */
    MODEL_FAILED,
};

/* Fails the trial if a read or a list of extents gave what it must not. */
void model_end(struct model *model, struct model_ticket *ticket, enum model_outcome outcome);

/* Whether some sector of the request may have had no space of its own. */
bool model_may_be_hole(const struct model *model, const struct model_ticket *ticket);

/* Whether the request needs the old contents of a block that was damaged and not rewritten. */
bool model_needs_damaged(const struct model *model, const struct model_ticket *ticket);

/* True if a block found on a drive holds data of this volume, and then from which offset. */
bool model_recognise(const struct model *model, const void *block, uint64_t *offset);
void model_note_damage(struct model *model, uint64_t offset, uint64_t length);

void model_lose_power(struct model *model);
/* The pool was closed in good order, or has recovered: whatever it holds, it holds for good. */
void model_make_durable(struct model *model);
/* The user has accepted the loss of flushed writes: any value once written will do. */
void model_accept_loss(struct model *model);
/* A checkpoint has just ended, with no request under way. */
void model_note_checkpoint(struct model *model);
/* The cache has been discarded: any value from that checkpoint on will do. */
void model_return_to_checkpoint(struct model *model);
