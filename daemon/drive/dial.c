#include "drive/dial.h"

#include <libnbd.h>
#include <linux/tcp.h>
#include <stdlib.h>
#include <time.h>

#include "common/alloc.h"
#include "drive/tls.h"
#include "runtime/loop.h"

enum {
    HANDSHAKE_MS = 10 * 1000,
    /* The kernel would knock ever more seldom, and miss a host's return by many seconds. */
    REDIAL_MS = 2 * 1000,
    KEEPALIVE_S = 1,
    SILENT_MS = 3 * KEEPALIVE_S * 1000,
    IMPATIENT_MS = 4 * 1000,
    PATIENT_MS = 60 * 1000,
};

enum { UNANSWERED = 1 };

struct call {
    const char *text;
    struct uri uri;
    bool is_hurried;
    int64_t deadline_ms;
    struct nbd_handle *nbd;
    struct error *error;
};

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / MILLISECOND_NS;
}

/* A server that takes the connection and then stalls or hangs up may be serving another owner, as
 * qemu-nbd does past its number of clients. But a tunnel whose server is down does the same, so a
 * caller that may do without the drive is told only that it does not answer. */
static int explain_failure(struct call *call, int code, const char *cause)
{
    const char *remedy = tls_find_remedy(&call->uri, cause);
    if (remedy)
        return error_set(call->error, -EKEYREJECTED, "Cannot connect to %s (%s). %s", call->text,
                         cause, remedy);
    switch (code) {
    case EADDRNOTAVAIL:
    case ECONNREFUSED:
    case EHOSTDOWN:
    case EHOSTUNREACH:
    case ENETDOWN:
    case ENETUNREACH:
    case ENOENT:
    case ENOTDIR:
    case ETIMEDOUT:
        return error_set(call->error, -ENOENT, "No server offers %s (%s).", call->text, cause);
    case 0:
    case EAGAIN:
    case ECONNRESET:
    case EPIPE:
        if (call->is_hurried)
            return error_set(call->error, -ETIMEDOUT,
                             "%s does not answer (%s): its server is down behind a tunnel, or "
                             "takes no more clients.",
                             call->text, cause);
        return error_set(call->error, -EBUSY,
                         "%s may be in use: its server is there, but did not let lund in (%s).",
                         call->text, cause);
    default:
        return error_set(call->error, -code, "Cannot connect to %s (%s).", call->text, cause);
    }
}

static int explain_silence(struct call *call, bool connected)
{
    if (connected && call->is_hurried)
        return error_set(call->error, -ETIMEDOUT,
                         "%s does not answer: its server hangs, or is busy with another client.",
                         call->text);
    return explain_failure(call, connected ? EAGAIN : ETIMEDOUT, "no answer in time");
}

/* Each of these options fails on a Unix socket, or does nothing there. */
static void set_tcp_option(struct nbd_handle *nbd, int option, int value)
{
    setsockopt(nbd_aio_get_fd(nbd), IPPROTO_TCP, option, &value, sizeof value);
}

static void drop_unsent_on_close(struct nbd_handle *nbd, bool drops)
{
    setsockopt(nbd_aio_get_fd(nbd), SOL_SOCKET, SO_LINGER, &(struct linger){ drops },
               sizeof(struct linger));
}

static void tune(struct nbd_handle *nbd)
{
    setsockopt(nbd_aio_get_fd(nbd), SOL_SOCKET, SO_KEEPALIVE, &(int){ true }, sizeof(int));
    set_tcp_option(nbd, TCP_KEEPIDLE, KEEPALIVE_S);
    set_tcp_option(nbd, TCP_KEEPINTVL, KEEPALIVE_S);
    set_tcp_option(nbd, TCP_USER_TIMEOUT, IMPATIENT_MS);
    set_tcp_option(nbd, TCP_NODELAY, true);
}

int dial_begin(struct nbd_handle *nbd, const struct uri *uri)
{
    AUTO_FREE char *port = alloc_printf("%u", uri->port);
    if (nbd_set_export_name(nbd, uri->export_name) || tls_set_up(nbd, uri))
        return -1;
    return *uri->socket_path ? nbd_aio_connect_unix(nbd, uri->socket_path)
                             : nbd_aio_connect_tcp(nbd, uri->host, port);
}

/* UNANSWERED if the host has neither taken the connection nor refused it, and there is time left.
 */
static int shake_hands(struct call *call)
{
    struct nbd_handle *nbd = call->nbd;
    int progress = nbd_set_pread_initialize(nbd, false) ?: dial_begin(nbd, &call->uri);
    int64_t redial_ms = MIN(now_ms() + REDIAL_MS, call->deadline_ms);
    for (bool connected = false; progress >= 0 && nbd_aio_is_connecting(nbd);) {
        if (!connected && nbd_aio_get_direction(nbd) & LIBNBD_AIO_DIRECTION_READ) {
            connected = true;
            tune(nbd);
        }
        int64_t until_ms = connected ? call->deadline_ms : redial_ms;
        if (!(progress = nbd_poll(nbd, MAX(until_ms - now_ms(), 0))))
            return until_ms < call->deadline_ms ? UNANSWERED : explain_silence(call, connected);
    }
    /* Its queue of connections is full. */
    if (progress < 0 && nbd_get_errno() == EAGAIN)
        return explain_silence(call, true);
    /* libnbd 1.14 takes a hang-up before its first write for an event that cannot be. */
    if (progress < 0 && nbd_get_errno() == EINVAL && nbd_aio_is_connecting(nbd))
        return explain_failure(call, ECONNRESET, "it hung up");
    if (!nbd_aio_is_ready(nbd))
        return explain_failure(call, nbd_get_errno(), nbd_get_error() ?: "it hung up");
    tune(nbd);
    drop_unsent_on_close(nbd, true);
    return 0;
}

int dial(const char *uri, uint64_t patience_ns, struct nbd_handle **nbd, struct error *error)
{
    struct call call = { uri, .is_hurried = patience_ns != NEVER, .error = error };
    int err = uri_parse(uri, &call.uri, error) ?: tls_check_keys(uri, &call.uri, error);
    if (err)
        return err;
    if (!*call.uri.socket_path && !host_resolve(call.uri.host).count)
        return explain_failure(&call, ENOENT, "the host is unknown");

    call.deadline_ms =
        now_ms() + (call.is_hurried ? (int64_t)(patience_ns / MILLISECOND_NS) : HANDSHAKE_MS);
    do {
        if (!(call.nbd = nbd_create()))
            return error_set(error, -ENOMEM, "Cannot connect to %s (%s).", uri, nbd_get_error());
        if ((err = shake_hands(&call)))
            nbd_close(call.nbd);
    } while (err == UNANSWERED);
    *nbd = err ? NULL : call.nbd;
    return err;
}

void dial_be_patient(struct nbd_handle *nbd)
{
    set_tcp_option(nbd, TCP_USER_TIMEOUT, PATIENT_MS);
}

bool dial_is_cut_off(struct nbd_handle *nbd)
{
    struct tcp_info tcp = { 0 };
    if (getsockopt(nbd_aio_get_fd(nbd), IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){ sizeof tcp }))
        return false;
    /* A host whose window is closed is asked ever more seldom, so its silence says nothing. */
    bool is_silent =
        tcp.tcpi_snd_wnd && MIN(tcp.tcpi_last_ack_recv, tcp.tcpi_last_data_recv) >= SILENT_MS;
    return is_silent || tcp.tcpi_retransmits > 1 || tcp.tcpi_probes > 1;
}

void dial_hang_up(struct nbd_handle *nbd)
{
    if (nbd_aio_is_ready(nbd)) {
        drop_unsent_on_close(nbd, false);
        nbd_aio_disconnect(nbd, 0);
    }
    nbd_close(nbd);
}
