/* The real NBD server, in one process after another, each of which dies at a random instant.
 *
 * To make a life last a millisecond, the locker and the LUN are stand-ins, which take the place of
 * the real ones when the test is linked. The LUN fails the test if it is asked to write anything
 * but what the client awaits an answer for. */
#pragma once

#include <sys/types.h>

#include "common/base.h"

#define STAND_EXPORT "tank/db"
#define STAND_BYTES (16 * MIB)
/* Reading this sector gives EIO. */
#define STAND_BAD_OFFSET (STAND_BYTES - SECTOR_BYTES)

enum { STAND_CONNECTIONS = 2, STAND_LISTED_EXPORTS = 300 };

/* A sector is full of one word: its number, and the serial number of the write. */
static inline uint64_t stand_word(uint64_t sector, uint32_t serial)
{
    return serial ? sector << 32 | serial : 0;
}

struct stand_options {
    size_t export_bytes; /* Of the pool's budget. */
    bool tcp, immortal;
    uint64_t seed;
};

struct stand {
    int clients[STAND_CONNECTIONS];
    /* For each sector: the serial number that may be written now, or 0 for zeros, or this. */
#define STAND_FORBIDDEN UINT32_MAX
    _Atomic uint32_t permitted[STAND_BYTES / SECTOR_BYTES];
    _Atomic unsigned kills, handovers;
    /* The client zeroes it when bytes move. Otherwise lives grow longer, until one gets somewhere.
     */
    _Atomic unsigned fruitless_lives;
};

/* The clients are connected, and nothing has been said. If a server fails, they are hung up on. */
struct stand *stand_start(struct stand_options options);
/* Once the clients have been disconnected. Checks that nothing is left of their connections. */
void stand_finish(struct stand *stand);
