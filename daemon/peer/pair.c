/* One fiber attends to the peer for as long as the pair is open: it admits a newcomer, reads the
 * link until that peer is gone, tells the watchers, and admits the next. */
#include "peer/pair.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"
#include "peer/greeting.h"
#include "peer/messages.h"
#include "peer/mirror.h"
#include "peer/process.h"
#include "peer/seats.h"
#include "peer/vigil.h"
#include "runtime/event.h"
#include "runtime/log.h"
#include "runtime/ring.h"

enum { JOIN_SECONDS = 15, PACKETS_PER_TURN = 64 };

#define CALL_INTERVAL_NS (5 * MILLISECOND_NS)

struct pair {
    struct seats seats;
    struct seat self;
    struct channel channel;
    struct locker *locker;
    struct messages messages;
    struct vigil vigil;
    struct list watchers;
    bool started, stopping, closing;

    struct acquaintance peer;
    bool has_peer, peer_is_held;
    struct latch joining; /* Raised until this newcomer has the locker, or its peer is gone. */

    /* The listener, the link and the peer's pidfd. Unlike a poll in the ring, epoll holds no
     * reference to a socket, so they close the moment that this process dies. */
    int epoll_fd;
    struct latch attending;
    char buffer[PACKET_MAX_PAYLOAD_BYTES];
};

static void watch_descriptor(struct pair *pair, int fd, uint32_t events)
{
    if (epoll_ctl(pair->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ events | EPOLLET }))
        abort();
}

static void WAITS await_event(struct pair *pair)
{
    struct epoll_event events[3];
    ring_poll(pair->epoll_fd, POLLIN, NEVER);
    epoll_wait(pair->epoll_fd, events, ARRAY_COUNT(events), 0);
}

/* Makes the attending fiber look again. */
static void stir(struct pair *pair)
{
    io_uring_prep_cancel_fd(ring_entry(NULL), pair->epoll_fd, 0);
}

static void give_up_on_exit(struct vigil *vigil)
{
    struct pair *pair = CONTAINER_OF(vigil, struct pair, vigil);
    log_warning("Controller %s (pid %d) is killed but cannot exit; a drive may be stuck. Its seat "
                "stays taken until it does.",
                vigil->peer->name, vigil->peer->pid);
    pair->peer_is_held = true;
    stir(pair);
}

static void begin_with_peer(struct pair *pair, int socket)
{
    pair->has_peer = true;
    channel_connect(&pair->channel, socket);
    watch_descriptor(pair, socket, EPOLLIN | EPOLLOUT);
    watch_descriptor(pair, pair->peer.pidfd, EPOLLIN);
    vigil_watch(&pair->vigil, pair_peer(pair), pair->peer.pidfd);
}

static void end_with_peer(struct pair *pair)
{
    pair->has_peer = pair->peer_is_held = false;
    vigil_watch(&pair->vigil, NULL, -1);
    channel_connect(&pair->channel, -1);
    close(pair->peer.pidfd);
    messages_end_conversation(&pair->messages);
}

static bool peer_is_gone(const struct pair *pair)
{
    return pair->peer_is_held || process_has_exited(pair->peer.pidfd);
}

/* While the peer lives, it loses nothing by this exit. Afterwards, one loss is better than all. */
static void lose_descriptor(const struct pair *pair)
{
    bool is_last = peer_is_gone(pair);
    log_error("This controller has no room for a descriptor of its peer's, so %s. Raise the limit "
              "on open files (ulimit -Hn, or LimitNOFILE).",
              is_last ? "a client may be cut off" : "it could not take over, and exits");
    if (!is_last)
        _exit(EXIT_FAILURE);
}

static void finish_joining(struct pair *pair)
{
    if (pair->joining.count)
        latch_lower(&pair->joining);
}

static void dispatch(struct pair *pair, const struct packet *packet)
{
    vigil_hear(&pair->vigil, packet);
    switch (packet->header.type) {
    case PACKET_WELCOME:
        finish_joining(pair);
        break;
    case PACKET_PUT:
    case PACKET_DROP:
        locker_receive(pair->locker, packet);
        break;
    case PACKET_PART:
    case PACKET_REQUEST:
    case PACKET_ANSWER:
        messages_receive(&pair->messages, packet);
        break;
    default:
        break;
    }
}

static void WAITS drain_link(struct pair *pair)
{
    for (unsigned count = 1;; count++) {
        struct packet packet;
        int err = packet_receive(pair->channel.socket, pair->buffer, sizeof pair->buffer, &packet);
        if (err == -EPIPE)
            vigil_lose_contact(&pair->vigil);
        if (err == -EMFILE)
            lose_descriptor(pair);
        else if (err)
            return;
        else
            dispatch(pair, &packet);
        if (count % PACKETS_PER_TURN == 0)
            fiber_yield();
    }
}

static void WAITS see_off(struct pair *pair)
{
    bool said_goodbye = pair->vigil.leaving;
    vigil_watch(&pair->vigil, NULL, -1);
    channel_connect(&pair->channel, -1);
    finish_joining(pair);
    latch_wait(&pair->messages.held);
    fiber_await_turn_end(); /* Its last requests begin before the news. */
    if (pair->closing)
        return;

    const struct seat *peer = pair_peer(pair);
    if (said_goodbye)
        log_info("Controller %s (pid %d) has left.", peer->name, peer->pid);
    else
        event_note(EVENT_CONTROLLER_DIED, NULL, peer->name, "Controller %s (pid %d) has died.",
                   peer->name, peer->pid);
    end_with_peer(pair);
    list_for_each(watcher, &pair->watchers, struct pair_watcher, link)
        if (watcher->left && !pair->messages.closed)
            watcher->left(watcher);
}

/* True if the peer has gone, so that there is more to do before the next wait. */
static bool WAITS follow_peer(struct pair *pair)
{
    /* In this order, nothing that it sent is missed. */
    bool is_gone = peer_is_gone(pair);
    drain_link(pair);
    channel_flush(&pair->channel);
    if (is_gone)
        see_off(pair);
    return is_gone || pair->peer_is_held;
}

static struct introduction introduce_self(const struct pair *pair)
{
    struct introduction introduction;
    memset(&introduction, 0, sizeof introduction);
    introduction.seat = pair->self;
    introduction.frozen_seconds = pair->vigil.frozen_seconds;
    return introduction;
}

/* False if nobody was calling. */
static bool WAITS admit_newcomer(struct pair *pair)
{
    if (!pair->started || pair->stopping)
        return false;
    int socket = accept4(pair->seats.listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0)
        return false;
    struct introduction self = introduce_self(pair);
    if (!greeting_answer(socket, &self, &pair->peer)) {
        close(socket);
        return true;
    }

    begin_with_peer(pair, socket);
    locker_copy(pair->locker);
    channel_signal(&pair->channel, PACKET_WELCOME);
    log_info("Controller %s (pid %d) has joined.", pair_peer(pair)->name, pair_peer(pair)->pid);
    list_for_each(watcher, &pair->watchers, struct pair_watcher, link)
        if (watcher->joined && !pair->messages.closed)
            watcher->joined(watcher);
    return true;
}

static void WAITS attend(void *argument)
{
    struct pair *pair = argument;
    while (!pair->closing) {
        bool has_more = pair->has_peer ? follow_peer(pair) : admit_newcomer(pair);
        if (!has_more && !pair->closing)
            await_event(pair);
    }
}

/* Returns with a peer, or with the other seat empty. */
static int WAITS join_other(struct pair *pair, struct error *error)
{
    uint64_t deadline_ns = loop_now_ns() + JOIN_SECONDS * SECOND_NS;
    struct introduction self = introduce_self(pair);
    for (; seats_other_is_held(&pair->seats); fiber_sleep(CALL_INTERVAL_NS)) {
        if (loop_now_ns() >= deadline_ns)
            return error_set(error, -ETIMEDOUT,
                             "It has not answered for %d s: it is stopping, or frozen. Try again "
                             "once it has exited, or kill it.",
                             JOIN_SECONDS);
        int socket = seats_call_other(&pair->seats);
        if (socket < 0)
            continue;
        int err = greeting_call(socket, &self, deadline_ns, &pair->peer, error);
        if (!err) {
            pair->vigil.frozen_seconds = pair->peer.introduction.frozen_seconds;
            latch_raise(&pair->joining);
            begin_with_peer(pair, socket);
            return 0;
        }
        close(socket);
        if (err != -EAGAIN)
            return err;
    }
    return 0;
}

static int WAITS sit_down(struct pair *pair, struct error *error)
{
    if (pair->epoll_fd < 0)
        return error_set(error, -EMFILE, "Cannot open a descriptor. Raise ulimit -n.");
    int err = join_other(pair, error);
    if (err)
        return error_set(error, err,
                         "Controller %s is already running in %s, and was not disturbed. %s",
                         seats_label(&pair->seats, !pair->seats.own).text,
                         pair->seats.paths.run_dir, error->text);

    greeting_choose_name(&pair->self, pair->has_peer ? pair_peer(pair)->name : "");
    latch_spawn(&pair->attending, attend, pair);
    if ((err = seats_settle(&pair->seats, pair->self.name, error)))
        return err;
    watch_descriptor(pair, pair->seats.listener, EPOLLIN);
    latch_wait(&pair->joining);
    return 0;
}

int WAITS pair_open(const struct paths *paths, const char *name, struct pair **opened,
                    struct error *error)
{
    struct seats seats;
    int err = seats_take(&seats, paths, error);
    if (err)
        return err;

    struct pair *pair = NEW(struct pair);
    pair->seats = seats;
    pair->self = (struct seat){
        .token = loop_random() ?: 1, .version = LUND_VERSION, .pid = getpid(), .number = seats.own
    };
    snprintf(pair->self.name, sizeof pair->self.name, "%s", name ?: "");
    channel_init(&pair->channel);
    pair->locker = locker_create(&pair->channel);
    pair->messages.channel = &pair->channel;
    latch_raise(&pair->messages.held);
    vigil_start(&pair->vigil, &pair->channel, give_up_on_exit);
    pair->epoll_fd = epoll_create1(EPOLL_CLOEXEC);

    if ((err = sit_down(pair, error)))
        pair_close(pair);
    else
        *opened = pair;
    return err;
}

void pair_start(struct pair *pair)
{
    pair->started = true;
    latch_lower(&pair->messages.held);
    stir(pair);
}

void pair_stop_admitting(struct pair *pair)
{
    pair->stopping = true;
    seats_stop_listening(&pair->seats);
}

void WAITS pair_close(struct pair *pair)
{
    if (!pair)
        return;
    pair_stop_admitting(pair);
    messages_close(&pair->messages);
    channel_await_sent(&pair->channel, channel_signal(&pair->channel, PACKET_GOODBYE));

    pair->closing = true;
    stir(pair);
    latch_wait(&pair->attending);
    if (pair->has_peer) {
        /* Once more, for one that was admitted only just now. */
        channel_signal(&pair->channel, PACKET_GOODBYE);
        end_with_peer(pair);
    }
    fiber_yield(); /* Those who were still asking go first. */

    vigil_stop(&pair->vigil);
    locker_destroy(pair->locker);
    close(pair->epoll_fd);
    seats_leave(&pair->seats);
    free(pair);
}

void pair_set_frozen_seconds(struct pair *pair, unsigned seconds)
{
    pair->vigil.frozen_seconds = seconds;
}

struct locker *pair_locker(struct pair *pair)
{
    return pair->locker;
}

const struct seat *pair_self(const struct pair *pair)
{
    return &pair->self;
}

const struct seat *pair_peer(const struct pair *pair)
{
    return pair->has_peer ? &pair->peer.introduction.seat : NULL;
}

void pair_watch(struct pair *pair, struct pair_watcher *watcher)
{
    list_append(&pair->watchers, &watcher->link);
}

void pair_handle(struct pair *pair, const char *topic, pair_handler *handler, void *context)
{
    messages_handle(&pair->messages, topic, handler, context);
}

json_t *WAITS pair_ask(struct pair *pair, const char *topic, json_t *request)
{
    assert(pair->started);
    if (pair->has_peer)
        return messages_ask(&pair->messages, topic, request);
    json_decref(request);
    return NULL;
}

void pair_tell(struct pair *pair, const char *topic, json_t *request)
{
    messages_tell(&pair->messages, topic, request);
}
