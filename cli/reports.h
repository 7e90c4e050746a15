/* How each operation's result is shown to people. The results are those of docs/control.md. */
#pragma once

#include "cli/commands.h"
#include "cli/output.h"

#define NO_POOLS "There are no pools. Make one with: lunctl pool create NAME --level 6 DRIVE..."

/* For the drives of a dry run. */
extern const struct field planned_drive_columns[];

typedef void printer(const struct invocation *invocation, json_t *result);

printer print_status, print_stats, print_controllers, print_destroyed;
printer print_pools, print_pool, print_pool_created, print_pool_imported, print_pool_exported,
    print_pool_handed_over, print_pool_unlocked, print_pool_rekeyed;
printer print_volumes, print_volume, print_volume_created, print_volume_resized,
    print_volume_renamed;
printer print_cache, print_cache_changed;
printer print_losses, print_loss;
printer print_attached, print_detached;

/* Where a VOLUME or a SNAPSHOT is served, as a new string. */
char *volume_uri(const struct invocation *invocation, const json_t *volume);

/* One sentence on the level, the size and the redundancy of a POOL or a PLAN. */
void print_layout(const json_t *pool);
