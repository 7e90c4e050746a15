#include "tests/support/workload.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/alloc.h"

enum { DEPTH = 16, REQUEST_MAX_SECTORS = 512, BLOCK_SECTORS = BLOCK_BYTES / SECTOR_BYTES };
enum { SECTOR_WORDS = SECTOR_BYTES / sizeof(uint64_t), SILENCE_MS = 120 * 1000 };

enum { LARGE_SECTORS = 3 * MIB / SECTOR_BYTES };

/* cmocka would cut a message with the log in it short. */
#define fail_with_log(workload, ...)                                                               \
    do {                                                                                           \
        fprintf(stderr, "lund's log:\n%s", daemon_log((workload)->daemon));                        \
        fail_msg(__VA_ARGS__);                                                                     \
    } while (0)

enum action { READ, WRITE, WRITE_FUA, TRIM, ZERO };

struct request {
    int64_t cookie; /* 0 while idle. */
    enum action action;
    unsigned changes_due; /* To the same sectors, each as soon as the one before is answered. */
    uint64_t first, count, capacity;
    uint64_t (*sectors)[SECTOR_WORDS];
};

struct workload_progress {
    _Atomic uint64_t answers;
    atomic_bool stopping;
};

struct connection {
    struct workload *workload;
    struct nbd_handle *nbd;
    bool killed;
    uint64_t sectors_behind;
    struct request requests[DEPTH];
};

static uint64_t sector_count(const struct workload *workload)
{
    return workload->bytes / SECTOR_BYTES;
}

uint64_t workload_seed(void)
{
    static bool printed;
    uint64_t seed = strtoull(getenv("LUND_TEST_SEED") ?: "1", NULL, 0);
    if (!printed)
        print_message("seed %ju\n", seed);
    printed = true;
    return seed;
}

static uint64_t versions_bytes(uint64_t volume_bytes)
{
    return volume_bytes / SECTOR_BYTES * sizeof(uint32_t);
}

/* Zeros, which a child process changes for its parent too. */
static void *share(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

struct workload workload_create(struct daemon *daemon, const char *volume, uint64_t bytes)
{
    static uint64_t created;
    return (struct workload){ .daemon = daemon,
                              .volume = volume,
                              .bytes = bytes,
                              .random_state = workload_seed() << 16 | created++,
                              .stride = 1,
                              .sent = share(versions_bytes(bytes)),
                              .answered = share(versions_bytes(bytes)),
                              .flushed = share(versions_bytes(bytes)),
                              .zeroed = share(versions_bytes(bytes)),
                              .progress = share(sizeof(struct workload_progress)) };
}

void workload_destroy(struct workload *workload)
{
    munmap(workload->sent, versions_bytes(workload->bytes));
    munmap(workload->answered, versions_bytes(workload->bytes));
    munmap(workload->flushed, versions_bytes(workload->bytes));
    munmap(workload->zeroed, versions_bytes(workload->bytes));
    munmap(workload->progress, sizeof *workload->progress);
}

/* The first word is the version. Version 0 is all zeros. */
static void make_sector(uint64_t *words, uint64_t sector, uint64_t version)
{
    uint64_t step = version ? random_next(&(uint64_t){ sector << 32 | version }) | 1 : 0;
    for (unsigned i = 0; i < SECTOR_WORDS; i++)
        words[i] = version + i * step;
}

static void check_sector(struct connection *connection, uint64_t sector, const uint64_t *words)
{
    struct workload *workload = connection->workload;
    uint64_t version = words[0], expected[SECTOR_WORDS];
    make_sector(expected, sector, version);
    if (memcmp(words, expected, SECTOR_BYTES) != 0)
        fail_msg("Sector %ju holds what was never written to it.", sector);
    version = version ?: workload->zeroed[sector];
    if (version < workload->answered[sector] || version > workload->sent[sector])
        fail_msg("Sector %ju holds version %ju, and not one from %u to %u.", sector, version,
                 workload->answered[sector], workload->sent[sector]);
    connection->sectors_behind += version < workload->sent[sector];
    workload->answered[sector] = workload->sent[sector] = version;
}

static int64_t send_to(struct nbd_handle *nbd, const struct request *request, uint64_t offset)
{
    uint64_t length = request->count * SECTOR_BYTES;
    switch (request->action) {
    case READ:
        return nbd_aio_pread(nbd, request->sectors, length, offset, NBD_NULL_COMPLETION, 0);
    case TRIM:
        return nbd_aio_trim(nbd, length, offset, NBD_NULL_COMPLETION, 0);
    case ZERO:
        return nbd_aio_zero(nbd, length, offset, NBD_NULL_COMPLETION, 0);
    default:
        return nbd_aio_pwrite(nbd, request->sectors, length, offset, NBD_NULL_COMPLETION,
                              request->action == WRITE_FUA ? LIBNBD_CMD_FLAG_FUA : 0);
    }
}

static void send_request(struct connection *connection, struct request *request, enum action action)
{
    struct workload *workload = connection->workload;
    request->action = action;
    for (uint64_t i = 0; action != READ && i < request->count; i++) {
        uint64_t sector = request->first + i, version = ++workload->sent[sector];
        if (action == TRIM || action == ZERO)
            workload->zeroed[sector] = version;
        else
            make_sector(request->sectors[i], sector, version);
    }

    request->cookie =
        send_to(connection->nbd, request, request->first * SECTOR_BYTES * workload->stride);
    if (request->cookie < 0)
        fail_with_log(workload, "%s.", nbd_get_error());
}

static enum action random_change(uint64_t *random)
{
    return random_below(random, 8) ? WRITE : WRITE_FUA + random_below(random, ZERO - WRITE);
}

static void collect(struct connection *connection, struct request *request)
{
    int outcome = nbd_aio_command_completed(connection->nbd, request->cookie);
    if (!outcome)
        return;
    request->cookie = 0;
    if (outcome < 0 && !connection->killed)
        fail_with_log(connection->workload, "A request for sector %ju failed: %s.", request->first,
                      nbd_get_error());

    struct workload *workload = connection->workload;
    for (uint64_t i = 0; outcome > 0 && i < request->count; i++) {
        if (request->action != READ)
            workload->answered[request->first + i] = workload->sent[request->first + i];
        else
            check_sector(connection, request->first + i, request->sectors[i]);
    }
    workload->progress->answers++;
    if (request->changes_due) {
        request->changes_due--;
        send_request(connection, request, random_change(&workload->random_state));
    }
}

static void await_progress(struct connection *connection)
{
    if (nbd_aio_peek_command_completed(connection->nbd) <= 0 &&
        !nbd_poll(connection->nbd, SILENCE_MS))
        fail_with_log(connection->workload, "lund does not answer.");
    for (unsigned i = 0; i < DEPTH; i++)
        if (connection->requests[i].cookie)
            collect(connection, &connection->requests[i]);
}

/* NULL if none is idle, or if one under way touches these sectors: their order would be unknown. */
static struct request *find_room(struct connection *connection, uint64_t first, uint64_t count)
{
    struct request *idle = NULL;
    for (struct request *at = connection->requests; at < connection->requests + DEPTH; at++) {
        if (!at->cookie)
            idle = at;
        else if (at->first < first + count && first < at->first + at->count)
            return NULL;
    }
    return idle;
}

static struct request *issue(struct connection *connection, enum action action, uint64_t first,
                             uint64_t count)
{
    struct request *request;
    while (!(request = find_room(connection, first, count)))
        await_progress(connection);

    request->first = first;
    request->count = count;
    if (count > request->capacity)
        request->sectors = alloc_resize(request->sectors, request->capacity = count, SECTOR_BYTES);
    send_request(connection, request, action);
    return request;
}

static struct connection *connect_to(struct workload *workload)
{
    struct connection *connection = NEW(struct connection);
    connection->workload = workload;
    connection->nbd = daemon_connect_uri(
        workload->daemon, workload->uri ?: daemon_uri(workload->daemon, workload->volume),
        !workload->simple_replies);
    return connection;
}

/* Waits for every request. Returns how many sectors were found behind. */
static uint64_t finish(struct connection *connection)
{
    for (unsigned i = 0; i < DEPTH; i++) {
        while (connection->requests[i].cookie)
            await_progress(connection);
        free(connection->requests[i].sectors);
    }
    uint64_t sectors_behind = connection->sectors_behind;
    daemon_disconnect(connection->workload->daemon, connection->nbd);
    free(connection);
    return sectors_behind;
}

static uint64_t sweep(struct connection *connection, enum action action)
{
    struct workload *workload = connection->workload;
    uint64_t step = workload->stride > 1 ? BLOCK_SECTORS : REQUEST_MAX_SECTORS;
    for (uint64_t first = 0; first < sector_count(workload); first += step)
        issue(connection, action, first, MIN(step, sector_count(workload) - first));
    return finish(connection);
}

void workload_fill(struct workload *workload)
{
    sweep(connect_to(workload), WRITE);
}

uint64_t workload_verify(struct workload *workload)
{
    return sweep(connect_to(workload), READ);
}

struct range {
    uint64_t first, count;
};

/* Mostly small, and mostly whole blocks. */
static struct range random_range(struct workload *workload, uint64_t most_sectors)
{
    uint64_t *random = &workload->random_state;
    uint64_t first = random_below(random, sector_count(workload));
    uint64_t count = 1 + random_below(random, most_sectors >> random_below(random, 8));
    if (workload->stride > 1)
        count = 1;
    if (workload->stride > 1 || random_below(random, 4)) {
        first = round_down(first, BLOCK_SECTORS);
        count = round_up(count, BLOCK_SECTORS);
    }
    return (struct range){ first, MIN(count, sector_count(workload) - first) };
}

static struct connection *start_random_requests(struct workload *workload, uint64_t written_bytes)
{
    struct connection *connection = connect_to(workload);
    for (uint64_t written = 0; written < written_bytes;) {
        struct range range = random_range(workload, REQUEST_MAX_SECTORS);
        bool is_write = random_below(&workload->random_state, 5);
        issue(connection, is_write ? WRITE : READ, range.first, range.count);
        written += is_write * range.count * SECTOR_BYTES;
    }
    return connection;
}

void workload_run(struct workload *workload, uint64_t written_bytes)
{
    finish(start_random_requests(workload, written_bytes));
}

void workload_run_and_kill(struct workload *workload, uint64_t written_bytes)
{
    struct connection *connection = start_random_requests(workload, written_bytes);
    usleep(random_below(&workload->random_state, 300));
    daemon_kill(workload->daemon);
    if (workload->daemon->pid) {
        usleep(random_below(&workload->random_state, 50 * 1000));
        daemon_kill(workload->daemon);
    }
    connection->killed = true;
    finish(connection);
}

unsigned workload_kill_repeatedly(struct workload *workload, unsigned rounds)
{
    uint64_t *random = &workload->random_state;
    unsigned kills = rounds;
    for (; rounds; rounds--) {
        workload_run_and_kill(workload,
                              1 + random_below(random, 32 * MIB >> random_below(random, 5)));
        if (random_below(random, 2)) {
            daemon_launch(workload->daemon, NULL);
            usleep(random_below(random, 100 * 1000));
            daemon_kill(workload->daemon);
            kills++;
        }
        daemon_start(workload->daemon, NULL);
        workload_verify(workload);
    }
    return kills;
}

static void keep_busy(void *argument)
{
    struct workload *workload = argument;
    uint64_t *random = &workload->random_state;
    struct connection *connection = connect_to(workload);
    while (!workload->progress->stopping) {
        struct range range = random_range(
            workload, random_below(random, 32) ? REQUEST_MAX_SECTORS / 4 : LARGE_SECTORS);
        /* A second change shows if the first is run again after it. */
        issue(connection, READ, range.first, range.count)->changes_due =
            1 + random_below(random, 2);
    }
    sweep(connection, READ);
}

void workload_start(struct workload *workload)
{
    workload->progress->stopping = false;
    workload->pid = spawn_function(workload->daemon, keep_busy, workload);
    workload_await_progress(workload);
}

void workload_await_progress(struct workload *workload)
{
    uint64_t goal = workload->progress->answers + 4 * DEPTH;
    await_true(workload->progress->answers >= goal || has_ended(workload->pid));
    if (has_ended(workload->pid))
        fail_msg("The host of %s has failed.", workload->volume);
}

void workload_stop(struct workload *workload)
{
    workload->progress->stopping = true;
    if (reap(workload->daemon, workload->pid, 0))
        fail_msg("The host of %s has failed.", workload->volume);
}

void workload_flush(struct workload *workload)
{
    struct connection *connection = connect_to(workload);
    assert_int_equal(nbd_flush(connection->nbd, 0), 0);
    finish(connection);
    memcpy(workload->flushed, workload->answered, versions_bytes(workload->bytes));
}

void workload_lose_power(struct workload *workload)
{
    memcpy(workload->answered, workload->flushed, versions_bytes(workload->bytes));
}
