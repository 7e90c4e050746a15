/* Who this host is, to the pools that it owns. */
#pragma once

#include "drive/lease.h"

/* With its name as it is now. The first call reads a file. */
struct host_id this_host(void);
