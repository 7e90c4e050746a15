/* What the tests of snapshots share. The pool is tank. */
#pragma once

#include <unistd.h>

#include "tests/system/upkeep.h"

/* With the thin volumes tank/db and tank/logs, in a running lund. */
static inline void create_tank(struct daemon *daemon)
{
    run_ok(daemon,
           "lunctl pool create tank --level 5 %s && lunctl volume create tank/db --size 16M && "
           "lunctl volume create tank/logs --size 16M",
           make_drives(daemon, "d", 3, DRIVE_BYTES));
}

/* What follows the "@" in the names of a volume's snapshots, in order, each with a space after. */
static inline const char *snapshot_names(struct daemon *daemon, const char *volume)
{
    json_t *snapshots = lunctl_json(daemon, "snapshot list %s", volume), *snapshot;
    const char *names = "";
    size_t i;
    json_array_foreach(snapshots, i, snapshot)
        names =
            format_text(daemon, "%s%s ", names, strchr(json_text_at(snapshot, "name"), '@') + 1);
    return names;
}

static inline void write_counter(struct nbd_handle *nbd, uint64_t count)
{
    assert_nbd_ok(nbd_pwrite(nbd, (uint64_t[SECTOR_BYTES / 8]){ count }, SECTOR_BYTES, 0, 0));
}

/* What that last wrote to an export. */
static inline uint64_t read_counter(struct daemon *daemon, const char *export)
{
    uint64_t sector[SECTOR_BYTES / 8];
    struct nbd_handle *nbd = daemon_connect(daemon, export);
    assert_nbd_ok(nbd_pread(nbd, sector, sizeof sector, 0, 0));
    daemon_disconnect(daemon, nbd);
    return sector[0];
}

static inline void set_counter(struct daemon *daemon, const char *volume, uint64_t count)
{
    struct nbd_handle *nbd = daemon_connect(daemon, volume);
    write_counter(nbd, count);
    daemon_disconnect(daemon, nbd);
}
