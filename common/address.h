/* Network addresses and ranges of them. */
#pragma once

#include "common/error.h"

/* IPv4 is held in its mapped form, ::ffff:192.0.2.0, with a prefix that is 96 bits longer. */
struct address_range {
    uint8_t bytes[16];
    uint8_t prefix_bits; /* 128 for one address. */
};
