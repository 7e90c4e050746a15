/* The one checksum of data and metadata: CRC-64/XZ. */
#pragma once

#include <isa-l/crc64.h>

#include "common/base.h"

static inline uint64_t checksum_bytes(const void *data, size_t length)
{
    return crc64_ecma_refl(0, data, length);
}

static inline uint64_t checksum_block(const void *block)
{
    return checksum_bytes(block, BLOCK_BYTES);
}
