/* A pool's drives, as docs/control.md has them. Each function gives a new reference. */
#pragma once

#include "controller/report.h"

/* These two run on the pool's worker. */
json_t *report_drives(struct controller *controller, const struct pool *pool,
                      enum report_detail detail);
json_t *report_spare(const struct pool *pool, const struct drive *drive);

/* Those of a pool that is not open. */
json_t *report_recorded_drives(const struct pool_record *record);
