/* The names of pools, volumes and snapshots, and help with mistyped words.
 *
 * A name has 1 to NAME_MAX_BYTES ASCII letters, digits, '_', '-' and '.', and does not start with
 * '-' or '.'. So it is safe as it stands in a path, a URI, a log and a shell. Case matters. */
#pragma once

#include "common/error.h"
#include "common/limits.h"

/* `kind` is for the message: "pool", "volume", "controller". */
int name_check(const char *kind, const char *name, struct error *error);

/* A failure domain is named like that, or by an IPv6 address. Case does not matter. */
int name_check_domain(const char *name, struct error *error);

struct volume_name {
    char pool[NAME_MAX_BYTES + 1], volume[VOLUME_NAME_MAX_BYTES + 1];
};

/* Splits and checks "tank/db". */
int name_parse_volume(const char *text, struct volume_name *name, struct error *error);
/* The same for "tank/db@monday", whose `volume` is "db@monday". */
int name_parse_snapshot(const char *text, struct volume_name *name, struct error *error);
/* Takes either. */
int name_parse_lun(const char *text, struct volume_name *name, struct error *error);

/* "monday" for "db@monday" or "tank/db@monday", and NULL for a volume's name. */
const char *name_of_snapshot(const char *text);

/* Finds the word that was most likely meant. Set `typed`, and offer each valid word. */
struct nearest {
    const char *typed;
    const char *word; /* The best so far, or NULL. Not a copy. */
    unsigned distance;
};

void nearest_offer(struct nearest *nearest, const char *word);

/* Whether `word` is near enough to pass for a slip of the fingers. */
bool nearest_is_close(const struct nearest *nearest);

/* Appends ` Did you mean "WORD"?` if it is. */
void nearest_suggest(const struct nearest *nearest, struct error *error);

/* A user's text, fit for a message: cut short with "...", and with each byte that is not printable
 * ASCII as \xNN. Returned by value, so that `name_printable(typed).text` can go to printf. */
struct printable {
    char text[96];
};

struct printable name_printable(const char *text);
