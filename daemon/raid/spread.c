#include "raid/spread.h"

void spread_set_shape(struct spread *spread, unsigned width, unsigned parities)
{
    unsigned counts[POOL_MAX_DRIVES] = { 0 }, reach = 0;
    for (unsigned i = 0; i < spread->count; i++)
        reach += ++counts[spread->domains[i]] <= parities;
    spread->width = width;
    spread->limit = reach >= width ? parities : width;
}

unsigned spread_count_in(const struct spread *spread, unsigned domain)
{
    unsigned count = 0;
    for (unsigned i = 0; i < spread->count; i++)
        count += spread->domains[i] == domain;
    return count;
}

/* What the drives could give to so many segments. */
struct supply {
    uint64_t by_domain[POOL_MAX_DRIVES]; /* Before the limit. */
    /* Drives and domains that have enough fill some columns of every segment. The others share
     * those that are left. */
    unsigned filled_columns;
    uint64_t shared;
};

static bool has_enough(const struct spread *spread, const struct supply *supply, unsigned index,
                       uint64_t segments)
{
    return spread->stocks[index] >= segments ||
           supply->by_domain[spread->domains[index]] >= spread->limit * segments;
}

static void measure(const struct spread *spread, uint64_t segments, struct supply *supply)
{
    *supply = (struct supply){ 0 };
    for (unsigned i = 0; i < spread->count; i++)
        supply->by_domain[spread->domains[i]] += MIN(spread->stocks[i], segments);

    bool is_counted[POOL_MAX_DRIVES] = { 0 };
    for (unsigned i = 0; i < spread->count; i++) {
        unsigned domain = spread->domains[i];
        if (supply->by_domain[domain] >= spread->limit * segments)
            supply->filled_columns += is_counted[domain] ? 0 : spread->limit;
        else if (spread->stocks[i] >= segments)
            supply->filled_columns++;
        else
            supply->shared += spread->stocks[i];
        is_counted[domain] = true;
    }
}

uint64_t spread_capacity(const struct spread *spread)
{
    uint64_t segments = 0;
    for (unsigned i = 0; i < spread->count; i++)
        segments += spread->stocks[i];
    /* Each round gives an upper bound, and the first one that fits is the answer. */
    for (segments /= spread->width; segments;) {
        struct supply supply;
        measure(spread, segments, &supply);
        if (supply.shared + supply.filled_columns * segments >= spread->width * segments)
            break;
        segments = supply.shared / (spread->width - supply.filled_columns);
    }
    return segments;
}

struct choice {
    bool is_taken[POOL_MAX_DRIVES];
    unsigned by_domain[POOL_MAX_DRIVES];
};

static unsigned take_one(struct spread *spread, struct choice *choice, const double *rank)
{
    int best = -1;
    for (unsigned i = 0; i < spread->count; i++)
        if (!choice->is_taken[i] && spread->stocks[i] &&
            choice->by_domain[spread->domains[i]] < spread->limit &&
            (best < 0 || rank[i] > rank[best]))
            best = i;
    assert(best >= 0);
    choice->is_taken[best] = true;
    choice->by_domain[spread->domains[best]]++;
    spread->stocks[best]--;
    return best;
}

void spread_take_best(struct spread *spread, const double *rank, unsigned *chosen)
{
    struct choice choice = { 0 };
    for (unsigned place = 0; place < spread->width; place++)
        chosen[place] = take_one(spread, &choice, rank);
}

static bool is_surplus(const struct spread *spread, const struct supply *supply, unsigned index,
                       uint64_t segments)
{
    return spread->stocks[index] > segments ||
           supply->by_domain[spread->domains[index]] > spread->limit * segments;
}

/* Extents that the other segments have no use for go first. Any other costs them the same. */
void spread_take_thriftily(struct spread *spread, unsigned *chosen)
{
    uint64_t others = spread_capacity(spread) - 1;
    struct choice choice = { 0 };
    for (unsigned place = 0; place < spread->width; place++) {
        struct supply supply;
        double rank[POOL_MAX_DRIVES] = { 0 };
        measure(spread, others, &supply);
        for (unsigned i = 0; i < spread->count; i++)
            rank[i] =
                (double)(spread->stocks[i] + (is_surplus(spread, &supply, i, others) ? others : 0));
        chosen[place] = take_one(spread, &choice, rank);
    }
}

void spread_appraise(const struct spread *spread, struct stock_value *values)
{
    uint64_t wanted = spread_capacity(spread) + 1;
    struct supply supply;
    measure(spread, wanted, &supply);
    for (unsigned i = 0; i < spread->count; i++)
        values[i] = (struct stock_value){
            has_enough(spread, &supply, i, wanted) ? 0
                                                   : 1.0 / (spread->width - supply.filled_columns),
            is_surplus(spread, &supply, i, wanted),
        };
}
