/* A thread that keeps many direct reads and writes of one file under way, and checks each. */
#pragma once

#include "tests/support/daemon.h"

enum { LOAD_DEPTH = 32 };

struct load;

/* Creates the file. */
struct load *load_start(const char *path);

/* Waits until the requests that are under way have been answered, and as many again. Returns the
 * longest time between two answers since the last call. */
uint64_t load_await_progress(struct load *load);

/* No request may have failed, or read anything but what was last written. */
void load_stop(struct load *load);

/* The file must hold what was last written. Frees the load. */
void load_verify(struct load *load, const char *path);
