#include "drive/guard.h"

#include <string.h>

#include "drive/kept_blocks.h"
#include "runtime/buffer.h"
#include "runtime/sync.h"

#define TICK_NS (25 * MILLISECOND_NS)

struct bounce_pool {
    struct buffer_pool *buffers;
    size_t bytes, lent_bytes;
    unsigned holders;
};

/* A request as the inner device sees it. */
struct flight {
    struct device_io io;
    struct guard *guard;
    struct device_io *caller; /* NULL once it has been given up. */
    struct link link;
    uint64_t since_ns;
    enum { UNBOUNCED, BOUNCED_IN_POOL, BOUNCED_ON_HEAP } bounce;
};

struct guard {
    struct device device;
    struct device *inner;
    struct bounce_pool *pool;
    size_t bounced_bytes;
    struct list queued, flights, idle_flights;

    struct timer tick;
    uint64_t clock_ns, ticked_at_ns;
    uint64_t typical_ns, last_read_ns, quickest_ns;
    bool lost;
    uint64_t patience_ns;
    void (*look)(void *context);
    void *context;

    bool orphaned; /* It has been closed, and waits for its flights. */
    struct condition landed;
};

struct bounce_pool *bounce_pool_create(size_t bytes)
{
    struct bounce_pool *pool = NEW(struct bounce_pool);
    *pool = (struct bounce_pool){ buffer_pool_create(bytes), bytes, .holders = 1 };
    return pool;
}

void bounce_pool_drop(struct bounce_pool *pool)
{
    if (!pool || --pool->holders)
        return;
    buffer_pool_destroy(pool->buffers);
    free(pool);
}

/* A clock that stands still while the process does. */
static uint64_t now_ns(const struct guard *guard)
{
    return guard->clock_ns + MIN(loop_now_ns() - guard->ticked_at_ns, 2 * TICK_NS);
}

static void tick(struct timer *timer);

static void keep_ticking(struct guard *guard)
{
    if (guard->tick.heap_position)
        return;
    guard->clock_ns = now_ns(guard);
    guard->ticked_at_ns = loop_now_ns();
    /* In step with the other guards, so that one wake of the loop serves them all. */
    timer_start(&guard->tick, round_down(loop_now_ns(), TICK_NS) + TICK_NS, tick);
}

static void tick(struct timer *timer)
{
    struct guard *guard = CONTAINER_OF(timer, struct guard, tick);
    if (!list_is_empty(&guard->flights))
        keep_ticking(guard);
    if (guard->look)
        guard->look(guard->context);
    else if (guard->patience_ns && guard_pace(guard).longest_wait_ns >= guard->patience_ns)
        guard_give_up(guard, false);
}

static bool needs_bounce(const struct device_io *io)
{
    return device_io_has_data(io) && !io->kept;
}

/* Neither one drive nor the pool's own work may take more than half. */
static void *borrow(struct guard *guard, const struct device_io *io)
{
    struct bounce_pool *pool = guard->pool;
    size_t bytes = buffer_footprint(io->length);
    if (!pool ||
        (io->background ? pool->lent_bytes : guard->bounced_bytes) + bytes > pool->bytes / 2)
        return NULL;
    void *buffer = buffer_try_acquire(pool->buffers, bytes);
    if (buffer) {
        pool->lent_bytes += bytes;
        guard->bounced_bytes += bytes;
    }
    return buffer;
}

static void free_memory(struct flight *flight)
{
    struct guard *guard = flight->guard;
    if (flight->bounce == BOUNCED_IN_POOL) {
        guard->pool->lent_bytes -= buffer_footprint(flight->io.length);
        guard->bounced_bytes -= buffer_footprint(flight->io.length);
        buffer_release(guard->pool->buffers, flight->io.data);
    } else if (flight->bounce == BOUNCED_ON_HEAP) {
        free(flight->io.data);
    }
    kept_blocks_drop(flight->io.kept);
}

static void land(struct device_io *io, int result);

/* NULL if it has to wait for memory. */
static struct flight *launch(struct guard *guard, const struct device_io *io)
{
    void *buffer = needs_bounce(io) ? borrow(guard, io) : NULL;
    if (needs_bounce(io) && !buffer && guard->pool && !list_is_empty(&guard->flights))
        return NULL;

    struct flight *flight =
        list_pop(&guard->idle_flights, struct flight, link) ?: NEW(struct flight);
    keep_ticking(guard);
    *flight = (struct flight){
        .io = { io->operation, io->offset, io->length, io->data, land },
        .guard = guard,
        .since_ns = now_ns(guard),
    };
    if (needs_bounce(io)) {
        flight->bounce = buffer ? BOUNCED_IN_POOL : BOUNCED_ON_HEAP;
        flight->io.data = buffer ?: alloc_blocks(io->length / BLOCK_BYTES);
        if (io->operation == DEVICE_WRITE)
            memcpy(flight->io.data, io->data, io->length);
    } else if (io->kept) {
        flight->io.kept = io->kept;
        io->kept->holders++;
    }
    list_append(&guard->flights, &flight->link);
    guard->inner->submit(guard->inner, &flight->io);
    return flight;
}

static void launch_queued(struct guard *guard)
{
    for (struct device_io *io; (io = list_first(&guard->queued, struct device_io, link));) {
        struct flight *flight = launch(guard, io);
        if (!flight)
            return;
        flight->caller = io;
        list_remove(&guard->queued, &io->link);
    }
}

static void submit(struct device *device, struct device_io *io)
{
    struct guard *guard = CONTAINER_OF(device, struct guard, device);
    /* The hosts' requests pass those of the pool's own work. */
    struct link *successor = NULL;
    for (struct link *at = guard->queued.last;
         !io->background && at && CONTAINER_OF(at, struct device_io, link)->background;
         at = at->previous)
        successor = at;
    list_insert(&guard->queued, needs_bounce(io) ? successor : guard->queued.first, &io->link);
    launch_queued(guard);
}

static void WAITS free_guard(void *argument)
{
    struct guard *guard = argument;
    guard->inner->close(guard->inner);
    list_for_each(flight, &guard->idle_flights, struct flight, link)
        free(flight);
    bounce_pool_drop(guard->pool);
    free(guard);
}

static void land(struct device_io *io, int result)
{
    struct flight *flight = CONTAINER_OF(io, struct flight, io);
    struct guard *guard = flight->guard;
    struct device_io *caller = flight->caller;
    uint64_t took_ns = now_ns(guard) - flight->since_ns;
    if (device_io_has_data(io))
        guard->typical_ns = (7 * guard->typical_ns + took_ns) / 8;
    if (result > 0)
        guard->quickest_ns = MIN(guard->quickest_ns, took_ns);
    guard->lost |= result == -ENODEV;
    if (io->operation == DEVICE_READ)
        guard->last_read_ns = took_ns;
    if (caller && flight->bounce && io->operation == DEVICE_READ && result > 0)
        memcpy(caller->data, io->data, result);

    free_memory(flight);
    list_remove(&guard->flights, &flight->link);
    list_prepend(&guard->idle_flights, &flight->link);
    launch_queued(guard);
    condition_signal(&guard->landed);
    if (guard->orphaned && list_is_empty(&guard->flights))
        fiber_spawn(free_guard, guard);
    if (caller)
        caller->done(caller, result);
}

static void WAITS close_guard(struct device *device)
{
    struct guard *guard = CONTAINER_OF(device, struct guard, device);
    assert(list_is_empty(&guard->queued));
    timer_stop(&guard->tick);
    if (!list_is_empty(&guard->flights) && guard->inner->abort)
        guard->inner->abort(guard->inner);

    /* One that is only slow is worth a moment: its lock would keep the next owner out. */
    uint64_t deadline_ns = guard->inner->abort ? NEVER : loop_now_ns() + SECOND_NS;
    while (!list_is_empty(&guard->flights) && condition_wait_until(&guard->landed, deadline_ns))
        continue;
    guard->orphaned = !list_is_empty(&guard->flights);
    if (!guard->orphaned)
        free_guard(guard);
}

static void WAITS measure(struct device *device)
{
    struct device *inner = CONTAINER_OF(device, struct guard, device)->inner;
    inner->measure(inner);
    device->size_bytes = inner->size_bytes;
}

static void note_loss(void *holder)
{
    struct guard *guard = holder;
    guard->lost = true;
    if (guard->look)
        guard->look(guard->context);
}

struct device *guard_wrap(struct device *inner, struct bounce_pool *pool)
{
    struct guard *guard = guard_of(inner);
    if (!guard) {
        guard = NEW(struct guard);
        *guard = (struct guard){ .device = *inner, .inner = inner, .quickest_ns = NEVER };
        inner->on_loss = note_loss;
        inner->holder = guard;
        guard->device.submit = submit;
        guard->device.close = close_guard;
        guard->device.abort = NULL;
        guard->device.is_cut_off = NULL;
        guard->device.measure = inner->measure ? measure : NULL;
    }
    if (pool && !guard->pool) {
        guard->pool = pool;
        pool->holders++;
    }
    return &guard->device;
}

struct device *guard_with_patience(struct device *inner, uint64_t patience_ns)
{
    struct device *device = guard_wrap(inner, NULL);
    guard_set_patience(guard_of(device), patience_ns);
    return device;
}

struct guard *guard_of(struct device *device)
{
    return device && device->submit == submit ? CONTAINER_OF(device, struct guard, device) : NULL;
}

struct device *guard_inner(const struct guard *guard)
{
    return guard->inner;
}

void guard_set_patience(struct guard *guard, uint64_t patience_ns)
{
    guard->look = NULL;
    guard->patience_ns = patience_ns;
}

void guard_watch(struct guard *guard, void (*look)(void *context), void *context)
{
    guard->look = look;
    guard->context = context;
}

struct guard_pace guard_pace(const struct guard *guard)
{
    struct guard_pace pace = { !list_is_empty(&guard->flights), .typical_ns = guard->typical_ns,
                               .last_read_ns = guard->last_read_ns,
                               .quickest_ns = guard->quickest_ns, .lost = guard->lost };
    list_for_each(flight, &guard->flights, struct flight, link) {
        pace.longest_wait_ns = MAX(pace.longest_wait_ns, now_ns(guard) - flight->since_ns);
        if (device_io_has_data(&flight->io)) {
            pace.longest_transfer_ns = now_ns(guard) - flight->since_ns;
            break;
        }
    }
    return pace;
}

void guard_give_up(struct guard *guard, bool only_hasty)
{
    struct list given_up = { 0 };
    list_for_each(flight, &guard->flights, struct flight, link) {
        if (flight->caller && (flight->caller->hasty || !only_hasty)) {
            list_append(&given_up, &flight->caller->link);
            flight->caller = NULL;
        }
    }
    struct list queued = guard->queued;
    guard->queued = (struct list){ 0 };
    list_for_each(io, &queued, struct device_io, link)
        list_append(io->hasty || !only_hasty ? &given_up : &guard->queued, &io->link);
    guard->last_read_ns = NEVER;
    list_for_each(io, &given_up, struct device_io, link)
        io->done(io, -ETIMEDOUT);
}

void guard_probe(struct guard *guard, uint64_t offset)
{
    if (list_is_empty(&guard->flights))
        launch(guard, &(struct device_io){ DEVICE_READ, offset, BLOCK_BYTES });
}
