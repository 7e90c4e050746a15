/* How hosts, grants and users are shown to people. */
#pragma once

#include "cli/reports.h"

printer print_hosts, print_host, print_granted, print_revoked, print_disconnected;

/* The grants and the users of a VOLUME or a SNAPSHOT, as tables after a blank line. */
printer print_access;
