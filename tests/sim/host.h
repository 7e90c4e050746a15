/* The users of volumes. Every answer that they get is checked against the model, and every error
 * against what the rig excuses. */
#pragma once

#include "tests/sim/rig.h"

int WAITS host_execute(struct slot *slot, struct request *request);

/* The same, with buffers of its own. */
int WAITS host_request(struct slot *slot, enum request_operation operation, uint64_t offset,
                       uint64_t length, unsigned flags);

/* Writes a range from its start in large pieces, and returns how much of it went in. */
uint64_t WAITS host_fill(struct slot *slot, uint64_t offset, uint64_t length);

/* The bytes that the volume's extents do not call holes. */
uint64_t WAITS host_allocated_bytes(struct slot *slot);

/* Reads all of every volume. */
void WAITS hosts_verify(struct rig *rig);

/* Checks that the pool's figures of used space agree with the volumes' extents. No host runs. */
void WAITS hosts_audit_space(struct rig *rig);

/* Each weight is that operation's share of the requests. */
struct workload {
    unsigned hosts;
    uint64_t requests; /* Still to be sent, by all hosts together. */
    unsigned weights[REQUEST_EXTENTS + 1];
    uint64_t longest_bytes, longest_zeroing_bytes;
    unsigned unaligned_rate, fua_rate, pause_rate; /* One request in this many. */
    uint64_t hot_bytes; /* Half of the requests crowd into this much of each volume. */
    struct rig *rig;
};

struct workload workload_random(uint64_t requests);
/* Few I/Os, for scenarios that are run once for each. */
struct workload workload_small_writes(uint64_t requests);

/* The hosts hold rig->hosts. They stop when the requests are sent, or the pool dies or closes. */
void hosts_start(struct rig *rig, struct workload *workload);
void WAITS hosts_run(struct rig *rig, struct workload workload);
