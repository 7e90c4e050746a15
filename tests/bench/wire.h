/* The little of NBD that nbdload and nbdnull speak. All is big-endian. */
#pragma once

#include <endian.h>

#include "common/base.h"

enum { REQUEST_MAGIC = 0x25609513, REPLY_MAGIC = 0x67446698, GREETING_BYTES = 18 };
enum { FIXED_NEWSTYLE = 1, NO_ZEROES = 2, OPTION_EXPORT_NAME = 1 };
enum { TYPE_READ = 0, TYPE_WRITE = 1, TYPE_FLUSH = 3 };

struct PACKED wire_option {
    uint32_t client_flags;
    char magic[8];
    uint32_t option, length;
};

struct PACKED wire_export {
    uint64_t size_bytes;
    uint16_t flags;
};

struct PACKED wire_request {
    uint32_t magic;
    uint16_t fua, type;
    uint64_t cookie, offset;
    uint32_t length;
};

struct PACKED wire_reply {
    uint32_t magic, error;
    uint64_t cookie;
};
