/* Keeps other changes off a block while part of it is merged with the rest. Changes of whole blocks
 * need no order among themselves but the log's, so they share. Granted in order of arrival. */
#pragma once

#include "common/list.h"
#include "runtime/sync.h"

/* Ready when zeroed. */
struct range_locks {
    struct list guards;
    size_t exclusive_count;
};

struct range_guard {
    struct range_locks *locks;
    uint64_t first, end;
    bool exclusive;

    struct link link;
    size_t blocker_count;
    struct fiber *fiber;
};

/* The caller has filled in the guard's first part. */
void WAITS range_lock(struct range_guard *guard);
void range_unlock(struct range_guard *guard);
