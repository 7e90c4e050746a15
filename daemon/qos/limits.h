/* Which QoS limits make sense together. */
#pragma once

#include "pool/volumes.h"

#define QOS_MAX_IOPS UINT64_C(100000000)
#define QOS_MAX_BURST_SECONDS UINT64_C(86400)
#define QOS_DEFAULT_BURST_SECONDS UINT64_C(60)
#define QOS_MIN_BYTES_PER_SECOND (4 * KIB)
#define QOS_MAX_BYTES_PER_SECOND TIB

/* Takes all the limits that a volume is to have, and fills in the defaults. Needs no loop.
 *   -EINVAL  the message names the values at fault, and `limits` is unchanged */
int qos_limits_check(struct qos_limits *limits, struct error *error);
