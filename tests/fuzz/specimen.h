/* Small pools on simulated drives, and what any pool must put up with once it has opened.
 *
 * In this program all data has the same checksum, but for data that ends in SPOILED_BYTE. So a
 * stored structure can be changed at will, and it and all that refers to it stay valid. */
#pragma once

#include "tests/support/sim_drive.h"

enum { SPECIMEN_COUNT = 4, SPECIMEN_MAX_DRIVES = 4, SPOILED_BYTE = 0xbd };
#define SPECIMEN_CHECKSUM UINT64_C(0x5ca1ab1e0ddba115)

struct specimen {
    struct sim_drive *drives[SPECIMEN_MAX_DRIVES];
    unsigned drive_count;
    bool is_encrypted;
};

/* It has volumes, snapshots, a clone, a host, a map of two levels, and a log that was cut off. */
struct specimen WAITS specimen_make(unsigned number);

enum {
    TRIAL_READ_ONLY = 1,
    TRIAL_LACKS_A_DRIVE = 2,
    TRIAL_ACCEPTS_DAMAGE = 4,
    TRIAL_CHANGES = 8,
    TRIAL_LOCKED = 16,
};

/* Opens, reads and closes the pool. Any step may fail. False if the first did. */
bool WAITS specimen_try(const struct specimen *specimen, unsigned trial_flags);
