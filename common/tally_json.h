/* A tally as the TOTAL and the RATES of docs/monitoring.md. */
#pragma once

#include <jansson.h>

#include "common/tally.h"

/* For json_dump. Without it, 0.1 would be written with 17 digits. */
#define JSON_SHORT_REALS JSON_REAL_PRECISION(12)

json_t *tally_to_json(const struct tally *tally, bool with_histograms);

/* Reads a TOTAL that has its histograms. What is absent is 0. */
void tally_from_json(struct tally *tally, const json_t *json);

/* Averages over the tally's time. */
json_t *tally_rates(const struct tally *tally);
