#include "controller/watch/event_file.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/limits.h"
#include "common/operations.h"

enum { SLOTS = EVENT_CLASSES * EVENTS_PER_CLASS, SLOTS_PER_READ = 64 };

/* Like events belong together until none has come for this long. */
enum { LULL_SECONDS = 300 };
/* Outside storms the order tells a story, as of a drive that fails, returns and fails again. So
 * there are this many like events before the last begins to count. */
enum { REPEATS_TOLD_APART = 5 };

/* The order of an event's texts. */
enum { TYPE, CONTROLLER, POOL, SUBJECT, MESSAGE };

static const uint8_t event_magic[8] = "LUNDEVNT";

static const char *text_of(const struct event *event, unsigned which)
{
    const char *text = event->texts, *last = text + sizeof event->texts - 1;
    while (which--)
        text = MIN(text + strlen(text) + 1, last);
    return text;
}

/* Cuts between UTF-8 characters, and returns where the next text goes. */
static char *put_text(char *out, size_t room, const char *text)
{
    size_t length = strnlen(text, room - 1);
    while (length && (text[length] & 0xc0) == 0x80)
        length--;
    return (char *)mempcpy(out, text, length) + 1;
}

/* Outside storms the wording counts too, but not the numbers in it. */
static uint64_t likeness_of(const struct event *event)
{
    char key[sizeof event->texts];
    const char *subject_end = text_of(event, MESSAGE), *pool = text_of(event, POOL);
    char *out = mempcpy(stpcpy(key, text_of(event, TYPE)) + 1, pool, subject_end - pool);
    for (const char *at = subject_end; event->class != EVENTS_OF_STORMS && *at; at++)
        if (!isdigit((unsigned char)*at))
            *out++ = *at;
    return checksum_bytes(key, out - key);
}

void event_make(struct event *event, enum event_type type, const char *controller, const char *pool,
                const char *subject, const char *message)
{
    const struct event_traits *traits = &event_traits[type];
    uint64_t now = time(NULL);
    *event = (struct event){ .time = now,
                             .last_time = now,
                             .count = 1,
                             .class = traits->class,
                             .priority = traits->priority };
    char *out = put_text(event->texts, NAME_MAX_BYTES + 1, traits->name);
    out = put_text(out, NAME_MAX_BYTES + 1, controller);
    out = put_text(out, NAME_MAX_BYTES + 1, pool);
    out = put_text(out, DRIVE_PATH_MAX_BYTES + 1, subject);
    put_text(out, event->texts + sizeof event->texts - out, message);
    event->likeness = likeness_of(event);
}

void event_absorb(struct event *event, const struct event *later)
{
    event->count += later->count;
    event->last_time = MAX(event->last_time, later->last_time);
    memcpy(event->texts, later->texts, sizeof event->texts);
}

static bool is_sound(const struct event *event)
{
    return !memcmp(event->magic, event_magic, sizeof event_magic) &&
           event->checksum == stored_checksum(event, sizeof *event) && event->id &&
           !event->texts[sizeof event->texts - 1];
}

static bool read_slot(int fd, unsigned slot, struct event *event)
{
    return pread(fd, event, sizeof *event, slot * sizeof *event) == sizeof *event &&
           is_sound(event);
}

static void close_file(int *fd)
{
    if (*fd >= 0)
        close(*fd);
}
#define AUTO_CLOSE CLEANUP(close_file)

/* Only a plain file will do: a link might lead to a drive, and a pipe would wait. */
static int open_locked(const struct event_file *file, int flags, int lock)
{
    int fd = open(file->path, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (fd < 0)
        return -errno;
    struct stat status;
    int err = fstat(fd, &status) || !S_ISREG(status.st_mode) ? -EINVAL
              : TEMP_FAILURE_RETRY(flock(fd, lock))          ? -errno
                                                             : 0;
    if (err)
        close(fd);
    return err ?: fd;
}

/* What a search needs of a slot. Its id is 0 if it is free. */
struct summary {
    uint64_t id, likeness, last_time, count;
    unsigned slot;
};

static struct summary summarise(const struct event *event, unsigned slot)
{
    return (struct summary){ event->id, event->likeness, event->last_time, event->count, slot };
}

/* Gives a new array, by slot, of the events of one pool or of all. What cannot be read is free. */
static struct summary *survey(int fd, const char *pool)
{
    struct summary *summaries = NEW_ARRAY(struct summary, SLOTS);
    AUTO_FREE struct event *events = NEW_ARRAY(struct event, SLOTS_PER_READ);
    ssize_t bytes = -1;
    for (unsigned first = 0; bytes && first < SLOTS; first += SLOTS_PER_READ) {
        bytes = pread(fd, events, SLOTS_PER_READ * sizeof *events, first * sizeof *events);
        for (ssize_t i = 0; i < bytes / EVENT_BYTES; i++)
            if (is_sound(&events[i]) && (!pool || !strcmp(text_of(&events[i], POOL), pool)))
                summaries[first + i] = summarise(&events[i], first + i);
    }
    return summaries;
}

/* The stored event that `event` only repeats, or NULL. */
static const struct summary *find_original(const struct summary *summaries,
                                           const struct event *event)
{
    if (event->class == EVENTS_OF_USERS)
        return NULL;
    const struct summary *newest = NULL;
    unsigned repeats = 0;
    for (unsigned slot = event->class; slot < SLOTS; slot += EVENT_CLASSES) {
        const struct summary *other = &summaries[slot];
        if (!other->id || other->likeness != event->likeness ||
            llabs((int64_t)(event->time - other->last_time)) > LULL_SECONDS)
            continue;
        repeats++;
        newest = !newest || other->id > newest->id ? other : newest;
    }
    bool counts = event->class == EVENTS_OF_STORMS || repeats >= REPEATS_TOLD_APART;
    return newest && (counts || newest->count > 1) ? newest : NULL;
}

static unsigned oldest_slot(const struct summary *summaries, enum event_class class)
{
    unsigned oldest = class;
    for (unsigned slot = class; slot < SLOTS; slot += EVENT_CLASSES)
        if (summaries[slot].id < summaries[oldest].id)
            oldest = slot;
    return oldest;
}

static int store(struct event_file *file, int fd, struct summary *summaries,
                 const struct event *event)
{
    struct event stored;
    const struct summary *original = find_original(summaries, event);
    unsigned slot = original ? original->slot : oldest_slot(summaries, event->class);
    if (original && read_slot(fd, slot, &stored)) {
        event_absorb(&stored, event);
    } else {
        stored = *event;
        stored.id = file->last_id + 1;
    }
    memcpy(stored.magic, event_magic, sizeof event_magic);
    stored.checksum = stored_checksum(&stored, sizeof stored);

    ssize_t written = pwrite(fd, &stored, sizeof stored, slot * sizeof stored);
    if (written != sizeof stored)
        return written < 0 ? -errno : -ENOSPC;
    summaries[slot] = summarise(&stored, slot);
    file->last_id = MAX(file->last_id, stored.id);
    return 0;
}

int event_file_store(struct event_file *file, const struct event *events, size_t count,
                     size_t *stored)
{
    *stored = 0;
    AUTO_CLOSE int fd = open_locked(file, O_RDWR | O_CREAT, LOCK_EX);
    if (fd < 0)
        return fd;
    AUTO_FREE struct summary *summaries = survey(fd, NULL);
    for (unsigned slot = 0; slot < SLOTS; slot++)
        file->last_id = MAX(file->last_id, summaries[slot].id);

    int err = 0;
    while (*stored < count && !(err = store(file, fd, summaries, &events[*stored])))
        ++*stored;
    return err;
}

/* It takes no lock, so that no writer waits for the disk. */
int event_file_sync(const struct event_file *file)
{
    AUTO_CLOSE int fd = open_locked(file, O_RDONLY, LOCK_UN);
    return fd < 0 ? fd : fdatasync(fd) ? -errno : 0;
}

static json_t *text_or_null(const char *text)
{
    return *text ? text_to_json(text) : json_null();
}

static json_t *describe(const struct event *event)
{
    const char *severity = event->priority <= LOG_ERR       ? "error"
                           : event->priority == LOG_WARNING ? "warning"
                                                            : "info";
    return json_pack("{sI sI sI ss so so so so so sI}", "id", (json_int_t)event->id, //
                     "time", (json_int_t)event->time,                                //
                     "last_time", (json_int_t)event->last_time, "severity", severity, "type",
                     text_to_json(text_of(event, TYPE)),                     //
                     "controller", text_to_json(text_of(event, CONTROLLER)), //
                     "pool", text_or_null(text_of(event, POOL)),             //
                     "subject", text_or_null(text_of(event, SUBJECT)),       //
                     "message", text_to_json(text_of(event, MESSAGE)),       //
                     "count", (json_int_t)event->count);
}

static int compare_ids(const void *first, const void *second)
{
    const struct summary *one = first, *other = second;
    return (one->id > other->id) - (one->id < other->id);
}

int event_file_read(const struct event_file *file, const struct event_query *query, json_t *events)
{
    AUTO_CLOSE int fd = open_locked(file, O_RDONLY, LOCK_SH);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    AUTO_FREE struct summary *summaries = survey(fd, query->pool);
    size_t count = 0;
    for (unsigned slot = 0; slot < SLOTS; slot++)
        if (summaries[slot].id > query->after)
            summaries[count++] = summaries[slot];
    qsort(summaries, count, sizeof *summaries, compare_ids);

    struct event event;
    for (size_t i = count - MIN(count, query->last); i < count; i++)
        if (read_slot(fd, summaries[i].slot, &event))
            json_array_append_new(events, describe(&event));
    return 0;
}
