/* What the controller's tests share: a raw client of the control socket, and quick checks. */
#pragma once

#include "tests/support/exports.h"

/* A connection to a Unix socket in the test's folder. Close it. */
int socket_connect(const char *path);
/* Stops early, without failing, if lund hangs up. */
void socket_send(int fd, const char *text);
/* The next line, without its end. NULL once lund has hung up. */
const char *socket_receive_line(struct daemon *daemon, int fd);

/* Writes data that depends on `seed` to the start of a volume, or checks that it is there. */
void mark_volume(struct daemon *daemon, const char *volume, uint64_t seed);
void assert_marked(struct daemon *daemon, const char *volume, uint64_t seed);

/* A text field of `lunctl pool show`, such as "state" or "drives.1.path". */
const char *pool_text(struct daemon *daemon, const char *pool, const char *path);
bool pool_is(struct daemon *daemon, const char *pool, const char *state);
size_t count_pools(struct daemon *daemon);

/* Changes if any of the files, a list for sh, is written to. */
const char *fingerprint(struct daemon *daemon, const char *files);
/* The same, and it reads every byte. */
const char *checksum_files(struct daemon *daemon, const char *files);

/* How often a pool has had an event of a type such as "drive.failed". */
size_t count_events(struct daemon *daemon, const char *pool, const char *type);
