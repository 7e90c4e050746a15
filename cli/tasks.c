#include "cli/tasks.h"

#include <inttypes.h>

#include "cli/output.h"
#include "common/alloc.h"
#include "common/units.h"

static const struct field task_columns[] = {
    { "POOL", "pool" },
    { "TASK", "kind" },
    { "STATE", "state" },
    { "DONE", "share", FIELD_PERCENT },
    { "OF", "total_bytes", FIELD_SIZE },
    { "RATE", "bytes_per_second", FIELD_BANDWIDTH },
    { "LEFT", "seconds_left", FIELD_SECONDS },
    { "REPAIRED", "repaired_blocks", FIELD_NUMBER },
    { "LOST", "lost_blocks", FIELD_NUMBER },
    { "SINCE", "since", FIELD_TIME },
    {},
};

bool task_is_unfinished(const json_t *task)
{
    return text_is(task, "state", "waiting") || text_is(task, "state", "running") ||
           text_is(task, "state", "paused");
}

bool task_went_wrong(const json_t *task)
{
    return text_is(task, "state", "failed") ||
           (text_is(task, "state", "done") && number_of(task, "lost_blocks"));
}

json_t *unfinished_tasks(const json_t *pool)
{
    json_t *tasks = json_array(), *task;
    size_t i;
    json_array_foreach(json_object_get(pool, "tasks"), i, task) {
        if (task_is_unfinished(task))
            json_array_append(tasks, task);
    }
    return tasks;
}

/* Only what is done has 100. */
static unsigned percent_done(const json_t *task)
{
    if (text_is(task, "state", "done"))
        return 100;
    uint64_t total = MAX(number_of(task, "total_bytes"), 1);
    return MIN((unsigned __int128)number_of(task, "done_bytes") * 100 / total, 99);
}

void task_append_progress(const json_t *task, struct error *text)
{
    error_append(text, "%u%% of %s", percent_done(task),
                 units_size(number_of(task, "total_bytes")).text);
    if (number_of(task, "bytes_per_second"))
        error_append(text, ", %s/s", units_size(number_of(task, "bytes_per_second")).text);
    if (json_is_integer(json_object_get(task, "seconds_left"))) {
        AUTO_FREE char *left =
            output_cell(task, &(struct field){ NULL, "seconds_left", FIELD_SECONDS });
        error_append(text, ", %s left", left);
    }
}

void task_append_summary(const json_t *task, struct error *text)
{
    const char *kind = text_of(task, "kind"), *pool = text_of(task, "pool");
    error_append(text, "The %s %s pool %s %s %s",
                 text_is(task, "kind", "replace") ? "replacement" : kind,
                 text_is(task, "kind", "replace") ? "in" : "of", pool,
                 text_is(task, "state", "failed") ? "has" : "is", text_of(task, "state"));
    if (number_of(task, "repaired_blocks") || number_of(task, "lost_blocks"))
        error_append(text, ". Blocks repaired: %" PRIu64 "; beyond repair: %" PRIu64,
                     number_of(task, "repaired_blocks"), number_of(task, "lost_blocks"));
    error_append(text, ".");
    if (text_is(task, "state", "paused"))
        error_append(text, " To go on: lunctl task resume %s %s", pool, kind);
    else if (*text_of(task, "note"))
        error_append(text, " %s", text_of(task, "note"));
}

void print_tasks(const struct invocation *invocation, json_t *tasks)
{
    size_t i;
    json_t *task;
    json_array_foreach(tasks, i, task) {
        json_object_set_new(task, "share", json_real(percent_done(task) / 100.0));
        json_object_set(
            task, "since",
            json_object_get(task, task_is_unfinished(task) ? "started_at" : "ended_at"));
    }
    output_list(tasks, task_columns, "There are no tasks.");

    json_array_foreach(tasks, i, task) {
        if (!text_is(task, "state", "paused") && !*text_of(task, "note"))
            continue;
        struct error summary = {};
        task_append_summary(task, &summary);
        output_line(stdout, "%s", summary.text);
    }
}

static void print_steered(const struct invocation *invocation, const json_t *task)
{
    const char *pool = text_of(task, "pool");
    bool cancels = invocation->command->operation == &operations[OPERATION_TASK_CANCEL];
    struct error text = {};
    if (cancels && !text_is(task, "kind", "scrub"))
        error_append(&text, "The change to pool %s is turned round, and what has moved goes back.",
                     pool);
    else
        task_append_summary(task, &text);
    if (text_is(task, "state", "running") || text_is(task, "state", "waiting"))
        error_append(&text, " To follow it: lunctl task wait %s", pool);
    output_line(stdout, "%s", text.text);
}

void print_tasks_steered(const struct invocation *invocation, json_t *result)
{
    if (json_is_object(result))
        print_steered(invocation, result);
    size_t i;
    json_t *task;
    json_array_foreach(result, i, task)
        print_steered(invocation, task);
}
