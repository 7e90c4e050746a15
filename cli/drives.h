/* How drives, spares, and changes to a pool's drives and shape are shown. */
#pragma once

#include "cli/reports.h"

printer print_drives, print_spares, print_spares_added, print_spare_removed;
printer print_drives_set, print_drive_failed, print_drive_online, print_drive_replaced,
    print_drives_removed;
printer print_pool_grown, print_pool_migrated, print_pool_set;
