/* Reed-Solomon over GF(2^8): parity column p of a row is the sum over j of (2^p)^j times cell j.
 * That is plain XOR for the first, the usual Q for the second, and a copy if there is one data
 * column. Up to three parities can stand in for any three cells. */
#pragma once

#include "raid/segment.h"

static inline bool parity_suits(unsigned data_columns, unsigned parity_columns)
{
    return data_columns == 1 || (data_columns && parity_columns <= 3);
}

/* Fills the parity columns, which follow the data columns in `columns`. All are whole blocks. */
void parity_encode(const struct geometry *geometry, uint8_t **columns, size_t length);

/* Works out column `target` of rows with this `fill`, from `fill` other columns: `sources` says
 * which, and `cells` holds them. */
void parity_decode(const struct geometry *geometry, unsigned fill, const unsigned *sources,
                   uint8_t **cells, unsigned target, uint8_t *result, size_t length);

/* The same in two steps, where many rows lack the same column. */
struct parity_decoder {
    unsigned fill;
    uint8_t tables[POOL_MAX_WIDTH * 32];
};

void parity_prepare(struct parity_decoder *decoder, const struct geometry *geometry, unsigned fill,
                    const unsigned *sources, unsigned target);
void parity_apply(struct parity_decoder *decoder, uint8_t **cells, uint8_t *result, size_t length);

/* The next larger number with as many bits set: the next choice of so many sources. */
static inline uint64_t next_subset(uint64_t subset)
{
    uint64_t carried = subset + (subset & -subset);
    return carried | ((subset ^ carried) >> 2 >> __builtin_ctzll(subset));
}
