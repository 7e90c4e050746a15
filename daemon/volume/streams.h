/* Spots long sequential transfers. The capacity drives serve those well, and they would only push
 * hot blocks out of the cache. */
#pragma once

#include "common/base.h"

/* Ready when zeroed. */
struct streams {
    struct stream {
        uint64_t end, length;
    } recent[8]; /* The latest first. */
};

/* Notes a transfer, and tells whether it is part of a long one. */
bool streams_note(struct streams *streams, uint64_t offset, uint64_t length);
