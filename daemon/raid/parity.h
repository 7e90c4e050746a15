/* Reed-Solomon over GF(2^8): parity column p of a row is the sum over j of (2^p)^j times cell j.
 * That is plain XOR for the first, the usual Q for the second, and a copy if there is one data
 * column. Up to three parities can stand in for any three cells. */
#pragma once

#include "raid/segment.h"

/* Fills the parity columns, which follow the data columns in `columns`. */
void parity_encode(const struct geometry *geometry, uint8_t **columns, size_t length);

/* Works out column `target` of rows with this `fill`, from `fill` other columns: `sources` says
 * which, and `cells` holds them. */
void parity_decode(const struct geometry *geometry, unsigned fill, const unsigned *sources,
                   uint8_t **cells, unsigned target, uint8_t *result, size_t length);
