/* Hands a global spare to a pool. */
#include "controller/watch/spares.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/units.h"
#include "controller/opening.h"
#include "controller/watch/internal.h"
#include "controller/watch/spare_search.h"
#include "pool/members.h"

struct gift {
    struct kept_pool *kept;
    unsigned drive_id; /* Or AS_SPARE. */
    uint64_t min_bytes;
    struct error *error;

    struct spare_search search;
    struct spare spare;
    bool offered; /* The pool got the device, so an error is the pool's. */
};

static void gift_free(struct gift *gift)
{
    spare_search_free(&gift->search);
}

static int WAITS give_on_worker(struct service *service, void *argument)
{
    struct gift *gift = argument;
    struct device *device;
    int err = spare_open(&gift->spare, DEVICE_EXCLUSIVE, &device, gift->error);
    if (err)
        return err;
    gift->offered = true;
    memcpy(device->domain, gift->spare.domain, sizeof device->domain);
    return gift->drive_id == AS_SPARE
               ? pool_add_spares(service->pool, &device, 1, gift->error)
               : pool_replace_drive(service->pool, gift->drive_id, device, gift->error);
}

/* The pool may come to need the drive before its record names it. */
static void WAITS remember_path(struct kept_pool *kept, const char *path)
{
    struct pool_record newcomer = {};
    record_add_member(&newcomer, 0, DRIVE_SPARE, path);
    roster_remember_drives(&kept->controller->roster, &newcomer);
    free(newcomer.members);
    opening_save(kept);
}

static int WAITS hand_over(struct gift *gift)
{
    struct kept_pool *kept = gift->kept;
    struct spare *spare = &gift->spare;
    int err = roster_reserve_drives(kept, (const char *[]){ spare->path }, 1, gift->error);
    if (err)
        return err;
    remember_path(kept, spare->path);
    /* A full state directory must not keep a pool from its spare. */
    struct error ignored;
    spare->state = SPARE_LEAVING;
    spare->taker = pool_id_text(kept->record.id);
    shelf_put(kept->controller, spare, &ignored);

    err = service_visit(&kept->service, give_on_worker, gift);
    opening_note(kept);
    if (err) {
        spare_locate(kept->controller, spare->tag, &gift->search, &(struct spare){}, &ignored);
        return err;
    }
    event_note(EVENT_SPARE_GIVEN, kept->record.name, spare->path,
               "The global spare %s now belongs to pool %s.", spare->path, kept->record.name);
    shelf_drop(kept->controller, spare->tag, &ignored);
    return 0;
}

/* `name` is the path that the user gave, or NULL. */
static int WAITS give(struct gift *gift, uint64_t tag, const char *name)
{
    struct controller *controller = gift->kept->controller;
    const struct spare *spare = &gift->spare;
    SPARE_LOCK int lock = shelf_lock(controller, tag, SPARE_LOCK_WAIT_NS, gift->error);
    int err =
        lock < 0 ? lock : spare_locate(controller, tag, &gift->search, &gift->spare, gift->error);
    if (err)
        return err;
    /* Another drive has the spare's old path, and that is the one that the user means. */
    if (name && !device_names_overlap(name, spare->path))
        return NO_SUCH_SPARE;

    if (spare->size_bytes < gift->min_bytes)
        return error_set(gift->error, -EINVAL, "%s is too small: it has %s, and needs at least %s.",
                         spare->path, units_size(spare->size_bytes).text,
                         units_size(gift->min_bytes).text);
    smart_await_newcomers(controller->watch->smart);
    if (smart_predicts_failure(controller->watch->smart, tag))
        return error_set(gift->error, -EIO, "The spare %s predicts its own failure.", spare->path);
    return hand_over(gift);
}

struct shortlist {
    unsigned drive_id, count;
    struct contender {
        struct spare spare;
        unsigned rank;
    } items[MAX_GLOBAL_SPARES];
};

static int rank_on_worker(struct service *service, void *argument)
{
    struct shortlist *list = argument;
    for (struct contender *item = list->items; item < list->items + list->count; item++)
        item->rank =
            pool_rank_spare(service->pool, list->drive_id, item->spare.path, item->spare.domain);
    return 0;
}

/* Those that were there at the last look come first; then by their domains, and then by size. */
static int compare_contenders(const void *first, const void *second)
{
    const struct contender *one = first, *other = second;
    if ((one->spare.state == SPARE_READY) != (other->spare.state == SPARE_READY))
        return one->spare.state == SPARE_READY ? -1 : 1;
    if (one->rank != other->rank)
        return one->rank < other->rank ? -1 : 1;
    if (one->spare.size_bytes != other->spare.size_bytes)
        return one->spare.size_bytes < other->spare.size_bytes ? -1 : 1;
    return strcmp(one->spare.path, other->spare.path);
}

static unsigned WAITS list_candidates(const struct gift *gift, uint64_t *tags)
{
    struct watch *watch = gift->kept->controller->watch;
    AUTO_FREE struct shortlist *list = NEW(struct shortlist);
    list->drive_id = gift->drive_id;
    for (unsigned i = 0; i < watch->shelf.count; i++) {
        const struct spare *spare = &watch->shelf.spares[i];
        if (spare->size_bytes >= gift->min_bytes &&
            !smart_predicts_failure(watch->smart, spare->tag))
            list->items[list->count++].spare = *spare;
    }
    service_visit(&gift->kept->service, rank_on_worker, list);
    qsort(list->items, list->count, sizeof *list->items, compare_contenders);

    unsigned count = 0;
    for (unsigned i = 0; i < list->count; i++)
        if (list->items[i].rank < SPARE_NEEDLESS)
            tags[count++] = list->items[i].spare.tag;
    return count;
}

int WAITS spares_give(struct kept_pool *kept, unsigned drive_id, uint64_t min_bytes,
                      struct error *error)
{
    struct error cause;
    CLEANUP(gift_free) struct gift gift = { kept, drive_id, min_bytes, &cause };
    if (shelf_load(kept->controller, error))
        return -EAGAIN;
    uint64_t tags[MAX_GLOBAL_SPARES];
    unsigned count = list_candidates(&gift, tags);

    int result = NO_SUCH_SPARE;
    for (unsigned i = 0; i < count && !kept->controller->stopping; i++) {
        int err = give(&gift, tags[i], NULL);
        if (err && err != NO_SUCH_SPARE)
            result = error_set(error, -EAGAIN, "%s", cause.text);
        if (!err || gift.offered)
            return err;
    }
    return result;
}

static int measure_need(struct service *service, void *argument)
{
    struct gift *gift = argument;
    const struct drive *drive = pool_drive(service->pool, gift->drive_id);
    if (drive && drive->role == DRIVE_DATA)
        gift->min_bytes = pool_spare_bytes_for(service->pool, gift->drive_id);
    return 0;
}

int WAITS spares_take(struct kept_pool *kept, const char *name, unsigned drive_id,
                      struct error *error)
{
    struct error cause;
    CLEANUP(gift_free) struct gift gift = { kept, drive_id, 0, &cause };
    service_visit(&kept->service, measure_need, &gift);
    if (!name) {
        int err = spares_give(kept, drive_id, gift.min_bytes, error);
        if (err == -EAGAIN)
            error_set(error, err, "No global spare can be used now. %s Nothing was changed.",
                      error->text);
        return err;
    }

    shelf_load(kept->controller, &cause);
    uint64_t tag = spare_named(kept->controller, name);
    int err = tag ? give(&gift, tag, name) : NO_SUCH_SPARE;
    if (!gift.offered && (err == NO_SUCH_SPARE || err == -ENOENT))
        return NO_SUCH_SPARE;
    return err ? error_set(error, err, "%s%s", cause.text,
                           gift.offered ? "" : " Nothing was changed.")
               : 0;
}

int WAITS spares_check_label(struct controller *controller, const char *name,
                             const struct pool_identity *identity, struct error *error)
{
    if (!spares_own_label(identity))
        return 0;
    if (shelf_load(controller, error))
        return error_set(error, -EBUSY, "%s is a global spare. Nothing was written. %s", name,
                         error->text);
    if (shelf_find(&controller->watch->shelf, identity->drive_tag))
        return error_set(error, -EBUSY,
                         "%s is in use as a global spare. Nothing was written. To reuse it, first "
                         "run: lunctl spare remove %s",
                         name, name);
    return error_set(error, -EEXIST,
                     "%s is labelled as a global spare, of another lund or of an earlier one.",
                     name);
}
