#include "manager/http/origin.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "common/names.h"

struct origins {
    const struct manager *manager;
    X509 *certificate;
};

struct origins *origins_create(const struct manager *manager, const char *certificate)
{
    struct origins *origins = NEW(struct origins);
    origins->manager = manager;
    if (certificate) {
        BIO *text = BIO_new_mem_buf(certificate, -1);
        origins->certificate = PEM_read_bio_X509(text, NULL, NULL, NULL);
        BIO_free(text);
    }
    return origins;
}

bool address_is_loopback(const struct address_range *address)
{
    struct in6_addr binary;
    memcpy(&binary, address->bytes, sizeof binary);
    return IN6_IS_ADDR_LOOPBACK(&binary) ||
           (IN6_IS_ADDR_V4MAPPED(&binary) && address->bytes[12] == IN_LOOPBACKNET);
}

/* The Host header without its port, which a tunnel changes. */
static char *host_of(const struct request *request)
{
    const char *header = request_header(request, "Host") ?: "";
    size_t length = *header == '[' ? strcspn(header, "]") + 1 : strcspn(header, ":");
    return alloc_printf("%.*s", (int)length, header);
}

static bool parse_host(const char *host, struct address_range *address)
{
    return !strchr(host, '/') && !address_parse(host, address, &(struct error){});
}

static bool is_loopback_host(const char *host)
{
    struct address_range address;
    return !strcasecmp(host, "localhost") ||
           (parse_host(host, &address) && address_is_loopback(&address));
}

static bool is_own_address(const struct request *request, const char *host)
{
    int fd =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    union socket_address local = {};
    struct address_range named, own;
    return parse_host(host, &named) && !getsockname(fd, &local.any, &(socklen_t){ sizeof local }) &&
           address_from_socket(&local.any, &own) && address_contains(&own, &named);
}

int origins_check_host(const struct origins *origins, const struct request *request,
                       struct error *error)
{
    const struct manager *manager = origins->manager;
    AUTO_FREE char *host = host_of(request);
    bool is_ours = is_loopback_host(host) || is_own_address(request, host) ||
                   !strcasecmp(host, manager->host_name) ||
                   (origins->certificate && *host != '.' &&
                    X509_check_host(origins->certificate, host, 0, 0, NULL) == 1);
    for (unsigned i = 0; i < settings_length(manager->settings.names); i++)
        is_ours |= !strcasecmp(host, settings_text_at(manager->settings.names, i));
    return is_ours
               ? 0
               : error_set(error, -EINVAL,
                           "The Host header says \"%s\", which is not a name of this server. If "
                           "it should be, add it to names in manager.conf.",
                           name_printable(host).text);
}

bool origin_is_foreign(const struct request *request)
{
    const char *site = request_header(request, "Sec-Fetch-Site");
    if (site && strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0)
        return true;
    const char *origin = request_header(request, "Origin");
    const char *authority = origin ? strstr(origin, "://") : NULL;
    /* A proxy may have changed the Host header, so a browser's own word counts for more. */
    return origin && !site &&
           (!authority || strcasecmp(authority + 3, request_header(request, "Host") ?: "") != 0);
}

bool origin_is_loopback(const struct request *request)
{
    AUTO_FREE char *host = host_of(request);
    return address_is_loopback(&request->peer) && is_loopback_host(host) &&
           !request_header(request, "Forwarded") && !request_header(request, "X-Forwarded-For");
}
