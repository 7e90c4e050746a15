#include "qos/throttle.h"

/* At high rates, requests go a few at a time: a wake-up for each would cost more than it does. */
#define MIN_SLEEP_NS (100 * MICROSECOND_NS)

static void price(struct qos_ticket *ticket, const struct request *request)
{
    bool moves_data = request->operation == REQUEST_READ || request->operation == REQUEST_WRITE ||
                      request->operation == REQUEST_PREFETCH;
    ticket->bytes = moves_data ? request->length : 0;
    ticket->operations = MAX(divide_up(ticket->bytes, QOS_OPERATION_BYTES), 1);
}

static uint64_t ready_ns(const struct throttle *throttle)
{
    uint64_t max_ns = bucket_ready_ns(&throttle->max), burst_ns = bucket_ready_ns(&throttle->burst),
             bandwidth_ns = bucket_ready_ns(&throttle->bandwidth);
    return MAX(MAX(max_ns, burst_ns), bandwidth_ns);
}

static void release_next(struct throttle *throttle, uint64_t now_ns)
{
    struct qos_flow *flow = list_pop(&throttle->flows.places, struct qos_flow, place.link);
    struct qos_ticket *ticket = list_pop(&flow->tickets, struct qos_ticket, link);
    bucket_take(&throttle->max, ticket->operations, now_ns);
    bucket_take(&throttle->burst, ticket->operations, now_ns);
    bucket_take(&throttle->bandwidth, ticket->bytes, now_ns);

    line_charge(&throttle->flows, &flow->place, ticket->operations);
    if (!list_is_empty(&flow->tickets))
        line_join(&throttle->flows, &flow->place, 0);
    throttle->release(ticket);
}

static void wake(struct timer *timer);

static void release_due(struct throttle *throttle)
{
    uint64_t now_ns = loop_now_ns();
    while (!list_is_empty(&throttle->flows.places)) {
        uint64_t due_ns = ready_ns(throttle);
        if (due_ns > now_ns) {
            timer_start(&throttle->timer, MAX(due_ns, now_ns + MIN_SLEEP_NS), wake);
            return;
        }
        release_next(throttle, now_ns);
    }
    timer_stop(&throttle->timer);
}

static void wake(struct timer *timer)
{
    release_due(CONTAINER_OF(timer, struct throttle, timer));
}

void throttle_set(struct throttle *throttle, const struct qos_limits *limits)
{
    /* At the burst rate, the max's bucket loses the difference of the two rates each second. */
    uint64_t above_max = limits->burst_iops ? limits->burst_iops - limits->max_iops : 0;
    uint64_t now_ns = loop_now_ns();
    bucket_set(&throttle->max, limits->max_iops, above_max * limits->burst_seconds, now_ns);
    bucket_set(&throttle->burst, limits->burst_iops, 0, now_ns);
    bucket_set(&throttle->bandwidth, limits->max_bytes_per_second, 0, now_ns);
    throttle->limited = limits->max_iops || limits->max_bytes_per_second;
    release_due(throttle);
}

void throttle_submit(struct throttle *throttle, struct qos_flow *flow, struct qos_ticket *ticket,
                     const struct request *request)
{
    price(ticket, request);
    if (!throttle->limited) {
        throttle->release(ticket);
        return;
    }

    bool timer_is_set = !list_is_empty(&throttle->flows.places);
    if (list_is_empty(&flow->tickets))
        line_join(&throttle->flows, &flow->place, 0);
    list_append(&flow->tickets, &ticket->link);
    if (!timer_is_set)
        release_due(throttle);
}

struct list throttle_withdraw(struct throttle *throttle, struct qos_flow *flow)
{
    struct list tickets = flow->tickets;
    flow->tickets = (struct list){ 0 };
    if (!list_is_empty(&tickets))
        line_leave(&throttle->flows, &flow->place);
    if (list_is_empty(&throttle->flows.places))
        timer_stop(&throttle->timer);
    return tickets;
}
