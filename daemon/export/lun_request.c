/* A request's way through a LUN: its limits, the scheduler, and the volume. */
#include "export/lun_internal.h"

static void finish(struct lun_request *request, int result)
{
    enum request_operation operation = request->request.operation;
    struct metered_request metered = { IO_OTHER, request->ticket.bytes, request->ticket.operations,
                                       request->begun_ns };
    if (operation == REQUEST_READ || operation == REQUEST_WRITE)
        metered.kind = operation == REQUEST_READ ? IO_READ : IO_WRITE;
    metered.is_partial_write = operation == REQUEST_WRITE &&
                               (request->request.offset | request->request.length) % BLOCK_BYTES;
    meter_end(request->user->lun->meter, metered, result);
    share_finish(&request->user->lun->share, &request->job);
    list_remove(&request->user->started, &request->link);
    request->done(request, result);
}

static int WAITS carry_out(struct lun *lun, struct request *request)
{
    if (lun_is_read_only(lun) && request->operation == REQUEST_FLUSH)
        return 0;
    if (lun_is_read_only(lun) &&
        (request->operation == REQUEST_WRITE || request->operation == REQUEST_ZERO))
        return -EROFS;
    return volume_execute(lun->volume, request);
}

/* While the pool is without its drives, a host gets no error: the next owner runs the request. */
static int WAITS hold(struct lun_table *table, const struct request *request)
{
    while (!table->closing && !request->cancelled)
        condition_wait(&table->hold_ended);
    return table->closing ? -ESHUTDOWN : -ECANCELED;
}

/* It leaves the scheduler's window meanwhile, so that a command's request can pass. */
static int WAITS await_unlock(struct lun_request *request)
{
    struct lun *lun = request->user->lun;
    while (pool_is_locked(lun->table->pool) && !request->user->impatient) {
        if (lun->table->closing || request->request.cancelled)
            return lun->table->closing ? -ESHUTDOWN : -ECANCELED;
        share_finish(&lun->share, &request->job);
        condition_wait(&lun->table->hold_ended);
    }
    return 0;
}

static void WAITS execute(void *argument)
{
    struct lun_request *request = argument;
    struct lun *lun = request->user->lun;
    struct probation *probation = &lun->table->probation;
    int result =
        await_unlock(request)
            ?: probation_enter(probation, lun->name, lun_record(lun)->tag, &request->request);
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

void lun_start_job(struct job *job)
{
    fiber_spawn(execute, CONTAINER_OF(job, struct lun_request, job));
    struct lun *lun = CONTAINER_OF(job->share, struct lun, share);
    throttle_pay(&lun->throttle);
    if (lun->throttle.max.rate || lun->throttle.bandwidth.rate)
        lun_save_credit(lun);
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

void lun_release_ticket(struct qos_ticket *ticket)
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
