/* How a newcomer and the running controller become a pair:
 *
 *     newcomer -> "lund pair N\n"     The hello: one packet of text. N is PAIR_VERSION. Its form
 *     running  -> "lund pair N\n"     never changes. If the two differ, both hang up.
 *     newcomer -> introduction
 *     running  -> introduction        If the names are the same, both hang up.
 *
 * Until the last packet is sent, either may hang up and no harm is done. */
#pragma once

#include "peer/pair.h"

/* Shared, as the payload of PACKET_INTRODUCTION. */
struct introduction {
    struct seat seat; /* A newcomer's name may be empty: it then takes what is free. */
    uint32_t frozen_seconds;
};

struct acquaintance {
    struct introduction introduction;
    int pidfd;
};

/* The first of "a" and "b" that is not `taken`, unless the seat has a name. */
void greeting_choose_name(struct seat *seat, const char *taken);

/* -EAGAIN if the other hung up or did not answer; it may be dying. */
int WAITS greeting_call(int socket, const struct introduction *self, uint64_t deadline_ns,
                        struct acquaintance *other, struct error *error);

/* False if nothing came of it. */
bool WAITS greeting_answer(int socket, const struct introduction *self,
                           struct acquaintance *newcomer);
