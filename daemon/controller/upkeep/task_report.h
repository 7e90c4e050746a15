/* A pool's tasks, as docs/control.md has them. On its worker. Each gives a new reference. */
#pragma once

#include <jansson.h>

#include "pool/tasks.h"

json_t *report_task(struct pool *pool, enum task_kind kind);

/* Those under way, and the last of each other kind that there has been. */
json_t *report_tasks(struct pool *pool);

/* Unix seconds, or null for 0. */
json_t *report_time(uint64_t seconds);
