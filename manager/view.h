/* What lund last said of itself. Each part is replaced whole and never changed, so any thread may
 * read what it has taken. */
#pragma once

#include "manager/manager.h"

struct view *view_create(void);

struct snapshot {
    json_t *controllers; /* [CONTROLLER]; empty while lund does not answer. */
    /* [POOL], from a brief `stats`. Each pool, volume and drive has its POINT as "now". NULL while
     * they are not known. */
    json_t *pools;
    json_t *trouble; /* Why one of these is not known, or NULL. */
};

struct snapshot view_take(struct view *view);
void snapshot_drop(struct snapshot *snapshot);
#define SNAPSHOT(name, view) CLEANUP(snapshot_drop) struct snapshot name = view_take(view)

/* Each takes a reference, or NULL and the reason. */
void view_set_controllers(struct view *view, json_t *controllers, const char *trouble);
void view_set_pools(struct view *view, json_t *pools, const char *trouble);

/* The first of an array with this name, or NULL. */
json_t *find_named(const json_t *items, const char *name);

/* The TOTAL of a VOLUME or a DRIVE, or NULL. */
static inline const json_t *total_of(const json_t *item)
{
    return json_object_get(json_object_get(item, "stats"), "total");
}
