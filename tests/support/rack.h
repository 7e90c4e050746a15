/* Drives on another host, on the fixture of tests/support/host.h. Drive N is the file far/N, behind
 * an nbdkit in a second network namespace, at the end of a link of its own. Needs root. */
#pragma once

#include "tests/support/enclosure.h"

struct rack {
    struct daemon *daemon;
    const char *options;      /* For nbdkit, or NULL. */
    unsigned volatile_drives; /* These lose what was not flushed when they are stopped. */
    pid_t host;
    pid_t servers[ENCLOSURE_MAX_DRIVES];
};

/* Moves the test to a new network namespace, so it comes before lund is started. Makes `count`
 * drives, and starts their servers. */
void rack_build(struct rack *rack, unsigned count);

/* "10.9.2.2", where drive 2 is served on the default port. */
const char *rack_address(struct rack *rack, unsigned drive);

/* Sets of drives are masks of BAY(). Stopping is SIGKILL. */
void rack_stop(struct rack *rack, unsigned drives);
void rack_start(struct rack *rack, unsigned drives);

/* Packets are lost in both directions, and neither end is told. */
void rack_cut(struct rack *rack, unsigned drives);
void rack_mend(struct rack *rack, unsigned drives);
