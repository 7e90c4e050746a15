/* The results of docs/control.md. Each function gives a new reference. */
#pragma once

#include "controller/controller.h"

/* These run on the main thread. */

/* Before pair_start: lets the peer include this controller and its pools. */
void report_answer_peer(struct controller *controller);

json_t *WAITS report_controllers(struct controller *controller);

enum report_detail {
    REPORT_QUICK,
    REPORT_SETTLED,    /* Used space is exact, unless the pool is busy or stuck. */
    REPORT_HISTOGRAMS, /* Quick, and with every latency bucket. */
    REPORT_BARE,       /* Quick, and without the volumes. */
    REPORT_SNAPSHOTS,  /* Settled, and with "snapshots" in place of the volumes. */
    REPORT_BRIEF,      /* Quick, and of each volume only its size, limits and counters. */
    REPORT_QUICK_SNAPSHOTS,
};

/* These ask each pool's owner, and wait some seconds for one that is on the move. */
json_t *WAITS report_pool(struct kept_pool *kept, enum report_detail detail);
json_t *WAITS report_all_pools(struct controller *controller, enum report_detail detail);

/* Of an array of {"name", "items"}: all the items, in the order of their groups' names. */
json_t *report_join_by_name(const json_t *groups);

/* The fields that a POOL shares with a PLAN. */
json_t *report_plan(const struct pool_plan *plan);

json_t *report_attachment(const struct attach_report *attachment);

/* These are for visitors, on a pool's worker. */

/* STATS, or null without a meter. */
json_t *report_meter(struct meter *meter, enum report_detail detail);

void WAITS report_settle(struct service *service);
