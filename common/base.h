/* Small definitions that every part of lund uses. */
#pragma once

#include <assert.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#ifdef NDEBUG
#error "lund keeps its assertions on: stopping is safer than writing on after a mistake"
#endif

/* Marks a function that may suspend its fiber. Anything may have changed when it returns. */
#define WAITS

#define CLEANUP(function) __attribute__((cleanup(function), unused))
#define PACKED __attribute__((packed))
#define PRINTF(format_index, first) __attribute__((format(printf, format_index, first)))

/* Between two stores to memory that outlives the process, if a kill must not find only the second.
 */
#define IN_ORDER() __atomic_signal_fence(__ATOMIC_SEQ_CST)

#define ARRAY_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)
#define TIB (KIB * GIB)

#define MICROSECOND_NS UINT64_C(1000)
#define MILLISECOND_NS UINT64_C(1000000)
#define SECOND_NS UINT64_C(1000000000)

enum { SECTOR_BYTES = 512, BLOCK_BYTES = 4096 };

static inline uint64_t divide_up(uint64_t value, uint64_t unit)
{
    return value / unit + (value % unit != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return divide_up(value, unit) * unit;
}

static inline uint64_t round_down(uint64_t value, uint64_t unit)
{
    return value - value % unit;
}
