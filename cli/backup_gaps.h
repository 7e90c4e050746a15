/* The ranges of a volume that a backup could not read. There, the target keeps what it had. */
#pragma once

#include <jansson.h>

#include "cli/backup_image.h"

enum { MAX_GAPS = 1024 };

struct gap {
    uint64_t start, end;
};

/* In order, and apart. Starts zeroed. */
struct gaps {
    struct gap items[MAX_GAPS + 1];
    size_t count;
};

/* With too many, the two nearest become one, which then covers readable bytes too. */
void gaps_add(struct gaps *gaps, uint64_t start, uint64_t end);

/* Whether `offset` is in a gap, and how far that goes on. */
struct stretch gaps_ask(const struct gaps *gaps, uint64_t offset);

uint64_t gaps_bytes(const struct gaps *gaps);

/* An array of {"offset", "length"}. */
json_t *gaps_to_json(const struct gaps *gaps);
void gaps_from_json(struct gaps *gaps, const json_t *array);
