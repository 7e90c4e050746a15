/* Finds the drives that an open pool awaits, and gives them back to it. On the main thread. */
#pragma once

#include "controller/controller.h"

/* Does so whenever the pool is open here. Returns when it is gone, or lund is stopping. */
void WAITS returns_run(struct kept_pool *kept);
