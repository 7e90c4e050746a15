/* Lists the blocks that are recorded as lost, as docs/control.md has them. These run on a pool's
 * worker and read its map, so they can take long. Each gives a new reference. */
#pragma once

#include <jansson.h>

#include "pool/volumes.h"

/* A LOSS, from a byte of the volume on. */
json_t *WAITS losses_of_volume(struct pool *pool, const struct volume_record *volume,
                               uint64_t offset);

/* A short LOSS for each volume or snapshot that has any. */
json_t *WAITS losses_of_pool(struct pool *pool);
