#include "controller/watch/smart.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "common/alloc.h"
#include "controller/watch/internal.h"
#include "controller/watch/smartctl.h"
#include "drive/open.h"
#include "runtime/worker.h"

enum { PARALLEL_QUESTIONS = 8 };

#define ANSWER_WAIT_NS (30 * SECOND_NS)
#define NEWCOMER_WAIT_NS (5 * SECOND_NS)

struct patient {
    struct link link;
    struct smart *smart;
    uint64_t tag;
    char path[DRIVE_PATH_MAX_BYTES + 1];
    char serial[DRIVE_SERIAL_MAX_BYTES + 1];
    json_t *facts; /* The latest of each. */
    bool failing;

    bool listed;  /* A record or the shelf names it. */
    bool present; /* It is at its path, as far as lund knows. */
    bool is_file, being_asked, announced, complained;
    uint64_t asked_ns; /* 0 until its first answer, or the lack of one. */
    pid_t straggler;
};

struct smart {
    struct controller *controller;
    /* Only the main thread changes the list, and a patient's path, facts and `failing`. It does
     * that under this lock. */
    pthread_mutex_t lock;
    struct list patients;

    struct condition changed;
    struct latch running, questions;
    bool stopping, program_is_missed;
};

static struct patient *find(const struct smart *smart, uint64_t tag)
{
    list_for_each(patient, &smart->patients, struct patient, link)
        if (patient->tag == tag)
            return patient;
    return NULL;
}

static struct patient *admit(struct smart *smart, uint64_t tag, const char *path,
                             const char *serial, bool present)
{
    struct patient *patient = find(smart, tag);
    if (!patient && !present)
        return NULL;
    WITH_THREAD_LOCK(&smart->lock);
    if (!patient) {
        patient = NEW(struct patient);
        *patient = (struct patient){ .smart = smart, .tag = tag, .facts = json_object() };
        list_append(&smart->patients, &patient->link);
    }
    if (strcmp(patient->path, path) != 0) {
        snprintf(patient->path, sizeof patient->path, "%s", path);
        patient->is_file = false;
        patient->asked_ns = 0;
    }
    snprintf(patient->serial, sizeof patient->serial, "%s", serial);
    patient->listed = true;
    patient->present = present;
    return patient;
}

static void discharge(struct smart *smart, struct patient *patient)
{
    WITH_THREAD_LOCK(&smart->lock);
    list_remove(&smart->patients, &patient->link);
    json_decref(patient->facts);
    free(patient);
}

static bool has_news(struct patient *patient)
{
    bool news = patient && patient->failing && !patient->announced;
    if (news)
        patient->announced = true;
    return news;
}

static void list_members(struct smart *smart, const struct kept_pool *kept)
{
    static const char *const outlooks[] = {
        [DRIVE_DATA] = "It is copied to a spare as soon as there is one that will do.",
        [DRIVE_CACHE] = "Replace it with `lunctl cache replace`.",
        [DRIVE_SPARE] = "It is a spare, and will not be used.",
    };
    for (unsigned i = 0; i < kept->record.member_count; i++) {
        const struct member *member = &kept->record.members[i];
        struct patient *patient =
            admit(smart, member->tag, member->path, member->serial,
                  roster_is_open(kept) && member->online && member->is_block_device);
        if (kept->open && has_news(patient))
            event_note(EVENT_DRIVE_PREDICTS_FAILURE, kept->record.name, member->path,
                       "Drive %s of pool %s predicts its own failure. %s", member->path,
                       kept->record.name, outlooks[member->role]);
    }
}

static void list_global_spares(struct smart *smart)
{
    struct controller *controller = smart->controller;
    const struct shelf *shelf = &controller->watch->shelf;
    bool speaks_for_both = !pair_peer(controller->pair) || !pair_self(controller->pair)->number;
    for (const struct spare *spare = shelf->spares; spare < shelf->spares + shelf->count; spare++) {
        struct patient *patient =
            admit(smart, spare->tag, spare->path, spare->serial,
                  spare->state == SPARE_READY && !device_name_is_uri(spare->path));
        if (speaks_for_both && has_news(patient))
            event_note(EVENT_DRIVE_PREDICTS_FAILURE, NULL, spare->path,
                       "The global spare %s predicts its own failure, and will not be used.",
                       spare->path);
    }
}

static void update_patients(struct smart *smart)
{
    list_for_each(patient, &smart->patients, struct patient, link)
        patient->listed = false;
    list_for_each(kept, &smart->controller->roster.pools, struct kept_pool, link)
        list_members(smart, kept);
    list_global_spares(smart);

    list_for_each(patient, &smart->patients, struct patient, link) {
        if (patient->straggler && waitpid(patient->straggler, NULL, WNOHANG))
            patient->straggler = 0;
        if (!patient->listed && !patient->being_asked && !patient->straggler)
            discharge(smart, patient);
    }
}

static void complain(struct patient *patient, const char *program, int err, const char *cause)
{
    struct smart *smart = patient->smart;
    if (err == -ENOENT && !smart->program_is_missed)
        log_info("There is no %s, so the drives' health is not known. Install smartmontools, or "
                 "set smartctl in lund.conf.",
                 program);
    else if (err && err != -ENOENT && !patient->complained && !smart->stopping)
        log_warning("%s gave nothing for %s: %s.", program, patient->path, cause);
    smart->program_is_missed = err == -ENOENT;
    patient->complained = err;
}

/* A new object, or NULL. */
static json_t *WAITS ask_smartctl(struct patient *patient, const char *path)
{
    const struct config *config = &patient->smart->controller->config;
    if (!*config->smartctl || patient->straggler)
        return NULL;
    AUTO_FREE char *program = alloc_printf("%s", config->smartctl);
    uint64_t wait_ns = MIN(ANSWER_WAIT_NS, config->smart_interval_seconds * SECOND_NS);
    struct smartctl_call call = { program, path, loop_now_ns() + wait_ns,
                                  &patient->smart->stopping };
    json_t *facts = NULL;
    struct error error;
    complain(patient, program, smartctl_ask(&call, &facts, &error), error.text);
    patient->straggler = call.straggler;
    return facts;
}

static void learn(struct patient *patient, const struct sysfs_look *look, json_t *facts)
{
    WITH_THREAD_LOCK(&patient->smart->lock);
    if (*look->model && !json_object_get(patient->facts, "model"))
        json_object_set_new(patient->facts, "model", json_string(look->model));
    if (facts)
        json_object_update_new(patient->facts, facts);
    patient->failing = !strcmp(argument_text(patient->facts, "health") ?: "", "failing");
    patient->announced &= patient->failing;
}

static void WAITS question(void *argument)
{
    struct patient *patient = argument;
    struct sysfs_look look = {};
    memcpy(look.path, patient->path, sizeof look.path);
    bool was_failing = patient->failing;
    int err = sysfs_ask(&look);
    /* Nothing holds a global spare to its path, so another disk may be there by now. */
    if (!err && !strcmp(look.serial, patient->serial))
        learn(patient, &look, ask_smartctl(patient, look.path));

    patient->is_file = err == -ENOTBLK;
    patient->asked_ns = loop_now_ns();
    patient->being_asked = false;
    latch_lower(&patient->smart->questions);
    smart_notice(patient->smart);
    if (patient->failing != was_failing)
        watch_notice(patient->smart->controller);
}

static bool can_be_asked(const struct patient *patient)
{
    return patient->listed && patient->present && !patient->is_file;
}

/* Returns when the next is due. */
static uint64_t ask_those_due(struct smart *smart)
{
    uint64_t interval_ns = smart->controller->config.smart_interval_seconds * SECOND_NS;
    uint64_t next_ns = NEVER;
    list_for_each(patient, &smart->patients, struct patient, link) {
        if (!can_be_asked(patient) || patient->being_asked)
            continue;
        if (patient->asked_ns && loop_now_ns() < patient->asked_ns + interval_ns) {
            next_ns = MIN(next_ns, patient->asked_ns + interval_ns);
        } else if (smart->questions.count < PARALLEL_QUESTIONS) {
            patient->being_asked = true;
            latch_raise(&smart->questions);
            fiber_spawn(question, patient);
        }
    }
    return next_ns;
}

static void WAITS keep_asking(void *argument)
{
    struct smart *smart = argument;
    while (!smart->stopping) {
        update_patients(smart);
        condition_wait_until(&smart->changed, ask_those_due(smart));
    }
}

struct smart *smart_start(struct controller *controller)
{
    struct smart *smart = NEW(struct smart);
    *smart = (struct smart){ controller, PTHREAD_MUTEX_INITIALIZER };
    latch_spawn(&smart->running, keep_asking, smart);
    return smart;
}

void WAITS smart_stop(struct smart *smart)
{
    smart->stopping = true;
    smart_notice(smart);
    latch_wait(&smart->running);
    latch_wait(&smart->questions);
    list_for_each(patient, &smart->patients, struct patient, link)
        discharge(smart, patient);
    free(smart);
}

void smart_notice(struct smart *smart)
{
    condition_broadcast(&smart->changed);
}

static bool has_newcomers(const struct smart *smart)
{
    list_for_each(patient, &smart->patients, struct patient, link)
        if (can_be_asked(patient) && !patient->asked_ns)
            return true;
    return false;
}

void WAITS smart_await_newcomers(struct smart *smart)
{
    uint64_t deadline_ns = loop_now_ns() + NEWCOMER_WAIT_NS;
    update_patients(smart);
    smart_notice(smart);
    while (has_newcomers(smart) && condition_wait_until(&smart->changed, deadline_ns))
        ;
}

bool smart_predicts_failure(struct smart *smart, uint64_t tag)
{
    WITH_THREAD_LOCK(&smart->lock);
    const struct patient *patient = find(smart, tag);
    return patient && patient->failing;
}

bool smart_predicts_any_failure(struct smart *smart)
{
    WITH_THREAD_LOCK(&smart->lock);
    list_for_each(patient, &smart->patients, struct patient, link)
        if (patient->failing)
            return true;
    return false;
}

json_t *smart_describe(struct controller *controller, const char *path)
{
    if (!controller->watch)
        return NULL;
    struct smart *smart = controller->watch->smart;
    WITH_THREAD_LOCK(&smart->lock);
    /* A drive that is out keeps its last path, which a later one may have too. */
    const struct patient *chosen = NULL;
    list_for_each(patient, &smart->patients, struct patient, link)
        if (!strcmp(patient->path, path) && (!chosen || patient->present))
            chosen = patient;
    if (!chosen || !json_object_size(chosen->facts))
        return NULL;

    json_t *facts = json_pack("{sn sn sn sn sn sn}", "model", "serial", "health", "wear_percent",
                              "temperature_celsius", "power_on_hours");
    json_object_update_new(facts, json_deep_copy(chosen->facts));
    return facts;
}
