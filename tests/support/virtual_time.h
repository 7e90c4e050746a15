/* A platform with no I/O, whose clock jumps to the next timer and whose randomness is seeded. */
#pragma once

#include "runtime/loop.h"

/* Runs a loop to its end. Aborts if every fiber waits and no timer is set: that is a deadlock.
 * Log lines are dropped unless LUND_TEST_LOG is set. */
void virtual_time_run(uint64_t seed, void (*main)(void *), void *argument);
