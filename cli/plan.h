/* Works out the requests that would make the array match a file. */
#pragma once

#include "cli/array_file.h"

struct plan {
    /* In order: { "operation", "arguments", "description" }, and for a new pool its "layout". None
     * destroys, shrinks or forces anything. */
    json_t *changes;
    json_t *notes; /* Sentences on what differs from the file and is left alone. */
};

/* Changes nothing, and refuses what it can tell would fail. Release the plan after an error too. */
int plan_make(const struct paths *paths, const struct array_file *file, struct plan *plan,
              struct error *error);
void plan_release(struct plan *plan);

/* A new change. Takes `description`, which follows "would" or "could not". */
json_t *plan_change(enum operation_id id, json_t *arguments, json_t *description);

/* Notes of each key of `unnamed` that the file leaves it out. */
void plan_note_unnamed(struct plan *plan, const char *kind, json_t *unnamed);
