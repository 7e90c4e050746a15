/* Network addresses and ranges of them. */
#pragma once

#include <netinet/in.h>

#include "common/error.h"

/* IPv4 is held in its mapped form, ::ffff:192.0.2.0, with a prefix that is 96 bits longer. */
struct address_range {
    uint8_t bytes[16];
    uint8_t prefix_bits; /* 128 for one address. */
};

/* Takes "192.0.2.7", "192.0.2.0/24", "2001:db8::7", "[2001:db8::7]" or "2001:db8::/32". A range
 * with bits set past its prefix is refused: it is not clear which of the two was meant. */
int address_parse(const char *text, struct address_range *range, struct error *error);

/* One address, without its port. False for a socket that is neither IPv4 nor IPv6. */
bool address_from_socket(const struct sockaddr *socket, struct address_range *address);

/* Whether all of `part` lies in `range`. No IPv6 range holds an IPv4 address, not even ::/0. */
bool address_contains(const struct address_range *range, const struct address_range *part);

struct address_text {
    char text[INET6_ADDRSTRLEN + sizeof "/128"];
};

/* The one spelling of each range, which address_parse takes. */
struct address_text address_format(const struct address_range *range);
