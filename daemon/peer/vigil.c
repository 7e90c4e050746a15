#include "peer/vigil.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "peer/process.h"
#include "runtime/log.h"
#include "runtime/worker.h"

enum { TICKS_PER_SECOND = 4, EXIT_SECONDS = 30, HELD_TICKS = TICKS_PER_SECOND };

#define TICK_NS (SECOND_NS / TICKS_PER_SECOND)
/* For a peer that loops to note why it dies. One that is stopped never sees the first signal. */
#define ABORT_NS (100 * MILLISECOND_NS)

static void kill_peer(struct vigil *vigil)
{
    vigil->killed = true;
    pidfd_send_signal(vigil->pidfd, SIGKILL, NULL, 0);
}

static void strike_last_blow(struct timer *timer)
{
    kill_peer(CONTAINER_OF(timer, struct vigil, last_blow));
}

static void check_peer(struct vigil *vigil)
{
    unsigned seconds = vigil->leaving ? EXIT_SECONDS : vigil->frozen_seconds;
    if (vigil->killed) {
        vigil->held_ticks = process_is_held_in_kernel(vigil->peer->pid) ? vigil->held_ticks + 1 : 0;
        if (vigil->held_ticks == HELD_TICKS)
            vigil->held(vigil);
    } else if (++vigil->silent_ticks > seconds * TICKS_PER_SECOND) {
        log_error("Controller %s (pid %d) has been frozen for %u s. Killing it.", vigil->peer->name,
                  vigil->peer->pid, seconds);
        pidfd_send_signal(vigil->pidfd, SIGABRT, NULL, 0);
        timer_start(&vigil->last_blow, loop_now_ns() + ABORT_NS, strike_last_blow);
    }
}

/* An abort on the thread itself lets a core dump, and the record of crashes, show what it ran. A
 * thread that only waits has done nothing wrong. */
static void end_for_stall(const struct stall *stall)
{
    bool is_looping = stall->cpu_ns >= TICK_NS / 2;
    log_error("A pool's thread has been %s for %u s. This controller ends, so that another can "
              "take over.",
              is_looping ? "looping" : "blocked", stall->looks / TICKS_PER_SECOND);
    if (is_looping)
        pthread_kill(stall->thread, SIGABRT);
    else
        kill(getpid(), SIGKILL);
}

/* Without a peer, ending costs every connection. It waits until systemd is about to do it. */
static bool workers_are_well(const struct vigil *vigil)
{
    unsigned frozen_ticks = vigil->frozen_seconds * TICKS_PER_SECOND;
    unsigned watchdog_ticks = vigil->watchdog_ns * 3 / 4 / TICK_NS;
    struct stall stall = worker_find_stall();
    if (stall.looks >= (vigil->peer ? frozen_ticks : MAX(frozen_ticks, watchdog_ticks)))
        end_for_stall(&stall);
    return stall.looks < frozen_ticks;
}

static void beat(struct vigil *vigil)
{
    channel_signal(vigil->channel, PACKET_BEAT);
    if (vigil->watchdog_ns && loop_now_ns() >= vigil->watchdog_due_ns) {
        sd_notify(false, "WATCHDOG=1");
        vigil->watchdog_due_ns = loop_now_ns() + vigil->watchdog_ns / 4;
    }
}

static void tick(struct timer *timer);

static void schedule_tick(struct vigil *vigil)
{
    if (vigil->peer || vigil->watchdog_ns)
        timer_start(&vigil->tick, loop_now_ns() + TICK_NS, tick);
    else
        timer_stop(&vigil->tick);
}

static void tick(struct timer *timer)
{
    struct vigil *vigil = CONTAINER_OF(timer, struct vigil, tick);
    if (workers_are_well(vigil))
        beat(vigil);
    if (vigil->peer)
        check_peer(vigil);
    schedule_tick(vigil);
}

void vigil_start(struct vigil *vigil, struct channel *channel, void (*held)(struct vigil *))
{
    *vigil = (struct vigil){ .channel = channel,
                             .frozen_seconds = PAIR_DEFAULT_FROZEN_SECONDS,
                             .held = held };
    uint64_t watchdog_us;
    if (sd_watchdog_enabled(false, &watchdog_us) > 0)
        vigil->watchdog_ns = watchdog_us * MICROSECOND_NS;
    schedule_tick(vigil);
}

void vigil_stop(struct vigil *vigil)
{
    timer_stop(&vigil->tick);
    timer_stop(&vigil->last_blow);
}

void vigil_watch(struct vigil *vigil, const struct seat *peer, int pidfd)
{
    vigil->peer = peer;
    vigil->pidfd = pidfd;
    vigil->silent_ticks = vigil->held_ticks = 0;
    vigil->leaving = vigil->killed = false;
    timer_stop(&vigil->last_blow);
    schedule_tick(vigil);
}

void vigil_hear(struct vigil *vigil, const struct packet *packet)
{
    vigil->silent_ticks = 0;
    vigil->leaving |= packet->header.type == PACKET_GOODBYE;
}

void vigil_lose_contact(struct vigil *vigil)
{
    if (!vigil->leaving)
        kill_peer(vigil);
}
