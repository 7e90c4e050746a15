/* The array's hosts: hosts.json in the state directory, which both controllers change.
 *
 * The file decides nothing by itself. A grant copies its host into the pool, and connections are
 * judged by that copy alone. A copy with the host's name and addresses is that host. One with other
 * addresses came with an imported pool, and is a namesake: perhaps another machine altogether.
 *
 * A change to a host is written here at once with a note for each pool, which stays until the
 * pool's owner has carried it out. So it survives a kill, and reaches a pool that opens later.
 * All on the main thread. */
#pragma once

#include "controller/controller.h"

/* Addresses are as PARAMETER_ADDRESSES gives them, so json_equal compares them. */
struct host_file {
    json_t *hosts;   /* An object: each host's addresses under its name. */
    json_t *changes; /* Oldest first: {pool: ID, host: NAME, from: ADDRESSES, to: ADDRESSES}.
                      * Without `to`, the host is destroyed. */
};

/* No file means no hosts. A pool's worker may call this too. */
int WAITS host_file_load(const struct paths *paths, struct host_file *file, struct error *error);
/* Durable on 0. The caller has held the board's lock since it loaded the file. */
int WAITS host_file_save(const struct paths *paths, const struct host_file *file,
                         struct error *error);

void host_file_release(struct host_file *file);
#define AUTO_HOST_FILE CLEANUP(host_file_release)
