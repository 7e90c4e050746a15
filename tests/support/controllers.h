/* Two controllers in one folder, on the fixture of tests/support/daemon.h.
 *
 *     controllers_start(daemon, NULL);
 *     run_ok(daemon, "lunctl pool create tank ...");
 *     controllers_fail_over(daemon, "tank", SIGKILL);
 *
 * daemon->pid is the older of the two and daemon->peer_pid the newer, so with one left, all of
 * daemon.h applies to it. They share the log. The fixture ends both. */
#pragma once

#include "tests/support/daemon.h"

/* Starts those of the two that are not running, one after the other, and waits until both are
 * ready. `config` is as for daemon_start. */
void controllers_start(struct daemon *daemon, const char *config);
/* Starts one more, and does not wait for it. */
pid_t controllers_launch(struct daemon *daemon);
/* Waits until `lunctl status` lists just those that run, as ready. A standby is ready only while it
 * could take over at once. Returns that status. */
json_t *controllers_await_ready(struct daemon *daemon);

/* Both wait until the controllers are ready. */
pid_t controllers_owner(struct daemon *daemon, const char *pool);
pid_t controllers_standby(struct daemon *daemon, const char *pool);

/* Ends one with SIGKILL or SIGTERM, or with SIGSTOP, after which its peer must kill it. Returns
 * when it is gone. With 0, something else must kill it. */
void controllers_end(struct daemon *daemon, pid_t pid, int signal);
/* Ends the pool's owner so, starts a controller in its place, and waits until both are ready. */
void controllers_fail_over(struct daemon *daemon, const char *pool, int signal);
/* SIGKILLs both, with no takeover in between. */
void controllers_kill_both(struct daemon *daemon);
