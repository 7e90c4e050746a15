/* The operation `advise`: two reports some seconds apart, and what their difference shows. */
#include "controller/command.h"

#include "common/alloc.h"
#include "controller/advice/study.h"
#include "controller/watch/internal.h"

enum { USUAL_SECONDS = 3, MAX_SECONDS = 20 };
#define LOOK_NS (100 * MILLISECOND_NS)

static const json_t *find_pool(const json_t *pools, const json_t *wanted)
{
    size_t i;
    json_t *pool;
    json_array_foreach(pools, i, pool) {
        if (text_is(pool, "id", text_of(wanted, "id")))
            return pool;
    }
    return NULL;
}

static bool has_spare_for(const struct shelf *shelf, const struct study *study)
{
    uint64_t largest_bytes = 0;
    for (size_t i = 0; i < study->drive_count; i++)
        largest_bytes = MAX(largest_bytes, number_of(study->drives[i].item, "size_bytes"));
    for (unsigned i = 0; i < shelf->count; i++)
        if (shelf->spares[i].state == SPARE_READY && shelf->spares[i].size_bytes >= largest_bytes)
            return true;
    return false;
}

static void advise_on_standby(const struct controller *controller, json_t *findings)
{
    const struct paths *paths = &controller->paths;
    if (!pair_peer(controller->pair))
        advice_add(findings, "no_standby", NULL, controller->name,
                   alloc_printf("Controller %s has no standby. If it dies, attached devices pause "
                                "and NBD clients are cut off until it is started again.",
                                controller->name),
                   paths->is_system ? alloc_printf("systemctl start lund.target")
                                    : alloc_printf("lund --dir %s", paths->state_dir));
}

int WAITS command_advise(struct command *command)
{
    struct controller *controller = command->controller;
    uint64_t seconds = argument_number(command->arguments, "seconds", USUAL_SECONDS);
    if (!seconds || seconds > MAX_SECONDS)
        return error_set(&command->error, -EINVAL, "advise watches for 1 to %d seconds.",
                         MAX_SECONDS);

    json_auto_t *before = command_chosen_pools(command, REPORT_BRIEF);
    uint64_t began_ns = loop_now_ns();
    while (loop_now_ns() - began_ns < seconds * SECOND_NS && !controller->stopping)
        fiber_sleep(LOOK_NS);
    json_auto_t *after = command_chosen_pools(command, REPORT_BRIEF);
    double watched_seconds = (double)MAX(loop_now_ns() - began_ns, LOOK_NS) / SECOND_NS;
    int err = shelf_load(controller, &command->error);
    if (err)
        return err;

    command->result = json_array();
    size_t i;
    json_t *pool;
    json_array_foreach(after, i, pool) {
        const json_t *earlier = find_pool(before, pool);
        if (!pool_is_open(pool) || !pool_is_open(earlier))
            continue;
        CLEANUP(study_end)
        struct study study = study_begin(earlier, pool, watched_seconds, command->result);
        advise_on_drives(&study);
        advise_on_volumes(&study);
        advise_on_pool(&study, has_spare_for(&controller->watch->shelf, &study));
    }
    advise_on_standby(controller, command->result);
    return 0;
}
