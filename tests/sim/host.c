#include "tests/sim/host.h"

#include <inttypes.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/space.h"

enum { MAX_EXTENTS = 16 };

static const char *const verbs[] = {
    [REQUEST_READ] = "read", [REQUEST_WRITE] = "write",       [REQUEST_FLUSH] = "flush",
    [REQUEST_ZERO] = "zero", [REQUEST_PREFETCH] = "prefetch", [REQUEST_EXTENTS] = "extents",
};

/* A thick volume holds its space from before it is created. */
static bool is_full(const struct rig *rig, const struct request *request)
{
    return (space_promised_blocks(rig->pool) + 2) * BLOCK_BYTES + request->length >
           rig->plan.usable_bytes;
}

static bool is_excused(const struct slot *slot, const struct model_ticket *ticket, int err)
{
    const struct rig *rig = slot->rig;
    const struct request *request = ticket->request;
    if (rig->dead || (err == -ESHUTDOWN && rig->closing) ||
        (err == -ECANCELED && request->cancelled))
        return true;
    if (err == -EIO)
        return !rig_is_sound(rig) || model_needs_damaged(slot->model, ticket);

    bool allocates = request->operation == REQUEST_WRITE || request->flags & REQUEST_NO_HOLE;
    return err == -ENOSPC && rig->overcommitted && is_full(rig, request) && !slot->settings.thick &&
           (slot->shares ? allocates || request->operation == REQUEST_ZERO
                         : allocates && model_may_be_hole(slot->model, ticket));
}

int WAITS host_execute(struct slot *slot, struct request *request)
{
    struct rig *rig = slot->rig;
    struct model_ticket ticket = model_begin(slot->model, request);
    const char *verb = verbs[request->operation];
    trial_trace("%s: %s %u begins: %" PRIu64 " bytes at %" PRIu64 ", flags %u", slot->settings.name,
                verb, ticket.began, request->length, request->offset, request->flags);

    latch_raise(&slot->requests);
    int err = volume_execute(slot->volume, request);
    latch_lower(&slot->requests);

    trial_trace("%s: %s %u ends: %s", slot->settings.name, verb, ticket.began, strerror(-err));
    EXPECT(!err || is_excused(slot, &ticket, err),
           "%s %u, of %" PRIu64 " bytes at %" PRIu64 " in \"%s\", gave: %s", verb, ticket.began,
           request->length, request->offset, slot->settings.name, strerror(-err));
    model_end(slot->model, &ticket,
              err         ? MODEL_FAILED
              : rig->dead ? MODEL_UNHEARD
                          : MODEL_ANSWERED);

    trial_progress();
    trial_count(REQUESTS, 1);
    trial_count(FULL_POOLS, err == -ENOSPC);
    trial_count(UNREADABLE_RANGES, err == -EIO && !rig->dead && !rig->overwhelmed);
    return err;
}

int WAITS host_request(struct slot *slot, enum request_operation operation, uint64_t offset,
                       uint64_t length, unsigned flags)
{
    bool has_data = operation == REQUEST_READ || operation == REQUEST_WRITE;
    AUTO_FREE void *data = has_data ? alloc_blocks(divide_up(length, BLOCK_BYTES)) : NULL;
    /* The heap may hand back a buffer that already holds the right answer. */
    if (operation == REQUEST_READ)
        memset(data, 0xdd, length);

    struct volume_extent extents[MAX_EXTENTS];
    struct request request = {
        operation, flags, offset, length, data, .extents = extents, between(1, MAX_EXTENTS)
    };
    return host_execute(slot, &request);
}

uint64_t WAITS host_fill(struct slot *slot, uint64_t offset, uint64_t length)
{
    uint64_t done = 0;
    while (done < length && !slot->rig->dead) {
        uint64_t piece = MIN(length - done, REQUEST_MAX_DATA_BYTES);
        if (host_request(slot, REQUEST_WRITE, offset + done, piece, 0))
            break;
        done += piece;
    }
    return done;
}

uint64_t WAITS host_allocated_bytes(struct slot *slot)
{
    uint64_t size = slot->settings.size_bytes, allocated = 0;
    for (uint64_t offset = 0; offset < size;) {
        struct volume_extent extents[MAX_EXTENTS];
        struct request request = {
            .operation = REQUEST_EXTENTS,
            .offset = offset,
            /* The model's work grows with the length asked for. */
            .length = MIN(size, MAX(offset, slot->start) + MIB) - offset,
            .extents = extents,
            .extent_count = MAX_EXTENTS,
        };
        if (host_execute(slot, &request))
            break;
        for (size_t i = 0; i < request.extent_count; i++) {
            allocated += extents[i].hole ? 0 : extents[i].length;
            offset += extents[i].length;
        }
    }
    return allocated;
}

/* An error must not hide the good blocks beside a bad one. */
static void WAITS verify_range(struct slot *slot, uint64_t offset, uint64_t length)
{
    if (!host_request(slot, REQUEST_READ, offset, length, 0))
        return;
    for (uint64_t at = 0; at < length && !slot->rig->dead; at += BLOCK_BYTES)
        host_request(slot, REQUEST_READ, offset + at, MIN(length - at, BLOCK_BYTES), 0);
}

void WAITS hosts_verify(struct rig *rig)
{
    for_each_image(slot, rig) {
        uint64_t size = slot->volume ? slot->settings.size_bytes : 0;
        for (uint64_t at = slot->start; at < size && !rig->dead && !rig->overwhelmed;
             at += 256 * KIB)
            verify_range(slot, at, MIN(size - at, 256 * KIB));
    }
}

void WAITS hosts_audit_space(struct rig *rig)
{
    /* No checkpoint can refund overwrites while a file system is full. */
    bool may_be_high = rig_report(rig).starved;
    pool_settle(rig->pool, NEVER);
    for_each_slot(slot, rig) {
        if (!slot->volume)
            continue;
        uint64_t used = pool_volume_used_bytes(rig->pool, volume_record(slot->volume)->number);
        uint64_t held =
            slot->settings.thick ? slot->settings.size_bytes : host_allocated_bytes(slot);
        EXPECT(!rig_is_sound(rig) || slot->shares ||
                   divide_up(used, BLOCK_BYTES) == divide_up(held, BLOCK_BYTES) ||
                   (may_be_high && used > held),
               "\"%s\" is said to use %" PRIu64 " bytes, but holds %" PRIu64, slot->settings.name,
               used, held);
    }

    /* With no wait, since a sweep may be freeing blocks. */
    uint64_t total = 0;
    for_each_slot(slot, rig)
        if (slot->volume)
            total += pool_volume_used_bytes(rig->pool, volume_record(slot->volume)->number);
    uint64_t used = rig_report(rig).used_bytes;
    EXPECT(!rig_is_sound(rig) || used == total || (may_be_high && used < total),
           "the pool is said to use %" PRIu64 " bytes, but its volumes use %" PRIu64, used, total);
}

struct workload workload_random(uint64_t requests)
{
    return (struct workload){
        .hosts = skewed(one_in(8) ? 256 : 32),
        .requests = requests,
        .weights = {
            [REQUEST_READ] = skewed(64),
            [REQUEST_WRITE] = between(16, 64),
            [REQUEST_FLUSH] = skewed(16) - 1,
            [REQUEST_ZERO] = skewed(16),
            [REQUEST_PREFETCH] = 1,
            [REQUEST_EXTENTS] = skewed(8),
        },
        .longest_bytes = REQUEST_MAX_DATA_BYTES >> below(8),
        .longest_zeroing_bytes = 4 * MIB >> below(8),
        .unaligned_rate = skewed(16),
        .fua_rate = below(3) * skewed(32),
        .pause_rate = below(2) * skewed(128),
        .hot_bytes = BLOCK_BYTES * skewed(256),
    };
}

static enum request_operation choose_operation(const struct workload *workload)
{
    unsigned total = 0;
    for (size_t i = 0; i < ARRAY_COUNT(workload->weights); i++)
        total += workload->weights[i];
    enum request_operation operation = 0;
    for (uint64_t choice = below(total); choice >= workload->weights[operation]; operation++)
        choice -= workload->weights[operation];
    return operation;
}

static void WAITS send_random_request(const struct workload *workload, struct slot *slot)
{
    enum request_operation operation = choose_operation(workload);
    if (slot->of && (operation == REQUEST_WRITE || operation == REQUEST_ZERO))
        operation = REQUEST_READ;
    if (operation == REQUEST_FLUSH) {
        host_request(slot, operation, 0, 0, 0);
        return;
    }
    bool zeroing = operation == REQUEST_ZERO;
    uint64_t size = slot->settings.size_bytes, room = size - slot->start;
    uint64_t unit = one_in(workload->unaligned_rate) ? SECTOR_BYTES : BLOCK_BYTES;
    uint64_t longest = zeroing ? workload->longest_zeroing_bytes : workload->longest_bytes;
    /* The crowd is at the end, where a resize changes things and the last block may be partial. */
    uint64_t reach = workload->hot_bytes && one_in(2) ? MIN(workload->hot_bytes, room) : room;
    uint64_t offset = round_down(size - 1 - below(reach), unit);
    uint64_t end = offset + unit * skewed(longest / unit);

    unsigned flags = 0;
    if ((zeroing || operation == REQUEST_WRITE) && one_in(workload->fua_rate))
        flags |= REQUEST_FUA;
    if (zeroing && one_in(3))
        flags |= REQUEST_NO_HOLE;
    else if (zeroing && workload->hot_bytes && one_in(100))
        offset = 0;
    host_request(slot, operation, offset, MIN(end, size) - offset, flags);
}

static void run_host(void *argument)
{
    struct workload *workload = argument;
    struct rig *rig = workload->rig;
    while (workload->requests && !rig->dead && !rig->closing) {
        struct slot *open[ARRAY_COUNT(rig->slots)];
        size_t count = 0;
        for_each_image(slot, rig)
            if (slot->volume && !slot->fenced && (!slot->of || one_in(RIG_MAX_SNAPSHOTS)))
                open[count++] = slot;

        workload->requests--;
        if (count)
            send_random_request(workload, open[below(count)]);
        /* A long pause lets the pool fall idle, and do what it does then. */
        if (!count || one_in(workload->pause_rate))
            fiber_sleep(skewed(one_in(20) ? 20000000 : 2000) * MICROSECOND_NS);
    }
}

void hosts_start(struct rig *rig, struct workload *workload)
{
    workload->rig = rig;
    for (unsigned i = 0; i < workload->hosts; i++)
        latch_spawn(&rig->hosts, run_host, workload);
}

void WAITS hosts_run(struct rig *rig, struct workload workload)
{
    hosts_start(rig, &workload);
    latch_wait(&rig->hosts);
}

struct workload workload_small_writes(uint64_t requests)
{
    struct workload workload = workload_random(requests);
    workload.hosts = between(1, 4);
    workload.weights[REQUEST_READ] = 4;
    workload.weights[REQUEST_FLUSH] = 8;
    workload.longest_bytes = 64 * KIB;
    workload.fua_rate = 6;
    workload.pause_rate = 0;
    return workload;
}
