/* What the system tests of the SSD cache share. The pool is always tank. */
#pragma once

#include "tests/support/exports.h"

/* A field of `lunctl cache show`. */
uint64_t cache_figure(struct daemon *daemon, const char *field);
bool cache_is(struct daemon *daemon, const char *state);

/* The sum of a counter over the drives of a role, "data" or "cache". */
uint64_t drive_total(struct daemon *daemon, const char *role, const char *field);

/* Makes the files ssd0, ssd1, ... a write-back cache. */
void add_write_back(struct daemon *daemon, unsigned count, uint64_t bytes);

/* Writes 4 KiB blocks to a volume tank/busy, until lund or the test ends. Returns once it has
 * begun. A pool that is kept from idling by a low rate leaves dirty blocks in its cache. */
pid_t keep_writing(struct daemon *daemon, unsigned iops);
