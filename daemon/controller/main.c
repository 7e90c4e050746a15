/* lund: from the command line to the exit. controller.h has the whole picture. */
#include <fcntl.h>
#include <getopt.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/names.h"
#include "controller/control.h"
#include "controller/crash.h"
#include "controller/custody.h"
#include "controller/forwarding.h"
#include "controller/gateway.h"
#include "controller/keeper.h"
#include "controller/probe.h"
#include "controller/report.h"
#include "controller/watch/watch.h"
#include "runtime/event.h"
#include "runtime/ring.h"
#include "runtime/worker.h"

enum { EXIT_USAGE = 2 };

static const char usage[] =
    "usage: lund [--dir DIR] [--config FILE] [--name NAME]\n"
    "\n"
    "Runs a storage controller in the foreground. Manage it with lunctl.\n"
    "A second one in the same directory is its peer: each takes over if the other dies.\n"
    "\n"
    "  --dir DIR      Keep all state and sockets in DIR; the default is $LUND_DIR,\n"
    "                 or else /var/lib/lund and /run/lund\n"
    "  --config FILE  Read this file, not lund.conf in DIR or in /etc/lund\n"
    "  --name NAME    The controller's name; the default is a, or b if the peer is a\n"
    "  --help         Show this text\n"
    "  --version      Show the version\n"
    "\n"
    "SIGHUP makes both controllers reload the file. SIGTERM hands the pools to the\n"
    "peer, or without one checkpoints them, and exits. See lund(8).\n";

struct process {
    struct controller controller;
    struct control *control;
    struct pair_watcher watcher;
    struct mutex reloading;
    const char *dir;
    const char *config_path;
    int signal_fd;
    struct config loaded; /* What the file says. It may not be in force. */
    struct error error;
    int result;
};

static int load_config(void *argument)
{
    struct process *process = argument;
    return config_load(process->config_path, &process->controller.paths, &process->loaded,
                       &process->error);
}

/* Puts all of the loaded settings in force, or none. */
static int WAITS apply_config(struct process *process)
{
    struct controller *controller = &process->controller;
    int err = control_set_group(process->control, process->loaded.control_group, &process->error);
    if (!err)
        err = gateway_configure(controller->gateway, &process->loaded, &process->error);
    if (err)
        control_set_group(process->control, controller->config.control_group, &(struct error){});
    else
        controller->config = process->loaded;
    pair_set_frozen_seconds(controller->pair, controller->config.frozen_timeout_seconds);
    return err;
}

static void WAITS pass_on_settings(struct controller *controller)
{
    CLEANUP(roster_drop_all) struct held_pools held = roster_hold_all(&controller->roster);
    for (unsigned i = 0; i < held.count; i++)
        service_reconfigure(&held.pools[i]->service, &controller->config);
    watch_notice(controller);
}

static void WAITS reload(struct process *process)
{
    WITH_MUTEX(&process->reloading);
    if (process->controller.stopping)
        return;
    if (process->controller.ready)
        sd_notify(false, "RELOADING=1");
    if (run_blocking(load_config, process) || apply_config(process)) {
        log_error("%s The settings stay as they were.", process->error.text);
    } else {
        pass_on_settings(&process->controller);
        log_info("Reloaded the settings.");
    }
    if (process->controller.ready)
        sd_notify(false, "READY=1");
}

static json_t *WAITS reload_for_peer(void *process, const json_t *request)
{
    reload(process);
    return NULL;
}

/* Always in the order of their seats, even if both got the signal: the first binds a new address,
 * and the second finds the socket in the locker. */
static void WAITS reload_both(struct process *process)
{
    struct pair *pair = process->controller.pair;
    bool is_first = pair_self(pair)->number == 0;
    if (is_first)
        reload(process);
    json_decref(pair_ask(pair, "reload", json_null()));
    if (!is_first)
        reload(process);
}

static void forget_listeners(struct pair_watcher *watcher)
{
    listener_forget_peer(CONTAINER_OF(watcher, struct process, watcher)->controller.pair);
}

static void WAITS announce_readiness(void *argument)
{
    struct controller *controller = argument;
    latch_wait(&controller->roster.starting);
    CLEANUP(roster_drop_all) struct held_pools held = roster_hold_all(&controller->roster);
    for (unsigned i = 0; i < held.count; i++)
        service_await_devices(&held.pools[i]->service);
    if (controller->stopping)
        return;
    controller->ready = true;
    sd_notify(false, "READY=1");
    event_note(EVENT_CONTROLLER_STARTED, NULL, controller->name,
               "Controller %s (pid %d) is ready, in %s.", controller->name, getpid(),
               controller->paths.run_dir);
}

static int WAITS await_signal(int fd)
{
    struct signalfd_siginfo info;
    while (read(fd, &info, sizeof info) != sizeof info)
        ring_poll(fd, POLLIN, NEVER);
    return info.ssi_signo;
}

/* Every answered write is in a log, so leaving now is no worse than being killed. */
static void give_up(struct timer *timer)
{
    log_error("A pool did not close within stop_timeout_seconds; a drive may be stuck. Exiting "
              "anyway. It recovers from its log when it is next opened.");
    _exit(EXIT_FAILURE);
}

static void WAITS serve(struct process *process)
{
    struct controller *controller = &process->controller;
    process->watcher.left = forget_listeners;
    pair_watch(controller->pair, &process->watcher);
    pair_handle(controller->pair, "reload", reload_for_peer, process);
    custody_watch(controller);
    report_answer_peer(controller);
    forwarding_answer_peer(controller);
    watch_start(controller);
    pair_start(controller->pair);
    keeper_start_all(&controller->roster);
    control_start(process->control);
    gateway_start(controller->gateway);
    fiber_spawn(announce_readiness, controller);

    int signal;
    while ((signal = await_signal(process->signal_fd)) == SIGHUP)
        reload_both(process);
    log_info("Stopping on SIG%s.", sigabbrev_np(signal));
    sd_notify(false, "STOPPING=1");
}

static void WAITS run(void *argument)
{
    struct process *process = argument;
    struct controller *controller = &process->controller;
    process->result =
        pair_open(&controller->paths, controller->name, &controller->pair, &process->error);
    if (process->result)
        return;
    controller->name = pair_self(controller->pair)->name;
    controller->connections =
        nbd_registry_open(pair_locker(controller->pair), pair_self(controller->pair)->token);

    int err = roster_load(controller, &process->error);
    if (!err)
        err = control_open(controller, &process->control, &process->error);
    if (!err)
        err = gateway_open(controller, &controller->gateway, &process->error);
    if (!err)
        err = apply_config(process);
    if (!(process->result = err))
        serve(process);

    struct timer patience = {};
    timer_start(&patience, loop_now_ns() + controller->config.stop_timeout_seconds * SECOND_NS,
                give_up);
    controller->stopping = true;
    pair_stop_admitting(controller->pair);
    mutex_unlock(mutex_lock(&process->reloading)); /* The peer may have asked for one. */
    if (controller->gateway)
        gateway_stop(controller->gateway);
    control_leave_to_peer(process->control);
    keeper_stop_all(&controller->roster);
    control_close(process->control);
    if (!process->result)
        event_note(EVENT_CONTROLLER_STOPPED, NULL, controller->name,
                   "Controller %s (pid %d) has stopped.", controller->name, getpid());
    watch_stop(controller);
    pair_close(controller->pair);
    roster_release(&controller->roster);
    gateway_free(controller->gateway);
    nbd_registry_close(controller->connections);
    timer_stop(&patience);
    if (!probe_release_all(controller))
        _exit(EXIT_SUCCESS);
}

static int prepare_process(struct process *process)
{
    umask(0077);
    json_object_seed(0);
    crash_install_handlers();
    attach_prepare_process();

    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    /* A closed log or a file size limit is an error to report, not a reason to die. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    process->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (process->signal_fd < 0)
        return error_set(&process->error, -errno, "Cannot watch for signals: %m.");
    return 0;
}

/* Otherwise a drive could get descriptor 2, and the log would be written over its label. */
static void fill_standard_descriptors(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        ;
    close(fd);
}

static int start(struct process *process)
{
    struct controller *controller = &process->controller;
    struct error *error = &process->error;
    fill_standard_descriptors();
    int err = paths_resolve(process->dir, &controller->paths, error);
    if (!err)
        err = load_config(process);
    if (!err)
        err = prepare_process(process);
    if (err)
        return err;

    controller->config = process->loaded;
    return ring_run(run, process, error) ?: process->result;
}

static void __attribute__((noreturn)) exit_for_usage(const char *message)
{
    fprintf(stderr, "%s%s%sTry `lund --help`.\n", *message ? "lund: " : "", message,
            *message ? " " : "");
    exit(EXIT_USAGE);
}

static void parse_arguments(int count, char **arguments, struct process *process)
{
    static const struct option options[] = {
        { "config", required_argument, NULL, 'c' }, { "dir", required_argument, NULL, 'd' },
        { "help", no_argument, NULL, 'h' },         { "name", required_argument, NULL, 'n' },
        { "version", no_argument, NULL, 'V' },      {},
    };
    for (int option; (option = getopt_long(count, arguments, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'c':
            process->config_path = optarg;
            break;
        case 'd':
            process->dir = optarg;
            break;
        case 'n':
            process->controller.name = optarg;
            break;
        case 'h':
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        case 'V':
            puts("lund " LUND_VERSION);
            exit(EXIT_SUCCESS);
        default:
            exit_for_usage("");
        }
    }

    if (optind < count)
        exit_for_usage("It takes only options. Commands are for lunctl.");
    if (process->controller.name &&
        name_check("controller", process->controller.name, &process->error))
        exit_for_usage(process->error.text);
}

int main(int count, char **arguments)
{
    attach_divert_process(arguments[0]);
    struct process process = {};
    parse_arguments(count, arguments, &process);
    if (!start(&process))
        return EXIT_SUCCESS;
    fprintf(stderr, "lund: %s\n", process.error.text);
    return EXIT_FAILURE;
}
