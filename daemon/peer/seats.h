/* The two seats of a directory. Each is a lock on a byte of controller.lock, which lasts as long as
 * its holder, and a socket at which the holder can be joined. A third lock, the door, lets in one
 * newcomer at a time: so whoever holds the other seat is already listening, or on the way out. */
#pragma once

#include "common/paths.h"

enum { SEAT_COUNT = 2 };

struct seats {
    struct paths paths;
    int lock_fd;
    unsigned own; /* Which seat. */
    int listener; /* -1 until seats_settle, and after seats_stop_listening. */
};

/* Makes the directories if need be, and takes the door and a seat. Holds nothing on failure. */
int WAITS seats_take(struct seats *seats, const struct paths *paths, struct error *error);

bool seats_other_is_held(const struct seats *seats);
/* A socket connected to the other seat, or -1 if nobody listens there now. */
int seats_call_other(const struct seats *seats);

/* Returned by value: "a (pid 4242)". */
struct seat_label {
    char text[96];
};

struct seat_label seats_label(const struct seats *seats, unsigned seat);

/* Starts listening, and opens the door to the next. */
int seats_settle(struct seats *seats, const char *name, struct error *error);
void seats_stop_listening(struct seats *seats);

/* The last to leave removes the directory's sockets. */
void seats_leave(struct seats *seats);
