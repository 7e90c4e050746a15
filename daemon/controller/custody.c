#include "controller/custody.h"

#include <string.h>

#include "controller/opening.h"
#include "controller/standby.h"

#define COMPANY_WAIT_NS (200 * MILLISECOND_NS)
#define MOVES_WAIT_NS (5 * SECOND_NS)
#define STANDBY_WAIT_NS (5 * SECOND_NS)

static void move(struct kept_pool *kept, enum custody custody)
{
    kept->custody = custody;
    roster_wake(kept);
}

/* The roster is fresh. */
static void arrive(struct kept_pool *kept)
{
    kept->arrivals++;
    kept->listed = kept->recorded;
    kept->awaited &= !kept->opening; /* Its owner opened it, and had yet to settle it. */
    error_set(&kept->reason, 0, kept->awaited ? "It is being opened." : "It is being taken over.");
    move(kept, kept->awaited || kept->retired ? CUSTODY_HERE : CUSTODY_ARRIVING);
}

void custody_settle(struct kept_pool *kept)
{
    kept->custody = CUSTODY_HERE;
    kept->awaited = false;
    if (!kept->open)
        opening_note_closed(kept);
    roster_publish(kept);
    roster_end_starting(kept);
    condition_broadcast(&kept->controller->roster.changed);
}

void custody_retire(struct kept_pool *kept)
{
    kept->retired = true;
    move(kept, kept->custody == CUSTODY_ARRIVING ? CUSTODY_HERE : kept->custody);
}

static bool is_moving(const struct kept_pool *kept)
{
    return !kept->gone && (kept->custody == CUSTODY_ARRIVING || kept->custody == CUSTODY_LEAVING);
}

static bool is_any_moving(const struct roster *roster)
{
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        if (is_moving(kept))
            return true;
    return false;
}

void WAITS custody_await_all(struct roster *roster)
{
    uint64_t deadline_ns = loop_now_ns() + MOVES_WAIT_NS;
    while (is_any_moving(roster) && condition_wait_until(&roster->changed, deadline_ns))
        ;
}

bool WAITS custody_await_rest(struct kept_pool *kept, uint64_t deadline_ns)
{
    while (is_moving(kept))
        if (!condition_wait_until(&kept->controller->roster.changed, deadline_ns))
            return false;
    return true;
}

static void take_all(struct pair_watcher *watcher)
{
    struct roster *roster = CONTAINER_OF(watcher, struct roster, watcher);
    roster_refresh(roster);
    list_for_each(kept, &roster->pools, struct kept_pool, link) {
        kept->promised = false;
        if (kept->custody == CUSTODY_PEER)
            arrive(kept);
    }
    /* Also if the peer owned no pool: it may have left a command half done. */
    condition_broadcast(&roster->changed);
}

static json_t *answer_take(void *context, const json_t *request)
{
    struct controller *controller = context;
    HELD struct kept_pool *kept = roster_hold_mentioned(&controller->roster, request);
    if (!kept || kept->custody != CUSTODY_PEER || controller->stopping)
        return json_false();
    arrive(kept);
    return json_true();
}

int WAITS custody_hand_over(struct kept_pool *kept, struct error *error)
{
    struct controller *controller = kept->controller;
    if (!pair_peer(controller->pair))
        return error_set(error, -ENOTCONN, "The other controller has gone. Nothing was changed.");
    struct seat heir = *pair_peer(controller->pair);

    error_set(&kept->reason, 0, "It is being handed over.");
    move(kept, CUSTODY_LEAVING);
    if (kept->open)
        opening_close(kept, kept->failed ? SERVICE_STOP : SERVICE_LEAVE, NULL);
    roster_publish(kept);

    json_auto_t *answer = pair_ask(controller->pair, "take", roster_mention(kept));
    /* If the heir has died since it answered, take_all has passed this pool over. */
    const struct seat *peer = pair_peer(controller->pair);
    bool accepted = json_is_true(answer) && peer && peer->token == heir.token;
    move(kept, CUSTODY_PEER);
    roster_refresh(&controller->roster);
    if (accepted) {
        log_info("Handed pool %s over to controller %s.", kept->record.name, heir.name);
        return 0;
    }
    if (!kept->gone)
        arrive(kept);
    return error_set(error, -ECONNRESET,
                     "Controller %s ended during the handover. Pool %s stays with controller %s.",
                     heir.name, kept->record.name, controller->name);
}

static enum cover WAITS await_cover(struct kept_pool *kept)
{
    struct controller *controller = kept->controller;
    uint64_t deadline_ns = loop_now_ns() + STANDBY_WAIT_NS;
    while (!kept->gone && !controller->stopping && kept->custody == CUSTODY_PEER && kept->opening &&
           !standby_is_ready(kept) &&
           condition_wait_until(&controller->roster.changed, deadline_ns))
        ;
    return controller->stopping ? COVER_NONE : standby_is_ready(kept) ? COVER_READY : COVER_SLOW;
}

static json_t *WAITS answer_expect(void *roster, const json_t *request)
{
    HELD struct kept_pool *kept = roster_hold_mentioned(roster, request);
    return json_integer(kept ? await_cover(kept) : COVER_NONE);
}

enum cover WAITS custody_await_standby(struct kept_pool *kept)
{
    if (kept->custody == CUSTODY_PEER)
        return await_cover(kept);
    json_auto_t *answer = pair_ask(kept->controller->pair, "expect", roster_mention(kept));
    return json_integer_value(answer);
}

/* The newcomer gets up to half of the pools, but only of those that no client can have yet. */
static void share_out(struct pair_watcher *watcher)
{
    struct roster *roster = CONTAINER_OF(watcher, struct roster, watcher);
    unsigned count = roster_count(roster), promised = 0;
    for (struct link *link = roster->pools.last; link; link = link->previous) {
        struct kept_pool *kept = CONTAINER_OF(link, struct kept_pool, link);
        kept->promised = kept->awaited && promised < count / 2;
        promised += kept->promised;
        roster_wake(kept);
    }
}

void WAITS custody_await_company(struct controller *controller)
{
    uint64_t deadline_ns = loop_now_ns() + COMPANY_WAIT_NS;
    while (roster_count(&controller->roster) > 1 && !pair_peer(controller->pair) &&
           !controller->stopping && condition_wait_until(&controller->roster.changed, deadline_ns))
        ;
}

bool custody_favours_peer(struct controller *controller)
{
    const struct seat *peer = pair_peer(controller->pair);
    if (!peer || controller->stopping)
        return peer;
    roster_refresh(&controller->roster);
    int surplus = 0;
    list_for_each(kept, &controller->roster.pools, struct kept_pool, link)
        surplus += kept->custody == CUSTODY_PEER ? -1 : 1;
    return surplus ? surplus > 0 : strcmp(peer->name, controller->name) < 0;
}

bool custody_is_ready(struct roster *roster)
{
    roster_refresh(roster);
    list_for_each(kept, &roster->pools, struct kept_pool, link) {
        bool ready = kept->custody == CUSTODY_PEER
                         ? standby_is_ready(kept)
                         : kept->custody == CUSTODY_HERE && !kept->awaited && !kept->promised;
        if (!ready)
            return false;
    }
    return true;
}

void custody_watch(struct controller *controller)
{
    struct roster *roster = &controller->roster;
    roster->watcher = (struct pair_watcher){ .joined = share_out, .left = take_all };
    pair_watch(controller->pair, &roster->watcher);
    pair_handle(controller->pair, "expect", answer_expect, roster);
    pair_handle(controller->pair, "take", answer_take, controller);
    standby_answer_peer(controller);
}
