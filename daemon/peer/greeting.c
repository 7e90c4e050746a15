#include "peer/greeting.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "peer/channel.h"
#include "runtime/log.h"
#include "runtime/ring.h"

#define HELLO "lund pair "
/* A newcomer that is slower than this calls again. */
#define ANSWER_TIMEOUT_NS SECOND_NS

void greeting_choose_name(struct seat *seat, const char *taken)
{
    if (!*seat->name)
        snprintf(seat->name, sizeof seat->name, "%s", strcmp(taken, "a") == 0 ? "b" : "a");
}

/* Each must be able to kill the other, and gets all that the other holds. */
static bool is_kin(int socket)
{
    struct ucred other;
    return !getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &other, &(socklen_t){ sizeof other }) &&
           other.uid == geteuid() && other.pid;
}

static void send_hello(int socket)
{
    char text[32];
    send(socket, text, snprintf(text, sizeof text, HELLO "%d\n", PAIR_VERSION), MSG_NOSIGNAL);
}

/* The version, or 0 if no hello came. */
static unsigned long WAITS receive_hello(int socket, uint64_t deadline_ns)
{
    char text[32] = "";
    ring_poll(socket, POLLIN, deadline_ns);
    if (recv(socket, text, sizeof text - 1, MSG_DONTWAIT) < 0 ||
        strncmp(text, HELLO, strlen(HELLO)) != 0)
        return 0;
    return strtoul(text + strlen(HELLO), NULL, 10);
}

static bool introduce(int socket, const struct introduction *self)
{
    struct packet packet = { .header.type = PACKET_INTRODUCTION,
                             .payload = self,
                             .payload_bytes = sizeof *self,
                             .fd = pidfd_open(getpid(), 0) };
    if (packet.fd < 0)
        return false;
    bool sent = !packet_send(socket, &packet);
    close(packet.fd);
    return sent;
}

static bool WAITS meet(int socket, uint64_t deadline_ns, struct acquaintance *other)
{
    struct packet packet;
    ring_poll(socket, POLLIN, deadline_ns);
    int err = packet_receive(socket, &other->introduction, sizeof other->introduction, &packet);
    other->pidfd = packet.fd;
    return !err && packet.fd >= 0;
}

int WAITS greeting_call(int socket, const struct introduction *self, uint64_t deadline_ns,
                        struct acquaintance *other, struct error *error)
{
    if (!is_kin(socket))
        return error_set(error, -EPERM,
                         "It runs as another user or in another PID namespace, and two controllers "
                         "must share both. Start this one as that one was started.");

    send_hello(socket);
    unsigned long version = receive_hello(socket, deadline_ns);
    if (version && version != PAIR_VERSION)
        return error_set(error, -EPROTO,
                         "It shares its state in version %lu and this lund in version %d, so the "
                         "two cannot be a pair. Start a lund like the running one. Or, to change "
                         "over, stop that one first: its NBD clients will have to reconnect.",
                         version, PAIR_VERSION);
    if (!version || !introduce(socket, self) || !meet(socket, deadline_ns, other))
        return -EAGAIN;

    if (strcmp(self->seat.name, other->introduction.seat.name) != 0)
        return 0;
    close(other->pidfd);
    return error_set(error, -EEXIST, "The two need different names. Give this one another --name.");
}

bool WAITS greeting_answer(int socket, const struct introduction *self,
                           struct acquaintance *newcomer)
{
    uint64_t deadline_ns = loop_now_ns() + ANSWER_TIMEOUT_NS;
    unsigned long version = is_kin(socket) ? receive_hello(socket, deadline_ns) : 0;
    if (!version)
        return false;
    send_hello(socket);
    if (version != PAIR_VERSION) {
        log_warning("A lund that shares its state in version %lu cannot join this one, which has "
                    "version %d.",
                    version, PAIR_VERSION);
        return false;
    }
    if (!meet(socket, deadline_ns, newcomer))
        return false;

    struct seat *seat = &newcomer->introduction.seat;
    greeting_choose_name(seat, self->seat.name);
    if (introduce(socket, self) && strcmp(seat->name, self->seat.name) != 0)
        return true;
    close(newcomer->pidfd);
    return false;
}
