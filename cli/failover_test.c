#include "cli/failover_test.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/interruption.h"
#include "cli/output.h"
#include "cli/probe.h"
#include "common/alloc.h"
#include "common/limits.h"

/* A scratch volume is known by its name and its odd size together. */
#define SCRATCH_PREFIX "failover-test-"
enum { SCRATCH_DIGITS = 16, SCRATCH_BYTES = PROBE_BYTES + 3 * SECTOR_BYTES };

enum { LOAD_STEPS = 50, LOAD_STEP_US = 10 * 1000 };

const struct operation failover_test_operation = {
    "failover-test",
    "Kill a pool's controller under load, and check that nothing is lost",
    { &(const struct parameter){ "pool", PARAMETER_POOL, "POOL", "The pool's name",
                                 .positional = true, .required = true } },
};

struct drill {
    const struct paths *paths;
    json_t *pool, *owner, *standby; /* As reported before the kill. */
    char *scratch;
};

static void drill_release(struct drill *drill)
{
    json_decref(drill->pool);
    json_decref(drill->owner);
    json_decref(drill->standby);
    free(drill->scratch);
}

/* Takes the arguments' reference, and drops the result. */
static int request(const struct drill *drill, enum operation_id id, json_t *arguments,
                   struct error *error)
{
    json_auto_t *result = NULL;
    int err = client_call(drill->paths, id, arguments, &result, error);
    json_decref(arguments);
    return err;
}

static char *start_command(const struct paths *paths, const char *name)
{
    return paths->is_system ? alloc_printf("systemctl start lund@%s", name)
                            : alloc_printf("lund --dir %s --name %s", paths->run_dir, name);
}

static int find_roles(struct drill *drill, json_t *arguments, struct error *error)
{
    json_auto_t *controllers = NULL;
    int err =
        client_call(drill->paths, OPERATION_POOL_SHOW, arguments, &drill->pool, error)
            ?: client_call(drill->paths, OPERATION_CONTROLLER_LIST, NULL, &controllers, error);
    if (err)
        return err;

    const char *pool = text_of(drill->pool, "name"), *owner = text_of(drill->pool, "controller");
    size_t i;
    json_t *controller;
    json_array_foreach(controllers, i, controller) {
        json_t **role =
            strcmp(text_of(controller, "name"), owner) ? &drill->standby : &drill->owner;
        json_decref(*role);
        *role = json_incref(controller);
    }

    if (!drill->owner || !pool_is_open(drill->pool) ||
        !strcmp(text_of(drill->pool, "state"), "suspended"))
        return error_set(error, -EIO,
                         "Pool %s is %s, and serves no I/O. Nothing was changed. See: lunctl pool "
                         "show %s",
                         pool, text_of(drill->pool, "state"), pool);
    if (!drill->standby) {
        AUTO_FREE char *command = start_command(drill->paths, strcmp(owner, "b") ? "b" : "a");
        return error_set(error, -ESRCH,
                         "No peer is ready to take over %s: controller %s is alone. Nothing was "
                         "changed. Start a second one with: %s",
                         pool, owner, command);
    }
    if (strcmp(text_of(drill->standby, "state"), "ready") != 0)
        return error_set(error, -EAGAIN,
                         "No peer is ready to take over %s: controller %s is %s. Nothing was "
                         "changed. Try again when `lunctl controller list` shows it as ready.",
                         pool, text_of(drill->standby, "name"), text_of(drill->standby, "state"));
    return 0;
}

static int confirm(const struct drill *drill, struct error *error)
{
    const char *pool = text_of(drill->pool, "name"), *owner = text_of(drill->owner, "name");
    if (!isatty(STDIN_FILENO))
        return error_set(error, -ECANCELED,
                         "This would kill controller %s, and there is no terminal to ask on. "
                         "Nothing was changed. To go ahead: lunctl failover-test %s --yes",
                         owner, pool);
    fprintf(stderr,
            "Kill controller %s (pid %" PRIu64
            ") with SIGKILL? All its pools pause, and move to %s.",
            owner, number_of(drill->owner, "pid"), text_of(drill->standby, "name"));
    return output_confirm(error);
}

static bool is_scratch(const json_t *volume)
{
    const char *name = strchrnul(text_of(volume, "name"), '/');
    size_t prefix = strlen("/" SCRATCH_PREFIX);
    return number_of(volume, "size_bytes") == SCRATCH_BYTES &&
           !strncmp(name, "/" SCRATCH_PREFIX, prefix) && strlen(name) == prefix + SCRATCH_DIGITS &&
           strspn(name + prefix, "0123456789abcdef") == SCRATCH_DIGITS;
}

static int destroy_volume(const struct drill *drill, const char *name, struct error *error)
{
    return request(drill, OPERATION_VOLUME_DESTROY, json_pack("{ss}", "volume", name), error);
}

static int make_scratch(struct drill *drill, struct error *error)
{
    size_t i;
    json_t *volume;
    json_array_foreach(json_object_get(drill->pool, "volumes"), i, volume) {
        int err = is_scratch(volume) ? destroy_volume(drill, text_of(volume, "name"), error) : 0;
        if (err)
            return error_set(error, err, "Another failover test may be running. %s", error->text);
    }

    drill->scratch = alloc_printf("%s/" SCRATCH_PREFIX "%08x%08x", text_of(drill->pool, "name"),
                                  arc4random(), arc4random());
    json_t *arguments =
        json_pack("{ss si sb}", "volume", drill->scratch, "size", SCRATCH_BYTES, "thick", true);
    int err = request(drill, OPERATION_VOLUME_CREATE, arguments, error);
    return err ? error_set(error, err, "Cannot make a scratch volume. %s", error->text) : 0;
}

/* The pid of the controller that has the owner's name now, or 0. */
static uint64_t pid_of_namesake(const struct drill *drill)
{
    json_auto_t *controllers = NULL;
    client_call(drill->paths, OPERATION_CONTROLLER_LIST, NULL, &controllers, &(struct error){});
    size_t i;
    json_t *controller;
    json_array_foreach(controllers, i, controller)
        if (!strcmp(text_of(controller, "name"), text_of(drill->owner, "name")))
            return number_of(controller, "pid");
    return 0;
}

/* The owner kills itself, so the request never succeeds: it is either refused or cut off. */
static int kill_owner(const struct drill *drill, struct error *error)
{
    uint64_t pid = number_of(drill->owner, "pid");
    if (pid_of_namesake(drill) != pid)
        return error_set(error, -EAGAIN,
                         "Controller %s has ended since the test began. No controller was killed. "
                         "Run the test again.",
                         text_of(drill->owner, "name"));

    json_t *arguments = json_pack("{ss sO}", "pool", text_of(drill->pool, "name"), "pid",
                                  json_object_get(drill->owner, "pid"));
    int err = request(drill, OPERATION_POOL_KILL_OWNER, arguments, error);
    return pid_of_namesake(drill) == pid ? err : 0;
}

/* Lets the load run for half a second. Returns its longest gap since the last call. */
static uint64_t watch_load(struct probe *probe)
{
    for (unsigned step = 0; step < LOAD_STEPS && !interrupted; step++)
        usleep(LOAD_STEP_US);
    return probe_lap(probe);
}

static json_t *milliseconds(uint64_t ns)
{
    return json_real((double)divide_up(ns, MILLISECOND_NS / 10) / 10);
}

static int kill_under_load(const struct drill *drill, json_t **result, struct error *error)
{
    struct probe *probe;
    int err = probe_start(drill->paths, drill->scratch, &probe, error);
    if (err)
        return err;

    uint64_t usual_gap_ns = watch_load(probe);
    struct probe_report report;
    if (probe_has_failed(probe)) {
        err = probe_finish(probe, &report, error);
        return error_set(error, err, "%s No controller was killed.", error->text);
    }
    err = interrupted ? error_set(error, -EINTR, "Interrupted. No controller was killed.")
                      : kill_owner(drill, error);
    if (err) {
        probe_finish(probe, &report, &(struct error){});
        return err;
    }

    uint64_t pause_ns = watch_load(probe);
    err = probe_finish(probe, &report, error);

    *result =
        json_pack("{ss sb ss sO ss sb so so sb sI sI}", "pool", text_of(drill->pool, "name"),
                  "passed", !err && !report.bad_blocks, "killed", text_of(drill->owner, "name"),
                  "killed_pid", json_object_get(drill->owner, "pid"), "survivor",
                  text_of(drill->standby, "name"), "restarted", pid_of_namesake(drill) != 0,
                  "pause_ms", err ? json_null() : milliseconds(pause_ns), "gap_before_ms",
                  milliseconds(usual_gap_ns), "all_answered", !err, "answered_writes",
                  (json_int_t)report.answered_writes, "lost_writes", (json_int_t)report.bad_blocks);
    if (err)
        return error_set(error, err, "The test failed. %s See lund's log.", error->text);
    if (report.bad_blocks)
        return error_set(error, -EIO,
                         "The test failed: %" PRIu64 " reads did not find the last answered write.",
                         report.bad_blocks);
    return 0;
}

int failover_test_run(const struct invocation *invocation, json_t **result, struct error *error)
{
    CLEANUP(drill_release) struct drill drill = { &invocation->paths };
    int err = find_roles(&drill, invocation->arguments, error);
    if (!err && !argument_flag(invocation->options, "yes"))
        err = confirm(&drill, error);
    if (err)
        return err;

    catch_interruptions();
    if ((err = make_scratch(&drill, error)))
        return err;
    err = kill_under_load(&drill, result, error);

    struct error removal;
    if (!destroy_volume(&drill, drill.scratch, &removal))
        return err;
    if (!err)
        error_set(error, 0, "%s", removal.text);
    error_append(error, "\nThe scratch volume %s is left. The next test removes it.",
                 drill.scratch);
    return err ?: -EIO;
}

void failover_test_print(const struct invocation *invocation, json_t *result)
{
    const char *killed = text_of(result, "killed");
    output_line(stdout, "Killed controller %s (pid %" PRIu64 ") under a load of depth %d.", killed,
                number_of(result, "killed_pid"), PROBE_DEPTH);
    if (argument_flag(result, "all_answered")) {
        output_line(stdout, "Controller %s took over %s, on the same connection and with no error.",
                    text_of(result, "survivor"), text_of(result, "pool"));
        output_line(stdout, "I/O paused for %.1f ms. Before the kill, its longest gap was %.1f ms.",
                    real_of(result, "pause_ms"), real_of(result, "gap_before_ms"));
    }
    if (argument_flag(result, "passed"))
        output_line(stdout, "All %" PRIu64 " answered writes were read back.",
                    number_of(result, "answered_writes"));

    AUTO_FREE char *command = start_command(&invocation->paths, killed);
    if (argument_flag(result, "restarted"))
        output_line(stdout, "Controller %s is running again.", killed);
    else
        output_line(stdout, "Controller %s is down. Unless something restarts it, run: %s", killed,
                    command);
}
