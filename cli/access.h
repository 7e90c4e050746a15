/* How hosts, grants and users are shown to people. */
#pragma once

#include "cli/reports.h"

printer print_hosts, print_host, print_host_destroyed, print_granted, print_revoked,
    print_disconnected;

/* The grants and the users of a VOLUME or a SNAPSHOT, as tables after a blank line. */
printer print_access;

/* After an import: names on standard error the pool's hosts that are not the array's. */
void access_warn_of_own_hosts(const struct paths *paths, const json_t *pool);
