#include "cli/task_wait.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/output.h"
#include "cli/tasks.h"
#include "common/alloc.h"

enum { FIRST_POLL_MS = 10, LONGEST_POLL_MS = 250, GRACE_POLLS = 60 * 1000 / LONGEST_POLL_MS };

const struct operation task_wait_operation = {
    "task.wait",
    "Wait until all long work is done",
    { &(const struct parameter){ "pool", PARAMETER_POOL, "POOL", "Only that of this pool",
                                 .positional = true } },
};

struct vigil {
    const struct invocation *invocation;
    struct patience patience;
    json_t *awaited; /* The set of tasks that it has seen unfinished, as "tank/scrub". */
    json_t *said;    /* The set of sentences that it has printed. */
    bool bar_is_drawn;
    unsigned grace_polls;
};

static void vigil_release(struct vigil *vigil)
{
    json_decref(vigil->awaited);
    json_decref(vigil->said);
}

static int ask(struct vigil *vigil, enum operation_id id, json_t *arguments, json_t **result,
               struct error *error)
{
    return client_call_patiently(&vigil->invocation->paths, id, arguments, &vigil->patience, result,
                                 error);
}

static void erase_bar(struct vigil *vigil)
{
    if (vigil->bar_is_drawn)
        fputs("\r\033[K", stderr);
    vigil->bar_is_drawn = false;
}

static void say_once(struct vigil *vigil, const char *sentence)
{
    if (json_object_get(vigil->said, sentence))
        return;
    json_object_set_new_nocheck(vigil->said, sentence, json_true());
    erase_bar(vigil);
    output_line(stderr, "%s", sentence);
}

static void draw_bar(struct vigil *vigil, const json_t *task, unsigned other_count)
{
    if (!isatty(STDERR_FILENO))
        return;
    struct error line = {};
    error_append(&line, "%s %s [%s] ", text_of(task, "pool"), text_of(task, "kind"),
                 output_bar(number_of(task, "done_bytes"), number_of(task, "total_bytes")).text);
    task_append_progress(task, &line);
    if (other_count)
        error_append(&line, ", and %u more", other_count);

    /* A line that wraps cannot be drawn over. */
    struct winsize window = {};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : -1, line.text);
    vigil->bar_is_drawn = true;
}

static char *key_of(const json_t *task)
{
    return alloc_printf("%s/%s", text_of(task, "pool"), text_of(task, "kind"));
}

/* Shows how things stand. True if any task runs or is due. */
static bool observe(struct vigil *vigil, const json_t *tasks)
{
    const json_t *shown = NULL;
    unsigned count = 0;
    size_t i;
    json_t *task;
    json_array_foreach(tasks, i, task) {
        if (!task_is_unfinished(task))
            continue;
        AUTO_FREE char *key = key_of(task);
        json_object_set_new(vigil->awaited, key, json_true());
        if (text_is(task, "state", "paused"))
            continue;
        count++;
        if (!text_is(shown, "state", "running"))
            shown = task;
    }
    if (!count)
        return false;

    json_array_foreach(tasks, i, task) {
        if (text_is(task, "state", "paused") ||
            (task_is_unfinished(task) && *text_of(task, "note"))) {
            struct error summary = {};
            task_append_summary(task, &summary);
            say_once(vigil, summary.text);
        }
    }
    draw_bar(vigil, shown, count - 1);
    return true;
}

/* The size of the smallest spare that would take over, now or once a drive that is out has had its
 * time to return. 0 if no drive needs one. */
static uint64_t needed_spare_bytes(const json_t *pool)
{
    uint64_t least = 0;
    size_t i;
    json_t *drive;
    json_array_foreach(json_object_get(pool, "drives"), i, drive) {
        uint64_t bytes = round_down(number_of(drive, "size_bytes"), MIB);
        if (text_is(drive, "role", "data") && !text_is(drive, "state", "online") &&
            !argument_flag(drive, "leaving") && (!least || bytes < least))
            least = bytes;
    }
    return number_of(pool, "wanted_spare_bytes") ?: least;
}

static bool has_own_spare(const json_t *pool, uint64_t bytes)
{
    size_t i;
    json_t *drive;
    json_array_foreach(json_object_get(pool, "drives"), i, drive) {
        if (text_is(drive, "role", "spare") && text_is(drive, "state", "online") &&
            number_of(drive, "size_bytes") >= bytes)
            return true;
    }
    return false;
}

static bool has_global_spare(struct vigil *vigil, uint64_t bytes)
{
    json_auto_t *spares = NULL;
    ask(vigil, OPERATION_SPARE_LIST, NULL, &spares, &(struct error){});
    size_t i;
    json_t *spare;
    json_array_foreach(spares, i, spare) {
        if (!*text_of(spare, "pool") && number_of(spare, "size_bytes") >= bytes &&
            (text_is(spare, "state", "online") || text_is(spare, "state", "taken")))
            return true;
    }
    return false;
}

/* The rebuild onto a spare is no task until the spare has taken the drive's place. */
static bool is_about_to_get_spare(struct vigil *vigil, const json_t *pool)
{
    uint64_t bytes = needed_spare_bytes(pool);
    if (!bytes || *text_of(pool, "reason") || argument_flag(pool, "read_only") ||
        vigil->grace_polls++ >= GRACE_POLLS)
        return false;
    if (has_own_spare(pool, bytes) || has_global_spare(vigil, bytes))
        return true;

    /* A global one may have been handed over since the pool's report. */
    json_auto_t *arguments = json_pack("{ss}", "pool", text_of(pool, "name")), *now = NULL;
    return !ask(vigil, OPERATION_POOL_SHOW, arguments, &now, &(struct error){}) &&
           (needed_spare_bytes(now) != bytes || has_own_spare(now, bytes));
}

static int fetch_pools(struct vigil *vigil, json_t **pools, struct error *error)
{
    json_t *arguments = vigil->invocation->arguments, *pool = NULL;
    if (!json_object_size(arguments))
        return ask(vigil, OPERATION_POOL_LIST, NULL, pools, error);
    int err = ask(vigil, OPERATION_POOL_SHOW, arguments, &pool, error);
    if (!err)
        *pools = json_pack("[o]", pool);
    return err;
}

/* A pool that is not open lists no tasks, whatever it has left to do. */
static bool observe_pools(struct vigil *vigil, const json_t *pools)
{
    bool busy = false;
    size_t i;
    json_t *pool;
    json_array_foreach(pools, i, pool) {
        if (text_is(pool, "state", "failed"))
            continue;
        busy |= observe(vigil, json_object_get(pool, "tasks"));
        if (!text_is(pool, "state", "suspended"))
            continue;
        AUTO_FREE char *sentence = alloc_printf("Waiting for pool %s, which is suspended. %s",
                                                text_of(pool, "name"), text_of(pool, "reason"));
        say_once(vigil, sentence);
        busy = true;
    }
    return busy;
}

static bool any_is_about_to_get_spare(struct vigil *vigil, const json_t *pools)
{
    for (size_t i = 0; i < json_array_size(pools); i++)
        if (is_about_to_get_spare(vigil, json_array_get(pools, i)))
            return true;
    return false;
}

/* Gives the pools as they are once nothing runs or is due. */
static int await_rest(struct vigil *vigil, json_t **result, struct error *error)
{
    for (int pause_ms = FIRST_POLL_MS;; pause_ms = MIN(2 * pause_ms, LONGEST_POLL_MS)) {
        /* This is the cheaper report. If it is refused, the other one tells why. */
        json_auto_t *tasks = NULL, *pools = NULL;
        int err = ask(vigil, OPERATION_TASK_LIST, vigil->invocation->arguments, &tasks, error);
        if (err && err != -EREMOTE)
            return err;
        if (!observe(vigil, tasks)) {
            if ((err = fetch_pools(vigil, &pools, error)))
                return err;
            if (!observe_pools(vigil, pools) && !any_is_about_to_get_spare(vigil, pools)) {
                *result = json_incref(pools);
                return 0;
            }
        }
        poll(NULL, 0, pause_ms);
    }
}

static bool is_last_outcome(const json_t *task, const json_t *tasks)
{
    for (size_t i = 0; i < json_array_size(tasks); i++)
        if (number_of(json_array_get(tasks, i), "started_at") > number_of(task, "ended_at"))
            return false;
    return true;
}

/* Adds the pool's part of the result, and appends to `error` what is wrong. */
static void conclude(struct vigil *vigil, const json_t *pool, json_t *result, struct error *error)
{
    const char *name = text_of(pool, "name");
    if (text_is(pool, "state", "failed"))
        error_append(error, "%sPool %s has failed. %s", *error->text ? "\n" : "", name,
                     text_of(pool, "reason"));

    json_t *tasks = json_object_get(pool, "tasks"), *task;
    bool went_wrong = false;
    size_t i;
    json_array_foreach(tasks, i, task) {
        AUTO_FREE char *key = key_of(task);
        if (!json_object_get(vigil->awaited, key) &&
            !(task_went_wrong(task) && is_last_outcome(task, tasks)))
            continue;
        json_array_append(json_object_get(result, "tasks"), task);
        went_wrong |= task_went_wrong(task);
        if (task_went_wrong(task) || task_is_unfinished(task)) {
            error_append(error, "%s", *error->text ? "\n" : "");
            task_append_summary(task, error);
        }
    }

    json_auto_t *arguments = json_pack("{ss}", "pool", name), *losses = NULL;
    struct error trouble;
    if (went_wrong && ask(vigil, OPERATION_POOL_LOST, arguments, &losses, &trouble))
        error_append(error, " What is lost could not be listed: %s", trouble.text);
    json_array_extend(json_object_get(result, "lost"), losses);
}

int task_wait_run(const struct invocation *invocation, json_t **result, struct error *error)
{
    CLEANUP(vigil_release)
    struct vigil vigil = { invocation, .awaited = json_object(), .said = json_object() };
    json_auto_t *pools = NULL;
    int err = await_rest(&vigil, &pools, error);
    erase_bar(&vigil);
    if (err)
        return err;

    *error = (struct error){};
    *result = json_pack("{s[] s[]}", "tasks", "lost");
    for (size_t i = 0; i < json_array_size(pools); i++)
        conclude(&vigil, json_array_get(pools, i), *result, error);
    return *error->text ? -EIO : 0;
}

void task_wait_print(const struct invocation *invocation, json_t *result)
{
    json_t *tasks = json_object_get(result, "tasks"), *lost = json_object_get(result, "lost"),
           *task;
    size_t i;
    json_array_foreach(tasks, i, task) {
        /* The error tells of the others. */
        if (task_went_wrong(task) || task_is_unfinished(task))
            continue;
        struct error summary = {};
        task_append_summary(task, &summary);
        output_line(stdout, "%s", summary.text);
    }
    if (!json_array_size(tasks))
        puts("No task is under way.");
    if (json_array_size(lost))
        print_losses(invocation, lost);
}
