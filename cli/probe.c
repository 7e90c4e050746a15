#include "cli/probe.h"

#include <libnbd.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "cli/screen.h"
#include "common/alloc.h"
#include "common/client.h"
#include "common/limits.h"

enum { BLOCKS = PROBE_BYTES / BLOCK_BYTES, BLOCK_WORDS = BLOCK_BYTES / sizeof(uint64_t) };
enum { PATIENCE_SECONDS = 60, LAP_POLL_US = 1000 };

/* One request at a time, on blocks that no other lane touches. */
struct lane {
    int64_t cookie; /* 0 while idle. */
    bool is_write;
    unsigned block;
    uint64_t words[BLOCK_WORDS];
};

struct probe {
    struct nbd_handle *nbd;
    pthread_t thread;
    atomic_bool stopping, ended;
    _Atomic uint64_t answers, longest_gap_ns;

    /* These are the thread's until it ends. */
    uint64_t answered_ns;
    uint64_t versions[BLOCKS]; /* How many writes to each block have been answered. */
    struct lane lanes[PROBE_DEPTH];
    struct probe_report report;
    struct error error;
    int result;
};

/* Version 0 is all zeros. */
static void make_block(uint64_t *words, unsigned block, uint64_t version)
{
    for (unsigned i = 0; i < BLOCK_WORDS; i++)
        words[i] = version ? (version * BLOCKS + block) * BLOCK_WORDS + i : 0;
}

static int explain_nbd(struct probe *probe)
{
    return error_set(&probe->error, -EIO, "%s: %s.",
                     nbd_aio_is_ready(probe->nbd) || nbd_aio_is_processing(probe->nbd)
                         ? "A request failed"
                         : "The connection broke",
                     nbd_get_error());
}

static int issue(struct probe *probe, struct lane *lane, bool is_write, unsigned block)
{
    uint64_t offset = (uint64_t)block * BLOCK_BYTES;
    lane->is_write = is_write;
    lane->block = block;
    if (is_write)
        make_block(lane->words, block, probe->versions[block] + 1);
    lane->cookie =
        is_write
            ? nbd_aio_pwrite(probe->nbd, lane->words, BLOCK_BYTES, offset, NBD_NULL_COMPLETION, 0)
            : nbd_aio_pread(probe->nbd, lane->words, BLOCK_BYTES, offset, NBD_NULL_COMPLETION, 0);
    return lane->cookie < 0 ? explain_nbd(probe) : 0;
}

static void note_answer(struct probe *probe, const struct lane *lane)
{
    uint64_t before_ns = probe->answered_ns;
    probe->answered_ns = screen_now_ns();
    if (probe->answered_ns - before_ns > probe->longest_gap_ns)
        probe->longest_gap_ns = probe->answered_ns - before_ns;
    probe->answers++;

    if (lane->is_write) {
        probe->versions[lane->block]++;
        probe->report.answered_writes++;
        return;
    }
    uint64_t expected[BLOCK_WORDS];
    make_block(expected, lane->block, probe->versions[lane->block]);
    probe->report.bad_blocks += memcmp(lane->words, expected, BLOCK_BYTES) != 0;
}

/* Each lane walks through its blocks: once if it only reads, and otherwise until told to stop. */
static int advance(struct probe *probe, struct lane *lane, bool writes)
{
    unsigned next = lane->block + PROBE_DEPTH;
    lane->cookie = 0;
    if (writes ? probe->stopping : next >= BLOCKS)
        return 0;
    if (writes && !lane->is_write)
        return issue(probe, lane, true, lane->block);
    return issue(probe, lane, false, next % BLOCKS);
}

static int collect(struct probe *probe, struct lane *lane, bool writes)
{
    int outcome = lane->cookie ? nbd_aio_command_completed(probe->nbd, lane->cookie) : 0;
    if (outcome <= 0)
        return outcome ? explain_nbd(probe) : 0;
    note_answer(probe, lane);
    return advance(probe, lane, writes);
}

static int walk(struct probe *probe, bool writes)
{
    int err = 0;
    for (unsigned i = 0; !err && i < PROBE_DEPTH; i++)
        err = issue(probe, &probe->lanes[i], false, i);

    for (bool busy = true; !err && busy;) {
        /* Sending a request may have taken in the last answers. */
        int events = nbd_aio_peek_command_completed(probe->nbd) > 0
                         ? 1
                         : nbd_poll(probe->nbd, PATIENCE_SECONDS * 1000);
        if (events < 0)
            return explain_nbd(probe);
        if (!events)
            return error_set(&probe->error, -ETIMEDOUT, "No request was answered for %d s.",
                             PATIENCE_SECONDS);
        busy = false;
        for (unsigned i = 0; !err && i < PROBE_DEPTH; i++) {
            err = collect(probe, &probe->lanes[i], writes);
            busy |= probe->lanes[i].cookie != 0;
        }
    }
    return err;
}

static void *run(void *argument)
{
    struct probe *probe = argument;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);

    probe->answered_ns = screen_now_ns();
    probe->result = walk(probe, true) ?: walk(probe, false);
    probe->ended = true;
    return NULL;
}

int probe_start(const struct paths *paths, const char *volume, struct probe **started,
                struct error *error)
{
    int fd = client_connect_nbd(paths, error);
    if (fd < 0)
        return fd;

    struct probe *probe = NEW(struct probe);
    probe->nbd = nbd_create();
    int err = 0;
    if (nbd_set_export_name(probe->nbd, volume) || nbd_connect_socket(probe->nbd, fd))
        err = error_set(error, -EIO, "Cannot connect to %s: %s.", volume, nbd_get_error());
    else if ((err = -pthread_create(&probe->thread, NULL, run, probe)))
        error_set(error, err, "Cannot start a thread: %s.", strerror(-err));
    if (err) {
        nbd_close(probe->nbd);
        free(probe);
        return err;
    }
    *started = probe;
    return 0;
}

uint64_t probe_lap(struct probe *probe)
{
    uint64_t goal = probe->answers + 2 * PROBE_DEPTH;
    while (probe->answers < goal && !probe->ended)
        usleep(LAP_POLL_US);
    return atomic_exchange(&probe->longest_gap_ns, 0);
}

bool probe_has_failed(const struct probe *probe)
{
    return probe->ended;
}

int probe_finish(struct probe *probe, struct probe_report *report, struct error *error)
{
    probe->stopping = true;
    pthread_join(probe->thread, NULL);
    int err = probe->result;
    if (err)
        *error = probe->error;
    else
        nbd_shutdown(probe->nbd, 0);
    *report = probe->report;
    nbd_close(probe->nbd);
    free(probe);
    return err;
}
