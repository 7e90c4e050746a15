/* The two passes of a backup over its target: comparing it with the state of its chain, and
 * copying the chain's next snapshot into it. Both draw a progress bar on a terminal. */
#pragma once

#include "cli/backup_chain.h"

struct pass_totals {
    uint64_t compared_bytes; /* Read from the target. */
    uint64_t copied_bytes, zeroed_bytes;
};

/* 0 if the target is as the state says. Blocks of the snapshots that cannot be read become gaps.
 * After any error but the first below, the target may have been closed.
 *   -EILSEQ  it is not; the message says "it differs at byte N" */
int pass_compare(struct chain *chain, struct target *target, struct image_group *group,
                 bool only_samples, struct pass_totals *totals, struct error *error);

/* Copies from `done_bytes` to the end, and saves the state as it goes. On 0 the target is flushed.
 * After an error, it may have been closed. */
int pass_copy(struct chain *chain, struct target *target, struct image_group *group,
              struct pass_totals *totals, struct error *error);
