#include "tests/support/controllers.h"

#include <string.h>

pid_t controllers_launch(struct daemon *daemon)
{
    assert_int_equal(daemon->peer_pid, 0);
    pid_t pid = daemon_spawn(daemon);
    *(daemon->pid ? &daemon->peer_pid : &daemon->pid) = pid;
    return pid;
}

/* NULL unless they are ready. */
static json_t *status_if_ready(struct daemon *daemon)
{
    daemon_assert_running(daemon);
    struct outcome outcome = run(daemon, "lunctl --json status");
    if (outcome.status)
        return NULL;

    json_t *status = parse_json(daemon, outcome.out), *controller;
    json_t *controllers = json_at(status, "controllers");
    size_t i;
    json_array_foreach(controllers, i, controller) {
        pid_t pid = json_number_at(controller, "pid");
        if ((pid != daemon->pid && pid != daemon->peer_pid) ||
            strcmp(json_text_at(controller, "state"), "ready") != 0)
            return NULL;
    }
    return json_array_size(controllers) == (daemon->peer_pid ? 2 : 1) ? status : NULL;
}

json_t *controllers_await_ready(struct daemon *daemon)
{
    json_t *status;
    await_true((status = status_if_ready(daemon)));
    return status;
}

void controllers_start(struct daemon *daemon, const char *config)
{
    if (!daemon->pid)
        daemon_start(daemon, config);
    else if (config)
        write_file("lund.conf", config);
    if (!daemon->peer_pid)
        controllers_launch(daemon);
    controllers_await_ready(daemon);
}

static json_t *find_named(json_t *array, const char *name)
{
    size_t i;
    json_t *item;
    json_array_foreach(array, i, item)
        if (!strcmp(json_text_at(item, "name"), name))
            return item;
    fail_msg("The status does not list %s.", name);
    return NULL;
}

pid_t controllers_owner(struct daemon *daemon, const char *pool)
{
    json_t *status = controllers_await_ready(daemon);
    const char *owner = json_text_at(find_named(json_at(status, "pools"), pool), "controller");
    return json_number_at(find_named(json_at(status, "controllers"), owner), "pid");
}

pid_t controllers_standby(struct daemon *daemon, const char *pool)
{
    assert_true(daemon->peer_pid);
    return controllers_owner(daemon, pool) == daemon->pid ? daemon->peer_pid : daemon->pid;
}

void controllers_end(struct daemon *daemon, pid_t pid, int signal)
{
    assert_true(daemon_end(daemon, pid, signal));
}

void controllers_fail_over(struct daemon *daemon, const char *pool, int signal)
{
    controllers_end(daemon, controllers_owner(daemon, pool), signal);
    controllers_start(daemon, NULL);
}

void controllers_kill_both(struct daemon *daemon)
{
    kill(daemon->peer_pid, SIGSTOP);
    controllers_end(daemon, daemon->pid, SIGKILL);
    controllers_end(daemon, daemon->pid, SIGKILL);
}
