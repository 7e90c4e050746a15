#include "controller/control.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/passphrase.h"
#include "common/tally_json.h"
#include "controller/forwarding.h"
#include "controller/gateway.h"
#include "runtime/ring.h"

enum { MAX_CLIENTS = 64, READ_BYTES = 4096 };

#define TRANSFER_TIMEOUT_NS (30 * SECOND_NS)
/* A client that has only just connected, or been answered, is not idle yet. */
#define IDLE_AFTER_NS (500 * MILLISECOND_NS)
#define ADMISSION_WAIT_NS (5 * SECOND_NS)

struct control {
    struct controller *controller;
    struct listener *listener;
    struct list idle; /* The clients that run no command, the longest idle first. */
    struct latch clients;
    struct latch newcomers; /* Those among them that have yet to send a request. */
    bool closing;
};

struct client {
    struct link link;
    struct control *control;
    int fd;
    uint64_t idle_since_ns;
    bool evicted, is_new;

    char *input;
    size_t input_bytes;
};

static void become_idle(struct client *client)
{
    client->idle_since_ns = loop_now_ns();
    list_append(&client->control->idle, &client->link);
}

static void end_newness(struct client *client)
{
    if (client->is_new)
        latch_lower(&client->control->newcomers);
    client->is_new = false;
}

static void evict(struct client *client)
{
    client->evicted = true;
    shutdown(client->fd, SHUT_RDWR);
}

/* Takes the answer's reference. */
static int WAITS send_answer(int fd, json_t *answer, uint64_t deadline_ns)
{
    AUTO_FREE char *text = json_dumps(answer, JSON_COMPACT | JSON_SHORT_REALS);
    json_decref(answer);
    assert(text);
    size_t length = strlen(text) + 1;
    text[length - 1] = '\n';

    for (size_t sent = 0; sent < length;) {
        struct io_uring_sqe *entry = ring_entry(NULL);
        io_uring_prep_send(entry, fd, text + sent, length - sent, MSG_NOSIGNAL);
        int result = ring_await(entry, deadline_ns);
        if (result < 0)
            return result;
        sent += result;
    }
    return 0;
}

/* Returns the length of the next line, with its end, or 0 or a negative errno if there is none.
 * Reads are small, so that little is ever left over to be moved. */
static int WAITS receive_line(struct client *client)
{
    uint64_t deadline_ns = NEVER;
    for (size_t searched = 0;;) {
        const char *end = memchr(client->input + searched, '\n', client->input_bytes - searched);
        size_t length = end ? (size_t)(end - client->input) : client->input_bytes;
        if (length > CONTROL_MAX_REQUEST_BYTES)
            return -EMSGSIZE;
        if (end)
            return length + 1;

        searched = client->input_bytes;
        if (searched)
            deadline_ns = MIN(deadline_ns, loop_now_ns() + TRANSFER_TIMEOUT_NS);
        client->input = alloc_resize(client->input, searched + READ_BYTES, 1);
        struct io_uring_sqe *entry = ring_entry(NULL);
        io_uring_prep_recv(entry, client->fd, client->input + searched, READ_BYTES, 0);
        int result = ring_await(entry, deadline_ns);
        if (result <= 0)
            return result ?: (int)searched; /* The last line needs no end. */
        client->input_bytes += result;
    }
}

static bool is_blank(const char *line, size_t length)
{
    while (length && line[length - 1] && strchr(" \t\r\n", line[length - 1]))
        length--;
    return !length;
}

/* Whether the name is there as a key, and not just as a value. Goes by the text, since the line may
 * not be valid JSON. */
static bool has_parameter(const char *line, size_t length, const char *quoted_name)
{
    const char *end = line + length;
    for (const char *at = line; (at = memmem(at, end - at, quoted_name, strlen(quoted_name)));) {
        at += strlen(quoted_name);
        bool is_value = at < end && (*at == ',' || *at == '}');
        if (!is_value)
            return true;
    }
    return false;
}

static int WAITS answer_line(struct client *client, size_t length)
{
    struct control *control = client->control;
    list_remove(&control->idle, &client->link);
    end_newness(client);
    /* Even a request that is refused leaves copies of its key in memory. */
    if (has_parameter(client->input, length, "\"key\"") ||
        has_parameter(client->input, length, "\"new_key\""))
        secrets_forbid_dumps();
    json_t *answer = forwarding_answer(control->controller, client->fd, client->input, length);
    become_idle(client);
    return send_answer(client->fd, answer,
                       loop_now_ns() + (control->closing ? IDLE_AFTER_NS : TRANSFER_TIMEOUT_NS));
}

static void WAITS refuse(int fd, const char *message)
{
    send_answer(fd, forwarding_error_answer(message), loop_now_ns() + IDLE_AFTER_NS);
}

static bool asks_for_nbd(const struct client *client)
{
    return client->input_bytes == strlen(CONTROL_NBD_LINE) &&
           !memcmp(client->input, CONTROL_NBD_LINE, client->input_bytes);
}

static void WAITS serve_client(void *argument)
{
    struct client *client = argument;
    int length = 0;
    bool is_nbd = false;
    while (!client->control->closing && (length = receive_line(client)) > 0 && !client->evicted) {
        is_nbd = asks_for_nbd(client);
        if (is_nbd || (!is_blank(client->input, length) && answer_line(client, length)))
            break;
        client->input_bytes -= length;
        memmove(client->input, client->input + length, client->input_bytes);
        explicit_bzero(client->input + client->input_bytes, length); /* It may have held a key. */
    }
    if (length == -EMSGSIZE) {
        AUTO_FREE char *message = alloc_printf("A request has %d KiB at most. Nothing was changed.",
                                               CONTROL_MAX_REQUEST_BYTES / 1024);
        refuse(client->fd, message);
    }

    list_remove(&client->control->idle, &client->link);
    end_newness(client);
    if (is_nbd)
        gateway_admit(client->control->controller->gateway, client->fd);
    else
        close(client->fd);
    free(client->input);
    free(client);
}

static bool WAITS make_room(struct control *control)
{
    uint64_t deadline_ns = loop_now_ns() + ADMISSION_WAIT_NS;
    while (control->clients.count >= MAX_CLIENTS) {
        if (control->closing || loop_now_ns() >= deadline_ns)
            return false;
        struct client *oldest = list_first(&control->idle, struct client, link);
        if (oldest && loop_now_ns() - oldest->idle_since_ns >= IDLE_AFTER_NS)
            evict(oldest);
        condition_wait_until(&control->clients.lowered, loop_now_ns() + IDLE_AFTER_NS / 4);
    }
    return true;
}

static void WAITS admit(void *context, int fd)
{
    struct control *control = context;
    if (!make_room(control)) {
        AUTO_FREE char *message = alloc_printf(
            "lund is busy with %d commands, the most it takes. Nothing was changed. Try again.",
            MAX_CLIENTS);
        refuse(fd, message);
        close(fd);
        return;
    }

    struct client *client = NEW(struct client);
    *client = (struct client){ .control = control, .fd = fd, .is_new = true, .input = NEW(char) };
    latch_raise(&control->newcomers);
    become_idle(client);
    latch_spawn(&control->clients, serve_client, client);
}

int WAITS control_open(struct controller *controller, struct control **opened, struct error *error)
{
    struct listener *listener;
    int err =
        listener_open_unix(controller->pair, controller->paths.control_socket, &listener, error);
    if (err)
        return err;
    *opened = NEW(struct control);
    **opened = (struct control){ controller, listener };
    return 0;
}

int control_set_group(struct control *control, gid_t group, struct error *error)
{
    return listener_set_group(control->listener, group, error);
}

void control_start(struct control *control)
{
    listener_start(control->listener, admit, control);
}

void WAITS control_leave_to_peer(struct control *control)
{
    if (!control || !pair_peer(control->controller->pair))
        return;
    listener_close(control->listener);
    control->listener = NULL;
    uint64_t deadline_ns = loop_now_ns() + IDLE_AFTER_NS;
    while (control->newcomers.count &&
           condition_wait_until(&control->newcomers.lowered, deadline_ns))
        ;
}

void WAITS control_close(struct control *control)
{
    if (!control)
        return;
    control->closing = true;
    listener_close(control->listener);
    list_for_each(client, &control->idle, struct client, link)
        evict(client);
    latch_wait(&control->clients);
    free(control);
}
