#include "qos/throttle.h"

/* At high rates, requests go a few at a time: a wake-up for each would cost more than it does. */
#define MIN_SLEEP_NS (100 * MICROSECOND_NS)

static void price(struct qos_ticket *ticket, const struct request *request)
{
    bool moves_data = request->operation == REQUEST_READ || request->operation == REQUEST_WRITE ||
                      request->operation == REQUEST_PREFETCH;
    ticket->bytes = moves_data ? request->length : 0;
    /* The pieces of a request together cost what it would whole, so a small one may be free. */
    uint64_t start = request->preceding_bytes;
    ticket->operations = divide_up(start + MAX(ticket->bytes, 1), QOS_OPERATION_BYTES) -
                         divide_up(start, QOS_OPERATION_BYTES);
}

static uint64_t ready_ns(const struct throttle *throttle)
{
    uint64_t max_ns = bucket_ready_ns(&throttle->max), burst_ns = bucket_ready_ns(&throttle->burst),
             bandwidth_ns = bucket_ready_ns(&throttle->bandwidth);
    return MAX(MAX(max_ns, burst_ns), bandwidth_ns);
}

static void release_next(struct throttle *throttle)
{
    struct qos_flow *flow = list_pop(&throttle->flows.places, struct qos_flow, place.link);
    struct qos_ticket *ticket = list_pop(&flow->tickets, struct qos_ticket, link);
    line_charge(&throttle->flows, &flow->place, ticket->operations);
    if (!list_is_empty(&flow->tickets))
        line_join(&throttle->flows, &flow->place, 0);
    throttle->unpaid = ticket;
    throttle->release(ticket);
}

static void wake(struct timer *timer);

/* Until this time, or not at all if it is 0. */
static void hold_until(struct throttle *throttle, uint64_t due_ns)
{
    if (due_ns && !throttle->holding)
        meter_hold(throttle->meter);
    if (!due_ns && throttle->holding)
        meter_release(throttle->meter);
    throttle->holding = due_ns;
    if (due_ns)
        timer_start(&throttle->timer, MAX(due_ns, loop_now_ns() + MIN_SLEEP_NS), wake);
    else
        timer_stop(&throttle->timer);
}

static bool has_next(const struct throttle *throttle)
{
    return !throttle->unpaid && !list_is_empty(&throttle->flows.places);
}

static void release_due(struct throttle *throttle)
{
    throttle->releasing = true;
    while (has_next(throttle) && ready_ns(throttle) <= loop_now_ns())
        release_next(throttle);
    throttle->releasing = false;
    hold_until(throttle, has_next(throttle) ? ready_ns(throttle) : 0);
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
    release_due(throttle);
}

void throttle_submit(struct throttle *throttle, struct qos_flow *flow, struct qos_ticket *ticket,
                     const struct request *request)
{
    price(ticket, request);
    if (list_is_empty(&flow->tickets))
        line_join(&throttle->flows, &flow->place, 0);
    list_append(&flow->tickets, &ticket->link);
    if (!throttle->holding)
        release_due(throttle);
}

void throttle_pay(struct throttle *throttle)
{
    uint64_t now_ns = loop_now_ns();
    bucket_take(&throttle->max, throttle->unpaid->operations, now_ns);
    bucket_take(&throttle->burst, throttle->unpaid->operations, now_ns);
    bucket_take(&throttle->bandwidth, throttle->unpaid->bytes, now_ns);
    throttle->unpaid = NULL;
    if (!throttle->releasing)
        release_due(throttle);
}

struct list throttle_withdraw(struct throttle *throttle, struct qos_flow *flow)
{
    struct list tickets = flow->tickets;
    flow->tickets = (struct list){ 0 };
    if (!list_is_empty(&tickets))
        line_leave(&throttle->flows, &flow->place);
    if (list_is_empty(&throttle->flows.places))
        hold_until(throttle, 0);
    return tickets;
}
