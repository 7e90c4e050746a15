#include "tests/support/daemon.h"

#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/alloc.h"

enum { COMMAND_TIMEOUT_MS = 300 * 1000, POLL_INTERVAL_US = 20 * 1000, MAX_POLLS = 3000 };

#define LOG_FILE "lund.log"
#define CONFIG_FILE "lund.conf"

/* Something to release when the test ends. */
struct belonging {
    struct link link;
    void *thing;
    void (*release)(void *thing);
};

static void *own(struct daemon *daemon, void *thing, void (*release)(void *))
{
    struct belonging *belonging = NEW(struct belonging);
    *belonging = (struct belonging){ .thing = thing, .release = release };
    list_prepend(&daemon->belongings, &belonging->link);
    return thing;
}

static void disown(struct daemon *daemon, void *thing)
{
    list_for_each(belonging, &daemon->belongings, struct belonging, link) {
        if (belonging->thing == thing) {
            list_remove(&daemon->belongings, &belonging->link);
            free(belonging);
            return;
        }
    }
}

#define FORMATTED(daemon, format)                                                                  \
    ({                                                                                             \
        char *formatted;                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        assert_true(vasprintf(&formatted, format, arguments) >= 0);                                \
        va_end(arguments);                                                                         \
        (const char *)own(daemon, formatted, free);                                                \
    })

const char *format_text(struct daemon *daemon, const char *format, ...)
{
    return FORMATTED(daemon, format);
}

void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

const char *read_file(struct daemon *daemon, const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        fail_msg("Cannot read %s: %m", path);
    char *text = NULL;
    bool empty = getdelim(&text, &(size_t){ 0 }, '\0', file) < 0;
    fclose(file);
    own(daemon, text, free);
    return empty ? "" : text;
}

const char *make_drives(struct daemon *daemon, const char *prefix, unsigned count, uint64_t bytes)
{
    const char *paths = "";
    for (unsigned i = 0; i < count; i++) {
        const char *path = format_text(daemon, "%s/%s%u", daemon->dir, prefix, i);
        write_file(path, "");
        assert_int_equal(truncate(path, bytes), 0);
        paths = format_text(daemon, "%s%s%s", paths, i ? " " : "", path);
    }
    return paths;
}

/* In a process group of its own, so that a whole pipeline can be ended. */
static pid_t start_child(void)
{
    fflush(NULL);
    pid_t pid = fork();
    assert_true(pid >= 0);
    setpgid(pid, pid);
    if (!pid)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

static pid_t start_shell(const char *command)
{
    pid_t pid = start_child();
    if (!pid) {
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(STDERR_FILENO, STDOUT_FILENO);
        execl("/bin/sh", "sh", "-c", command, NULL);
        _exit(127);
    }
    return pid;
}

/* For a command that is awaited at once. It does not die with the test, but under the sanitizers a
 * fork would cost more than most commands do. */
static pid_t start_brief_shell(const char *command, int out_fd, int err_fd)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, out_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, err_fd, STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

    pid_t pid;
    char *const words[] = { "sh", "-c", (char *)command, NULL };
    assert_int_equal(posix_spawn(&pid, "/bin/sh", &files, &attributes, words, environ), 0);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return pid;
}

static int await_exit(pid_t pid)
{
    struct pollfd ended = { .fd = pidfd_open(pid, 0), .events = POLLIN };
    if (!poll(&ended, 1, COMMAND_TIMEOUT_MS)) {
        print_error("Process %d did not end in time.\n", pid);
        kill(-pid, SIGKILL);
    }
    close(ended.fd);
    int status = 0;
    waitpid(pid, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static bool has_sanitizer_report(const char *text)
{
    return strstr(text, "Sanitizer:") || strstr(text, ": runtime error: ");
}

static const char *take_output(struct daemon *daemon, int fd)
{
    const char *text = read_file(daemon, format_text(daemon, "/proc/self/fd/%d", fd));
    close(fd);
    return text;
}

struct outcome run(struct daemon *daemon, const char *format, ...)
{
    const char *command = FORMATTED(daemon, format);
    int out_fd = memfd_create("out", MFD_CLOEXEC), err_fd = memfd_create("err", MFD_CLOEXEC);
    struct outcome outcome = { .status = await_exit(start_brief_shell(command, out_fd, err_fd)) };
    outcome.out = take_output(daemon, out_fd);
    outcome.err = take_output(daemon, err_fd);
    if (has_sanitizer_report(outcome.err)) {
        fputs(outcome.err, stderr);
        fail_msg("A sanitizer reported on `%s`.", command);
    }
    return outcome;
}

struct outcome run_on_terminal(struct daemon *daemon, const char *arguments, const char *typed)
{
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    assert_int_equal(unlockpt(terminal), 0);
    assert_int_equal(write(terminal, typed, strlen(typed)), strlen(typed));
    struct outcome outcome = run(daemon, "lunctl %s <%s", arguments, ptsname(terminal));
    close(terminal);
    return outcome;
}

static struct outcome run_expecting(struct daemon *daemon, int status, const char *command)
{
    struct outcome outcome = run(daemon, "%s", command);
    if (outcome.status != status) {
        fprintf(stderr, "%s%slund's log:\n%s", outcome.out, outcome.err, daemon_log(daemon));
        fail_msg("`%s` exited with %d, not %d.", command, outcome.status, status);
    }
    return outcome;
}

const char *run_ok(struct daemon *daemon, const char *format, ...)
{
    return run_expecting(daemon, 0, FORMATTED(daemon, format)).out;
}

const char *run_refused(struct daemon *daemon, const char *message, const char *format, ...)
{
    const char *err = run_expecting(daemon, 1, FORMATTED(daemon, format)).err;
    assert_contains(err, message);
    return err;
}

static void release_json(void *json)
{
    json_decref(json);
}

json_t *parse_json(struct daemon *daemon, const char *text)
{
    json_t *json = json_loads(text, JSON_DECODE_ANY, NULL);
    if (!json)
        fail_msg("This is not JSON: %s", text);
    return own(daemon, json, release_json);
}

json_t *lunctl_json(struct daemon *daemon, const char *format, ...)
{
    return parse_json(daemon, run_ok(daemon, "lunctl --json %s", FORMATTED(daemon, format)));
}

static void release_process(void *process)
{
    kill(-(pid_t)(intptr_t)process, SIGKILL);
    await_exit((pid_t)(intptr_t)process);
}

pid_t spawn(struct daemon *daemon, const char *format, ...)
{
    const char *command = format_text(daemon, "exec %s", FORMATTED(daemon, format));
    pid_t pid = start_shell(command);
    own(daemon, (void *)(intptr_t)pid, release_process);
    return pid;
}

pid_t spawn_function(struct daemon *daemon, void (*function)(void *), void *argument)
{
    pid_t pid = start_child();
    if (!pid) {
        /* Or else a failure would go on to the teardown and the next test. */
        setenv("CMOCKA_TEST_ABORT", "1", true);
        prctl(PR_SET_DUMPABLE, false);
        setbuf(stdout, NULL);
        function(argument);
        _exit(0);
    }
    own(daemon, (void *)(intptr_t)pid, release_process);
    return pid;
}

int reap(struct daemon *daemon, pid_t pid, int signal)
{
    assert_true(pid > 0);
    disown(daemon, (void *)(intptr_t)pid);
    kill(pid, signal);
    return await_exit(pid);
}

const char *daemon_log(struct daemon *daemon)
{
    return read_file(daemon, LOG_FILE);
}

bool has_ended(pid_t pid)
{
    siginfo_t info = {};
    waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT);
    return info.si_pid;
}

void daemon_assert_running(struct daemon *daemon)
{
    if (has_ended(daemon->pid) || (daemon->peer_pid && has_ended(daemon->peer_pid)))
        fail_msg("lund has ended.");
}

void daemon_await_log(struct daemon *daemon, const char *text)
{
    await_true(strstr(daemon_log(daemon), text));
}

pid_t daemon_spawn(struct daemon *daemon)
{
    return spawn(daemon, "%s %s --dir \"$LUND_DIR\" %s >>" LOG_FILE " 2>&1", daemon->wrapper ?: "",
                 daemon->program ?: "lund",
                 access(CONFIG_FILE, F_OK) ? "" : "--config " CONFIG_FILE);
}

void daemon_launch(struct daemon *daemon, const char *config)
{
    assert_int_equal(daemon->pid, 0);
    if (config)
        write_file(CONFIG_FILE, config);
    daemon->log_start = strlen(daemon_log(daemon));
    daemon->pid = daemon_spawn(daemon);
}

void daemon_await_ready(struct daemon *daemon)
{
    const char *line = format_text(daemon, "(pid %d) is ready", daemon->pid);
    await_true(
        (daemon_assert_running(daemon), strstr(daemon_log(daemon) + daemon->log_start, line)));
}

void daemon_start(struct daemon *daemon, const char *config)
{
    daemon_launch(daemon, config);
    daemon_await_ready(daemon);
}

bool daemon_end(struct daemon *daemon, pid_t pid, int signal)
{
    assert_true(pid == daemon->pid || pid == daemon->peer_pid);
    int status = reap(daemon, pid, signal);
    if (pid == daemon->pid)
        daemon->pid = daemon->peer_pid;
    daemon->peer_pid = 0;
    if (status == (signal == SIGTERM ? 0 : 128 + SIGKILL))
        return true;
    fprintf(stderr, "lund ended with status %d. Its log:\n%s", status, daemon_log(daemon));
    return false;
}

void daemon_stop(struct daemon *daemon)
{
    assert_true(daemon_end(daemon, daemon->pid, SIGTERM));
}

void daemon_kill(struct daemon *daemon)
{
    assert_true(daemon_end(daemon, daemon->pid, SIGKILL));
}

void daemon_restart(struct daemon *daemon, int signal)
{
    assert_true(daemon_end(daemon, daemon->pid, signal));
    daemon_start(daemon, NULL);
}

const char *daemon_uri(struct daemon *daemon, const char *volume)
{
    return format_text(daemon, "nbd+unix:///%s?socket=%s/nbd.sock", volume, daemon->dir);
}

static void release_nbd(void *nbd)
{
    nbd_close(nbd);
}

struct nbd_handle *daemon_connect_uri(struct daemon *daemon, const char *uri, bool structured)
{
    struct nbd_handle *nbd = own(daemon, nbd_create(), release_nbd);
    nbd_set_request_structured_replies(nbd, structured);
    if (nbd_connect_uri(nbd, uri))
        fail_msg("Cannot connect to %s: %s", uri, nbd_get_error());
    return nbd;
}

struct nbd_handle *daemon_connect(struct daemon *daemon, const char *volume)
{
    return daemon_connect_uri(daemon, daemon_uri(daemon, volume), true);
}

void daemon_disconnect(struct daemon *daemon, struct nbd_handle *nbd)
{
    disown(daemon, nbd);
    nbd_close(nbd);
}

int daemon_setup(void **state)
{
    /* Not /tmp, which is often a tmpfs, and so unlike a drive. */
    AUTO_FREE char *pattern = alloc_printf("%s/lund-XXXXXX", getenv("TMPDIR") ?: "/var/tmp");
    assert_non_null(mkdtemp(pattern));
    assert_int_equal(chdir(pattern), 0);

    struct daemon *daemon = *state = NEW(struct daemon);
    daemon->dir = get_current_dir_name();
    setenv("LUND_DIR", daemon->dir, true);
    unsetenv("JOURNAL_STREAM");
    unsetenv("NOTIFY_SOCKET");
    write_file(LOG_FILE, "");
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    remove(path);
    return 0;
}

int daemon_teardown(void **state)
{
    struct daemon *daemon = *state;
    bool sound = true;
    while (daemon->pid)
        sound &= daemon_end(daemon, daemon->peer_pid ?: daemon->pid, SIGTERM);
    bool reported = has_sanitizer_report(daemon_log(daemon));
    if (sound && (reported || getenv("LUND_TEST_LOG")))
        fputs(daemon_log(daemon), stderr);

    list_for_each(belonging, &daemon->belongings, struct belonging, link) {
        belonging->release(belonging->thing);
        free(belonging);
    }
    assert_int_equal(chdir("/"), 0);
    if (getenv("LUND_TEST_KEEP"))
        print_message("Kept %s\n", daemon->dir);
    else
        nftw(daemon->dir, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    free(daemon->dir);
    free(daemon);
    return sound && !reported ? 0 : -1;
}

json_t *json_at(json_t *root, const char *path)
{
    json_t *value = root;
    for (const char *step = path; value && *step;) {
        size_t length = strcspn(step, ".");
        value = json_is_array(value) ? json_array_get(value, strtoul(step, NULL, 10))
                                     : json_object_getn(value, step, length);
        step += length + (step[length] == '.');
    }
    if (!value) {
        json_dumpf(root, stderr, JSON_ENCODE_ANY);
        fail_msg("That JSON has no %s.", path);
    }
    return value;
}

const char *json_text_at(json_t *root, const char *path)
{
    if (!json_is_string(json_at(root, path)))
        fail_msg("%s is not a string.", path);
    return json_string_value(json_at(root, path));
}

uint64_t json_number_at(json_t *root, const char *path)
{
    if (!json_is_integer(json_at(root, path)))
        fail_msg("%s is not an integer.", path);
    return json_integer_value(json_at(root, path));
}

void assert_contains_at(const char *text, const char *part, const char *file, int line)
{
    if (strstr(text, part))
        return;
    fprintf(stderr, "Expected \"%s\" in:\n%s\n", part, text);
    _fail(file, line);
}

void await_again(unsigned polls, const char *condition, const char *file, int line)
{
    if (polls == MAX_POLLS) {
        print_error("This never came true: %s\n", condition);
        _fail(file, line);
    }
    usleep(POLL_INTERVAL_US);
}
