/* The label of a global spare, and finding a spare by it. */
#pragma once

#include "controller/scan.h"
#include "controller/watch/shelf.h"
#include "drive/open.h"

/* How long a command or a pool waits for another to be done with a spare. */
#define SPARE_LOCK_WAIT_NS (10 * SECOND_NS)

/* These three run on any loop. The first two leave the device open. */
int WAITS spare_label_write(struct device *device, uint64_t tag);
int WAITS spare_label_erase(struct device *device);
/* -ENOENT unless the drive at the spare's path is that spare, and nothing else has written to it.
 */
int WAITS spare_open(const struct spare *spare, enum device_access access, struct device **device,
                     struct error *error);

/* One scan, made when it is first needed, serves several searches. Starts zeroed. */
struct spare_search {
    bool scanned;
    struct sightings found;
};

void spare_search_free(struct spare_search *search);
#define AUTO_SEARCH CLEANUP(spare_search_free)

/* For whoever has the spare's lock. Looks at its last path and then everywhere, brings the shelf up
 * to date, and reports what has become of it. On 0, `spare` is where it is now.
 *   -ESRCH   it is no longer on the shelf
 *   others   it cannot be used now; `spare` is as the shelf has it */
int WAITS spare_locate(struct controller *controller, uint64_t tag, struct spare_search *search,
                       struct spare *spare, struct error *error);

/* Locates each spare that nobody is busy with; or only those that a kill has left in between. */
void WAITS spare_survey(struct controller *controller, bool all);

/* The tag of the spare that a path leads to, or that last had this path or serial number; or 0. */
uint64_t WAITS spare_named(struct controller *controller, const char *name);

/* For whoever has the pool's `changes`, while it is open. `drive_id` is the drive to replace, or
 * AS_SPARE to make it a spare of that pool. Takes the global spare that suits best.
 *   NO_SUCH_SPARE  there is none, and will be none until the shelf changes
 *   -EAGAIN        there is one, but it is missing or in use */
enum { AS_SPARE = POOL_MAX_DRIVES };
int WAITS spares_give(struct kept_pool *kept, unsigned drive_id, uint64_t min_bytes,
                      struct error *error);
