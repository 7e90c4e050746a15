/* The fixture of the system tests: a temporary folder, and a real lund with that folder as --dir.
 *
 *     static void volume_is_listed(void **state)
 *     {
 *         struct daemon *daemon = *state;
 *         daemon_start(daemon, NULL);
 *         run_ok(daemon, "lunctl pool create tank --level 5 %s", make_drives(daemon, "d", 3, GIB));
 *         run_ok(daemon, "lunctl volume create tank/db --size 1G");
 *         json_t *volumes = lunctl_json(daemon, "volume list");
 *         assert_string_equal(json_text_at(volumes, "0.name"), "tank/db");
 *     }
 *     ... daemon_test(volume_is_listed) ...
 *
 * The folder is the working directory of the test and of all that it runs, so "d0" and "nbd.sock"
 * are good paths. Commands are lines for sh, with the built lund and lunctl on the PATH, LUND_DIR
 * set, and the nbdkit plugin's path in $LUND_PLUGIN. Drive scans stay in the folder.
 *
 * Whatever a function returns belongs to the fixture, and lasts until the test ends. Any of them
 * fails the test if it cannot do its job. So does a crash of lund, or a sanitizer's report.
 * Set LUND_TEST_LOG=1 to see lund's log after each test, and LUND_TEST_KEEP=1 to keep the folder.
 */
#pragma once

#include <jansson.h>
#include <libnbd.h>
#include <signal.h>
#include <sys/types.h>

#include "common/list.h"
#include "tests/support/check.h"

struct daemon {
    char *dir;
    pid_t pid;           /* Of lund; 0 while it is not running. */
    pid_t peer_pid;      /* Of a second one; see controllers.h. */
    const char *program; /* If set, runs in place of the built lund. */
    const char *wrapper; /* If set, goes before "lund" in its command. It must exec lund. */
    size_t log_start;    /* Where its lines begin. An earlier lund may have had the same pid. */
    struct list belongings;
};

int daemon_setup(void **state);
int daemon_teardown(void **state);
#define daemon_test(test) cmocka_unit_test_setup_teardown(test, daemon_setup, daemon_teardown)

/* Starts lund and waits until it is ready. `config` is the new text of its lund.conf; with NULL,
 * it gets the last one given, or none. */
void daemon_start(struct daemon *daemon, const char *config);
/* The two halves of that. */
void daemon_launch(struct daemon *daemon, const char *config);
void daemon_await_ready(struct daemon *daemon);

/* SIGTERM, after which lund must exit with 0. */
void daemon_stop(struct daemon *daemon);
/* SIGKILL. */
void daemon_kill(struct daemon *daemon);
/* Ends lund with SIGTERM or SIGKILL, and starts it again. */
void daemon_restart(struct daemon *daemon, int signal);

/* What controllers.h builds on. daemon_end is false if the controller had crashed, or did not end
 * as the signal should make it. */
pid_t daemon_spawn(struct daemon *daemon);
bool daemon_end(struct daemon *daemon, pid_t pid, int signal);
void daemon_assert_running(struct daemon *daemon);

/* All that lund has logged in this test. */
const char *daemon_log(struct daemon *daemon);
void daemon_await_log(struct daemon *daemon, const char *text);

/* A connection with libnbd's defaults, such as to "tank/db". Do not nbd_close it. */
struct nbd_handle *daemon_connect(struct daemon *daemon, const char *volume);
struct nbd_handle *daemon_connect_uri(struct daemon *daemon, const char *uri, bool structured);
/* Closes such a connection before the test ends. lund may notice a moment later. */
void daemon_disconnect(struct daemon *daemon, struct nbd_handle *nbd);
/* "nbd+unix:///tank/db?socket=...". Quote it in a command. */
const char *daemon_uri(struct daemon *daemon, const char *volume);

/* Makes sparse files PREFIX0, PREFIX1, ..., and returns their absolute paths, between spaces. */
const char *make_drives(struct daemon *daemon, const char *prefix, unsigned count, uint64_t bytes);
void write_file(const char *path, const char *text);
const char *read_file(struct daemon *daemon, const char *path);
const char *format_text(struct daemon *daemon, const char *format, ...) PRINTF(2, 3);

struct outcome {
    int status; /* The exit status, or 128 plus the signal. */
    const char *out, *err;
};

struct outcome run(struct daemon *daemon, const char *format, ...) PRINTF(2, 3);
/* Runs "lunctl ARGUMENTS" with a terminal as its input, on which `typed` has been typed. */
struct outcome run_on_terminal(struct daemon *daemon, const char *arguments, const char *typed);
/* The command must exit with 0. Returns its standard output. */
const char *run_ok(struct daemon *daemon, const char *format, ...) PRINTF(2, 3);
/* The command must exit with 1, and have `message` in its standard error, which is returned. */
const char *run_refused(struct daemon *daemon, const char *message, const char *format, ...)
    PRINTF(3, 4);
/* Runs "lunctl --json ARGUMENTS", which must succeed. */
json_t *lunctl_json(struct daemon *daemon, const char *format, ...) PRINTF(2, 3);

/* Starts one program in the background. It is killed when the test ends. */
pid_t spawn(struct daemon *daemon, const char *format, ...) PRINTF(2, 3);
/* The same for a function, in a child process. If it fails a check, its status is not 0. */
pid_t spawn_function(struct daemon *daemon, void (*function)(void *), void *argument);
bool has_ended(pid_t pid);
/* Sends it `signal`, unless that is 0, and waits for its status. */
int reap(struct daemon *daemon, pid_t pid, int signal);

json_t *parse_json(struct daemon *daemon, const char *text);
/* The value at a path such as "pools.0.drives.2.state". It must be there, and of that type. */
json_t *json_at(json_t *root, const char *path);
const char *json_text_at(json_t *root, const char *path);
uint64_t json_number_at(json_t *root, const char *path);

#define assert_contains(text, part) assert_contains_at(text, part, __FILE__, __LINE__)
void assert_contains_at(const char *text, const char *part, const char *file, int line);

/* Polls until the condition holds, for a minute at most. */
#define await_true(condition)                                                                      \
    for (unsigned polls = 0; !(condition); polls++)                                                \
    await_again(polls, #condition, __FILE__, __LINE__)
void await_again(unsigned polls, const char *condition, const char *file, int line);
