/* Sharing out the drives of a span among segments. Pure arithmetic.
 *
 * A segment takes one extent from each of `width` drives, and at most `limit` from one failure
 * domain. So n segments can have n extents from a drive, and limit * n from a domain. They fit
 * exactly if that adds up to width * n. */
#pragma once

#include "common/limits.h"

struct spread {
    unsigned count;
    uint8_t domains[POOL_MAX_DRIVES]; /* Each drive's number. */
    uint64_t stocks[POOL_MAX_DRIVES];
    unsigned width, limit;
};

/* Once it has its drives. The limit is `parities` if they allow that, and else the width. */
void spread_set_shape(struct spread *spread, unsigned width, unsigned parities);

/* How many of its drives are in this domain. */
unsigned spread_count_in(const struct spread *spread, unsigned domain);

/* How many segments its stocks make. */
uint64_t spread_capacity(const struct spread *spread);

/* Each takes the extents of one segment, which fits, and lists the indexes of their drives. */
/* From the drives that rank highest. */
void spread_take_best(struct spread *spread, const double *rank, unsigned *chosen);
/* So that the capacity falls by one only. */
void spread_take_thriftily(struct spread *spread, unsigned *chosen);

struct stock_value {
    double worth;    /* The part of a segment that one more extent would make. */
    bool is_surplus; /* One fewer would put the next segment no further off. */
};

/* For each drive. */
void spread_appraise(const struct spread *spread, struct stock_value *values);
