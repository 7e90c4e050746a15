#include "controller/upkeep/task_report.h"

#include "common/operations.h"

json_t *report_time(uint64_t seconds)
{
    return seconds ? json_integer((json_int_t)seconds) : json_null();
}

json_t *report_task(struct pool *pool, enum task_kind kind)
{
    static const char *const states[] = {
        [TASK_NONE] = "none",           [TASK_WAITING] = "waiting", [TASK_RUNNING] = "running",
        [TASK_PAUSED] = "paused",       [TASK_DONE] = "done",       [TASK_FAILED] = "failed",
        [TASK_CANCELLED] = "cancelled",
    };
    struct pool_report report;
    pool_describe(pool, &report);
    struct task_report task = pool_task(pool, kind);

    // clang-format off
    return json_pack("{ss ss ss sI sI sI so so so sI sI so}",
        "pool", report.name,
        "kind", task_name(kind),
        "state", states[task.state],
        "done_bytes", (json_int_t)task.done_bytes,
        "total_bytes", (json_int_t)task.total_bytes,
        "bytes_per_second", (json_int_t)task.bytes_per_second,
        "seconds_left", task.seconds_left == NEVER ? json_null() : json_integer(task.seconds_left),
        "started_at", report_time(task.started_at),
        "ended_at", report_time(task.ended_at),
        "repaired_blocks", (json_int_t)task.repaired_blocks,
        "lost_blocks", (json_int_t)task.lost_blocks,
        "note", *task.note ? text_to_json(task.note) : json_null());
    // clang-format on
}

json_t *report_tasks(struct pool *pool)
{
    json_t *tasks = json_array();
    for (enum task_kind kind = 0; kind < TASK_KINDS; kind++)
        if (pool_task(pool, kind).state != TASK_NONE)
            json_array_append_new(tasks, report_task(pool, kind));
    return tasks;
}
