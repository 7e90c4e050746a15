/* What a device's own label and root say. Nothing here writes. */
#pragma once

#include "pool/root.h"

struct candidate {
    struct device *device; /* NULL once a drive has taken it. */
    int label_error;
    struct drive_label label;
    struct root *root; /* Its newest, to be freed; or NULL. */
    struct root_place newest_root;
};

/* Fills in all but the device. */
void WAITS candidate_examine(void *candidate);

/* Words its `label_error`, and returns that. */
int candidate_explain(const struct candidate *candidate, struct error *error);

/* What its own root says of it, or NULL. */
const struct stored_member *candidate_as_member(const struct candidate *candidate);

/* The member of `set` whose label it has, or NULL. The label is of that set's pool. */
struct drive *candidate_drive(const struct candidate *candidate, const struct drive_set *set);

bool candidate_is_too_small(const struct candidate *candidate, const struct drive *drive);

/* Notes that the drive lacks all that came after the candidate's own root. */
void candidate_mark_behind(const struct candidate *candidate, struct drive *drive);
