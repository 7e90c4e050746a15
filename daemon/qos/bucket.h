/* A token bucket that may be overdrawn: a request goes whenever there is no debt, and those behind
 * it wait while it is paid for. So no request is too large. */
#pragma once

#include "common/base.h"

/* How far behind its rate a bucket may fall and still catch up. This absorbs late timers and
 * uneven clients; it is also the largest lump that a bucket without credit lets through. */
#define BUCKET_SLACK_NS (10 * MILLISECOND_NS)

/* A zeroed bucket limits nothing. */
struct bucket {
    uint64_t rate;   /* Tokens a second. */
    uint64_t credit; /* The tokens that it can save up, besides its slack. */
    __int128 level;  /* In billionths of a token, so that a nanosecond adds exactly `rate`. */
    uint64_t filled_ns;
};

/* Credit starts full, but what has been spent is not given back by a change. Debt is forgiven:
 * at a much lower rate it would be a long pause. */
void bucket_set(struct bucket *bucket, uint64_t rate, uint64_t credit, uint64_t now_ns);

/* When it is out of debt. The time may be past. */
uint64_t bucket_ready_ns(const struct bucket *bucket);

/* The whole tokens that it has saved up. */
uint64_t bucket_credit(struct bucket bucket, uint64_t now_ns);

void bucket_take(struct bucket *bucket, uint64_t tokens, uint64_t now_ns);
