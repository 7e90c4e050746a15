#include "qos/bucket.h"

static __int128 depth(const struct bucket *bucket)
{
    return (__int128)bucket->credit * SECOND_NS + (__int128)bucket->rate * BUCKET_SLACK_NS;
}

static void fill(struct bucket *bucket, uint64_t now_ns)
{
    __int128 earned = (__int128)bucket->rate * (now_ns - bucket->filled_ns);
    bucket->level = MIN(bucket->level + earned, depth(bucket));
    bucket->filled_ns = now_ns;
}

void bucket_set(struct bucket *bucket, uint64_t rate, uint64_t credit, uint64_t now_ns)
{
    if (rate == bucket->rate && credit == bucket->credit)
        return;
    fill(bucket, now_ns);
    bool unspent = !bucket->credit || bucket->level >= (__int128)bucket->credit * SECOND_NS;
    bucket->rate = rate;
    bucket->credit = credit;
    __int128 full = (__int128)credit * SECOND_NS;
    bucket->level = unspent ? full : MIN(MAX(bucket->level, 0), full);
}

uint64_t bucket_ready_ns(const struct bucket *bucket)
{
    if (bucket->level >= 0)
        return 0;
    return bucket->filled_ns + (uint64_t)((bucket->rate - 1 - bucket->level) / bucket->rate);
}

uint64_t bucket_credit(struct bucket bucket, uint64_t now_ns)
{
    fill(&bucket, now_ns);
    return MIN((uint64_t)(MAX(bucket.level, 0) / SECOND_NS), bucket.credit);
}

void bucket_take(struct bucket *bucket, uint64_t tokens, uint64_t now_ns)
{
    if (!bucket->rate)
        return;
    fill(bucket, now_ns);
    bucket->level -= (__int128)tokens * SECOND_NS;
}
