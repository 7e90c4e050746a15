/* A LUN's users: who may join, who may write, and who has to go. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/names.h"
#include "export/lun_internal.h"
#include "runtime/event.h"

enum { MAX_USERS_NAMED = 8 };

#define PROMISE_NS (5 * SECOND_NS)
/* A user leaves once its requests have ended, and a drive may be sitting on one. */
#define DEPARTURE_WAIT_NS (10 * SECOND_NS)

/* Stands for a device that has claimed its LUN, and is not a user yet. */
static const struct lun_user claimant = { "its attached device",
                                          .initiator.kind = INITIATOR_DEVICE };

static bool is_writing_host(const struct lun_user *user)
{
    return user->writes && user->initiator.kind != INITIATOR_SELF;
}

/* One that has been disconnected counts until it has left, since its writes may still land. */
static const struct lun_user *find_other_writer(const struct lun *lun,
                                                const struct initiator *initiator)
{
    list_for_each(user, &lun->users, struct lun_user, link)
        if (is_writing_host(user) && !initiator_equal(&user->initiator, initiator))
            return user;
    return NULL;
}

static int refuse_second_writer(const struct lun *lun, const char *first, struct error *error)
{
    return error_set(error, -EBUSY,
                     "%s takes one writing host at a time, and that is %s. End that first, or if "
                     "the two agree on who writes when, run: lunctl volume set %s --shared",
                     lun->name, first, lun->name);
}

int lun_check_writing(const struct lun *lun, const struct initiator *initiator, struct error *error)
{
    if (lun_record(lun)->settings.shared)
        return 0;
    const struct lun_user *other = find_other_writer(lun, initiator);
    if (other)
        return refuse_second_writer(lun, other->description, error);
    if (lun->device_claims && initiator->kind != INITIATOR_DEVICE)
        return refuse_second_writer(lun, claimant.description, error);
    return 0;
}

int lun_promise_writing(struct lun *lun, const struct initiator *initiator, struct error *error)
{
    int err = lun_check_writing(lun, initiator, error);
    if (err || lun_record(lun)->settings.shared)
        return err;
    if (loop_now_ns() < lun->promised_until_ns && !initiator_equal(&lun->promised, initiator))
        return refuse_second_writer(lun, "a client that is just connecting", error);
    lun->promised = *initiator;
    lun->promised_until_ns = loop_now_ns() + PROMISE_NS;
    return 0;
}

int lun_claim_for_device(struct lun *lun, struct error *error)
{
    if (lun_check_writing(lun, &claimant.initiator, error))
        return -EBUSY;
    lun_hold(lun)->device_claims++;
    return 0;
}

void lun_end_claim(struct lun *lun)
{
    lun->device_claims--;
    lun_release(&lun);
}

int lun_refuse_locked(const struct lun *lun, struct error *error)
{
    return error_set(error, -ENOKEY,
                     "%s is in an encrypted pool that is locked. On the array, first run: lunctl "
                     "pool unlock %s",
                     lun->name, lun->table->pool_name);
}

static bool is_granted(const struct lun *lun, const struct lun_user *user)
{
    struct host_match match = access_match(lun->table->pool, &user->initiator);
    return access_granted(&match, lun_record(lun)) >= (user->writes ? ACCESS_WRITE : ACCESS_READ);
}

int lun_join(struct lun *lun, struct lun_user *user)
{
    if (lun->state != LUN_OPEN || (lun->snapshot_of && lun->snapshot_of->state == LUN_RENAMING) ||
        lun->table->closing)
        return -EBUSY;
    if (is_writing_host(user) && initiator_equal(&lun->promised, &user->initiator))
        lun->promised_until_ns = 0;
    if (!is_granted(lun, user) ||
        (is_writing_host(user) && lun_check_writing(lun, &user->initiator, &(struct error){})))
        return -EACCES;

    if (!lun->meter)
        lun_open_meter(lun);
    user->disconnected = false;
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
    if (user->disconnected)
        latch_lower(&user->lun->table->leaving);
    latch_lower(&user->lun->table->holders);
}

const struct list *lun_users(const struct lun *lun)
{
    return &lun->users;
}

const struct lun *lun_find_used(const struct lun *lun)
{
    if (!list_is_empty(&lun->users))
        return lun;
    list_for_each(snapshot, &lun->table->snapshots, struct lun, link)
        if (snapshot->snapshot_of == lun && !list_is_empty(&snapshot->users))
            return snapshot;
    return NULL;
}

bool lun_is_in_use(const struct lun *lun)
{
    return lun_find_used(lun);
}

struct lun *lun_table_find_used(const struct lun_table *table)
{
    for (unsigned number = 0; number < RECORD_NUMBERS; number++)
        if (table->luns[number] && !list_is_empty(&table->luns[number]->users))
            return table->luns[number];
    return NULL;
}

const char *lun_user_host(const struct lun_user *user)
{
    if (user->initiator.kind == INITIATOR_LOCAL)
        return "local";
    if (user->initiator.kind == INITIATOR_DEVICE)
        return user->description;
    const struct pool *pool = user->lun->table->pool;
    struct host_match match = access_match(pool, &user->initiator);
    const struct host_record *host = access_grantee(pool, &match, lun_record(user->lun));
    return host ? host->name : NULL;
}

static void name_users(const struct lun *lun, struct error *error)
{
    unsigned count = 0;
    list_for_each(user, &lun->users, struct lun_user, link)
        if (++count <= MAX_USERS_NAMED)
            error_append(error, "%s%s", count > 1 ? ", " : "", user->description);
    if (count > MAX_USERS_NAMED)
        error_append(error, " and %u more", count - MAX_USERS_NAMED);
}

int lun_refuse_in_use(const struct lun *lun, const struct lun *used, const char *deed,
                      struct error *error)
{
    error_set(error, 0, "%s cannot be %s while %s is in use by ", lun->name, deed,
              used == lun ? "it" : used->name);
    name_users(used, error);
    error_append(error,
                 ". Nothing was changed. First disconnect its clients, or have `lunctl volume "
                 "disconnect %s` do that, and if it is attached, run: lunctl detach %s",
                 used->name, used->name);
    return -EBUSY;
}

/* The host that stays if there are too many: the device, which cannot be disconnected, or else the
 * one that came first. */
static const struct lun_user *find_first_writer(const struct lun *lun)
{
    const struct lun_user *first = lun->device_claims ? &claimant : NULL;
    list_for_each(user, &lun->users, struct lun_user, link)
        if (is_writing_host(user) && !user->disconnected &&
            (!first || user->initiator.kind == INITIATOR_DEVICE))
            first = user;
    return first;
}

int lun_check_one_writer(const struct lun *lun, struct error *error)
{
    const struct lun_user *first = find_first_writer(lun);
    const struct lun_user *second = first ? find_other_writer(lun, &first->initiator) : NULL;
    if (!second)
        return 0;
    return error_set(error, -EBUSY,
                     "%s has to stay shared while both %s and %s can write to it. Nothing was "
                     "changed. End one of them; `lunctl volume show %s` lists them for `lunctl "
                     "volume disconnect`.",
                     lun->name, first->description, second->description, lun->name);
}

void lun_expel(struct lun_user *user, const char *reason)
{
    if (user->disconnected || !user->disconnect)
        return;
    event_note(EVENT_USER_DISCONNECTED, user->lun->table->pool_name, user->lun->name,
               "Disconnected %s from %s: %s.", user->description, user->lun->name, reason);
    user->disconnected = true;
    latch_raise(&user->lun->table->leaving);
    user->disconnect(user);
}

static void WAITS await_departures(struct lun_table *table)
{
    uint64_t deadline_ns = loop_now_ns() + DEPARTURE_WAIT_NS;
    latch_raise(&table->holders);
    while (table->leaving.count && condition_wait_until(&table->leaving.lowered, deadline_ns))
        ;
    latch_lower(&table->holders);
}

static void disconnect_intruders(struct lun *lun)
{
    list_for_each(user, &lun->users, struct lun_user, link)
        if (!is_granted(lun, user))
            lun_expel(user, "its grant has ended or been lowered");

    /* A second one may have joined while `shared` was being ended. */
    const struct lun_user *first = find_first_writer(lun);
    if (!first || lun_record(lun)->settings.shared)
        return;
    list_for_each(user, &lun->users, struct lun_user, link)
        if (is_writing_host(user) && !initiator_equal(&user->initiator, &first->initiator))
            lun_expel(user, "the volume is no longer shared");
}

/* With NULL, of every volume. */
static void WAITS recheck(struct lun_table *table, const struct lun *volume)
{
    size_t were_leaving = table->leaving.count;
    list_for_each(lun, &table->volumes, struct lun, link)
        if (!volume || lun == volume)
            disconnect_intruders(lun);
    list_for_each(lun, &table->snapshots, struct lun, link)
        if (!volume || lun->snapshot_of == volume)
            disconnect_intruders(lun);
    if (table->leaving.count > were_leaving)
        await_departures(table);
}

void WAITS lun_recheck(struct lun *lun)
{
    recheck(lun->table, lun);
}

void WAITS lun_table_recheck(struct lun_table *table)
{
    recheck(table, NULL);
}

static bool is_named(const struct lun_user *user, const char *who)
{
    char id[24];
    snprintf(id, sizeof id, "%" PRIu64, user->id);
    if (!strcmp(who, id) || (user->initiator.kind == INITIATOR_LOCAL && !strcmp(who, "local")))
        return true;

    const struct pool *pool = user->lun->table->pool;
    struct host_match match = access_match(pool, &user->initiator);
    for (unsigned i = 0; i < match.count; i++)
        if (!strcmp(who, pool_host(pool, match.slots[i])->name))
            return true;
    struct address_range range;
    return match.needs_grant && !address_parse(who, &range, &(struct error){}) &&
           address_contains(&range, &user->initiator.address);
}

static int refuse_unknown_user(const struct lun *lun, const char *who, struct error *error)
{
    error_set(error, 0, "%s has no connection", lun->name);
    if (who)
        error_append(error, " that \"%s\" names", name_printable(who).text);
    error_append(error, ". Nothing was changed.");
    if (list_is_empty(&lun->users))
        return -ENOENT;
    error_append(error, " It is in use by ");
    name_users(lun, error);
    error_append(error,
                 ". `lunctl volume show %s` gives their ids and hosts, and `lunctl detach %s` "
                 "removes a device.",
                 lun->name, lun->name);
    return -ENOENT;
}

int WAITS lun_disconnect(struct lun *lun, const char *who, struct error *error)
{
    int count = 0;
    list_for_each(user, &lun->users, struct lun_user, link) {
        if (user->disconnect && (!who || is_named(user, who))) {
            lun_expel(user, "a command asked for it");
            count++;
        }
    }
    if (!count)
        return refuse_unknown_user(lun, who, error);
    await_departures(lun->table);
    return count;
}
