/* What a pool's owner leaves to the next, besides its journal and its clients.
 *
 * Counters and the key are in the locker, and end with the last controller. Warnings must outlive
 * that too, so they are in a file in the run directory. They hold none of the hosts' data, and
 * after a reboot they can only make lund more careful. Everything here runs on the pool's worker.
 */
#pragma once

#include "export/lun_account.h"
#include "export/probation.h"
#include "peer/locker.h"
#include "pool/keys.h"

struct estate_counters {
    struct keyring keyring;
    struct pool_counters pool;
    struct drive_account drives[POOL_MAX_DRIVES];
    struct lun_accounts luns;
};

struct estate_warnings {
    uint64_t version; /* Of this layout. A file with another is emptied. */
    struct crash_evidence crash;
    struct late_writes late_writes;
};

struct estate {
    struct estate_counters *counters;
    struct estate_warnings *warnings;
    char *path;
};

/* Before the pool is created or opened: adds the engine's parts to `options`. */
void WAITS estate_open(struct estate *estate, struct locker *locker, const char *run_directory,
                       struct pool_id id, struct pool_options *options);

/* After the pool is closed. The file goes too, unless the next owner could learn from it. */
void WAITS estate_close(struct estate *estate);

/* For a pool that is exported or destroyed, on any thread: wipes its key. */
void WAITS estate_forget_key(struct locker *locker, struct pool_id id);
