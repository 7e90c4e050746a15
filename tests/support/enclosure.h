/* Drives that a test can pull, plug in and hang, on the fixture of tests/support/host.h.
 * Drive N is the file far/N, out of the scan's sight, behind an nbdkit of its own. */
#pragma once

#include "tests/support/host.h"

enum { ENCLOSURE_MAX_DRIVES = 6 };

struct enclosure {
    struct daemon *daemon;
    unsigned volatile_drives; /* These lose what was not flushed when they are pulled. */
    struct nbdkit servers[ENCLOSURE_MAX_DRIVES];
};

/* Sets of drives are masks. */
#define BAY(number) (1u << (number))

/* Makes `count` drives and plugs them in. Returns their URIs, as a list for sh. */
const char *enclosure_fill(struct enclosure *enclosure, unsigned count);

void enclosure_pull(struct enclosure *enclosure, unsigned drives);
void enclosure_plug(struct enclosure *enclosure, unsigned drives);

/* They keep their connections, and answer nothing until they are woken. */
void enclosure_hang(struct enclosure *enclosure, unsigned drives);
void enclosure_wake(struct enclosure *enclosure, unsigned drives);
