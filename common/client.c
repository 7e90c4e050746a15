#include "common/client.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"

enum { PATIENCE_SECONDS = 30, WATCH_MS = 500, MAX_TRIES = 4 };
enum { RESTART_SECONDS = 60, RETRIES_A_SECOND = 10 };

static int explain_silence(unsigned seconds, struct error *error)
{
    return error_set(error, -ETIMEDOUT,
                     "lund did not answer within %u s. It may be stopped or stuck; see its log.",
                     seconds);
}

static int explain_connect(const struct paths *paths, int code, struct error *error)
{
    const char *path = paths->control_socket;
    switch (code) {
    case ENOENT:
    case ECONNREFUSED:
        error_set(error, -code, "lund is not running: nothing answers at %s. ", path);
        if (paths->is_system)
            error_append(error, "Start lund, or if it has a --dir, give lunctl the same.");
        else
            error_append(error, "Start it with: lund --dir %s", paths->run_dir);
        return -code;
    case EACCES:
        return error_set(error, -code,
                         "You have no permission to use %s. Run lunctl as the user that runs lund, "
                         "or join the group that control_group names in lund.conf.",
                         path);
    case EAGAIN:
        return error_set(error, -ETIMEDOUT,
                         "lund takes no connections. It may be stopped or stuck; see its log.");
    default:
        return error_set(error, -code, "Cannot connect to %s: %s.", path, strerror(code));
    }
}

static int open_connection(const struct paths *paths, unsigned patience_seconds, FILE **stream,
                           struct error *error)
{
    struct sockaddr_un address;
    int err = paths_socket_address(paths->control_socket, &address, error);
    if (err)
        return err;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return explain_connect(paths, errno, error);

    struct timeval patience = { .tv_sec = patience_seconds ?: PATIENCE_SECONDS };
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (patience_seconds)
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (connect(fd, &address, sizeof address) || !(*stream = fdopen(fd, "r"))) {
        err = explain_connect(paths, errno, error);
        close(fd);
    }
    return err;
}

/* NULL if it holds text that is not UTF-8, which JSON cannot carry. */
static char *request_line(const struct client_request *call)
{
    json_auto_t *request = json_pack("{ss sO* ss*}", "operation", operations[call->id].name,
                                     "arguments", call->arguments, "user", call->user);
    if (call->passive)
        json_object_set_new(request, "passive", json_true());
    AUTO_FREE char *text = json_dumps(request, JSON_COMPACT);
    return text ? alloc_printf("%s\n", text) : NULL;
}

/* A failure shows in the answer: a lund that hangs up may have said why. */
static void send_line(int fd, const char *line)
{
    for (const char *rest = line; *rest;) {
        ssize_t sent = send(fd, rest, strlen(rest), MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            break;
        rest += MAX(sent, 0);
    }
    shutdown(fd, SHUT_WR);
}

static unsigned patience_of(const struct client_request *call)
{
    return operations[call->id].only_reads ? call->patience_seconds ?: PATIENCE_SECONDS : 0;
}

static int explain_hang_up(const struct client_request *call, struct error *error)
{
    error_set(error, 0, "lund hung up before it answered; see its log.");
    if (operation_changes(call->id, call->arguments))
        operation_append_doubt(call->id, call->arguments, error);
    return -ECONNRESET;
}

/* A read with a timeout is interrupted even by Ctrl-Z and fg. */
static size_t read_byte(void *buffer, size_t room, void *stream)
{
    int byte;
    while ((byte = getc_unlocked(stream)) == EOF && ferror(stream) && errno == EINTR)
        clearerr(stream);
    *(char *)buffer = (char)byte;
    return byte != EOF;
}

static int explain_end(const struct client_request *call, FILE *stream, struct error *error)
{
    return ferror(stream) && errno == EAGAIN ? explain_silence(patience_of(call), error)
                                             : explain_hang_up(call, error);
}

static int begin_once(const struct paths *paths, const struct client_request *call, FILE **answer,
                      struct error *error)
{
    AUTO_FREE char *line = request_line(call);
    if (!line)
        return error_set(error, -EILSEQ,
                         "An argument is not UTF-8. Nothing was changed. Give it in UTF-8.");
    FILE *stream = NULL;
    int err = open_connection(paths, patience_of(call), &stream, error);
    if (err)
        return err;
    send_line(fileno(stream), line);
    while (call->watcher && !poll(&(struct pollfd){ fileno(stream), POLLIN }, 1, WATCH_MS))
        call->watcher->look(call->watcher);

    unsigned char first;
    if (!read_byte(&first, 1, stream)) {
        err = explain_end(call, stream, error);
        fclose(stream);
        return err;
    }
    ungetc(first, stream);
    *answer = stream;
    return 0;
}

static int read_answer(const struct client_request *call, FILE *stream, json_t **result,
                       struct error *error)
{
    json_auto_t *answer = json_load_callback(read_byte, stream, JSON_DISABLE_EOF_CHECK, NULL);
    if (!answer && (feof(stream) || ferror(stream)))
        return explain_end(call, stream, error);

    const char *message = argument_text(json_object_get(answer, "error"), "message");
    if (message)
        return error_set(error, -EREMOTE, "%s", message);
    *result = json_incref(json_object_get(answer, "result"));
    return *result ? 0 : error_set(error, -EPROTO, "What answers on the socket is not lund.");
}

/* With `result` it reads the answer, and else leaves it in `answer`. */
static int try_once(const struct paths *paths, const struct client_request *call, FILE **answer,
                    json_t **result, struct error *error)
{
    int err = begin_once(paths, call, answer, error);
    if (err || !result)
        return err;
    err = read_answer(call, *answer, result, error);
    fclose(*answer);
    return err;
}

/* The other controller, if there is one, answers on the same socket. */
static int persist(const struct paths *paths, const struct client_request *call, FILE **answer,
                   json_t **result, struct error *error)
{
    int err = try_once(paths, call, answer, result, error);
    if (operation_changes(call->id, call->arguments))
        return err;
    for (unsigned tries = 1; err == -ECONNRESET && tries < MAX_TRIES; tries++) {
        struct error again = {};
        err = try_once(paths, call, answer, result, &again);
        if (err == -ECONNREFUSED || err == -ENOENT)
            return -ECONNRESET;
        *error = again;
    }
    return err;
}

int client_begin(const struct paths *paths, const struct client_request *call, FILE **answer,
                 struct error *error)
{
    return persist(paths, call, answer, NULL, error);
}

int client_make(const struct paths *paths, const struct client_request *call, json_t **result,
                struct error *error)
{
    return persist(paths, call, &(FILE *){ NULL }, result, error);
}

int client_call(const struct paths *paths, enum operation_id id, json_t *arguments, json_t **result,
                struct error *error)
{
    return client_make(paths, &(struct client_request){ id, arguments }, result, error);
}

int client_call_patiently(const struct paths *paths, enum operation_id id, json_t *arguments,
                          struct patience *patience, json_t **result, struct error *error)
{
    for (unsigned tries = 0;; tries++) {
        int err = client_call(paths, id, arguments, result, error);
        bool gone = err == -ECONNRESET || err == -ECONNREFUSED || err == -ENOENT;
        patience->answered |= !gone;
        if (!gone || !patience->answered || tries == RESTART_SECONDS * RETRIES_A_SECOND)
            return err;
        if (!tries)
            fprintf(stderr, "%slund has gone. Waiting up to %d s for it to return.\n",
                    isatty(STDERR_FILENO) ? "\r\033[K" : "", RESTART_SECONDS);
        poll(NULL, 0, 1000 / RETRIES_A_SECOND);
    }
}

int client_connect_nbd(const struct paths *paths, struct error *error)
{
    FILE *stream = NULL;
    int err = open_connection(paths, 0, &stream, error);
    if (err)
        return err;
    int fd = -1;
    if (send(fileno(stream), CONTROL_NBD_LINE, strlen(CONTROL_NBD_LINE), MSG_NOSIGNAL) < 0 ||
        (fd = dup(fileno(stream))) < 0)
        err = explain_connect(paths, errno, error);
    fclose(stream);
    return err ?: fd;
}
