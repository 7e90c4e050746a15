/* A host that keeps a volume busy from a thread of its own, and checks every answer. It reads each
 * block before it writes it again, so that no later write can hide a lost one. */
#pragma once

#include "common/paths.h"

enum { PROBE_BYTES = 16 * MIB, PROBE_DEPTH = 32 };

struct probe;

struct probe_report {
    uint64_t answered_writes;
    uint64_t bad_blocks; /* Reads that did not find the last answered write. */
};

/* The volume must have PROBE_BYTES of zeros. */
int probe_start(const struct paths *paths, const char *volume, struct probe **probe,
                struct error *error);

/* Waits until requests sent after this call have been answered, or the probe has failed. Returns
 * the longest time without an answer since the last call. */
uint64_t probe_lap(struct probe *probe);

bool probe_has_failed(const struct probe *probe);

/* Reads every block once more, disconnects and frees the probe. It fails if a request did, or if
 * the connection broke; the report then covers what came before. */
int probe_finish(struct probe *probe, struct probe_report *report, struct error *error);
