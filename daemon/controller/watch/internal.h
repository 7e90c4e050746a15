/* What the files of the watch share. All on the main thread, unless they say otherwise.
 *
 *     event_note -> scribe -> event_file
 *     records, shelf -> smart -> smartctl
 *     roster.changed -> warden -> spares -> spare_search -> shelf
 *     roster.changed, commands -> chores -> retention -> schedule
 */
#pragma once

#include "controller/watch/scribe.h"
#include "controller/watch/shelf.h"
#include "controller/watch/smart.h"
#include "controller/watch/watch.h"

struct watch {
    struct scribe *scribe;
    struct smart *smart;
    struct warden *warden;
    struct chores *chores;
    struct shelf shelf;
    unsigned check_count; /* Of `pool check` commands under way. */
    struct latch users;   /* Fibers that need the above. */
    bool stopping;
};

static inline bool watch_covers(const struct kept_pool *kept)
{
    return kept->open && kept->custody == CUSTODY_HERE && !kept->controller->stopping;
}

/* Gives spares to this controller's pools, when a drive is out or predicts its failure. */
struct warden *warden_start(struct controller *controller);
void warden_notice(struct warden *warden);
/* The watch is `stopping`. */
void WAITS warden_stop(struct warden *warden);
