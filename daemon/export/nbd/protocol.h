/* NBD on the wire, as doc/proto.md of the NBD project defines it. Every field is big-endian. */
#pragma once

#include <endian.h>

#include "common/base.h"

#define NBD_GREETING_MAGIC UINT64_C(0x4e42444d41474943)
#define NBD_OPTION_MAGIC UINT64_C(0x49484156454f5054)
#define NBD_OPTION_REPLY_MAGIC UINT64_C(0x3e889045565a9)
#define NBD_REQUEST_MAGIC UINT32_C(0x25609513)
#define NBD_SIMPLE_REPLY_MAGIC UINT32_C(0x67446698)
#define NBD_CHUNK_MAGIC UINT32_C(0x668e33ef)

enum { NBD_STRING_MAX_BYTES = 4096, NBD_EXPORT_NAME_PADDING_BYTES = 124 };

enum { NBD_FLAG_FIXED_NEWSTYLE = 1, NBD_FLAG_NO_ZEROES = 2 };

enum {
    NBD_OPT_EXPORT_NAME = 1,
    NBD_OPT_ABORT = 2,
    NBD_OPT_LIST = 3,
    NBD_OPT_STARTTLS = 5,
    NBD_OPT_INFO = 6,
    NBD_OPT_GO = 7,
    NBD_OPT_STRUCTURED_REPLY = 8,
    NBD_OPT_LIST_META_CONTEXT = 9,
    NBD_OPT_SET_META_CONTEXT = 10,
};

enum { NBD_REP_ACK = 1, NBD_REP_SERVER = 2, NBD_REP_INFO = 3, NBD_REP_META_CONTEXT = 4 };

#define NBD_REP_ERR_UNSUP UINT32_C(0x80000001)
#define NBD_REP_ERR_POLICY UINT32_C(0x80000002)
#define NBD_REP_ERR_INVALID UINT32_C(0x80000003)
#define NBD_REP_ERR_UNKNOWN UINT32_C(0x80000006)
#define NBD_REP_ERR_TOO_BIG UINT32_C(0x80000009)

enum { NBD_INFO_EXPORT = 0, NBD_INFO_NAME = 1, NBD_INFO_DESCRIPTION = 2, NBD_INFO_BLOCK_SIZE = 3 };

enum {
    NBD_FLAG_HAS_FLAGS = 1 << 0,
    NBD_FLAG_READ_ONLY = 1 << 1,
    NBD_FLAG_SEND_FLUSH = 1 << 2,
    NBD_FLAG_SEND_FUA = 1 << 3,
    NBD_FLAG_SEND_TRIM = 1 << 5,
    NBD_FLAG_SEND_WRITE_ZEROES = 1 << 6,
    NBD_FLAG_CAN_MULTI_CONN = 1 << 8,
    NBD_FLAG_SEND_CACHE = 1 << 10,
    NBD_FLAG_SEND_FAST_ZERO = 1 << 11,
};

enum {
    NBD_CMD_READ,
    NBD_CMD_WRITE,
    NBD_CMD_DISC,
    NBD_CMD_FLUSH,
    NBD_CMD_TRIM,
    NBD_CMD_CACHE,
    NBD_CMD_WRITE_ZEROES,
    NBD_CMD_BLOCK_STATUS,
};

enum {
    NBD_CMD_FLAG_FUA = 1 << 0,
    NBD_CMD_FLAG_NO_HOLE = 1 << 1,
    NBD_CMD_FLAG_REQ_ONE = 1 << 3,
    NBD_CMD_FLAG_FAST_ZERO = 1 << 4,
};

enum { NBD_EPERM = 1, NBD_EIO = 5, NBD_EINVAL = 22, NBD_ENOSPC = 28, NBD_EOVERFLOW = 75 };

enum { NBD_CHUNK_FLAG_DONE = 1 };
enum { NBD_CHUNK_OFFSET_DATA = 1, NBD_CHUNK_BLOCK_STATUS = 5, NBD_CHUNK_ERROR = 32769 };

#define NBD_ALLOCATION_CONTEXT "base:allocation"
enum { NBD_STATE_HOLE = 1, NBD_STATE_ZERO = 2 };

/* lund's own. The name of a snapshot follows. */
#define NBD_CHANGED_CONTEXT "lund:changed:"
enum { NBD_STATE_CHANGED = 1 };

/* The server's choice. Each further base has the next id. */
enum { NBD_ALLOCATION_CONTEXT_ID = 1, NBD_FIRST_BASE_CONTEXT_ID = 2 };

struct PACKED nbd_wire_option {
    uint64_t magic;
    uint32_t option, length;
};

struct PACKED nbd_wire_request {
    uint32_t magic;
    uint16_t flags, type;
    uint64_t cookie, offset;
    uint32_t length;
};

struct PACKED nbd_wire_simple_reply {
    uint32_t magic, error;
    uint64_t cookie;
};

struct PACKED nbd_wire_chunk {
    uint32_t magic;
    uint16_t flags, type;
    uint64_t cookie;
    uint32_t length;
    union PACKED {
        uint64_t offset;
        uint32_t context_id;
        struct PACKED {
            uint32_t code;
            uint16_t message_length;
        } error;
    } body; /* How the payload begins. Only the member for `type` is sent. */
};

struct PACKED nbd_wire_extent {
    uint32_t length, state;
};
