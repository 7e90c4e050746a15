#include "controller/probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "controller/controller.h"
#include "drive/label.h"
#include "drive/open.h"
#include "runtime/worker.h"

/* For a drive that has kept silent before. */
#define BRIEF_WAIT_NS (100 * MILLISECOND_NS)
#define MEMORY_NS (300 * SECOND_NS)

/* One path's, from probe to probe. */
struct probe {
    struct link link;
    char path[DRIVE_PATH_MAX_BYTES + 1];
    unsigned waiter_count;
    uint64_t begun_count, ended_count;
    struct condition ended;
    bool silent;

    uint64_t patience_ns;
    struct timer limit;
    struct device *device;
    bool aborted;

    /* Of the last that ended. */
    uint64_t stamp, ended_ns;
    int result;
    struct pool_identity identity;
    struct error error;
};

int WAITS scan_identify(struct device *device, struct pool_identity *identity, struct error *error)
{
    int err = pool_identify(device, identity, error);
    if (err || !label_start_is_overwritten(device))
        return err;
    struct error contents;
    if (device_check_blank(device, &contents) == -EEXIST)
        return error_set(error, -EEXIST,
                         "%s It was a member of a pool before that, and is no longer.",
                         contents.text);
    /* It holds nothing of the pool's, so there is no reason to take the change for damage. */
    if (identity->role == DRIVE_SPARE)
        return error_set(error, -EEXIST,
                         "%s was a spare, but another program has written to its start since.",
                         device->path);
    return 0;
}

static bool is_running(const struct probe *probe)
{
    return probe->begun_count != probe->ended_count;
}

static int explain_silence(const char *name, struct error *error)
{
    return error_set(error, -ETIMEDOUT, "%s does not answer.", name);
}

/* A connection may be dead while its server would take a new one. */
static void abort_probe(struct timer *limit)
{
    struct probe *probe = CONTAINER_OF(limit, struct probe, limit);
    if (!probe->device || !probe->device->abort)
        return;
    probe->aborted = true;
    probe->device->abort(probe->device);
}

static int WAITS read_identity(struct probe *probe, struct pool_identity *identity,
                               struct error *error)
{
    struct device *device;
    int err = device_open_within(probe->path, DEVICE_SCAN, probe->patience_ns, &device, error);
    if (err)
        return err;

    probe->device = device;
    probe->aborted = false;
    timer_start(&probe->limit, loop_now_ns() + probe->patience_ns, abort_probe);
    err = scan_identify(device, identity, error);
    timer_stop(&probe->limit);
    probe->device = NULL;
    device->close(device);

    if (probe->aborted)
        return explain_silence(probe->path, error);
    if (err == -ENOENT)
        error_set(error, err, "%s is not a member of any pool.", probe->path);
    return err;
}

static int take_stamp(void *argument)
{
    struct probe *probe = argument;
    probe->stamp = device_stamp(probe->path);
    return 0;
}

static void WAITS run_probe(void *argument)
{
    struct probe *probe = argument;
    struct pool_identity identity = {};
    struct error error = {};
    run_blocking(take_stamp, probe);
    probe->result = read_identity(probe, &identity, &error);
    probe->identity = probe->result ? (struct pool_identity){} : identity;
    probe->error = error;
    probe->silent = probe->result == -ETIMEDOUT;
    probe->ended_ns = loop_now_ns();
    probe->ended_count++;
    condition_broadcast(&probe->ended);
}

static struct probe *find_probe(const struct controller *controller, const char *name)
{
    list_for_each(probe, &controller->probes, struct probe, link)
        if (strcmp(probe->path, name) == 0)
            return probe;
    return NULL;
}

static void forget_ended_before(struct controller *controller, uint64_t time_ns)
{
    list_for_each(probe, &controller->probes, struct probe, link) {
        if (!is_running(probe) && !probe->waiter_count && probe->ended_ns < time_ns) {
            list_remove(&controller->probes, &probe->link);
            free(probe);
        }
    }
}

/* One that was begun before this call may have seen what is no longer there. */
static bool WAITS await_fresh_result(struct probe *probe, struct pool_timeouts timeouts)
{
    uint64_t began_ns = loop_now_ns();
    for (uint64_t stale_count = probe->begun_count; probe->ended_count <= stale_count;) {
        if (!is_running(probe)) {
            probe->begun_count++;
            probe->patience_ns = timeouts.fail_ns;
            fiber_spawn(run_probe, probe);
        }
        uint64_t wait_ns = MIN(timeouts.stall_ns, probe->silent ? BRIEF_WAIT_NS : NEVER);
        if (!condition_wait_until(&probe->ended, began_ns + wait_ns)) {
            probe->silent = true;
            return false;
        }
    }
    return true;
}

int WAITS probe_drive(struct controller *controller, const char *name,
                      struct pool_identity *identity, struct error *error)
{
    forget_ended_before(controller, loop_now_ns() - MIN(loop_now_ns(), MEMORY_NS));
    struct probe *probe = find_probe(controller, name);
    if (!probe) {
        probe = NEW(struct probe);
        snprintf(probe->path, sizeof probe->path, "%s", name);
        list_append(&controller->probes, &probe->link);
    }

    probe->waiter_count++;
    bool answered = await_fresh_result(probe, controller->config.timeouts);
    probe->waiter_count--;
    if (!answered)
        return explain_silence(name, error);
    *identity = probe->identity;
    if (probe->result)
        *error = probe->error;
    return probe->result;
}

bool probe_was_silent(const struct controller *controller, const char *name)
{
    const struct probe *probe = find_probe(controller, name);
    return probe && probe->silent;
}

bool probe_recall(const struct controller *controller, const char *name, uint64_t stamp,
                  struct pool_identity *identity)
{
    const struct probe *probe = find_probe(controller, name);
    if (!probe || is_running(probe) || !stamp || probe->stamp != stamp ||
        loop_now_ns() - probe->ended_ns >= MEMORY_NS)
        return false;
    *identity = probe->identity;
    return !probe->result || probe->result == -ENOENT || probe->result == -EEXIST;
}

bool WAITS probe_release_all(struct controller *controller)
{
    uint64_t deadline_ns = loop_now_ns() + BRIEF_WAIT_NS;
    list_for_each(probe, &controller->probes, struct probe, link) {
        abort_probe(&probe->limit);
        if (is_running(probe))
            condition_wait_until(&probe->ended, deadline_ns);
    }
    forget_ended_before(controller, NEVER);
    return list_is_empty(&controller->probes);
}
