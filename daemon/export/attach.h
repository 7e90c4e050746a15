/* LUNs as block devices of this host, through ublk or the kernel's NBD driver.
 *
 * A device outlives the controller: when its pool closes, or lund is killed, it stays paused with
 * its mounts, and is picked up when the pool is next opened. A record of each device is kept for
 * that in `run_directory`, which must exist and need not survive a reboot.
 *
 * The caller makes one change to a table at a time, and none to its LUNs meanwhile.
 */
#pragma once

#include <sys/types.h>

#include "export/nbd.h"

enum attach_via { ATTACH_VIA_ANY, ATTACH_VIA_UBLK, ATTACH_VIA_NBD };

/* "ublk" or "nbd" */
const char *attach_via_name(enum attach_via via);

/* Zero means the default. */
struct attach_options {
    enum attach_via via;
    uint64_t queue_depth;
    bool raw; /* Keep the host from activating LVM or md volumes inside. */
};

struct attach_report {
    char volume[2 * NAME_MAX_BYTES + 2]; /* "tank/db" */
    char path[32];                       /* "/dev/ublkb0" */
    dev_t device;
    struct pool_id pool;
    struct attach_options options; /* With the defaults filled in. */
};

/* Call once, before any thread starts. Where allowed, it keeps lund's own allocations from waiting
 * for writeback to a device that only lund can serve, and the OOM killer from choosing lund. */
void attach_prepare_process(void);

/* The devices of one pool. Everything that takes a table runs on the pool's loop. */
struct attach_table;

/* Picks up the pool's paused devices. One that cannot be is logged, and stays paused. */
struct attach_table *WAITS attach_table_create(struct pool *pool, struct lun_table *luns,
                                               struct nbd_server *server,
                                               const struct pool_budget *budget,
                                               const char *run_directory);

/* Follows lun_table_destroy, which has paused the devices. They can be picked up once this thread
 * has ended: until then the kernel takes it for their server. */
void WAITS attach_table_destroy(struct attach_table *table);

/* The device is a user of the LUN until it is detached. Attaching again reports the same device,
 * unless the options contradict it. */
int WAITS attach_lun(struct attach_table *table, struct lun *lun,
                     const struct attach_options *options, struct attach_report *report,
                     struct error *error);

/* Follows a lun_change that may have made the volume larger. On 0 its device has the new size, or
 * there is none, or the device is among the LUN's users that have to reconnect. */
int WAITS attach_grow(struct attach_table *table, struct lun *lun, struct error *error);

/* On 0 everything written through the device is durable.
 *   -ENOENT  not attached
 *   -EBUSY   mounted or held open; the message names the user */
int WAITS attach_detach(struct attach_table *table, struct lun *lun, struct error *error);

/* The two below need no pool, and run on any loop. */

/* Every device that exists, served or paused, sorted by volume. Free the array. */
size_t WAITS attach_list(const char *run_directory, struct attach_report **reports);

/* Removes the paused device of `volume`, "tank/db", whose pool is not open or has no such volume
 * any more. Whatever waits for the device fails. Results are attach_detach's, but only a mount
 * counts as a user: a process that waits for the device could never let go of it. */
int WAITS attach_remove_paused(const char *run_directory, const char *volume, struct error *error);
