#include "export/lun.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

enum { MAX_USERS_NAMED = 8 };

struct lun {
    struct lun_table *table;
    struct volume *volume;
    char name[NAME_MAX_BYTES + VOLUME_NAME_MAX_BYTES + 2];
    struct throttle throttle;
    struct share share;
    struct lun_account *account;
    struct meter *meter;
    struct list users;
    enum { LUN_OPEN, LUN_RESHAPING, LUN_DESTROYING } state;
};

struct lun_table {
    struct pool *pool;
    struct scheduler scheduler;
    struct probation probation;
    struct lun_accounts *accounts, *own_accounts;
    bool read_only, closing;
    struct condition hold_ended;
    struct latch holders;             /* Users, and changes under way. */
    struct lun *luns[VOLUME_NUMBERS]; /* Each is made when it is first looked for. */
};

static void start_executing(struct job *job);

struct lun_table *lun_table_create(struct pool *pool, const struct pool_budget *budget,
                                   struct lun_accounts *accounts, struct crash_evidence *evidence)
{
    unsigned data_drives = 0;
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++)
        data_drives += pool_drive(pool, id) && pool_drive(pool, id)->role == DRIVE_DATA;

    struct lun_table *table = NEW(struct lun_table);
    table->pool = pool;
    table->scheduler.start = start_executing;
    table->scheduler.window = window_make(pool_traffic(pool), data_drives);
    table->own_accounts = accounts ? NULL : NEW(struct lun_accounts);
    table->accounts = accounts ?: table->own_accounts;
    struct pool_report report;
    pool_describe(pool, &report);
    table->read_only = report.read_only;
    probation_start(&table->probation, evidence, report.name);
    return table;
}

unsigned lun_table_minimums_percent(const struct lun_table *table)
{
    return scheduler_minimums_percent(&table->scheduler);
}

static void close_lun(struct lun_table *table, unsigned number)
{
    share_retire(&table->luns[number]->share);
    volume_close(table->luns[number]->volume);
    pool_meter_volume(table->pool, number, NULL);
    free(table->luns[number]);
    table->luns[number] = NULL;
}

void WAITS lun_table_destroy(struct lun_table *table)
{
    table->closing = true;
    condition_broadcast(&table->hold_ended);
    pool_interrupt(table->pool);
    probation_interrupt(&table->probation);
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        struct lun *lun = table->luns[number];
        if (!lun)
            continue;
        list_for_each(user, &lun->users, struct lun_user, link)
            user->stop(user);
        /* What the users have not cancelled must not hold up the close. */
        throttle_set(&lun->throttle, &(struct qos_limits){ 0 });
    }

    latch_wait(&table->holders);
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++)
        if (table->luns[number])
            close_lun(table, number);
    free(table->own_accounts);
    free(table);
}

static void finish(struct lun_request *request, int result)
{
    enum request_operation operation = request->request.operation;
    struct metered_request metered = { IO_OTHER, request->ticket.bytes, request->ticket.operations,
                                       request->begun_ns };
    if (operation == REQUEST_READ || operation == REQUEST_WRITE)
        metered.kind = operation == REQUEST_READ ? IO_READ : IO_WRITE;
    meter_end(request->user->lun->meter, metered, result);
    share_finish(&request->user->lun->share, &request->job);
    list_remove(&request->user->started, &request->link);
    request->done(request, result);
}

static int WAITS carry_out(struct lun *lun, struct request *request)
{
    if (lun->table->read_only && request->operation == REQUEST_FLUSH)
        return 0;
    if (lun->table->read_only &&
        (request->operation == REQUEST_WRITE || request->operation == REQUEST_ZERO))
        return -EROFS;
    return volume_execute(lun->volume, request);
}

static int WAITS hold(struct lun_table *table, const struct request *request)
{
    while (!table->closing && !request->cancelled)
        condition_wait(&table->hold_ended);
    return table->closing ? -ESHUTDOWN : -ECANCELED;
}

static void WAITS execute(void *argument)
{
    struct lun_request *request = argument;
    struct lun *lun = request->user->lun;
    struct probation *probation = &lun->table->probation;
    int result = probation_enter(probation, lun->name, lun->account->tag, &request->request);
    if (!result) {
        result = carry_out(lun, &request->request);
        probation_leave(probation, &request->request);
        if (result && !request->user->impatient && pool_has_lost_its_drives(lun->table->pool))
            result = hold(lun->table, &request->request);
    }
    finish(request, result);
}

static void refuse(void *argument)
{
    finish(argument, -ECANCELED);
}

/* A table that closes lifts the limits, which the next owner must not take for fresh credit. */
static void save_credit(struct lun *lun)
{
    if (!lun->table->closing)
        lun_account_save(lun->account, &lun->throttle);
}

static void start_executing(struct job *job)
{
    fiber_spawn(execute, CONTAINER_OF(job, struct lun_request, job));
    struct lun *lun = CONTAINER_OF(job->share, struct lun, share);
    throttle_pay(&lun->throttle);
    if (lun->throttle.max.rate || lun->throttle.bandwidth.rate)
        save_credit(lun);
}

static void step_aside(const struct request *waiter)
{
    struct lun_request *request = CONTAINER_OF(waiter, struct lun_request, request);
    probation_end_turn(&request->user->lun->table->probation, waiter);
    share_finish(&request->user->lun->share, &request->job);
}

static struct lun_request *pass_limits(struct qos_ticket *ticket)
{
    struct lun_request *request = CONTAINER_OF(ticket, struct lun_request, ticket);
    list_append(&request->user->started, &request->link);
    return request;
}

static void schedule(struct qos_ticket *ticket)
{
    struct lun_request *request = pass_limits(ticket);
    share_submit(&request->user->lun->share, &request->job, &request->request);
}

void lun_submit(struct lun_user *user, struct lun_request *request)
{
    request->user = user;
    request->request.cancelled = false;
    request->request.steps_aside = step_aside;
    request->job = (struct job){ .state = JOB_OVER };
    request->begun_ns = meter_begin(user->lun->meter);
    throttle_submit(&user->lun->throttle, &user->flow, &request->ticket, &request->request);
}

void lun_cancel(struct lun_user *user)
{
    struct lun *lun = user->lun;
    struct list tickets = throttle_withdraw(&lun->throttle, &user->flow);
    for (struct qos_ticket *ticket; (ticket = list_pop(&tickets, struct qos_ticket, link));)
        fiber_spawn(refuse, pass_limits(ticket));

    list_for_each(request, &user->started, struct lun_request, link) {
        volume_cancel(lun->volume, &request->request);
        if (request->job.state == JOB_WAITING) {
            share_finish(&lun->share, &request->job);
            throttle_pay(&lun->throttle);
            fiber_spawn(refuse, request);
        }
    }
    condition_broadcast(&lun->table->hold_ended);
}

static void follow_record(struct lun *lun)
{
    const struct volume_settings *settings = &lun_record(lun)->settings;
    struct pool_report pool;
    pool_describe(lun->table->pool, &pool);
    snprintf(lun->name, sizeof lun->name, "%s/%s", pool.name, settings->name);
    share_set_minimum(&lun->share, settings->limits.min_iops);
    if (!lun->table->closing)
        throttle_set(&lun->throttle, &settings->limits);
    save_credit(lun);
}

static void open_meter(struct lun *lun)
{
    lun->throttle.meter = lun->meter = lun_account_open_meter(lun->table->accounts, lun->account);
    pool_meter_volume(lun->table->pool, lun_record(lun)->number, lun->meter);
}

struct lun *lun_find(struct lun_table *table, const char *volume_name)
{
    const struct volume_record *record = pool_find_volume(table->pool, volume_name);
    if (!record || table->closing)
        return NULL;

    struct lun *lun = table->luns[record->number];
    if (!lun) {
        lun = table->luns[record->number] = NEW(struct lun);
        lun->table = table;
        lun->volume = volume_open(table->pool, record->number);
        lun->throttle.release = schedule;
        lun->share.scheduler = &table->scheduler;
        lun->account = lun_account_open(table->accounts, record, &lun->throttle);
        if (lun->account->metered)
            open_meter(lun);
        follow_record(lun);
    }
    return lun->state == LUN_DESTROYING ? NULL : lun;
}

const struct volume_record *lun_record(const struct lun *lun)
{
    return volume_record(lun->volume);
}

const char *lun_name(const struct lun *lun)
{
    return lun->name;
}

const struct list *lun_users(const struct lun *lun)
{
    return &lun->users;
}

bool lun_is_read_only(const struct lun *lun)
{
    return lun->table->read_only;
}

struct meter *lun_meter(const struct lun *lun)
{
    return lun->meter;
}

uint64_t lun_burst_credit(const struct lun *lun)
{
    return bucket_credit(lun->throttle.max, loop_now_ns());
}

int lun_join(struct lun *lun, struct lun_user *user)
{
    if (lun->state != LUN_OPEN || lun->table->closing)
        return -EBUSY;
    if (!lun->meter)
        open_meter(lun);
    user->lun = lun;
    user->flow = (struct qos_flow){ 0 };
    user->started = (struct list){ 0 };
    list_append(&lun->users, &user->link);
    latch_raise(&lun->table->holders);
    return 0;
}

void lun_leave(struct lun_user *user)
{
    assert(list_is_empty(&user->flow.tickets) && list_is_empty(&user->started));
    list_remove(&user->lun->users, &user->link);
    latch_lower(&user->lun->table->holders);
}

static int refuse_in_use(const struct lun *lun, const char *deed, struct error *error)
{
    error_set(error, 0, "%s cannot be %s while it is in use by ", lun->name, deed);
    unsigned count = 0;
    list_for_each(user, &lun->users, struct lun_user, link)
        if (++count <= MAX_USERS_NAMED)
            error_append(error, "%s%s", count > 1 ? ", " : "", user->description);
    if (count > MAX_USERS_NAMED)
        error_append(error, " and %u more", count - MAX_USERS_NAMED);
    error_append(error,
                 ". Nothing was changed. First disconnect its clients, and if it is attached, "
                 "run: lunctl detach %s",
                 lun->name);
    return -EBUSY;
}

int WAITS lun_change(struct lun *lun, const struct volume_settings *settings, struct error *error)
{
    const struct volume_settings *current = &lun_record(lun)->settings;
    uint64_t old_bytes = current->size_bytes;
    bool shrinks = settings->size_bytes < old_bytes;
    if (shrinks || strcmp(settings->name, current->name) != 0) {
        if (!list_is_empty(&lun->users))
            return refuse_in_use(lun, shrinks ? "shrunk" : "renamed", error);
        lun->state = LUN_RESHAPING;
    }

    latch_raise(&lun->table->holders);
    int err = volume_change(lun->volume, settings, error);
    lun->state = LUN_OPEN;
    follow_record(lun);
    if (current->size_bytes > old_bytes)
        list_for_each(user, &lun->users, struct lun_user, link)
            if (user->resized)
                user->resized(user);
    latch_lower(&lun->table->holders);
    return err;
}

int WAITS lun_destroy(struct lun *lun, struct error *error)
{
    if (!list_is_empty(&lun->users))
        return refuse_in_use(lun, "destroyed", error);

    struct lun_table *table = lun->table;
    unsigned number = lun_record(lun)->number;
    lun->state = LUN_DESTROYING;
    share_retire(&lun->share);
    volume_close(lun->volume);
    pool_meter_volume(table->pool, number, NULL);
    latch_raise(&table->holders);
    int err = pool_destroy_volume(table->pool, number, error);
    /* If the volume is still there, the next lun_find opens it again. */
    table->luns[number] = NULL;
    free(lun);
    latch_lower(&table->holders);
    return err;
}
