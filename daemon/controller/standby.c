#include "controller/standby.h"

#include "controller/custody.h"

#define BUSY_POLL_NS (20 * MILLISECOND_NS)
#define IDLE_POLL_NS (250 * MILLISECOND_NS)
/* Each request for the journal costs the owner a checkpoint. */
#define ASK_AGAIN_NS SECOND_NS

static int start_journal(struct service *service, void *unused)
{
    pool_start_journal(service->pool);
    return 0;
}

static json_t *WAITS answer_journal(void *roster, const json_t *request)
{
    HELD struct kept_pool *kept = roster_hold_mentioned(roster, request);
    if (kept && custody_await_rest(kept, NEVER))
        service_visit(&kept->service, start_journal, NULL);
    return NULL;
}

void standby_answer_peer(struct controller *controller)
{
    pair_handle(controller->pair, "journal", answer_journal, &controller->roster);
}

/* A read-only pool keeps no journal. */
static bool is_served(const struct kept_pool *kept)
{
    return kept->listed && kept->opening && !kept->failed && !kept->suspended &&
           !kept->record.read_only;
}

static bool is_in_state(const struct kept_pool *kept, enum follower_state state)
{
    return kept->follower && follower_state(kept->follower) == state;
}

bool standby_is_ready(const struct kept_pool *kept)
{
    return is_served(kept) ? is_in_state(kept, FOLLOWER_WARM) : !kept->awaited;
}

/* The journal is in the locker before the owner says that the pool is open. If it has yet to reach
 * this end, so has the news that will wake us. */
static void WAITS start_following(struct kept_pool *kept)
{
    struct locker_key key = { LOCKER_JOURNAL, kept->record.id.words[0] };
    if (!kept->journal.data)
        kept->journal = locker_map(kept->service.locker, key, 0);
    if (kept->journal.data)
        kept->follower = follower_create(kept->journal.data);
}

/* Returns when to come again. */
static uint64_t follow(struct kept_pool *kept, uint64_t *ask_after_ns)
{
    bool was_warm = is_in_state(kept, FOLLOWER_WARM);
    bool busy = follower_poll(kept->follower);
    bool warm = is_in_state(kept, FOLLOWER_WARM);
    if (warm && !was_warm)
        condition_broadcast(&kept->controller->roster.changed);
    if (is_in_state(kept, FOLLOWER_COLD) && loop_now_ns() >= *ask_after_ns) {
        *ask_after_ns = loop_now_ns() + ASK_AGAIN_NS;
        pair_tell(kept->controller->pair, "journal", roster_mention(kept));
    }
    return loop_now_ns() + (busy || !warm ? BUSY_POLL_NS : IDLE_POLL_NS);
}

void WAITS standby_run(struct kept_pool *kept)
{
    struct controller *controller = kept->controller;
    uint64_t ask_after_ns = 0;
    while (kept->custody == CUSTODY_PEER && !kept->gone && !controller->stopping) {
        if (is_served(kept) && !kept->follower) {
            start_following(kept);
            ask_after_ns = 0;
        }
        uint64_t due_ns = is_served(kept) && kept->follower ? follow(kept, &ask_after_ns) : NEVER;
        if (standby_is_ready(kept))
            roster_end_starting(kept);
        condition_wait_until(&controller->roster.changed, due_ns);
    }
}
