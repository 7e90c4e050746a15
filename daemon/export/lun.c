#include "export/lun.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

enum { MAX_USERS_NAMED = 8 };

struct lun {
    struct lun_table *table;
    struct volume *volume;
    char name[2 * NAME_MAX_BYTES + 2];
    struct throttle throttle;
    struct list users;
    enum { LUN_OPEN, LUN_RESHAPING, LUN_DESTROYING } state;
};

struct lun_table {
    struct pool *pool;
    bool closing;
    struct latch holders;             /* Users, and changes under way. */
    struct lun *luns[VOLUME_NUMBERS]; /* Each is made when it is first looked for. */
};

struct lun_table *lun_table_create(struct pool *pool, const struct pool_budget *budget)
{
    struct lun_table *table = NEW(struct lun_table);
    table->pool = pool;
    return table;
}

static void close_lun(struct lun_table *table, unsigned number)
{
    volume_close(table->luns[number]->volume);
    free(table->luns[number]);
    table->luns[number] = NULL;
}

void WAITS lun_table_destroy(struct lun_table *table)
{
    table->closing = true;
    pool_interrupt(table->pool);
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
    free(table);
}

static void WAITS execute(void *argument)
{
    struct lun_request *request = argument;
    struct lun_user *user = request->user;
    int result = volume_execute(user->lun->volume, &request->request);
    list_remove(&user->started, &request->link);
    request->done(request, result);
}

static void refuse(void *argument)
{
    struct lun_request *request = argument;
    list_remove(&request->user->started, &request->link);
    request->done(request, -ECANCELED);
}

static void start(struct qos_ticket *ticket, void (*function)(void *))
{
    struct lun_request *request = CONTAINER_OF(ticket, struct lun_request, ticket);
    list_append(&request->user->started, &request->link);
    fiber_spawn(function, request);
}

static void start_executing(struct qos_ticket *ticket)
{
    start(ticket, execute);
}

void lun_submit(struct lun_user *user, struct lun_request *request)
{
    request->user = user;
    request->request.cancelled = false;
    throttle_submit(&user->lun->throttle, &user->flow, &request->ticket, &request->request);
}

void lun_cancel(struct lun_user *user)
{
    list_for_each(request, &user->started, struct lun_request, link)
        volume_cancel(user->lun->volume, &request->request);

    struct list tickets = throttle_withdraw(&user->lun->throttle, &user->flow);
    for (struct qos_ticket *ticket; (ticket = list_pop(&tickets, struct qos_ticket, link));)
        start(ticket, refuse);
}

static void follow_record(struct lun *lun)
{
    const struct volume_settings *settings = &lun_record(lun)->settings;
    struct pool_report pool;
    pool_describe(lun->table->pool, &pool);
    snprintf(lun->name, sizeof lun->name, "%s/%s", pool.name, settings->name);
    if (!lun->table->closing)
        throttle_set(&lun->throttle, &settings->limits);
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
        lun->throttle.release = start_executing;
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

int lun_join(struct lun *lun, struct lun_user *user)
{
    if (lun->state != LUN_OPEN || lun->table->closing)
        return -EBUSY;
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
    volume_close(lun->volume);
    latch_raise(&table->holders);
    int err = pool_destroy_volume(table->pool, number, error);
    /* If the volume is still there, the next lun_find opens it again. */
    table->luns[number] = NULL;
    free(lun);
    latch_lower(&table->holders);
    return err;
}
