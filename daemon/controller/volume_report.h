/* The VOLUME and the SNAPSHOT of docs/control.md. These are for visitors, on a pool's worker, and
 * each gives a new reference. Names are without the pool's. */
#pragma once

#include "controller/report.h"

/* Takes a snapshot's name too. NULL if there is none. */
json_t *WAITS report_volume(struct service *service, const char *name);

/* By name. */
json_t *WAITS report_volumes(struct service *service, enum report_detail detail);

/* Those of one volume, or with NULL of all: by volume, and the oldest first. */
json_t *WAITS report_snapshots(struct service *service, const char *volume);
