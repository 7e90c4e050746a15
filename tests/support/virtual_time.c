#include "tests/support/virtual_time.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/check.h"

struct virtual_time {
    struct platform platform;
    uint64_t seed, random_state, now_ns;
};

static struct virtual_time *self(struct platform *platform)
{
    return CONTAINER_OF(platform, struct virtual_time, platform);
}

static void advance(struct platform *platform, uint64_t deadline_ns)
{
    if (deadline_ns == NEVER) {
        fprintf(stderr, "deadlock, with seed %" PRIu64 "\n", self(platform)->seed);
        abort();
    }
    /* A turn takes time, or a fiber that keeps yielding would hold back every timer. */
    self(platform)->now_ns = MAX(deadline_ns, self(platform)->now_ns + MICROSECOND_NS);
}

static uint64_t monotonic_ns(struct platform *platform)
{
    return self(platform)->now_ns;
}

static uint64_t unix_seconds(struct platform *platform)
{
    return 1700000000 + self(platform)->now_ns / SECOND_NS;
}

static uint64_t random_word(struct platform *platform)
{
    return random_next(&self(platform)->random_state);
}

static void print_line(struct platform *platform, int priority, const char *line)
{
    if (getenv("LUND_TEST_LOG"))
        fprintf(stderr, "[%.6f] %s\n", (double)self(platform)->now_ns / SECOND_NS, line);
}

void virtual_time_run(uint64_t seed, void (*main)(void *), void *argument)
{
    struct virtual_time time = {
        .platform = { advance, monotonic_ns, unix_seconds, random_word, print_line },
        .seed = seed,
        .random_state = seed,
        .now_ns = SECOND_NS,
    };
    loop_run(&time.platform, main, argument);
}
