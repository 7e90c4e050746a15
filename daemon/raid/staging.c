#include "raid/staging.h"

/* One that a hung drive still holds is not lent again until that read has ended. */
struct kept_blocks *staging_take(struct staging *staging)
{
    for (unsigned i = staging->idle_count; i--;) {
        struct kept_blocks *stage = staging->idle[i];
        if (stage->holders == 1) {
            staging->idle[i] = staging->idle[--staging->idle_count];
            staging->lent_count++;
            return stage;
        }
    }
    if (staging->lent_count + staging->idle_count >= MIN(staging->limit, MAX_STAGES))
        return NULL;
    staging->lent_count++;
    return kept_blocks_create(STAGE_BLOCKS);
}

void staging_return(struct staging *staging, struct kept_blocks *stage)
{
    if (!stage)
        return;
    staging->lent_count--;
    staging->idle[staging->idle_count++] = stage;
}

void staging_free(struct staging *staging)
{
    while (staging->idle_count)
        kept_blocks_drop(staging->idle[--staging->idle_count]);
}
