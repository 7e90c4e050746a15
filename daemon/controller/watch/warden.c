/* Looks at this controller's pools whenever something has changed, and gives them what they need.
 * It sets a timer only while a need is unmet that another try might meet. */
#include <stdlib.h>

#include "common/alloc.h"
#include "controller/opening.h"
#include "controller/watch/internal.h"
#include "controller/watch/spare_search.h"
#include "controller/watch/spares.h"
#include "pool/members.h"

#define FIRST_RETRY_NS SECOND_NS
#define LAST_RETRY_NS (10 * SECOND_NS)

/* The care of one pool. It has a fiber of its own, so that a pool that is stuck holds up no other.
 */
struct ward {
    struct warden *warden;
    struct kept_pool *kept; /* Held while that fiber runs; else NULL. */
    bool overtaken;         /* Something changed meanwhile. */
    uint64_t retry_at_ns, pause_ns;
    /* The drives that have been given a replacement, by id. A user may have cancelled it since. */
    uint64_t *replaced_tags;
};

struct warden {
    struct controller *controller;
    struct ward wards[MAX_POOLS]; /* By sheet. */
    uint64_t stock;               /* Changes with the set of spares. */
    bool noticed;
    bool survey_is_due, surveying, surveyed; /* The first looks at every spare. */
    struct condition changed;
    struct latch fibers;
};

struct need {
    const struct ward *ward;
    enum { NEEDS_SPARE_BARRED, NEEDS_SPARE, NEEDS_REPLACEMENT } kind;
    unsigned drive_id;
    uint64_t drive_tag, min_bytes;
    unsigned spare_id; /* The pool's own for a replacement, or AS_SPARE if it has none. */
    struct error error;
};

static struct smart *smart_of(const struct ward *ward)
{
    return ward->warden->controller->watch->smart;
}

static unsigned choose_own_spare(const struct pool *pool, const struct need *need)
{
    const struct drive *best = NULL;
    unsigned best_rank = 0;
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++) {
        const struct drive *drive = pool_drive(pool, id);
        if (!drive || drive->role != DRIVE_SPARE || drive->state != DRIVE_ONLINE ||
            drive->size_bytes < need->min_bytes ||
            smart_predicts_failure(smart_of(need->ward), drive->tag))
            continue;
        unsigned rank = pool_rank_spare(pool, need->drive_id, drive->path, drive->domain.name);
        if (!best || rank < best_rank ||
            (rank == best_rank && drive->size_bytes < best->size_bytes)) {
            best = drive;
            best_rank = rank;
        }
    }
    return best ? best->id : AS_SPARE;
}

static const struct drive *find_failing(const struct pool *pool, const struct ward *ward,
                                        enum drive_role role, unsigned from_id)
{
    for (unsigned id = from_id; id < POOL_MAX_DRIVES; id++) {
        const struct drive *drive = pool_drive(pool, id);
        if (drive && drive->role == role && drive->state == DRIVE_ONLINE && !drive->leaving &&
            ward->replaced_tags[id] != drive->tag &&
            smart_predicts_failure(smart_of(ward), drive->tag))
            return drive;
    }
    return NULL;
}

/* Finds the need of `kind`, from `drive_id` on. */
static int find_need(struct service *service, void *argument)
{
    struct need *need = argument;
    struct pool_report report;
    pool_describe(service->pool, &report);
    if (report.read_only || report.stopped || report.state >= POOL_SUSPENDED)
        return -ENOENT;
    need->min_bytes = report.wanted_spare_bytes;
    if (need->kind == NEEDS_SPARE)
        return need->min_bytes && !need->drive_id ? 0 : -ENOENT;

    bool of_data = need->kind == NEEDS_REPLACEMENT;
    const struct drive *drive =
        find_failing(service->pool, need->ward, of_data ? DRIVE_DATA : DRIVE_SPARE, need->drive_id);
    if (!drive)
        return -ENOENT;
    need->drive_id = drive->id;
    need->drive_tag = drive->tag;
    if (of_data) {
        need->min_bytes = pool_spare_bytes_for(service->pool, drive->id);
        need->spare_id = choose_own_spare(service->pool, need);
    }
    return 0;
}

/* The pool takes its own spares by itself, so one that is unfit must be out of service. */
static int WAITS bar_spare(struct service *service, void *argument)
{
    struct need *need = argument;
    return pool_fail_drive(service->pool, need->drive_id, &need->error);
}

static int WAITS replace_with_own(struct service *service, void *argument)
{
    struct need *need = argument;
    return pool_replace_with_spare(service->pool, need->drive_id, need->spare_id, &need->error);
}

static int WAITS meet(struct kept_pool *kept, struct need *need)
{
    if (need->kind == NEEDS_SPARE)
        return spares_give(kept, AS_SPARE, need->min_bytes, &need->error);
    if (need->kind == NEEDS_REPLACEMENT && need->spare_id == AS_SPARE)
        return spares_give(kept, need->drive_id, need->min_bytes, &need->error);
    int err = service_visit(&kept->service,
                            need->kind == NEEDS_REPLACEMENT ? replace_with_own : bar_spare, need);
    opening_note(kept);
    return err;
}

/* True if it is worth another try. */
static bool WAITS meet_if_still_needed(struct ward *ward, struct need *need)
{
    struct kept_pool *kept = ward->kept;
    WITH_MUTEX(&kept->changes);
    /* A spare that has just joined may be no better than the drive that it is to replace. */
    if (need->kind == NEEDS_REPLACEMENT)
        smart_await_newcomers(smart_of(ward));
    if (!watch_covers(kept) || service_visit(&kept->service, find_need, need))
        return false;
    int err = meet(kept, need);
    if (!err && need->kind == NEEDS_REPLACEMENT)
        ward->replaced_tags[need->drive_id] = need->drive_tag;
    if (!err || err == NO_SUCH_SPARE)
        return false;
    if (!ward->pause_ns)
        log_warning("Pool %s cannot use a spare yet, and lund keeps trying. %s", kept->record.name,
                    need->error.text);
    return true;
}

/* True if one is left that is worth another try. */
static bool WAITS meet_needs(struct ward *ward)
{
    bool again = false;
    for (unsigned kind = NEEDS_SPARE_BARRED; kind <= NEEDS_REPLACEMENT; kind++)
        for (struct need need = { ward, kind };
             !service_visit(&ward->kept->service, find_need, &need); need.drive_id++)
            again |= meet_if_still_needed(ward, &need);
    return again;
}

static void WAITS tend(void *argument)
{
    struct ward *ward = argument;
    struct warden *warden = ward->warden;
    uint64_t stock = warden->stock;
    bool again;
    do {
        ward->overtaken = false;
        again = meet_needs(ward);
    } while (!again && ward->overtaken && watch_covers(ward->kept));

    ward->pause_ns = again ? MIN(MAX(2 * ward->pause_ns, FIRST_RETRY_NS), LAST_RETRY_NS) : 0;
    ward->retry_at_ns = again && stock == warden->stock ? loop_now_ns() + ward->pause_ns : 0;
    /* Another pool may have its sheet by now. */
    if (again || ward->kept->gone)
        warden_notice(warden);
    roster_drop(&ward->kept);
    ward->kept = NULL;
}

/* Returns when to look again. */
static uint64_t look_at_pool(struct warden *warden, struct kept_pool *kept)
{
    struct ward *ward = &warden->wards[kept->sheet];
    ward->overtaken = ward->kept;
    if (ward->kept || !watch_covers(kept))
        return NEVER;
    if (loop_now_ns() < ward->retry_at_ns)
        return ward->retry_at_ns;
    ward->warden = warden;
    ward->replaced_tags = ward->replaced_tags ?: NEW_ARRAY(uint64_t, POOL_MAX_DRIVES);
    ward->kept = kept;
    latch_raise(&kept->holds);
    latch_spawn(&warden->fibers, tend, ward);
    return NEVER;
}

static void WAITS survey(void *argument)
{
    struct warden *warden = argument;
    while (warden->survey_is_due) {
        warden->survey_is_due = false;
        spare_survey(warden->controller, !warden->surveyed);
        warden->surveyed = true;
    }
    warden->surveying = false;
}

/* A new spare is no reason to wait out the pause after a failure. */
static void take_stock(struct warden *warden, const struct shelf *shelf)
{
    uint64_t stock = 0;
    for (unsigned i = 0; i < shelf->count; i++)
        stock += shelf->spares[i].state == SPARE_MISSING || shelf->spares[i].state == SPARE_JOINING
                     ? 0
                     : shelf->spares[i].tag;
    for (unsigned i = 0; stock != warden->stock && i < MAX_POOLS; i++)
        warden->wards[i].retry_at_ns = 0;
    warden->stock = stock;
}

static uint64_t WAITS look_around(struct warden *warden)
{
    struct controller *controller = warden->controller;
    struct watch *watch = controller->watch;
    shelf_load(controller, &(struct error){});
    take_stock(warden, &watch->shelf);
    warden->survey_is_due = true;
    if (!warden->surveying) {
        warden->surveying = true;
        latch_spawn(&warden->fibers, survey, warden);
    }

    uint64_t next_ns = watch->shelf.unreadable ? loop_now_ns() + LAST_RETRY_NS : NEVER;
    if (!watch->shelf.count && !smart_predicts_any_failure(watch->smart))
        return next_ns;
    list_for_each(kept, &controller->roster.pools, struct kept_pool, link) {
        uint64_t due_ns = look_at_pool(warden, kept);
        next_ns = MIN(next_ns, due_ns);
    }
    return next_ns;
}

static void WAITS keep_watch(void *argument)
{
    struct warden *warden = argument;
    const struct watch *watch = warden->controller->watch;
    while (!watch->stopping) {
        warden->noticed = false;
        uint64_t next_ns = warden->controller->stopping ? NEVER : look_around(warden);
        if (!warden->noticed)
            condition_wait_until(&warden->changed, next_ns);
    }
}

struct warden *warden_start(struct controller *controller)
{
    struct warden *warden = NEW(struct warden);
    warden->controller = controller;
    latch_spawn(&warden->fibers, keep_watch, warden);
    return warden;
}

void warden_notice(struct warden *warden)
{
    warden->noticed = true;
    condition_broadcast(&warden->changed);
}

void WAITS warden_stop(struct warden *warden)
{
    warden_notice(warden);
    latch_wait(&warden->fibers);
    for (unsigned i = 0; i < MAX_POOLS; i++)
        free(warden->wards[i].replaced_tags);
    free(warden);
}
