#include "cli/client.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"

enum { PATIENCE_SECONDS = 30, WATCH_MS = 500, MAX_TRIES = 4 };
enum { RESTART_SECONDS = 60, RETRIES_A_SECOND = 10 };

static int explain_silence(struct error *error)
{
    return error_set(error, -ETIMEDOUT,
                     "lund did not answer within %d s. It may be stopped or stuck; see its log.",
                     PATIENCE_SECONDS);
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
        return explain_silence(error);
    default:
        return error_set(error, -code, "Cannot connect to %s: %s.", path, strerror(code));
    }
}

static int open_connection(const struct paths *paths, bool only_reads, FILE **stream,
                           struct error *error)
{
    struct sockaddr_un address;
    int err = paths_socket_address(paths->control_socket, &address, error);
    if (err)
        return err;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return explain_connect(paths, errno, error);

    struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (only_reads)
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (connect(fd, &address, sizeof address) || !(*stream = fdopen(fd, "r"))) {
        err = explain_connect(paths, errno, error);
        close(fd);
    }
    return err;
}

/* A failure shows in the answer: a lund that hangs up may have said why. */
static void send_request(int fd, const struct operation *operation, json_t *arguments)
{
    json_auto_t *request =
        json_pack("{ss sO*}", "operation", operation->name, "arguments", arguments);
    AUTO_FREE char *text = json_dumps(request, JSON_COMPACT);
    AUTO_FREE char *line = alloc_printf("%s\n", text);
    for (const char *rest = line; *rest;) {
        ssize_t sent = send(fd, rest, strlen(rest), MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) {
            shutdown(fd, SHUT_WR);
            return;
        }
        rest += MAX(sent, 0);
    }
}

/* A read with a timeout is interrupted even by Ctrl-Z and fg. */
static size_t read_byte(void *buffer, size_t room, void *stream)
{
    size_t count;
    while (!(count = fread(buffer, 1, 1, stream)) && ferror(stream) && errno == EINTR)
        clearerr(stream);
    return count;
}

static int receive_answer(FILE *stream, json_t **result, struct error *error)
{
    json_auto_t *answer = json_load_callback(read_byte, stream, JSON_DISABLE_EOF_CHECK, NULL);
    if (!answer && ferror(stream) && errno == EAGAIN)
        return explain_silence(error);
    if (!answer && (feof(stream) || ferror(stream)))
        return error_set(error, -ECONNRESET, "lund hung up before it answered; see its log.");

    const char *message = argument_text(json_object_get(answer, "error"), "message");
    if (message)
        return error_set(error, -EREMOTE, "%s", message);
    *result = json_incref(json_object_get(answer, "result"));
    return *result ? 0 : error_set(error, -EPROTO, "What answers on the socket is not lund.");
}

static int call_once(const struct paths *paths, enum operation_id id, json_t *arguments,
                     struct watcher *watcher, json_t **result, struct error *error)
{
    const struct operation *operation = &operations[id];
    FILE *stream = NULL;
    int err = open_connection(paths, operation->only_reads, &stream, error);
    if (err)
        return err;
    send_request(fileno(stream), operation, arguments);
    while (watcher && !poll(&(struct pollfd){ fileno(stream), POLLIN }, 1, WATCH_MS))
        watcher->look(watcher);
    err = receive_answer(stream, result, error);
    fclose(stream);
    return err;
}

int client_call_watched(const struct paths *paths, enum operation_id id, json_t *arguments,
                        struct watcher *watcher, json_t **result, struct error *error)
{
    int err = call_once(paths, id, arguments, watcher, result, error);
    if (err == -ECONNRESET && operation_changes(id, arguments)) {
        operation_append_doubt(id, arguments, error);
        return err;
    }

    /* The other controller, if there is one, answers on the same socket. */
    for (unsigned tries = 1; err == -ECONNRESET && tries < MAX_TRIES; tries++) {
        struct error again = {};
        err = call_once(paths, id, arguments, watcher, result, &again);
        if (err == -ECONNREFUSED || err == -ENOENT)
            return -ECONNRESET;
        *error = again;
    }
    return err;
}

int client_call(const struct paths *paths, enum operation_id id, json_t *arguments, json_t **result,
                struct error *error)
{
    return client_call_watched(paths, id, arguments, NULL, result, error);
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
    int err = open_connection(paths, false, &stream, error);
    if (err)
        return err;
    int fd = -1;
    if (send(fileno(stream), CONTROL_NBD_LINE, strlen(CONTROL_NBD_LINE), MSG_NOSIGNAL) < 0 ||
        (fd = dup(fileno(stream))) < 0)
        err = explain_connect(paths, errno, error);
    fclose(stream);
    return err ?: fd;
}
