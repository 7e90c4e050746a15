/* What the tests of healing and reshaping share. The pool is tank, and its volume tank/db. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "tests/support/control.h"
#include "tests/support/host.h"
#include "tests/support/workload.h"

#define DRIVE_BYTES (128 * MIB)
#define DATA_BYTES (16 * MIB)

#define NO_SMART "smartctl = \"\";\n"
/* Nothing is rebuilt into free space within a test, or it is at once. */
#define PATIENT NO_SMART "rebuild_delay_seconds = \"1h\";\n"
#define EAGER NO_SMART "rebuild_delay_seconds = \"10ms\";\n"

#define AUTO_WORKLOAD CLEANUP(workload_destroy)

static inline struct workload fill_new_volume(struct daemon *daemon, uint64_t bytes)
{
    run_ok(daemon, "lunctl volume create tank/db --size %ju", (uintmax_t)bytes);
    struct workload workload = workload_create(daemon, "tank/db", bytes);
    workload_fill(&workload);
    workload_flush(&workload);
    return workload;
}

/* On the files d0, d1, ..., in a running lund. */
static inline struct workload create_filled(struct daemon *daemon, const char *layout,
                                            unsigned count)
{
    run_ok(daemon, "lunctl pool create tank %s %s", layout,
           make_drives(daemon, "d", count, DRIVE_BYTES));
    return fill_new_volume(daemon, DATA_BYTES);
}

#define FAR(name) "'nbd+unix:///" name "?socket=far.sock'"

/* Makes a task on those drives take many seconds, or ends that. */
static inline void slow_down(struct daemon *daemon, bool slow)
{
    run_ok(daemon, "echo %s >rate.new && mv rate.new rate", slow ? "24M" : "100G");
}

/* The same, on FAR("0"), FAR("1"), ..., and with FAR("new") beside them. */
static inline struct workload create_filled_far(struct daemon *daemon, const char *layout,
                                                unsigned count)
{
    run_ok(daemon, "mkdir far && cd far && truncate -s 128M new $(seq 0 %u)", count - 1);
    slow_down(daemon, false);
    /* With more threads, nbdkit 1.32 may abort when a client dies with requests under way. */
    host_nbdkit(daemon, "far.sock",
                "--threads 1 --filter=rate file dir=far rate=100G rate-file=$PWD/rate");
    run_ok(daemon, "lunctl pool create tank %s $(seq -f 'nbd+unix:///%%g?socket=far.sock' 0 %u)",
           layout, count - 1);
    return fill_new_volume(daemon, DATA_BYTES);
}

static inline uint64_t pool_figure(struct daemon *daemon, const char *path)
{
    return json_number_at(lunctl_json(daemon, "pool show tank"), path);
}

/* The DRIVE whose path ends so, or NULL. Of two, the one that stays. */
static inline json_t *drive_at(struct daemon *daemon, const char *ending)
{
    json_t *found = NULL, *drives = lunctl_json(daemon, "drive list tank"), *drive;
    size_t i;
    json_array_foreach(drives, i, drive) {
        const char *path = json_text_at(drive, "path");
        if (!strcmp(path + strlen(path) - MIN(strlen(ending), strlen(path)), ending) &&
            (!found || json_is_true(json_at(found, "leaving"))))
            found = drive;
    }
    return found;
}

static inline size_t count_drives(struct daemon *daemon)
{
    return json_array_size(lunctl_json(daemon, "drive list tank"));
}

/* NULL if there has been none of this kind. */
static inline json_t *task_of(struct daemon *daemon, const char *kind)
{
    json_t *tasks = lunctl_json(daemon, "task list tank"), *task;
    size_t i;
    json_array_foreach(tasks, i, task) {
        if (!strcmp(json_text_at(task, "kind"), kind))
            return task;
    }
    return NULL;
}

static inline bool task_is(struct daemon *daemon, const char *kind, const char *state)
{
    json_t *task = task_of(daemon, kind);
    return task && !strcmp(json_text_at(task, "state"), state);
}

static inline void await_healthy(struct daemon *daemon)
{
    run_ok(daemon, "timeout 60 lunctl task wait tank");
    json_t *pool = lunctl_json(daemon, "pool show tank");
    assert_string_equal(json_text_at(pool, "state"), "healthy");
    assert_int_equal(json_number_at(pool, "lost_blocks"), 0);
    assert_int_equal(json_number_at(pool, "survives_drives"),
                     json_number_at(pool, "level_survives_drives"));
}

/* The proof that redundancy is back: all data reads without these drives, a list for sh. */
static inline void assert_survives(struct workload *workload, const char *drives)
{
    run_ok(workload->daemon, "for drive in %s; do lunctl drive fail tank $drive || exit; done",
           drives);
    assert_int_equal(workload_verify(workload), 0);
}
