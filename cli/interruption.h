/* For commands that have to tidy up when they are told to stop. */
#pragma once

#include <signal.h>

extern volatile sig_atomic_t interrupted;

/* From now on SIGINT, SIGTERM or SIGHUP sets that, and a second one ends the program at once. One
 * that is ignored, as under nohup, stays so. */
void catch_interruptions(void);
