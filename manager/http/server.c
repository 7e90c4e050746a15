#include "manager/http/server.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/names.h"
#include "manager/http/api.h"
#include "manager/http/assets.h"
#include "manager/http/login.h"
#include "manager/http/metrics.h"
#include "manager/http/origin.h"

enum { MAX_CLIENTS = 64, MAX_CLIENTS_AN_ADDRESS = 32, IDLE_SECONDS = 20 };
#define MAX_BODY_BYTES (96 * KIB)
/* Up to this, a body that is too long is read and thrown away, so that its sender sees the answer.
 */
#define MAX_SKIPPED_BYTES (16 * MIB)
#define MAX_PEM_BYTES MIB

struct server {
    struct manager *manager;
    struct origins *origins;
    struct logins *logins;
};

struct upload {
    char *body;
    size_t bytes;
};

static enum MHD_Result send_reply(struct MHD_Connection *connection, struct reply reply)
{
    static const char *const headers[][2] = {
        { "Cache-Control", "no-store" },
        { "Content-Security-Policy",
          "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'" },
        { "Cross-Origin-Resource-Policy", "same-origin" },
        { "X-Content-Type-Options", "nosniff" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(headers); i++)
        reply_with(reply, headers[i][0], headers[i][1]);
    if (reply.status == MHD_HTTP_UNAUTHORIZED)
        reply_with(reply, "WWW-Authenticate", "Bearer");
    enum MHD_Result result = MHD_queue_response(connection, reply.status, reply.response);
    MHD_destroy_response(reply.response);
    return result;
}

static struct reply refuse_size(void)
{
    return reply_error(MHD_HTTP_CONTENT_TOO_LARGE,
                       "The request is too large: its body has %d KiB at most.",
                       (int)(MAX_BODY_BYTES / KIB));
}

static struct reply route(const struct server *server, struct request *request, const char *method)
{
    struct error error;
    request->is_post = !strcmp(method, "POST");
    if (!request->is_post && strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return reply_with(reply_error(MHD_HTTP_METHOD_NOT_ALLOWED, "Only GET and POST are served."),
                          "Allow", "GET, HEAD, POST");
    if (origins_check_host(server->origins, request, &error))
        return reply_error(MHD_HTTP_MISDIRECTED_REQUEST, "%s", error.text);

    bool is_api = !strncmp(request->path, API_PREFIX, strlen(API_PREFIX));
    bool is_metrics = !strcmp(request->path, "/metrics");
    if ((is_api || is_metrics) && origin_is_foreign(request))
        return reply_error(MHD_HTTP_FORBIDDEN, "Pages of other sites may not use this API.");
    if (is_api || is_metrics)
        request->who = login_identify(request);
    if (is_api)
        return api_answer(request);
    if (request->is_post)
        return reply_with(reply_error(MHD_HTTP_METHOD_NOT_ALLOWED, "This takes only GET."), "Allow",
                          "GET, HEAD");
    if (is_metrics && !request->who.role && !origin_is_loopback(request))
        return reply_error(MHD_HTTP_UNAUTHORIZED,
                           "From another host, /metrics needs a token. Make one with: "
                           "lund-manager --new-token NAME --read-only");
    return is_metrics ? metrics_answer(request) : assets_answer(request);
}

static bool receive(struct upload *upload, const char *data, size_t bytes)
{
    if (upload->bytes + bytes <= MAX_BODY_BYTES) {
        upload->body = alloc_resize(upload->body, upload->bytes + bytes, 1);
        memcpy(upload->body + upload->bytes, data, bytes);
    }
    upload->bytes += bytes;
    return upload->bytes <= MAX_SKIPPED_BYTES;
}

static enum MHD_Result serve(void *context, struct MHD_Connection *connection, const char *path,
                             const char *method, const char *version, const char *data,
                             size_t *data_bytes, void **state)
{
    const struct server *server = context;
    struct upload *upload = *state;
    struct request request = { server->manager, server->logins, connection, path };
    if (!upload) {
        *state = NEW(struct upload);
        const char *length = request_header(&request, "Content-Length");
        return length && strtoull(length, NULL, 10) > MAX_SKIPPED_BYTES
                   ? send_reply(connection, refuse_size())
                   : MHD_YES;
    }
    if (*data_bytes) {
        bool goes_on = receive(upload, data, *data_bytes);
        *data_bytes = 0;
        return goes_on ? MHD_YES : MHD_NO;
    }
    if (upload->bytes > MAX_BODY_BYTES)
        return send_reply(connection, refuse_size());

    request.body = upload->body;
    request.body_bytes = upload->bytes;
    address_from_socket(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr,
        &request.peer);
    return send_reply(connection, route(server, &request, method));
}

/* A body may hold a password. */
static void forget(void *context, struct MHD_Connection *connection, void **state,
                   enum MHD_RequestTerminationCode why)
{
    struct upload *upload = *state;
    if (!upload)
        return;
    if (upload->body && upload->bytes <= MAX_BODY_BYTES)
        explicit_bzero(upload->body, upload->bytes);
    free(upload->body);
    free(upload);
}

/* Gives the socket, and the port that it got. */
static int listen_at(struct tcp_address *address, bool is_secure, struct error *error)
{
    union socket_address local = {};
    if (inet_pton(AF_INET, address->host, &local.v4.sin_addr))
        local.v4.sin_family = AF_INET;
    else if (inet_pton(AF_INET6, address->host, &local.v6.sin6_addr))
        local.v6.sin6_family = AF_INET6;
    in_port_t *port = local.any.sa_family == AF_INET ? &local.v4.sin_port : &local.v6.sin6_port;
    *port = htons(address->port);

    struct address_range range;
    address_from_socket(&local.any, &range);
    if (!is_secure && !address_is_loopback(&range))
        return error_set(
            error, -EINVAL,
            "%s is not on loopback, so passwords would cross the network in the clear. "
            "Set certificate and key in manager.conf, or use an SSH tunnel.",
            tcp_address_text(address).text);

    int fd = socket(local.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ true }, sizeof(int));
    if (fd < 0 || bind(fd, &local.any, sizeof local) || listen(fd, SOMAXCONN) ||
        getsockname(fd, &local.any, &(socklen_t){ sizeof local }))
        return error_set(error, -errno, "Cannot listen on %s: %m. Give another with --listen.",
                         tcp_address_text(address).text);
    address->port = ntohs(*port);
    return fd;
}

static int read_pem(const char *path, char **text, struct error *error)
{
    FILE *file = fopen(path, "re");
    *text = NEW_ARRAY(char, MAX_PEM_BYTES + 1);
    bool is_read = file && (fread(*text, 1, MAX_PEM_BYTES, file) || !ferror(file));
    int err = is_read ? 0 : error_set(error, -errno, "Cannot read %s: %m.", path);
    if (file)
        fclose(file);
    if (err)
        return err;
    const char *start = strstr(*text, "-----BEGIN ");
    if (!start)
        return error_set(error, -EINVAL,
                         "%s is not PEM text in ASCII or UTF-8. Convert it with openssl.", path);
    memmove(*text, start, strlen(start) + 1);
    return 0;
}

int server_start(struct manager *manager, struct error *error)
{
    static struct server server;
    static char *certificate, *key;
    struct settings *settings = &manager->settings;
    int err = settings->key ? read_pem(settings->certificate, &certificate, error)
                                  ?: read_pem(settings->key, &key, error)
                            : 0;
    int fd = err ?: listen_at(&settings->listen, key, error);
    if (fd < 0)
        return fd;

    server = (struct server){ manager, origins_create(manager, certificate), logins_create() };
    struct MHD_OptionItem tls[] = {
        { key ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, certificate },
        { MHD_OPTION_HTTPS_MEM_KEY, 0, key },
        { MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2" },
        { MHD_OPTION_END },
    };
    if (!MHD_start_daemon(
            MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | (key ? MHD_USE_TLS : 0),
            0, NULL, NULL, serve, &server, MHD_OPTION_LISTEN_SOCKET, fd,
            MHD_OPTION_NOTIFY_COMPLETED, forget, NULL, MHD_OPTION_CONNECTION_LIMIT, MAX_CLIENTS,
            MHD_OPTION_PER_IP_CONNECTION_LIMIT, MAX_CLIENTS_AN_ADDRESS,
            MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_ARRAY, tls, MHD_OPTION_END))
        return key ? error_set(error, -EINVAL,
                               "%s and %s are no certificate and its key, or the key has a "
                               "passphrase.",
                               settings->certificate, settings->key)
                   : error_set(error, -EIO, "Cannot start the HTTP server: %m.");
    manager_log("Ready at %s://%s/", key ? "https" : "http",
                tcp_address_text(&settings->listen).text);
    return 0;
}
