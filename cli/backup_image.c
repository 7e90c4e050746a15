#include "cli/backup_image.h"

#include <fcntl.h>
#include <libnbd.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"
#include "drive/dial.h"
#include "drive/tls.h"

enum { SILENCE_MS = 1000, HANDSHAKE_SECONDS = 30, GOODBYE_SECONDS = 2 };
enum { MAX_DATA_BYTES = 256 * KIB, MAX_ZERO_BYTES = 32 * MIB, MAX_QUESTION_BYTES = GIB };
enum { FLAG_CHANGED = 1 };

static struct image *image_new(const char *name, int fd)
{
    struct image *image = NEW(struct image);
    *image = (struct image){ .name = alloc_printf("%s", name),
                             .unit_bytes = BLOCK_BYTES,
                             .max_request_bytes = MAX_DATA_BYTES,
                             .fd = fd };
    return image;
}

struct image *image_of_file(const char *name, int fd, uint64_t size_bytes)
{
    struct image *image = image_new(name, fd);
    image->size_bytes = size_bytes;
    return image;
}

static bool is_gone(const struct image *image)
{
    return nbd_aio_is_dead(image->nbd) || nbd_aio_is_closed(image->nbd);
}

/* Moves every connection of the group one step. False if none had anything to do for a while. */
static bool advance(struct image_group *group)
{
    struct pollfd watched[IMAGE_GROUP_MAX];
    for (size_t i = 0; i < IMAGE_GROUP_MAX; i++) {
        struct image *image = group->members[i];
        watched[i] = (struct pollfd){ .fd = -1 };
        if (!image || is_gone(image))
            continue;
        unsigned direction = nbd_aio_get_direction(image->nbd);
        watched[i].fd = nbd_aio_get_fd(image->nbd);
        watched[i].events = (direction & LIBNBD_AIO_DIRECTION_READ ? POLLIN : 0) |
                            (direction & LIBNBD_AIO_DIRECTION_WRITE ? POLLOUT : 0);
    }
    int ready = poll(watched, IMAGE_GROUP_MAX, SILENCE_MS);
    for (size_t i = 0; ready > 0 && i < IMAGE_GROUP_MAX; i++) {
        const struct image *image = group->members[i];
        if (!image || !watched[i].revents)
            continue;
        if (watched[i].revents != POLLOUT && (watched[i].events & POLLIN))
            nbd_aio_notify_read(image->nbd);
        else
            nbd_aio_notify_write(image->nbd);
    }
    return ready != 0;
}

static int shake_hands(struct image *image, int started, struct error *error)
{
    for (unsigned silences = 0; started >= 0 && nbd_aio_is_connecting(image->nbd);) {
        silences += !advance(image->group);
        if (*image->group->interrupted)
            return error_set(error, -EINTR, "Interrupted.");
        if (silences == HANDSHAKE_SECONDS)
            return error_set(error, -ETIMEDOUT,
                             "%s did not answer within %d s. Its server may be serving another "
                             "client.",
                             image->name, HANDSHAKE_SECONDS);
    }
    if (!nbd_aio_is_ready(image->nbd))
        return error_set(error, -ENOTCONN, "Cannot connect to %s (%s).", image->name,
                         nbd_get_error() ?: "it hung up");

    setsockopt(nbd_aio_get_fd(image->nbd), SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
    int64_t least = nbd_get_block_size(image->nbd, LIBNBD_SIZE_MINIMUM);
    int64_t most = nbd_get_block_size(image->nbd, LIBNBD_SIZE_MAXIMUM) ?: MAX_DATA_BYTES;
    image->size_bytes = MAX(nbd_get_size(image->nbd), 0);
    image->read_only = nbd_is_read_only(image->nbd);
    image->unit_bytes = MAX(least, BLOCK_BYTES);
    image->max_request_bytes = round_down(MIN(most, MAX_DATA_BYTES), image->unit_bytes);
    if (!image->max_request_bytes)
        return error_set(error, -EINVAL, "%s takes no request of %d bytes.", image->name,
                         BLOCK_BYTES);
    return 0;
}

static int connect_to_uri(struct image *image, struct error *error)
{
    struct nbd_handle *nbd = image->nbd;
    /* No drive is reached this way, so only libnbd knows the form. There is no host to verify. */
    if (strcasestr(image->name, "+vsock://")) {
        nbd_set_uri_allow_local_file(nbd, true);
        return shake_hands(image, nbd_aio_connect_uri(nbd, image->name), error);
    }

    struct uri uri;
    int err = uri_parse(image->name, &uri, error);
    if (err)
        return err;
    AUTO_FREE char *login = *uri.psk_file && !*uri.user ? nbd_get_tls_username(nbd) : NULL;
    if (login)
        snprintf(uri.user, sizeof uri.user, "%s", login);
    err = tls_check_keys(image->name, &uri, error)
              ?: shake_hands(image, dial_begin(nbd, &uri), error);
    const char *remedy = err == -ENOTCONN ? tls_find_remedy(&uri, error->text) : NULL;
    if (remedy)
        error_append(error, " %s", remedy);
    return err;
}

/* With a socket, `name` is that of the export; without one, a URI. */
static int connect_image(struct image_group *group, const char *name, int fd, const char *base,
                         struct image **connected, struct error *error)
{
    struct nbd_handle *nbd = nbd_create();
    if (!nbd)
        return error_set(error, -ENOMEM, "Cannot connect to %s (%s).", name, nbd_get_error());
    struct image *image = image_new(name, -1);
    image->nbd = nbd;
    image->group = group;
    size_t place = 0;
    while (place < IMAGE_GROUP_MAX && group->members[place])
        place++;
    assert(place < IMAGE_GROUP_MAX);
    group->members[place] = image;

    image->contexts[IMAGE_IS_ZERO] = alloc_printf(LIBNBD_CONTEXT_BASE_ALLOCATION);
    image->contexts[IMAGE_IS_CHANGED] = base ? alloc_printf("lund:changed:%s", base) : NULL;
    for (size_t i = 0; i < IMAGE_QUESTIONS && image->contexts[i]; i++)
        nbd_add_meta_context(nbd, image->contexts[i]);
    int err =
        fd < 0
            ? connect_to_uri(image, error)
            : shake_hands(image, nbd_set_export_name(nbd, name) ?: nbd_aio_connect_socket(nbd, fd),
                          error);
    if (err)
        image_close(&image);
    *connected = image;
    return err;
}

int image_connect_uri(struct image_group *group, const char *uri, struct image **image,
                      struct error *error)
{
    return connect_image(group, uri, -1, NULL, image, error);
}

int image_connect_socket(struct image_group *group, int fd, const char *export, const char *base,
                         struct image **image, struct error *error)
{
    return connect_image(group, export, fd, base, image, error);
}

/* Waits for the server to hang up: until then, lund counts a snapshot as in use. */
static void say_goodbye(struct image *image)
{
    if (!nbd_aio_is_ready(image->nbd) || nbd_aio_in_flight(image->nbd) ||
        nbd_aio_disconnect(image->nbd, 0))
        return;
    while (!is_gone(image) && nbd_poll(image->nbd, GOODBYE_SECONDS * 1000) > 0)
        continue;
}

void image_close(struct image **closed)
{
    struct image *image = *closed;
    if (!image)
        return;
    if (image->nbd) {
        say_goodbye(image);
        nbd_close(image->nbd);
        for (size_t i = 0; i < IMAGE_GROUP_MAX; i++)
            if (image->group->members[i] == image)
                image->group->members[i] = NULL;
    } else {
        close(image->fd);
    }
    for (size_t i = 0; i < IMAGE_QUESTIONS; i++) {
        free(image->contexts[i]);
        free(image->answers[i].stretches);
    }
    free(image->name);
    free(image);
    *closed = NULL;
}

static void note_error(struct transfer *transfer, int code)
{
    transfer->err = transfer->err ?: -code;
}

static int note_answer(void *transfer, int *code)
{
    note_error(transfer, *code);
    return 1;
}

/* libnbd calls this once for each request, even for one that it refused. */
static void note_end(void *transfer)
{
    ((struct transfer *)transfer)->pending--;
}

static nbd_completion_callback join(struct transfer *transfer)
{
    transfer->pending++;
    return (nbd_completion_callback){ note_answer, transfer, note_end };
}

static void note_start(struct transfer *transfer, int64_t cookie)
{
    if (cookie < 0)
        note_error(transfer, nbd_get_errno() ?: EINVAL);
}

static uint64_t length_inside(const struct image *image, uint64_t offset, uint64_t length)
{
    return offset < image->size_bytes ? MIN(length, image->size_bytes - offset) : 0;
}

static void move_file_data(struct image *image, bool writes, char *data, uint64_t offset,
                           uint64_t length, struct transfer *transfer)
{
    for (uint64_t done = 0; done < length;) {
        ssize_t moved = writes ? pwrite(image->fd, data + done, length - done, offset + done)
                               : pread(image->fd, data + done, length - done, offset + done);
        if (moved <= 0)
            return note_error(transfer, moved ? errno : ENODATA);
        done += moved;
    }
}

void image_read(struct image *image, void *data, uint64_t offset, uint64_t length,
                struct transfer *transfer)
{
    uint64_t inside = length_inside(image, offset, length);
    memset((char *)data + inside, 0, length - inside);
    if (!image->nbd)
        move_file_data(image, false, data, offset, inside, transfer);
    else if (inside)
        note_start(transfer, nbd_aio_pread(image->nbd, data, inside, offset, join(transfer), 0));
}

void image_write(struct image *image, const void *data, uint64_t offset, uint64_t length,
                 struct transfer *transfer)
{
    uint64_t inside = length_inside(image, offset, length);
    if (!image->nbd)
        move_file_data(image, true, (void *)data, offset, inside, transfer);
    else if (inside)
        note_start(transfer, nbd_aio_pwrite(image->nbd, data, inside, offset, join(transfer), 0));
}

/* False if the image has no way to. */
static bool make_hole(struct image *image, uint64_t offset, uint64_t length,
                      struct transfer *transfer)
{
    if (image->nbd) {
        if (nbd_can_zero(image->nbd) <= 0)
            return false;
        note_start(transfer, nbd_aio_zero(image->nbd, length, offset, join(transfer), 0));
    } else if (fallocate(image->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length)) {
        if (errno == EOPNOTSUPP)
            return false;
        note_error(transfer, errno);
    }
    return true;
}

void image_zero(struct image *image, uint64_t offset, uint64_t length, struct transfer *transfer)
{
    static char zeros[MAX_DATA_BYTES];
    uint64_t end = offset + length_inside(image, offset, length);
    for (uint64_t step; offset < end && !transfer->err; offset += step) {
        step = MIN(end - offset, MAX_ZERO_BYTES);
        if (!make_hole(image, offset, step, transfer)) {
            step = MIN(step, image->max_request_bytes);
            image_write(image, zeros, offset, step, transfer);
        }
    }
}

int image_await(struct image *image, struct transfer *transfer)
{
    while (transfer->pending && !is_gone(image))
        if (!advance(image->group) && *image->group->interrupted)
            return -EINTR;
    int err = transfer->err;
    transfer->err = 0;
    if (image->nbd && (transfer->pending || err) && (is_gone(image) || err == -ESHUTDOWN))
        return -ENOTCONN;
    return err;
}

/* Waits for a request that lives on the caller's stack, and so must not be left behind. */
static int await_or_hang_up(struct image *image, struct transfer *transfer)
{
    int err = image_await(image, transfer);
    if (transfer->pending) {
        shutdown(nbd_aio_get_fd(image->nbd), SHUT_RDWR);
        while (!is_gone(image))
            advance(image->group);
    }
    return err;
}

int image_flush(struct image *image)
{
    if (!image->nbd)
        return fsync(image->fd) ? -errno : 0;
    if (!nbd_can_flush(image->nbd))
        return 0;
    struct transfer transfer = {};
    note_start(&transfer, nbd_aio_flush(image->nbd, join(&transfer), 0));
    return await_or_hang_up(image, &transfer);
}

static struct stretch ask_file(const struct image *image, uint64_t offset)
{
    off_t data = lseek(image->fd, offset, SEEK_DATA);
    if (data < 0)
        return (struct stretch){ image->size_bytes, errno == ENXIO };
    if ((uint64_t)data > offset)
        return (struct stretch){ data, true };
    off_t hole = lseek(image->fd, offset, SEEK_HOLE);
    return (struct stretch){ hole > data ? (uint64_t)hole : image->size_bytes, false };
}

static void add_answer(struct image_answers *answers, struct stretch stretch)
{
    if (answers->count && answers->stretches[answers->count - 1].holds == stretch.holds)
        answers->count--;
    answers->stretches[answers->count++] = stretch;
}

static void start_answers(struct image_answers *answers, uint64_t start, size_t room)
{
    *answers = (struct image_answers){ start, alloc_resize(answers->stretches, room + 1,
                                                           sizeof(struct stretch)) };
}

static int note_extents(void *argument, const char *context, uint64_t offset, uint32_t *entries,
                        size_t entry_count, int *code)
{
    static const uint32_t flags[IMAGE_QUESTIONS] = { LIBNBD_STATE_ZERO, FLAG_CHANGED };
    struct image *image = argument;
    for (size_t question = 0; question < IMAGE_QUESTIONS; question++) {
        if (!image->contexts[question] || strcmp(context, image->contexts[question]) != 0)
            continue;
        struct image_answers *answers = &image->answers[question];
        start_answers(answers, offset, entry_count / 2);
        uint64_t end = offset;
        for (size_t i = 0; i + 1 < entry_count; i += 2)
            add_answer(answers,
                       (struct stretch){ end += entries[i], entries[i + 1] & flags[question] });
    }
    return 0;
}

static bool recall(struct image_answers *answers, uint64_t offset, struct stretch *stretch)
{
    if (offset < answers->start)
        return false;
    while (answers->next && answers->stretches[answers->next - 1].end > offset)
        answers->next--;
    while (answers->next < answers->count && answers->stretches[answers->next].end <= offset)
        answers->next++;
    if (answers->next == answers->count)
        return false;
    *stretch = answers->stretches[answers->next];
    return true;
}

static int learn(struct image *image, enum image_question question, uint64_t offset)
{
    struct image_answers *answers = &image->answers[question];
    uint64_t length = length_inside(image, offset, MAX_QUESTION_BYTES);
    struct stretch stretch = { offset + length, question == IMAGE_IS_CHANGED };
    const char *context = image->contexts[question];
    if (!image->nbd) {
        stretch = ask_file(image, offset);
    } else if (context && nbd_can_meta_context(image->nbd, context) > 0) {
        struct transfer transfer = {};
        nbd_extent_callback callback = { note_extents, image };
        note_start(&transfer,
                   nbd_aio_block_status(image->nbd, length, offset, callback, join(&transfer), 0));
        int err = await_or_hang_up(image, &transfer);
        if (err == -EINTR || err == -ENOTCONN)
            return err;
        if (!err && recall(answers, offset, &(struct stretch){}))
            return 0;
    }
    start_answers(answers, offset, 1);
    add_answer(answers, stretch);
    return 0;
}

int image_ask(struct image *image, enum image_question question, uint64_t offset,
              struct stretch *stretch)
{
    *stretch = (struct stretch){ UINT64_MAX, true };
    struct image_answers *answers = &image->answers[question];
    if (offset >= image->size_bytes || recall(answers, offset, stretch))
        return 0;
    int err = learn(image, question, offset);
    if (!err)
        recall(answers, offset, stretch);
    return err;
}

void image_forget_answers(struct image *image)
{
    for (size_t i = 0; i < IMAGE_QUESTIONS; i++)
        image->answers[i].count = image->answers[i].next = 0;
}
