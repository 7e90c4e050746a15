/* An NBD server that does no I/O, as a ceiling for benchmarks. It serves nbdload, one connection at
 * a time, and like it moves all that waits in one system call. */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/bench/wire.h"

enum { MAX_REPLIES = 256, MAX_READ_BYTES = 32 * MIB };

struct client {
    int fd;
    char inbox[2 * MIB];
    size_t inbox_bytes, data_bytes_due;
    struct wire_request request; /* The last one, which may still have data due. */

    struct wire_reply replies[MAX_REPLIES];
    struct iovec outbox[2 * MAX_REPLIES];
    size_t reply_count, outbox_count;
    char data[MAX_READ_BYTES];
};

static bool greet(struct client *client)
{
    struct wire_option option;
    struct wire_export export = { htobe64(GIB), htobe16(1) };
    return write(client->fd, "NBDMAGICIHAVEOPT\0\3", GREETING_BYTES) == GREETING_BYTES &&
           recv(client->fd, &option, sizeof option, MSG_WAITALL) == sizeof option &&
           !option.length && write(client->fd, &export, sizeof export) == sizeof export;
}

static void answer(struct client *client)
{
    const struct wire_request *request = &client->request;
    if (client->reply_count == MAX_REPLIES || be32toh(request->length) > MAX_READ_BYTES)
        errx(1, "The client is not nbdload.");
    struct wire_reply *reply = &client->replies[client->reply_count++];
    *reply = (struct wire_reply){ htobe32(REPLY_MAGIC), 0, request->cookie };
    client->outbox[client->outbox_count++] = (struct iovec){ reply, sizeof *reply };
    if (be16toh(request->type) == TYPE_READ)
        client->outbox[client->outbox_count++] =
            (struct iovec){ client->data, be32toh(request->length) };
}

static void take_requests(struct client *client)
{
    const char *at = client->inbox;
    size_t left = client->inbox_bytes;
    while (left >= (client->data_bytes_due ? 1 : sizeof client->request)) {
        size_t taken = MIN(left, client->data_bytes_due ?: sizeof client->request);
        if (client->data_bytes_due) {
            client->data_bytes_due -= taken;
        } else {
            memcpy(&client->request, at, taken);
            bool is_write = be16toh(client->request.type) == TYPE_WRITE;
            client->data_bytes_due = is_write ? be32toh(client->request.length) : 0;
        }
        at += taken;
        left -= taken;
        if (!client->data_bytes_due)
            answer(client);
    }
    memmove(client->inbox, at, client->inbox_bytes = left);
}

static void serve(struct client *client)
{
    setsockopt(client->fd, SOL_SOCKET, SO_SNDBUF, &(int){ 256 * KIB }, sizeof(int));
    client->inbox_bytes = client->data_bytes_due = 0;
    for (ssize_t received; (received = read(client->fd, client->inbox + client->inbox_bytes,
                                            sizeof client->inbox - client->inbox_bytes)) > 0;) {
        client->inbox_bytes += received;
        client->reply_count = client->outbox_count = 0;
        take_requests(client);
        struct msghdr message = { .msg_iov = client->outbox, .msg_iovlen = client->outbox_count };
        if (client->outbox_count && sendmsg(client->fd, &message, MSG_NOSIGNAL) < 0)
            return;
    }
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: nbdnull SOCKET");
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "%s", argv[1]);
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 1))
        err(1, "%s", argv[1]);

    static struct client client;
    while ((client.fd = accept(listener, NULL, NULL)) >= 0) {
        if (greet(&client))
            serve(&client);
        close(client.fd);
    }
    err(1, "accept");
}
