#include "common/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/names.h"

enum { ADDRESS_BITS = 128, MAPPED_BITS = 96, MAPPED_BYTES = MAPPED_BITS / 8 };

static const struct address_range all_of_ipv4 = { { [10] = 0xff, 0xff }, MAPPED_BITS };

static struct address_range cut_to_prefix(struct address_range range, unsigned prefix_bits)
{
    for (unsigned bit = prefix_bits; bit < ADDRESS_BITS; bit++)
        range.bytes[bit / 8] &= ~(0x80 >> bit % 8);
    range.prefix_bits = prefix_bits;
    return range;
}

static bool starts_with(const struct address_range *part, const struct address_range *range)
{
    struct address_range start = cut_to_prefix(*part, range->prefix_bits);
    return part->prefix_bits >= range->prefix_bits && !memcmp(&start, range, sizeof start);
}

static bool is_ipv4(const struct address_range *range)
{
    return starts_with(range, &all_of_ipv4);
}

bool address_contains(const struct address_range *range, const struct address_range *part)
{
    return is_ipv4(range) == is_ipv4(part) && starts_with(part, range);
}

/* Returns how many bits the address has as it is written, or 0 if it is none. */
static unsigned read_address(const char *text, size_t length, struct address_range *address)
{
    bool bracketed = length > 2 && text[0] == '[' && text[length - 1] == ']';
    AUTO_FREE char *bare = alloc_printf("%.*s", (int)length - 2 * bracketed, text + bracketed);
    *address = all_of_ipv4;
    address->prefix_bits = ADDRESS_BITS;
    if (inet_pton(AF_INET, bare, address->bytes + MAPPED_BYTES) == 1)
        return ADDRESS_BITS - MAPPED_BITS;
    return inet_pton(AF_INET6, bare, address->bytes) == 1 ? ADDRESS_BITS : 0;
}

int address_parse(const char *text, struct address_range *range, struct error *error)
{
    const char *slash = strchrnul(text, '/');
    struct address_range address;
    unsigned width = read_address(text, slash - text, &address);
    if (!width)
        return error_set(error, -EINVAL,
                         "\"%s\" is not an IP address or range. Write one such as 192.0.2.7, "
                         "192.0.2.0/24 or 2001:db8::/32, without a port or a zone. Names are not "
                         "looked up.",
                         name_printable(text).text);

    unsigned long bits = *slash ? strtoul(slash + 1, NULL, 10) : width;
    if (bits > width || (*slash && (!slash[1] || slash[1 + strspn(slash + 1, "0123456789")])))
        return error_set(error, -EINVAL, "In \"%s\", a number from 0 to %u must follow the slash.",
                         name_printable(text).text, width);

    *range = cut_to_prefix(address, ADDRESS_BITS - width + bits);
    if (memcmp(range->bytes, address.bytes, sizeof address.bytes) != 0)
        return error_set(error, -EINVAL,
                         "\"%s\" is not the start of its range. Write %s for the one address, or "
                         "%s for the whole range.",
                         name_printable(text).text, address_format(&address).text,
                         address_format(range).text);
    return 0;
}

bool address_from_socket(const struct sockaddr *socket, struct address_range *address)
{
    *address = all_of_ipv4;
    address->prefix_bits = ADDRESS_BITS;
    if (socket->sa_family == AF_INET)
        memcpy(address->bytes + MAPPED_BYTES, &((const struct sockaddr_in *)socket)->sin_addr,
               sizeof(struct in_addr));
    else if (socket->sa_family == AF_INET6)
        memcpy(address->bytes, &((const struct sockaddr_in6 *)socket)->sin6_addr,
               sizeof(struct in6_addr));
    return socket->sa_family == AF_INET || socket->sa_family == AF_INET6;
}

struct address_text address_format(const struct address_range *range)
{
    struct address_text result;
    bool ipv4 = is_ipv4(range);
    inet_ntop(ipv4 ? AF_INET : AF_INET6, range->bytes + (ipv4 ? MAPPED_BYTES : 0), result.text,
              sizeof result.text);
    size_t length = strlen(result.text);
    if (range->prefix_bits < ADDRESS_BITS)
        snprintf(result.text + length, sizeof result.text - length, "/%d",
                 range->prefix_bits - (ipv4 ? MAPPED_BITS : 0));
    return result;
}
