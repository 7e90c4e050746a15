/* Holds one volume's requests to its limits, and shares what they allow equally among its users.
 * It releases one request at a time, which is paid for when it starts. So however long that takes,
 * no backlog forms beyond the limits' reach. It has a timer only while they hold requests back. */
#pragma once

#include "pool/volumes.h"
#include "qos/bucket.h"
#include "qos/line.h"
#include "stats/meter.h"
#include "volume/request.h"

/* A request counts once for each of these that it begins. */
#define QOS_OPERATION_BYTES (64 * KIB)

/* A request's place in line. */
struct qos_ticket {
    struct link link;
    uint64_t operations, bytes;
};

/* The requests of one user, which go in order. Ready when zeroed. */
struct qos_flow {
    struct place place; /* Its turn grows by the operations that it is given. */
    struct list tickets;
};

/* When zeroed it limits nothing; set the first two. It may be freed whenever no ticket waits. */
struct throttle {
    /* The ticket's request may start. Must not wait, or call the throttle except to pay. */
    void (*release)(struct qos_ticket *ticket);
    struct meter *meter; /* Counts the time for which the limits hold requests back. */

    struct bucket max, burst, bandwidth;
    struct line flows; /* Those with tickets. */
    const struct qos_ticket *unpaid;
    bool releasing, holding;
    struct timer timer;
};

/* Applies at once, also to the requests that wait. The limits have passed qos_limits_check. */
void throttle_set(struct throttle *throttle, const struct qos_limits *limits);

/* The ticket is released when the limits allow, perhaps before this returns. */
void throttle_submit(struct throttle *throttle, struct qos_flow *flow, struct qos_ticket *ticket,
                     const struct request *request);

/* The request that was released last starts now, or has been called off. */
void throttle_pay(struct throttle *throttle);

/* Takes the flow's tickets out of line, uncharged, and returns them. */
struct list throttle_withdraw(struct throttle *throttle, struct qos_flow *flow);
