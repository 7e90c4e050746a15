/* LUNs as block devices of this host, through ublk or the kernel's NBD driver.
 *
 * A device outlives the controller: when its pool closes, or lund is killed, it stays paused with
 * its mounts, and is picked up by whichever controller opens the pool next. A record of each device
 * is kept for that in the run directory, which need not survive a reboot. The volumes to attach at
 * every boot are kept in the state directory.
 *
 * The caller makes one change to a table at a time, once it has settled. Before that and meanwhile,
 * it destroys, renames and resizes none of its LUNs.
 */
#pragma once

#include <sys/types.h>

#include "common/paths.h"
#include "export/nbd.h"

enum attach_via { ATTACH_VIA_ANY, ATTACH_VIA_UBLK, ATTACH_VIA_NBD };

/* "any", "ublk" or "nbd" */
const char *attach_via_name(enum attach_via via);

/* Zero means the default. */
struct attach_options {
    enum attach_via via;
    uint64_t queue_depth;
    bool raw; /* Keep the host from activating LVM or md volumes inside. */
};

struct attach_report {
    char volume[LUN_NAME_MAX_BYTES + 1]; /* "tank/db" */
    char path[32];                       /* "/dev/ublkb0" */
    dev_t device;
    uint64_t size_bytes; /* The device's. */
    struct pool_id pool;
    uint64_t volume_tag;
    struct attach_options options; /* With the defaults filled in. */
};

/* Call first in main, with its first argument. It does not return in the processes that a table
 * starts, which are this same program: see attach/apart.h. */
void attach_divert_process(const char *process_name);

/* Call once, before any thread starts. Where allowed, it keeps lund's own allocations from waiting
 * for writeback to a device that only lund can serve, and the OOM killer from choosing lund. */
void attach_prepare_process(void);

/* The devices of one pool. Everything that takes a table runs on the pool's loop. */
struct attach_table;

/* In the background, this picks up the pool's paused devices, all at once, and then attaches the
 * persistent volumes that have none. A failure is logged, and a paused device then stays so.
 * Once it returns, no other host can become the writer of a paused device's volume. */
struct attach_table *WAITS attach_table_create(struct pool *pool, struct lun_table *luns,
                                               struct nbd_server *server,
                                               const struct pool_budget *budget,
                                               const struct paths *paths);
/* Waits for that to end. */
void WAITS attach_table_settle(struct attach_table *table);
/* The pool has been unlocked: attaches, in the background, the persistent volumes that waited. */
void attach_table_wake(struct attach_table *table);
/* The pool answers no more requests until it has been closed, so no change to the table may wait
 * long for the kernel, which may be waiting for one. What is cut off is left as by a kill. */
void attach_table_give_up(struct attach_table *table);
/* Cuts the picking up short. This comes before lun_table_destroy. */
void WAITS attach_table_close(struct attach_table *table);

/* Follows lun_table_destroy, which has paused the devices. They can be picked up once this thread
 * has ended: until then the kernel takes it for their server. */
void WAITS attach_table_destroy(struct attach_table *table);

/* Before a destroy or a rollback: lets go of a device that has been removed meanwhile. */
void WAITS attach_forget_if_gone(struct attach_table *table, const struct lun *lun);

/* Follows the renaming or destruction of a volume. */
void WAITS attach_table_follow_volumes(struct attach_table *table);

enum attach_persistence { ATTACH_AS_BEFORE, ATTACH_AT_BOOT, ATTACH_UNTIL_REBOOT };

/* The device is a user of the LUN until it is detached. Attaching again reports the same device,
 * unless the options contradict it. It is refused while the pool is locked, or another host writes
 * to a volume that is not shared. */
int WAITS attach_lun(struct attach_table *table, struct lun *lun,
                     const struct attach_options *options, enum attach_persistence persistence,
                     struct attach_report *report, struct error *error);

/* Follows a lun_change that may have made the volume larger. On 0 its device has the new size, or
 * there is none, or the device is among the LUN's users that have to reconnect. */
int WAITS attach_grow(struct attach_table *table, struct lun *lun, struct error *error);

/* On 0 everything written through the device is durable.
 *   -ENOENT  not attached
 *   -EBUSY   mounted or held open; the message names the user */
int WAITS attach_detach(struct attach_table *table, struct lun *lun, struct error *error);

/* Those below need no pool, and run on any loop. */

/* Every device that exists, served or paused, sorted by volume. Free the array. */
size_t WAITS attach_list(const char *run_directory, struct attach_report **reports);

/* Removes the paused device of `volume`, "tank/db", whose pool is not open or has no such volume
 * any more. Whatever waits for the device fails. Results are attach_detach's, but only a mount
 * counts as a user: a process that waits for the device could never let go of it. */
int WAITS attach_remove_paused(const char *run_directory, const char *volume, struct error *error);

/* The same for every device of a pool that is not open, whoever uses it. */
int WAITS attach_remove_all_paused(const char *run_directory, struct pool_id pool,
                                   struct error *error);

/* The volumes that are attached at every boot, without paths or numbers. Free the array. */
size_t WAITS attach_list_persistent(const char *state_directory, struct attach_report **reports);

/* Ends that for a volume, "tank/db", or for all of a pool, "tank". Returns for how many. */
int WAITS attach_end_persistence(const char *state_directory, const char *name,
                                 struct error *error);
