/* Tells a pool's next owner that this one died of a bug on the pool's thread. A signal from another
 * process does not count. The process then ends as it would have, with its core dump
 * unless it has held a key. */
#pragma once

#include "common/base.h"

/* Once, before any thread starts. */
void crash_install_handlers(void);

/* From now on, a fault or an abort on this thread sets `*flag`. */
void crash_watch_thread(uint32_t *flag);
/* Does nothing if the thread is not watched. */
void crash_unwatch_thread(void);
