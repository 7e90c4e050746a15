/* What all structures on the drives share. They are little-endian, and used as they lie. */
#pragma once

#include "drive/checksum.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "lund needs a little-endian machine");

typedef uint16_t le16;
typedef uint32_t le32;
typedef uint64_t le64;

/* A structure that checks itself starts with 8 bytes that identify it, and this checksum. */
static inline uint64_t stored_checksum(const void *structure, size_t length)
{
    return checksum_bytes((const char *)structure + 16, length - 16);
}
