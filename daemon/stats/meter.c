#include "stats/meter.h"

#include "runtime/loop.h"

void meter_start(struct meter *meter)
{
    *meter = (struct meter){ loop_now_ns() };
}

/* Percentiles need the buckets to add up to the requests. */
static void recount_requests(struct tally *tally)
{
    for (struct io_tally *kind = tally->kinds; kind < tally->kinds + IO_KINDS; kind++) {
        uint64_t requests = 0;
        for (unsigned bucket = 0; bucket < LATENCY_BUCKETS; bucket++)
            requests += kind->buckets[bucket];
        kind->requests = requests;
    }
}

void meter_resume(struct meter *meter)
{
    meter->in_flight = meter->held = 0;
    recount_requests(&meter->total);
    recount_requests(&meter->newer);
    recount_requests(&meter->older);
}

static void pass_time(struct meter *meter, uint64_t elapsed_ns)
{
    struct tally *total = &meter->total;
    if (meter->in_flight) {
        /* In microseconds, since in nanoseconds a deep queue would overflow within months. */
        total->queue_us +=
            meter->in_flight * (elapsed_ns / MICROSECOND_NS - total->elapsed_ns / MICROSECOND_NS);
        total->busy_ns += elapsed_ns - total->elapsed_ns;
    }
    if (meter->held)
        total->throttled_ns += elapsed_ns - total->elapsed_ns;
    total->elapsed_ns = elapsed_ns;
}

static void begin_period(struct meter *meter, uint64_t elapsed_ns)
{
    pass_time(meter, elapsed_ns);
    meter->older = meter->newer;
    meter->newer = meter->total;
}

static void catch_up(struct meter *meter)
{
    uint64_t elapsed_ns = loop_now_ns() - meter->started_ns;
    if (elapsed_ns == meter->total.elapsed_ns)
        return;
    if (elapsed_ns - meter->newer.elapsed_ns >= METER_PERIOD_NS) {
        uint64_t period_ns = round_down(elapsed_ns, METER_PERIOD_NS);
        if (period_ns - meter->newer.elapsed_ns > METER_PERIOD_NS)
            begin_period(meter, period_ns - METER_PERIOD_NS);
        begin_period(meter, period_ns);
    }
    pass_time(meter, elapsed_ns);
}

uint64_t meter_begin(struct meter *meter)
{
    catch_up(meter);
    meter->in_flight++;
    return loop_now_ns();
}

void meter_hold(struct meter *meter)
{
    catch_up(meter);
    meter->held++;
}

void meter_release(struct meter *meter)
{
    catch_up(meter);
    meter->held--;
}

void meter_end(struct meter *meter, struct metered_request request, int result)
{
    catch_up(meter);
    meter->in_flight--;
    if (result) {
        meter->total.errors += result != -ECANCELED && result != -ESHUTDOWN;
        return;
    }

    uint64_t latency_us = (loop_now_ns() - request.begun_ns) / MICROSECOND_NS;
    struct io_tally *tally = &meter->total.kinds[request.kind];
    tally->requests++;
    tally->bytes += request.bytes;
    tally->latency_us += latency_us;
    tally->buckets[latency_bucket(latency_us)]++;
    meter->total.operations += request.operations;
    meter->total.partial_writes += request.is_partial_write;
}

void meter_count_cache(struct meter *meter, uint64_t hits, uint64_t misses)
{
    catch_up(meter);
    meter->total.cache_hits += hits;
    meter->total.cache_misses += misses;
}

void meter_read(struct meter *meter, struct tally *recent)
{
    catch_up(meter);
    *recent = meter->total;
    tally_subtract(recent, &meter->older);
}
