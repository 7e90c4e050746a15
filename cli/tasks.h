/* How tasks are shown. The results are those of docs/control.md. */
#pragma once

#include "cli/reports.h"

printer print_tasks, print_tasks_steered;

bool task_is_unfinished(const json_t *task);
/* It has ended, and has failed or has found blocks beyond repair. */
bool task_went_wrong(const json_t *task);

/* A new array of a POOL's tasks that are unfinished. */
json_t *unfinished_tasks(const json_t *pool);

/* Appends: "The scrub of pool tank is done. Blocks repaired: 3; beyond repair: 0." */
void task_append_summary(const json_t *task, struct error *text);

/* Appends: "41% of 2 GiB, 95 MiB/s, 12s left" */
void task_append_progress(const json_t *task, struct error *text);
