/* Memory for large reads to land in. A drive's guard need not bounce those, so that copying them
 * out can be left to another thread. */
#pragma once

#include "drive/kept_blocks.h"

enum { STAGE_BLOCKS = 256, MAX_STAGES = 16 };

/* Ready when zeroed. */
struct staging {
    unsigned limit, lent_count, idle_count;
    struct kept_blocks *idle[MAX_STAGES];
};

/* NULL if all are in use. */
struct kept_blocks *staging_take(struct staging *staging);
/* Takes NULL too. */
void staging_return(struct staging *staging, struct kept_blocks *stage);

void staging_free(struct staging *staging);
