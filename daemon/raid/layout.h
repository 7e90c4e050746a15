/* How a pool cuts up its drives. Pure arithmetic. */
#pragma once

#include "raid/segment.h"

struct layout {
    struct geometry geometry; /* Of a new segment of commits; its rows fill an extent. */
    unsigned spans;
};

/* The geometry of a new segment of pages. */
struct geometry layout_page_geometry(const struct layout *layout);

/* How many spans a new segment of the trunk is mirrored over, and its geometry on so many. */
unsigned layout_trunk_spans(const struct layout *layout);
struct geometry layout_trunk_geometry(const struct layout *layout, unsigned spans);

uint64_t layout_extents_on(const struct layout *layout, uint64_t drive_bytes);

/* The part of a cache drive that holds segments in write-back mode. It ends at the far end. */
uint64_t cache_segment_area_bytes(uint64_t drive_bytes);
