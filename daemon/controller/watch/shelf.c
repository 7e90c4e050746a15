#include "controller/watch/shelf.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/names.h"
#include "controller/watch/internal.h"
#include "runtime/worker.h"

enum { FILE_VERSION = 1 };

/* A tag is also the offset of its byte in the lock file. */
#define MAX_TAG (UINT64_C(1) << 62)
#define LOCK_POLL_NS (5 * MILLISECOND_NS)

static const char *const state_names[] = {
    [SPARE_READY] = "ready",
    [SPARE_MISSING] = "missing",
    [SPARE_JOINING] = "joining",
    [SPARE_LEAVING] = "leaving",
};

struct shelf_file {
    char path[PATHS_BYTES + sizeof "/spares.json"];
    struct spare spares[MAX_GLOBAL_SPARES];
    unsigned count;
    struct error *error;
};

static bool parse_spare(json_t *json, struct spare *spare)
{
    const char *path, *serial, *state, *taker, *domain = "";
    json_int_t tag, size_bytes;
    if (json_unpack(json, "{sI ss ss sI ss ss s?s}", "tag", &tag, "path", &path, "serial", &serial,
                    "size_bytes", &size_bytes, "state", &state, "taker", &taker, "domain",
                    &domain) ||
        (*domain && name_check_domain(domain, &(struct error){})) || (uint64_t)tag > MAX_TAG ||
        size_bytes < 0 || strlen(path) >= sizeof spare->path)
        return false;
    *spare = (struct spare){ .tag = tag, .size_bytes = size_bytes };
    snprintf(spare->path, sizeof spare->path, "%s", path);
    snprintf(spare->serial, sizeof spare->serial, "%s", serial);
    snprintf(spare->domain, sizeof spare->domain, "%s", domain);
    snprintf(spare->taker.text, sizeof spare->taker.text, "%s", taker);
    for (; spare->state < ARRAY_COUNT(state_names); spare->state++)
        if (!strcmp(state_names[spare->state], state))
            return true;
    return false;
}

static int refuse_file(const struct shelf_file *file, const char *cause)
{
    return error_set(file->error, -EINVAL,
                     "%s, the list of global spares, cannot be read: %s. Until it can, none of "
                     "them is used. Move the file away, and add them again with `lunctl spare add "
                     "--force`.",
                     file->path, cause);
}

static int read_file(void *argument)
{
    struct shelf_file *file = argument;
    json_auto_t *json = NULL;
    struct error problem;
    if (record_read_file(file->path, FILE_VERSION, &json, &problem))
        return refuse_file(file, problem.text);
    if (!json)
        return 0;
    json_t *spares = json_object_get(json, "spares");
    if (!json_is_array(spares) || json_array_size(spares) > MAX_GLOBAL_SPARES)
        return refuse_file(file, "\"spares\" is not a list of spares");
    for (; file->count < json_array_size(spares); file->count++) {
        if (parse_spare(json_array_get(spares, file->count), &file->spares[file->count]))
            continue;
        AUTO_FREE char *cause = alloc_printf("entry %u is not as lund wrote it", file->count + 1);
        return refuse_file(file, cause);
    }
    return 0;
}

static int write_file(void *argument)
{
    const struct shelf_file *file = argument;
    json_t *spares = json_array();
    for (const struct spare *spare = file->spares; spare < file->spares + file->count; spare++)
        json_array_append_new(spares,
                              json_pack("{sI so so sI ss so ss}", "tag", (json_int_t)spare->tag, //
                                        "path", text_to_json(spare->path), "serial",
                                        text_to_json(spare->serial), //
                                        "size_bytes", (json_int_t)spare->size_bytes, "state",
                                        state_names[spare->state], "taker",
                                        text_to_json(spare->taker.text), "domain", spare->domain));
    json_auto_t *json = json_pack("{si so}", "version", FILE_VERSION, "spares", spares);
    AUTO_FREE char *text = json_dumps(json, JSON_INDENT(2));
    int err = record_write_file(file->path, text);
    if (err)
        error_set(file->error, err, "Cannot write %s, the list of global spares: %s.", file->path,
                  strerror(-err));
    return err;
}

static struct shelf_file *new_file(const struct controller *controller, struct error *error)
{
    struct shelf_file *file = NEW(struct shelf_file);
    snprintf(file->path, sizeof file->path, "%s/spares.json", controller->paths.state_dir);
    file->error = error;
    return file;
}

static int compare_sizes(const void *first, const void *second)
{
    const struct spare *one = first, *other = second;
    if (one->size_bytes != other->size_bytes)
        return one->size_bytes < other->size_bytes ? -1 : 1;
    return strcmp(one->path, other->path);
}

static void adopt(struct controller *controller, const struct shelf_file *file)
{
    struct shelf *shelf = &controller->watch->shelf;
    shelf->count = file->count;
    memcpy(shelf->spares, file->spares, file->count * sizeof *file->spares);
    qsort(shelf->spares, shelf->count, sizeof *shelf->spares, compare_sizes);
    smart_notice(controller->watch->smart);
}

int WAITS shelf_load(struct controller *controller, struct error *error)
{
    struct shelf *shelf = &controller->watch->shelf;
    WITH_MUTEX(&shelf->access);
    AUTO_FREE struct shelf_file *file = new_file(controller, error);
    int err = run_blocking(read_file, file);
    if (!err)
        adopt(controller, file);
    else if (!shelf->unreadable)
        event_note(EVENT_SPARE_MISSING, NULL, file->path, "%s", error->text);
    if (!err && shelf->unreadable)
        watch_notice(controller);
    shelf->unreadable = err;
    return err;
}

const struct spare *shelf_find(const struct shelf *shelf, uint64_t tag)
{
    for (unsigned i = 0; i < shelf->count; i++)
        if (shelf->spares[i].tag == tag)
            return &shelf->spares[i];
    return NULL;
}

static int WAITS change(struct controller *controller, uint64_t tag, const struct spare *successor,
                        struct error *error)
{
    WITH_MUTEX(&controller->watch->shelf.access);
    WITH_BOARD(&controller->roster.board);
    AUTO_FREE struct shelf_file *file = new_file(controller, error);
    int err = run_blocking(read_file, file);
    if (err)
        return err;
    for (unsigned i = file->count; i--;)
        if (file->spares[i].tag == tag)
            file->spares[i] = file->spares[--file->count];
    if (successor && file->count == MAX_GLOBAL_SPARES)
        return error_set(error, -ERANGE, "lund keeps %d global spares at most.", MAX_GLOBAL_SPARES);
    if (successor)
        file->spares[file->count++] = *successor;
    if ((err = run_blocking(write_file, file)))
        return err;

    adopt(controller, file);
    watch_notice(controller);
    pair_tell(controller->pair, SHELF_TOPIC, json_object());
    return 0;
}

int WAITS shelf_put(struct controller *controller, const struct spare *spare, struct error *error)
{
    return change(controller, spare->tag, spare, error);
}

int WAITS shelf_drop(struct controller *controller, uint64_t tag, struct error *error)
{
    return change(controller, tag, NULL, error);
}

uint64_t shelf_new_tag(void)
{
    return loop_random() % MAX_TAG + 1;
}

int WAITS shelf_lock(struct controller *controller, uint64_t tag, uint64_t wait_ns,
                     struct error *error)
{
    AUTO_FREE char *path = alloc_printf("%s/spares.lock", controller->paths.run_dir);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(error, -errno, "Cannot open %s: %m.", path);
    uint64_t deadline_ns = loop_now_ns() + wait_ns;
    while (fcntl(fd, F_OFD_SETLK, &(struct flock){ F_WRLCK, SEEK_SET, (off_t)tag, 1 })) {
        if (loop_now_ns() >= deadline_ns) {
            close(fd);
            return error_set(error, -EBUSY, "A pool or another command is busy with that spare.");
        }
        fiber_sleep(LOCK_POLL_NS);
    }
    return fd;
}

void shelf_unlock(int *lock)
{
    if (*lock >= 0)
        close(*lock);
}
