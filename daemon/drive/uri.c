#include "drive/uri.h"

#include <ctype.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

enum { NBD_DEFAULT_PORT = 10809 };

/* False for a broken escape, or one that stands for NUL. */
static bool unescape(const char *text, size_t length, char *plain)
{
    for (const char *end = text + length; text < end; plain++) {
        *plain = *text++;
        if (*plain != '%')
            continue;
        if (end - text < 2 || !isxdigit(text[0]) || !isxdigit(text[1]))
            return false;
        if (!(*plain = strtoul((char[]){ text[0], text[1], 0 }, NULL, 16)))
            return false;
        text += 2;
    }
    *plain = '\0';
    return true;
}

char *uri_escape(const char *path)
{
    char *escaped = NEW_ARRAY(char, 3 * strlen(path) + 1), *end = escaped;
    for (const unsigned char *at = (const unsigned char *)path; *at; at++)
        end += sprintf(end, isalnum(*at) || strchr("/-._~", *at) ? "%c" : "%%%02X", *at);
    return escaped;
}

/* [USER@][HOST][:PORT], where an IPv6 host is in brackets. */
static bool parse_authority(const char *at, const char *end, struct uri *uri)
{
    const char *user_end = memchr(at, '@', end - at);
    if (user_end && !unescape(at, user_end - at, uri->user))
        return false;
    if (user_end)
        at = user_end + 1;

    bool bracketed = *at == '[';
    at += bracketed;
    const char *host_end = memchr(at, bracketed ? ']' : ':', end - at) ?: end;
    if (!unescape(at, host_end - at, uri->host))
        return false;
    if (!*uri->host)
        snprintf(uri->host, sizeof uri->host, "localhost");

    uri->port = NBD_DEFAULT_PORT;
    at = host_end + bracketed;
    if (at == end)
        return true;
    if (at > end || *at != ':' || !isdigit(at[1]))
        return false;
    char *port_end;
    unsigned long port = strtoul(at + 1, &port_end, 10);
    uri->port = port;
    return port_end == end && port && port <= UINT16_MAX;
}

static bool parse_query(const char *text, const char *at, struct uri *uri)
{
    static const char *const keys[URI_PATHS] = { "socket=", "tls-certificates=", "tls-psk-file=" };
    char *paths[URI_PATHS] = { uri->socket_path, uri->certificates, uri->psk_file };
    for (const char *end; *at && *at != '#'; at = end) {
        at++;
        end = at + strcspn(at, "&;#");
        for (size_t i = 0; i < URI_PATHS; i++) {
            if (strncmp(at, keys[i], strlen(keys[i])) != 0)
                continue;
            const char *value = at + strlen(keys[i]);
            if (value == end || !unescape(value, end - value, paths[i]))
                return false;
            uri->relative_offsets[i] = *paths[i] == '/' ? 0 : value - text;
        }
    }
    return true;
}

static bool has_scheme(const char *text, const char *scheme)
{
    return !strncasecmp(text, scheme, strlen(scheme));
}

static bool parse(const char *text, struct uri *uri)
{
    bool over_unix = has_scheme(text, "nbd+unix://") || has_scheme(text, "nbds+unix://");
    if (!over_unix && !has_scheme(text, "nbd://") && !has_scheme(text, "nbds://"))
        return false;

    uri->tls = has_scheme(text, "nbds");
    const char *authority = strstr(text, "//") + 2;
    const char *path = authority + strcspn(authority, "/?#");
    const char *name = path + (*path == '/');
    const char *query = name + strcspn(name, "?#");
    return parse_authority(authority, path, uri) &&
           unescape(name, query - name, uri->export_name) && parse_query(text, query, uri) &&
           over_unix == (*uri->socket_path != '\0');
}

int uri_parse(const char *text, struct uri *uri, struct error *error)
{
    *uri = (struct uri){ 0 };
    if (strlen(text) > DRIVE_PATH_MAX_BYTES || !parse(text, uri))
        return error_set(error, -EINVAL,
                         "%s is not an NBD URI. Write nbd://HOST[:PORT]/EXPORT or "
                         "nbd+unix:///EXPORT?socket=PATH.",
                         text);
    if (!uri->tls && (*uri->certificates || *uri->psk_file))
        return error_set(error, -EINVAL,
                         "%s names keys, but would not be encrypted. Begin it with nbds, not nbd.",
                         text);
    return 0;
}

static bool address_of(const struct sockaddr *socket_address, struct in6_addr *address)
{
    int family = socket_address ? socket_address->sa_family : AF_UNSPEC;
    if (family == AF_INET6)
        *address = ((const struct sockaddr_in6 *)socket_address)->sin6_addr;
    if (family == AF_INET) {
        in_addr_t ipv4 = ((const struct sockaddr_in *)socket_address)->sin_addr.s_addr;
        *address = (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), ipv4 } };
    }
    return family == AF_INET6 || family == AF_INET;
}

struct host_addresses host_resolve(const char *host)
{
    struct host_addresses found = { 0 };
    struct addrinfo *answers;
    if (getaddrinfo(host, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &answers))
        return found;
    for (struct addrinfo *at = answers; at && found.count < HOST_MAX_ADDRESSES; at = at->ai_next)
        found.count += address_of(at->ai_addr, &found.addresses[found.count]);
    freeaddrinfo(answers);
    return found;
}

static bool host_has(const struct host_addresses *host, const struct in6_addr *address)
{
    for (size_t i = 0; i < host->count; i++)
        if (IN6_ARE_ADDR_EQUAL(&host->addresses[i], address))
            return true;
    return false;
}

bool hosts_share_address(const struct host_addresses *first, const struct host_addresses *second)
{
    for (size_t i = 0; i < first->count; i++)
        if (host_has(second, &first->addresses[i]))
            return true;
    return false;
}

static bool is_wildcard(const struct host_addresses *host)
{
    const struct in6_addr any_ipv4 = { .s6_addr32 = { 0, 0, htonl(0xffff), INADDR_ANY } };
    return host_has(host, &in6addr_any) || host_has(host, &any_ipv4);
}

static bool is_this_machine(const struct host_addresses *host)
{
    /* All of 127/8 is ours, though an interface lists one address of it. */
    for (const struct in6_addr *at = host->addresses; at < host->addresses + host->count; at++)
        if (IN6_IS_ADDR_V4MAPPED(at) && at->s6_addr[12] == IN_LOOPBACKNET)
            return true;

    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces))
        return false;
    bool found = false;
    struct in6_addr address;
    for (struct ifaddrs *at = interfaces; at && !found; at = at->ifa_next)
        found = address_of(at->ifa_addr, &address) && host_has(host, &address);
    freeifaddrs(interfaces);
    return found;
}

bool host_reaches_listener(const struct host_addresses *host, const struct host_addresses *listener)
{
    return is_wildcard(host) || hosts_share_address(host, listener) ||
           (is_wildcard(listener) && is_this_machine(host));
}
