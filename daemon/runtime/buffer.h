/* A fixed amount of memory for I/O, lent out in block-aligned pieces. Sizes round up to a power of
 * two. Pages take memory only once touched, and low addresses are preferred. */
#pragma once

#include "common/base.h"

#define BUFFER_MAX_BYTES (2 * MIB)

struct buffer_pool;

/* Rounds up to a multiple of BUFFER_MAX_BYTES. */
struct buffer_pool *buffer_pool_create(size_t bytes);
/* On memory that stays the caller's, of a multiple of BUFFER_MAX_BYTES. */
struct buffer_pool *buffer_pool_create_on(void *memory, size_t bytes);
void buffer_pool_destroy(struct buffer_pool *pool);

/* What a buffer of `bytes` takes from its pool. */
size_t buffer_footprint(size_t bytes);

/* NULL if there is no such piece now, or if others are waiting. */
void *buffer_try_acquire(struct buffer_pool *pool, size_t bytes);

/* Served in order of arrival. Never wait for a second buffer while holding one of the same pool. */
void *WAITS buffer_acquire(struct buffer_pool *pool, size_t bytes);

/* Takes the very piece that another pool on the same memory had lent. It is free in this one. */
void buffer_acquire_at(struct buffer_pool *pool, void *buffer, size_t bytes);

void buffer_release(struct buffer_pool *pool, void *buffer);

/* Calls `visit` for pieces that together are all that is not lent. */
typedef void buffer_visitor(void *context, void *piece, size_t bytes);
void buffer_pool_visit_free(const struct buffer_pool *pool, buffer_visitor *visit, void *context);
