/* Bad luck, up to the very edge of what the pool's level tolerates. */
#pragma once

#include "tests/sim/rig.h"

/* From now on something goes wrong at one I/O in `rate`, also while the pool opens or closes.
 * Only with `deceit` do drives rot, or lose or misdirect writes. Until one has, there may be
 * outages, in which every drive vanishes until the next open. */
void faults_begin(struct rig *rig, unsigned rate, bool deceit);

/* Nothing more goes wrong, and the next open is offered every drive. */
void faults_end(struct rig *rig);

/* The drive vanishes, perhaps with what it had not flushed, and stays away. */
void faults_remove(struct member *member);

void faults_refuse_writes(struct member *member);
/* It rots, and may lose or misdirect writes, or fail reads. */
void faults_deceive(struct sim_drive *drive);

/* Removes as many drives as the level still tolerates. */
void faults_remove_most(struct rig *rig);

/* While the pool is closed: some drives that were away come back, and others go. */
void faults_shuffle_drives(struct rig *rig);

/* The file system under some of the drives is full for a while. */
void faults_fill_file_system(struct rig *rig, uint64_t duration_ns);
