#include "common/tally_json.h"

#define AT(member) offsetof(struct tally, member)

static const struct counter {
    const char *key;
    size_t offset;
} counters[] = {
    { "elapsed_ns", AT(elapsed_ns) },
    { "operations", AT(operations) },
    { "reads", AT(kinds[IO_READ].requests) },
    { "writes", AT(kinds[IO_WRITE].requests) },
    { "others", AT(kinds[IO_OTHER].requests) },
    { "errors", AT(errors) },
    { "partial_writes", AT(partial_writes) },
    { "read_bytes", AT(kinds[IO_READ].bytes) },
    { "write_bytes", AT(kinds[IO_WRITE].bytes) },
    { "other_bytes", AT(kinds[IO_OTHER].bytes) },
    { "read_us", AT(kinds[IO_READ].latency_us) },
    { "write_us", AT(kinds[IO_WRITE].latency_us) },
    { "other_us", AT(kinds[IO_OTHER].latency_us) },
    { "queue_us", AT(queue_us) },
    { "busy_ns", AT(busy_ns) },
    { "throttled_ns", AT(throttled_ns) },
    { "cache_hits", AT(cache_hits) },
    { "cache_misses", AT(cache_misses) },
};

static const char *const histogram_keys[IO_KINDS] = { "read_histogram", "write_histogram",
                                                      "other_histogram" };

static void put(json_t *object, const char *key, json_t *value)
{
    json_object_set_new_nocheck(object, key, value);
}

static struct io_tally all_kinds(const struct tally *tally)
{
    struct io_tally all = { 0 };
    for (const struct io_tally *kind = tally->kinds; kind < tally->kinds + IO_KINDS; kind++) {
        all.requests += kind->requests;
        all.bytes += kind->bytes;
        all.latency_us += kind->latency_us;
        for (unsigned bucket = 0; bucket < LATENCY_BUCKETS; bucket++)
            all.buckets[bucket] += kind->buckets[bucket];
    }
    return all;
}

static json_t *latency_json(const struct io_tally *tally)
{
    if (!tally->requests)
        return json_null();
    json_t *json = json_object();
    put(json, "mean", json_integer(tally->latency_us / tally->requests));
    put(json, "p50", json_integer(latency_percentile_us(tally, 500)));
    put(json, "p90", json_integer(latency_percentile_us(tally, 900)));
    put(json, "p99", json_integer(latency_percentile_us(tally, 990)));
    put(json, "p999", json_integer(latency_percentile_us(tally, 999)));
    return json;
}

static json_t *histogram_json(const struct io_tally *tally)
{
    json_t *json = json_array();
    for (unsigned bucket = 0; bucket < LATENCY_BUCKETS; bucket++)
        if (tally->buckets[bucket])
            json_array_append_new(json,
                                  json_pack("[II]", (json_int_t)latency_bucket_start_us(bucket),
                                            (json_int_t)tally->buckets[bucket]));
    return json;
}

json_t *tally_to_json(const struct tally *tally, bool with_histograms)
{
    json_t *json = json_object();
    for (size_t i = 0; i < ARRAY_COUNT(counters); i++)
        put(json, counters[i].key,
            json_integer(*(const uint64_t *)((const char *)tally + counters[i].offset)));
    struct io_tally all = all_kinds(tally);
    put(json, "latency_us", latency_json(&all));
    for (unsigned kind = 0; with_histograms && kind < IO_KINDS; kind++)
        put(json, histogram_keys[kind], histogram_json(&tally->kinds[kind]));
    return json;
}

void tally_from_json(struct tally *tally, const json_t *json)
{
    *tally = (struct tally){ 0 };
    for (size_t i = 0; i < ARRAY_COUNT(counters); i++)
        *(uint64_t *)((char *)tally + counters[i].offset) =
            json_integer_value(json_object_get(json, counters[i].key));
    for (unsigned kind = 0; kind < IO_KINDS; kind++) {
        size_t i;
        json_t *pair;
        json_array_foreach(json_object_get(json, histogram_keys[kind]), i, pair) {
            unsigned bucket = latency_bucket(json_integer_value(json_array_get(pair, 0)));
            tally->kinds[kind].buckets[bucket] += json_integer_value(json_array_get(pair, 1));
        }
    }
}

/* Rounded to a whole number. Nothing happens in no time. */
static uint64_t scale(uint64_t value, uint64_t multiplier, uint64_t divisor)
{
    return divisor ? ((unsigned __int128)value * multiplier + divisor / 2) / divisor : 0;
}

/* The same, to three decimals. */
static json_t *ratio(uint64_t value, uint64_t multiplier, uint64_t divisor)
{
    return json_real((double)scale(value, 1000 * multiplier, divisor) / 1000);
}

json_t *tally_rates(const struct tally *tally)
{
    const struct io_tally all = all_kinds(tally), *reads = &tally->kinds[IO_READ],
                          *writes = &tally->kinds[IO_WRITE], *others = &tally->kinds[IO_OTHER];
    uint64_t ns = tally->elapsed_ns, lookups = tally->cache_hits + tally->cache_misses;

    json_t *json = json_object();
    put(json, "seconds", ratio(ns, 1, SECOND_NS));
    put(json, "iops", ratio(tally->operations, SECOND_NS, ns));
    put(json, "reads_per_second", ratio(reads->requests, SECOND_NS, ns));
    put(json, "writes_per_second", ratio(writes->requests, SECOND_NS, ns));
    put(json, "others_per_second", ratio(others->requests, SECOND_NS, ns));
    put(json, "errors_per_second", ratio(tally->errors, SECOND_NS, ns));
    put(json, "bandwidth", json_integer(scale(all.bytes, SECOND_NS, ns)));
    put(json, "read_bandwidth", json_integer(scale(reads->bytes, SECOND_NS, ns)));
    put(json, "write_bandwidth", json_integer(scale(writes->bytes, SECOND_NS, ns)));
    put(json, "queue_depth", ratio(tally->queue_us, MICROSECOND_NS, ns));
    put(json, "busy", ratio(tally->busy_ns, 1, ns));
    put(json, "throttled", ratio(tally->throttled_ns, 1, ns));
    put(json, "cache_hit_rate", lookups ? ratio(tally->cache_hits, 1, lookups) : json_null());
    put(json, "latency_us", latency_json(&all));
    put(json, "read_latency_us", latency_json(reads));
    put(json, "write_latency_us", latency_json(writes));
    put(json, "other_latency_us", latency_json(others));
    return json;
}
