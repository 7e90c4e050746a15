#include "volume/streams.h"

#include <string.h>

#define LONG_STREAM_BYTES (4 * MIB)

bool streams_note(struct streams *streams, uint64_t offset, uint64_t length)
{
    struct stream *recent = streams->recent;
    size_t index = 0;
    while (index < ARRAY_COUNT(streams->recent) - 1 && recent[index].end != offset)
        index++;
    uint64_t so_far = recent[index].end == offset ? recent[index].length : 0;
    memmove(&recent[1], recent, index * sizeof *recent);
    recent[0] = (struct stream){ offset + length, so_far + length };
    return recent[0].length > LONG_STREAM_BYTES;
}
