/* Allocation that cannot fail. Memory is bounded by settings, so running out is fatal. */
#pragma once

#include "common/base.h"

/* Zeroed. */
void *alloc_array(size_t count, size_t size) __attribute__((malloc, returns_nonnull));
#define NEW(type) ((type *)alloc_array(1, sizeof(type)))
#define NEW_ARRAY(type, count) ((type *)alloc_array(count, sizeof(type)))

/* Keeps the contents; what is added is not zeroed. */
void *alloc_resize(void *array, size_t count, size_t size) __attribute__((returns_nonnull));

/* Aligned to a block, for direct I/O, and not zeroed. Release it with free(). */
void *alloc_blocks(size_t count) __attribute__((malloc, returns_nonnull));

char *alloc_printf(const char *format, ...) PRINTF(1, 2) __attribute__((returns_nonnull));

void alloc_cleanup(void *pointer_to_pointer);
#define AUTO_FREE CLEANUP(alloc_cleanup)
