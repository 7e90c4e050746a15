#include "raid/layout.h"

#include "drive/label.h"

#define MAX_CACHE_SEGMENT_AREA_BYTES (32 * GIB)

struct geometry layout_page_geometry(const struct layout *layout)
{
    struct geometry geometry = layout->geometry;
    if (geometry.parity_columns)
        return geometry;
    geometry.parity_columns = 1;
    if (geometry.data_columns > 1)
        geometry.data_columns--;
    else
        geometry.rows /= 2; /* One drive: the halves of its extent mirror each other. */
    return geometry;
}

unsigned layout_trunk_spans(const struct layout *layout)
{
    return layout->spans > 1 && 2 * geometry_width(&layout->geometry) <= POOL_MAX_WIDTH ? 2 : 1;
}

struct geometry layout_trunk_geometry(const struct layout *layout, unsigned spans)
{
    struct layout mirror = *layout;
    mirror.geometry.data_columns = 1;
    mirror.geometry.parity_columns = spans * geometry_width(&layout->geometry) - 1;
    return layout_page_geometry(&mirror);
}

uint64_t layout_extents_on(const struct layout *layout, uint64_t drive_bytes)
{
    return (label_far_offset(drive_bytes) - DRIVE_RESERVED_BYTES) / BLOCK_BYTES /
           layout->geometry.rows;
}

uint64_t cache_segment_area_bytes(uint64_t drive_bytes)
{
    uint64_t quarter = (label_far_offset(drive_bytes) - DRIVE_RESERVED_BYTES) / 4;
    return MIN(quarter, MAX_CACHE_SEGMENT_AREA_BYTES);
}
