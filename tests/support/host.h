/* Loop devices, mounts and NBD servers for tests, on the fixture of tests/support/daemon.h.
 * Mounts are private to the test program and loop devices clear themselves, so that even a crash
 * leaves none behind. Both need root. List a test that uses them with host_test. */
#pragma once

#include "tests/support/daemon.h"

int host_teardown(void **state);
#define host_test(test) cmocka_unit_test_setup_teardown(test, daemon_setup, host_teardown)

/* Zero means the default. */
struct loop_options {
    unsigned sector_bytes;
    uint64_t offset, bytes;
    bool read_only;
};

/* Returns a path such as "/dev/loop3". */
const char *host_loop(struct daemon *daemon, const char *file, struct loop_options options);

/* Returns a path such as "/dev/loop3p1". */
const char *host_partition(struct daemon *daemon, const char *loop, unsigned number,
                           uint64_t offset, uint64_t bytes);

/* Makes the directory too. */
void host_mount(struct daemon *daemon, const char *source, const char *directory, const char *type,
                const char *options);

/* Shows an NBD export as the file `directory`/nbd, through nbdfuse. Returns that path. */
const char *host_nbd_file(struct daemon *daemon, const char *uri, const char *directory);

struct nbdkit {
    pid_t pid;
    const char *uri;
};

/* Starts nbdkit on the Unix socket `socket`, and waits until it listens. */
struct nbdkit host_nbdkit(struct daemon *daemon, const char *socket, const char *arguments);

/* The CPU time that a running process has used. */
uint64_t host_cpu_ns(pid_t pid);
