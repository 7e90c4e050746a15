/* A second thread, for the arithmetic of a loop that cannot keep up. It lives while it has work. */
#pragma once

#include "common/base.h"

/* Returns when `work` has run, here or on another thread. It goes through `bytes`, and touches only
 * what no other fiber does meanwhile. `aside` tells it that it runs on the other thread. */
typedef void heavy_work(void *argument, bool aside);
typedef void heavy_runner(heavy_work *work, void *argument, size_t bytes);

/* The two runners. This one never waits. */
void run_unaided(heavy_work *work, void *argument, size_t bytes);
/* For a loop on a ring. */
void WAITS run_with_helper(heavy_work *work, void *argument, size_t bytes);

/* So that the loop can end without waiting for its helper to fall idle. */
void helper_dismiss(void);
