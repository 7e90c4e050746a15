#include "tests/support/caches.h"

#include <string.h>

uint64_t cache_figure(struct daemon *daemon, const char *field)
{
    return json_number_at(lunctl_json(daemon, "cache show tank"), field);
}

bool cache_is(struct daemon *daemon, const char *state)
{
    return !strcmp(json_text_at(lunctl_json(daemon, "cache show tank"), "state"), state);
}

uint64_t drive_total(struct daemon *daemon, const char *role, const char *field)
{
    uint64_t total = 0;
    size_t i;
    json_t *drive, *drives = lunctl_json(daemon, "drive list tank");
    json_array_foreach(drives, i, drive)
        if (!strcmp(json_text_at(drive, "role"), role))
            total += json_number_at(drive, field);
    return total;
}

void add_write_back(struct daemon *daemon, unsigned count, uint64_t bytes)
{
    run_ok(daemon, "lunctl cache add tank --mode write-back %s",
           make_drives(daemon, "ssd", count, bytes));
}

pid_t keep_writing(struct daemon *daemon, unsigned iops)
{
    run(daemon, "lunctl volume create tank/busy --size 16M");
    pid_t pid = spawn(daemon,
                      "fio --thread --name=busy --ioengine=nbd --uri='%s' --rw=randwrite --bs=4k "
                      "--iodepth=%u --rate_iops=%u --time_based --runtime=1h >busy.log 2>&1",
                      daemon_uri(daemon, "tank/busy"), MIN(1 + iops / 100, 16), iops);
    await_true(count_users(daemon, "tank/busy"));
    return pid;
}
