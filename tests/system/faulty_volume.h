/* lund-faulty is lund with a bug. A write whose data is FAULT_MAGIC and then "bad address", "stack
 * overflow", "loop" or "abort" does just that. First it puts its thread's id in one file of the
 * working directory, and waits until it can remove another. */
#pragma once

#define FAULT_MAGIC "fault: "
#define FAULT_REACHED_FILE "fault-reached"
#define FAULT_PERMIT_FILE "fault-permit"
