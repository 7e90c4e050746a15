/* The pair's side of the locker: how two of them are kept alike. */
#pragma once

#include "peer/channel.h"
#include "peer/locker.h"

/* Every change goes out on `channel`. */
struct locker *locker_create(struct channel *channel);
/* Closes this controller's descriptors, and not the peer's. */
void locker_destroy(struct locker *locker);

/* Sends all that it holds to a newcomer. */
void locker_copy(struct locker *locker);
/* Applies the peer's PACKET_PUT or PACKET_DROP. */
void locker_receive(struct locker *locker, const struct packet *packet);
