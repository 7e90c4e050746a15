#include "tests/sim/standby.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/journal.h"

struct standby {
    struct rig *rig;
    struct timer poll;
    uint64_t longest_sleep_ns;

    bool owner_died, lost_power;
    char head_at_death[offsetof(struct journal, tail.ring)];
    bool known_out[RIG_MAX_DRIVES + RIG_SSDS]; /* To the owner, when it died. */
};

void standby_join(struct rig *rig)
{
    rig->standby = NEW(struct standby);
    rig->standby->rig = rig;
    rig->standby->longest_sleep_ns = skewed(250) * MILLISECOND_NS;
    rig->options.journal = NEW(struct journal);
}

static void replace_follower(struct rig *rig)
{
    follower_destroy(rig->options.follower);
    rig->options.follower = follower_create(rig->options.journal);
}

static void follow(struct timer *timer)
{
    struct standby *standby = CONTAINER_OF(timer, struct standby, poll);
    struct rig *rig = standby->rig;
    if (!rig->pool || rig->dead)
        return;
    follower_poll(rig->options.follower);
    if (follower_state(rig->options.follower) == FOLLOWER_COLD)
        pool_start_journal(rig->pool);
    timer_start(timer, loop_now_ns() + between(1, standby->longest_sleep_ns), follow);
}

void WAITS standby_await_warmth(struct rig *rig)
{
    while (rig_is_sound(rig) && follower_state(rig->options.follower) != FOLLOWER_WARM)
        fiber_sleep(10 * MILLISECOND_NS);
}

void standby_note_open(struct rig *rig)
{
    if (!rig->standby)
        return;
    trial_count(TAKEOVERS, rig->at_open.taken_over);
    replace_follower(rig);
    timer_start(&rig->standby->poll, loop_now_ns() + below(rig->standby->longest_sleep_ns), follow);
}

static bool is_thought_online(struct rig *rig, const struct member *member)
{
    const struct drive *drive = rig_drive(rig, member);
    return drive && drive->state == DRIVE_ONLINE;
}

void standby_note_death(struct rig *rig, enum cut kind)
{
    struct standby *standby = rig->standby;
    if (!standby)
        return;
    standby->lost_power |= kind == CUT_POWER;
    if (standby->owner_died)
        return;
    standby->owner_died = true;
    memcpy(standby->head_at_death, rig->options.journal, sizeof standby->head_at_death);
    for_each_drive(member, rig)
        standby->known_out[member - rig->members] = rig->pool && !is_thought_online(rig, member);
}

void standby_prepare_open(struct rig *rig)
{
    struct standby *standby = rig->standby;
    if (!standby)
        return;
    if (standby->lost_power)
        memset(standby->head_at_death, 0, sizeof standby->head_at_death);
    if (standby->owner_died)
        memcpy(rig->options.journal, standby->head_at_death, sizeof standby->head_at_death);

    /* A drive does not go and come back within the moment that a takeover lasts. */
    bool is_late = standby->lost_power || !standby->owner_died;
    for_each_drive(member, rig)
        is_late |=
            member->troubled && !member->absent && !standby->known_out[member - rig->members];
    if (is_late)
        replace_follower(rig);
    standby->owner_died = standby->lost_power = false;
}

void standby_destroy(struct rig *rig)
{
    if (!rig->standby)
        return;
    timer_stop(&rig->standby->poll);
    follower_destroy(rig->options.follower);
    free(rig->options.journal);
    free(rig->standby);
}
