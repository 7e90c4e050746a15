/* NBD clients, from their accept until a pool serves them: counts them, runs their handshakes on
 * the main thread, and goes on with those that the peer leaves behind. */
#pragma once

#include "controller/controller.h"

struct lobby;

/* Before pair_start. */
struct lobby *lobby_open(struct controller *controller);
/* Takes up the handshakes that nobody holds, now and from now on. */
void lobby_start(struct lobby *lobby);

/* Takes the socket. */
void WAITS lobby_admit(struct lobby *lobby, int fd);

/* Leaves the handshakes to the peer, or ends them if there is none. */
void WAITS lobby_stop(struct lobby *lobby);
/* After pair_close. */
void lobby_free(struct lobby *lobby);
