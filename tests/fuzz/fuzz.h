/* The libFuzzer targets, all in one program. See scripts/fuzz. */
#pragma once

#include "common/base.h"

struct fuzz_target {
    const char *name;
    /* Once, before the others. May be NULL. */
    void (*prepare)(const struct fuzz_target *target);
    /* Calls fuzz_add_seed for each. */
    void (*make_seeds)(const struct fuzz_target *target);
    /* Ends the program if it finds a fault. */
    void (*run)(const struct fuzz_target *target, const uint8_t *data, size_t size);
    /* Changes an input in place, and returns its new size. libFuzzer's own mutations are mixed in.
     * May be NULL. */
    size_t (*mutate)(uint8_t *data, size_t size, size_t room, uint64_t seed);
};

/* Each list ends with an empty one. */
extern const struct fuzz_target text_targets[], socket_targets[], stored_targets[];

void fuzz_add_seed(const void *data, size_t size);
