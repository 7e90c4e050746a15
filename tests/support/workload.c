#include "tests/support/workload.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"

enum { DEPTH = 16, REQUEST_MAX_SECTORS = 512, BLOCK_SECTORS = BLOCK_BYTES / SECTOR_BYTES };
enum { SECTOR_WORDS = SECTOR_BYTES / sizeof(uint64_t), SILENCE_MS = 120 * 1000 };

struct request {
    int64_t cookie; /* 0 while idle. */
    bool is_write;
    uint64_t first, count;
    uint64_t sectors[REQUEST_MAX_SECTORS][SECTOR_WORDS];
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

struct workload workload_create(struct daemon *daemon, const char *volume, uint64_t bytes)
{
    static uint64_t created;
    return (struct workload){ .daemon = daemon,
                              .volume = volume,
                              .bytes = bytes,
                              .random_state = workload_seed() << 16 | created++,
                              .stride = 1,
                              .sent = NEW_ARRAY(uint16_t, bytes / SECTOR_BYTES),
                              .answered = NEW_ARRAY(uint16_t, bytes / SECTOR_BYTES),
                              .flushed = NEW_ARRAY(uint16_t, bytes / SECTOR_BYTES) };
}

void workload_destroy(struct workload *workload)
{
    free(workload->sent);
    free(workload->answered);
    free(workload->flushed);
}

/* The first word is the version. Version 0 is all zeros. */
static void make_sector(uint64_t *words, uint64_t sector, uint64_t version)
{
    uint64_t step = version ? random_next(&(uint64_t){ sector << 16 | version }) | 1 : 0;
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
    if (version < workload->answered[sector] || version > workload->sent[sector])
        fail_msg("Sector %ju holds version %ju, and not one from %u to %u.", sector, version,
                 workload->answered[sector], workload->sent[sector]);
    connection->sectors_behind += version < workload->sent[sector];
    workload->answered[sector] = workload->sent[sector] = version;
}

static void collect(struct connection *connection, struct request *request)
{
    int outcome = nbd_aio_command_completed(connection->nbd, request->cookie);
    if (!outcome)
        return;
    request->cookie = 0;
    if (outcome < 0 && !connection->killed)
        fail_msg("A request for sector %ju failed: %s. lund's log:\n%s", request->first,
                 nbd_get_error(), daemon_log(connection->workload->daemon));

    struct workload *workload = connection->workload;
    for (uint64_t i = 0; outcome > 0 && i < request->count; i++) {
        if (request->is_write)
            workload->answered[request->first + i] = workload->sent[request->first + i];
        else
            check_sector(connection, request->first + i, request->sectors[i]);
    }
}

static void await_progress(struct connection *connection)
{
    if (!nbd_poll(connection->nbd, SILENCE_MS))
        fail_msg("lund does not answer. Its log:\n%s", daemon_log(connection->workload->daemon));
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

static void issue(struct connection *connection, bool is_write, uint64_t first, uint64_t count)
{
    struct workload *workload = connection->workload;
    struct request *request;
    while (!(request = find_room(connection, first, count)))
        await_progress(connection);

    request->is_write = is_write;
    request->first = first;
    request->count = count;
    for (uint64_t i = 0; is_write && i < count; i++)
        make_sector(request->sectors[i], first + i, ++workload->sent[first + i]);

    uint64_t offset = first * SECTOR_BYTES * workload->stride, length = count * SECTOR_BYTES;
    request->cookie = is_write ? nbd_aio_pwrite(connection->nbd, request->sectors, length, offset,
                                                NBD_NULL_COMPLETION, 0)
                               : nbd_aio_pread(connection->nbd, request->sectors, length, offset,
                                               NBD_NULL_COMPLETION, 0);
    if (request->cookie < 0)
        fail_msg("%s. lund's log:\n%s", nbd_get_error(), daemon_log(workload->daemon));
}

static struct connection *connect_to(struct workload *workload)
{
    struct connection *connection = NEW(struct connection);
    connection->workload = workload;
    connection->nbd = daemon_connect(workload->daemon, workload->volume);
    return connection;
}

/* Waits for every request. Returns how many sectors were found behind. */
static uint64_t finish(struct connection *connection)
{
    for (unsigned i = 0; i < DEPTH; i++)
        while (connection->requests[i].cookie)
            await_progress(connection);
    uint64_t sectors_behind = connection->sectors_behind;
    daemon_disconnect(connection->workload->daemon, connection->nbd);
    free(connection);
    return sectors_behind;
}

static uint64_t sweep(struct workload *workload, bool is_write)
{
    struct connection *connection = connect_to(workload);
    uint64_t step = workload->stride > 1 ? BLOCK_SECTORS : REQUEST_MAX_SECTORS;
    for (uint64_t first = 0; first < sector_count(workload); first += step)
        issue(connection, is_write, first, MIN(step, sector_count(workload) - first));
    return finish(connection);
}

void workload_fill(struct workload *workload)
{
    sweep(workload, true);
}

uint64_t workload_verify(struct workload *workload)
{
    return sweep(workload, false);
}

static struct connection *start_random_requests(struct workload *workload, uint64_t written_bytes)
{
    struct connection *connection = connect_to(workload);
    uint64_t *random = &workload->random_state;
    for (uint64_t written = 0; written < written_bytes;) {
        uint64_t first = random_below(random, sector_count(workload));
        uint64_t count = 1 + random_below(random, REQUEST_MAX_SECTORS >> random_below(random, 8));
        if (workload->stride > 1)
            count = 1;
        if (workload->stride > 1 || random_below(random, 4)) {
            first = round_down(first, BLOCK_SECTORS);
            count = round_up(count, BLOCK_SECTORS);
        }
        count = MIN(count, sector_count(workload) - first);

        bool is_write = random_below(random, 5);
        issue(connection, is_write, first, count);
        written += is_write * count * SECTOR_BYTES;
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

void workload_flush(struct workload *workload)
{
    struct connection *connection = connect_to(workload);
    assert_int_equal(nbd_flush(connection->nbd, 0), 0);
    finish(connection);
    memcpy(workload->flushed, workload->answered, sector_count(workload) * sizeof(uint16_t));
}

void workload_lose_power(struct workload *workload)
{
    memcpy(workload->answered, workload->flushed, sector_count(workload) * sizeof(uint16_t));
}
