/* For judging a set of drives by the middle one. */
#pragma once

#include <stdlib.h>

#include "common/base.h"

static inline int times_compare(const void *first, const void *second)
{
    const uint64_t *a = first, *b = second;
    return (*a > *b) - (*a < *b);
}

static inline void times_sort(uint64_t *times, size_t count)
{
    qsort(times, count, sizeof *times, times_compare);
}
