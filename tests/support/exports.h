/* What the tests of the NBD server and of the nbdkit plugin share: an array to serve, and checks
 * that hold for any way of reaching a LUN. */
#pragma once

#include "tests/support/daemon.h"

#define EXPORT_BYTES (64 * MIB)
#define LEAST_MEMORY "memory = \"48M\";\n"

/* Starts lund with a RAID 5 pool on d0 to d2, and in it the thin volume tank/db of EXPORT_BYTES. */
void start_array(struct daemon *daemon, const char *config);

/* The command for an nbdkit that loads $LUND_PLUGIN. */
const char *nbdkit_command(struct daemon *daemon);

/* How many users `lunctl volume show` names. */
size_t count_users(struct daemon *daemon, const char *volume);

#define assert_nbd_ok(call) assert_nbd_result(call, 0, __FILE__, __LINE__)
#define assert_nbd_fails(call, err) assert_nbd_result(call, err, __FILE__, __LINE__)
void assert_nbd_result(int64_t result, int err, const char *file, int line);

/* Waits for a request that was sent with nbd_aio_*. 1 if it succeeded, and -1 if it failed. */
int await_outcome(struct nbd_handle *nbd, int64_t cookie);

/* Sends even invalid requests. With `structured` it has base:allocation too. Free it with
 * nbd_close. */
struct nbd_handle *export_connect(const char *uri, bool structured);

/* Whole words of it. */
void fill_random(void *data, size_t bytes, uint64_t seed);

/* Writes a range, and checks that it reads back. */
void check_round_trip(struct nbd_handle *nbd, uint64_t offset, size_t bytes);

/* These expect a thin export of EXPORT_BYTES that has never been written. */
void check_every_ability_is_advertised(const char *uri);
void check_allocation_follows_changes(const char *uri);
void check_queued_requests_match_a_model(const char *uri, bool structured, uint64_t seed);
void check_nbdcopy_round_trip(struct daemon *daemon, const char *uri);
void check_fio_verifies(struct daemon *daemon, const char *uri);
