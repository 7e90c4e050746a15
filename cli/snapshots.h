/* How snapshots and clones are shown to people. */
#pragma once

#include "cli/reports.h"

printer print_snapshots, print_snapshot, print_snapshots_created, print_rolled_back, print_cloned;
