/* What the kernel says of another process. */
#pragma once

#include <sys/types.h>

#include "common/base.h"

bool process_has_exited(int pidfd);

/* Whether each of its threads has ended or is in a sleep that no signal breaks. That is as far as a
 * killed process gets while a drive hangs, and none of those threads returns to the program. */
bool process_is_held_in_kernel(pid_t pid);
