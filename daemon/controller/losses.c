#include "controller/losses.h"

enum { RANGES_OF_ONE_VOLUME = 10000, RANGES_OF_EACH_VOLUME = 20 };

static json_t *WAITS list_ranges(struct pool *pool, struct volume_record volume, uint64_t offset,
                                 size_t limit)
{
    struct pool_report report;
    pool_describe(pool, &report);
    json_t *ranges = json_array(), *more_from = json_null();
    /* The volume may be destroyed during any wait. */
    for (struct lost_range range;
         pool_volume(pool, volume.number) && pool_volume(pool, volume.number)->tag == volume.tag &&
         pool_find_lost(pool, volume.number, offset, &range);
         offset = range.offset + range.length) {
        if (json_array_size(ranges) == limit) {
            more_from = json_integer(range.offset);
            break;
        }
        json_array_append_new(ranges, json_pack("{sI sI}", "offset_bytes", (json_int_t)range.offset,
                                                "length_bytes", (json_int_t)range.length));
    }
    return json_pack("{so so so}", "name", json_sprintf("%s/%s", report.name, volume.settings.name),
                     "ranges", ranges, "more_from", more_from);
}

json_t *WAITS losses_of_volume(struct pool *pool, const struct volume_record *volume,
                               uint64_t offset)
{
    return list_ranges(pool, *volume, round_down(offset, BLOCK_BYTES), RANGES_OF_ONE_VOLUME);
}

json_t *WAITS losses_of_pool(struct pool *pool)
{
    json_t *losses = json_array();
    for (unsigned number = 0; number < RECORD_NUMBERS; number++) {
        const struct volume_record *volume = pool_volume(pool, number);
        json_auto_t *loss = volume ? list_ranges(pool, *volume, 0, RANGES_OF_EACH_VOLUME) : NULL;
        if (json_array_size(json_object_get(loss, "ranges")))
            json_array_append(losses, loss);
        if (volume)
            fiber_yield();
    }
    return losses;
}
