#include "tests/sim/trial.h"

#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/log.h"
#include "tests/support/virtual_time.h"

enum { FULL_RUN_FACTOR = 4, QUICK_CUT_STRIDE = 5 };
#define PATIENCE_NS (600 * SECOND_NS)

/* The sanitizers make a trial five times as slow. The ordinary build has all the seeds. */
#ifdef __SANITIZE_ADDRESS__
enum { SEEDS_DIVISOR = 3 };
#else
enum { SEEDS_DIVISOR = 1 };
#endif

static const char *const event_names[EVENT_KINDS] = {
    [REQUESTS] = "requests",
    [KILLS] = "kills",
    [POWER_CUTS] = "power cuts",
    [TAKEOVERS] = "takeovers without the log",
    [HANDOVERS] = "handovers",
    [CUT_RECOVERIES] = "recoveries cut short",
    [CUT_CHANGES] = "changes cut short",
    [DRIVE_LOSSES] = "drive losses",
    [CATCH_UPS] = "drives caught up",
    [OUTAGES] = "outages",
    [CHECKPOINTS] = "checkpoints",
    [MOVED_BLOCKS] = "moved blocks",
    [REPAIRED_BLOCKS] = "repaired blocks",
    [PAGED_MAPS] = "maps larger than their cache",
    [CACHE_HITS] = "cache hits",
    [DESTAGED_BLOCKS] = "destaged blocks",
    [BYPASSED_BLOCKS] = "blocks that bypassed the cache",
    [FULL_POOLS] = "refusals by a full pool",
    [FULL_FILE_SYSTEMS] = "refusals by a full file system",
    [UNREADABLE_RANGES] = "unreadable ranges",
    [REFUSED_OPENS] = "refused opens",
    [LATE_WRITES] = "late writes",
    [RETURNS] = "drives taken back while open",
    [REBUILDS] = "rebuilds",
    [REPLACEMENTS] = "replacements",
    [RESHAPES] = "changes of shape",
    [SCRUBS] = "scrubs",
    [REFUSED_CHANGES] = "refused changes",
    [RETIRED_EXTENTS] = "retired extents",
    [LOST_WRITES] = "writes lost with the drives' power",
    [SNAPSHOTS] = "snapshots",
    [CLONES] = "clones",
    [ROLLBACKS] = "rollbacks",
    [CENSUSES] = "exact counts of space",
    [DEFRAGMENTED_BLOCKS] = "defragmented blocks",
    [DISCARDS] = "discards",
};

static const struct scenario *scenario;
static uint64_t events[EVENT_KINDS];
static struct timer watchdog;
static bool tracing;
static char replay_command[512]; /* Written ahead, since a signal handler prints it. */

void trial_count(enum event event, uint64_t times)
{
    events[event] += times;
}

void trial_trace(const char *format, ...)
{
    if (!tracing)
        return;
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    log_info("sim: %s", line);
}

void trial_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("BROKEN PROMISE: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    abort();
}

static void report_hang(struct timer *timer)
{
    trial_fail("nothing has been answered for %" PRIu64 " s", PATIENCE_NS / SECOND_NS);
}

void trial_progress(void)
{
    timer_start(&watchdog, loop_now_ns() + PATIENCE_NS, report_hang);
}

static void print_replay_command(int number)
{
    ssize_t written = write(STDERR_FILENO, replay_command, strlen(replay_command));
    (void)written;
    signal(number, SIG_DFL);
    raise(number);
}

static void run_watched(void *trial)
{
    trial_progress();
    scenario->run(trial);
    timer_stop(&watchdog);
}

static bool run_trial(uint64_t seed, uint64_t cut)
{
    struct trial trial = { .seed = seed, .cut = cut };
    snprintf(replay_command, sizeof replay_command,
             "Replay: LUND_TEST_LOG=1 LUND_SIM_SEED=%" PRIu64 " LUND_SIM_CUT=%" PRIu64 " %s %s\n",
             seed, cut, program_invocation_name, scenario->name);
    virtual_time_run(seed, run_watched, &trial);
    return trial.was_cut;
}

/* False if the variable is not set. */
static bool read_range(const char *variable, uint64_t *first, uint64_t *last)
{
    const char *text = getenv(variable);
    if (!text)
        return false;
    char *end;
    *first = *last = strtoull(text, &end, 10);
    if (*end == '-')
        *last = strtoull(end + 1, &end, 10);
    if (end == text || *end || *last < *first) {
        fprintf(stderr, "%s must be a number, or a range such as 100-200.\n", variable);
        exit(2);
    }
    return true;
}

static bool report(uint64_t seeds, uint64_t must_see)
{
    printf("%s: %" PRIu64 " seeds", scenario->name, seeds);
    for (enum event event = 0; event < EVENT_KINDS; event++)
        if (events[event])
            printf(", %" PRIu64 " %s", events[event], event_names[event]);
    printf("\n");

    bool passed = true;
    for (enum event event = 0; event < EVENT_KINDS; event++) {
        if (must_see & SEEN(event) && !events[event]) {
            printf("FAILED: there were no %s\n", event_names[event]);
            passed = false;
        }
    }
    fflush(stdout);
    return passed;
}

static bool run_scenario(void)
{
    uint64_t first_seed = 1, last_seed = scenario->seeds, first_cut = 1, last_cut = UINT64_MAX;
    bool is_full = getenv("LUND_TEST_FULL");
    last_seed = is_full ? last_seed * FULL_RUN_FACTOR : divide_up(last_seed, SEEDS_DIVISOR);
    bool chosen = read_range("LUND_SIM_SEED", &first_seed, &last_seed);
    chosen |= read_range("LUND_SIM_CUT", &first_cut, &last_cut);

    memset(events, 0, sizeof events);
    uint64_t stride = is_full || chosen ? 1 : QUICK_CUT_STRIDE;
    for (uint64_t seed = first_seed; seed <= last_seed; seed++)
        for (uint64_t cut = first_cut + seed % stride; run_trial(seed, cut) && cut < last_cut;)
            cut += stride;
    bool has_all_seeds = !chosen && last_seed >= scenario->seeds;
    return report(last_seed - first_seed + 1, has_all_seeds ? scenario->must_see : 0);
}

int trial_main(const struct scenario *scenarios, size_t count, char **argv)
{
    tracing = getenv("LUND_TEST_LOG");
    signal(SIGABRT, print_replay_command);
    signal(SIGSEGV, print_replay_command);
    signal(SIGTERM, print_replay_command);
    /* Each trial frees all it took. Fetching that from the kernel again would double the time. */
    mallopt(M_TRIM_THRESHOLD, GIB);
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);

    unsigned ran = 0, passed = 0;
    for (scenario = scenarios; scenario < scenarios + count; scenario++) {
        if (!argv[1] || !strcmp(argv[1], scenario->name)) {
            ran++;
            passed += run_scenario();
        }
    }
    if (!ran)
        fprintf(stderr, "There is no scenario \"%s\".\n", argv[1]);
    return !ran || passed < ran;
}
