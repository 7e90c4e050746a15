/* The lives of a pool: each runs from an open to a kill, a power cut, a handover or a close. */
#pragma once

#include "tests/sim/host.h"

struct life {
    struct workload workload;
    uint64_t latest_cut;   /* In I/Os. */
    uint64_t volume_bytes; /* The most that the operator gives a volume, or 0 for no operator. */
    bool has_snapshots;    /* They are taken, cloned, rolled back to and destroyed meanwhile. */
};

/* Three seeds in a row have one, two and three SSDs, and 27 have each of those at each level. Every
 * fourth is encrypted. */
struct rig *WAITS life_start(const struct trial *trial, enum rig_size size, bool write_back);
void WAITS life_run(struct rig *rig, struct life life);
void WAITS life_recover(struct rig *rig);
/* Whatever it has been through, a pool that calls its drives whole can spare any of them. */
void WAITS life_finish(struct rig *rig);

/* Overwrites scattered enough that no segment empties by itself. */
struct workload life_churn(const struct rig *rig);
