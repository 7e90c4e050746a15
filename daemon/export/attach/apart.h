/* Calls into the kernel that wait, beyond the reach of SIGKILL, for I/O to one of lund's devices.
 *
 * A thread in such a call would keep a killed controller's descriptors open for ever, and with them
 * its locks on the drives, so that nobody could take over and finish that I/O. So each runs in a
 * process of its own, which holds nothing of the controller's and may outlive it. */
#pragma once

#include "common/base.h"

/* Where the function finds the first of its descriptors. The others follow. */
enum { APART_FD = 3 };

/* run_blocking, in a new process. The argument is plain data, of `bytes`, and is copied there and
 * back. The descriptors stay the caller's. -ECHILD if the process ended without a result. */
int WAITS run_apart(int (*function)(void *), void *argument, size_t bytes, const int *fds,
                    unsigned fd_count);

/* From now on, this loop waits only a second for each process. One that takes longer is left to
 * finish by itself, and its call gives -ESHUTDOWN. */
void apart_lose_patience(void);
