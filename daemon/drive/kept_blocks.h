/* Memory that a request may hold on to after its sender has stopped waiting for it. */
#pragma once

#include <stdlib.h>

#include "common/alloc.h"

struct kept_blocks {
    unsigned holders;
    uint8_t *data;
};

static inline struct kept_blocks *kept_blocks_create(size_t count)
{
    struct kept_blocks *kept = NEW(struct kept_blocks);
    *kept = (struct kept_blocks){ 1, alloc_blocks(count) };
    return kept;
}

/* Takes NULL too. */
static inline void kept_blocks_drop(struct kept_blocks *kept)
{
    if (!kept || --kept->holders)
        return;
    free(kept->data);
    free(kept);
}
