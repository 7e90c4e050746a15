#include "controller/cache_report.h"

#include "common/units.h"

struct memory_share memory_share_of(const struct kept_pool *kept)
{
    return (struct memory_share){ kept->memory_bytes, roster_count(&kept->controller->roster) };
}

static bool lacks_mirror(const struct write_back_report *write_back)
{
    return write_back->policy.write_back && !write_back->copies;
}

static const char *state_name(const struct pool_report *report)
{
    const struct write_back_report *write_back = &report->write_back;
    if (report->state == POOL_FAILED)
        return "failed";
    if (write_back->state == WRITE_BACK_DRAINING)
        return "draining";
    return lacks_mirror(write_back) ? "paused" : "active";
}

static const char *plural(unsigned count)
{
    return count == 1 ? "" : "s";
}

static void warn_of_redundancy(json_t *warnings, const struct pool_report *report)
{
    const struct write_back_report *write_back = &report->write_back;
    unsigned survives = write_back->copies - 1, pool_survives = report->plan.survives_drives;
    if (lacks_mirror(write_back))
        json_array_append_new(
            warnings,
            json_sprintf("Write-back is paused for lack of a mirror, so writes go to the data "
                         "drives. It resumes once two cache drives work: lunctl cache replace %s "
                         "OLD NEW, or lunctl cache add %s DRIVE",
                         report->name, report->name));
    else if (write_back->state == WRITE_BACK_ACTIVE && !survives)
        json_array_append_new(
            warnings, json_sprintf("The cache is not mirrored: if its SSD fails, data is lost. The "
                                   "pool survives the loss of %u drive%s.",
                                   pool_survives, plural(pool_survives)));
    else if (write_back->state == WRITE_BACK_ACTIVE && survives < pool_survives)
        json_array_append_new(
            warnings, json_sprintf("The cache survives the loss of %u SSD%s, but the pool that of "
                                   "%u drives. It would take %u SSDs to match the pool.",
                                   survives, plural(survives), pool_survives, pool_survives + 1));
}

static void warn_of_memory(json_t *warnings, const struct cache_report *cache,
                           uint64_t setting_bytes)
{
    json_array_append_new(
        warnings,
        json_sprintf("The pool's memory can index %s of the %s of read cache. To use it "
                     "all, set memory = \"%s\"; in lund.conf, and restart lund.",
                     units_size(cache->usable_bytes).text, units_size(cache->size_bytes).text,
                     units_exact_size(setting_bytes).text));
}

int explain_stalled_drain(const struct pool_report *report, struct error *error)
{
    const struct drive *drive = report->write_back.awaited;
    return error_set(
        error, -ENOMEDIUM,
        "Destaging waits for cache drive %u (%s), which is absent and may have the only "
        "good copy of some blocks. Bring it back; or, to give those "
        "blocks up, run `lunctl cache remove %s %u`.",
        drive->id, drive->path, report->name, drive->id);
}

json_t *report_cache(const struct pool *pool, struct memory_share memory)
{
    struct pool_report report;
    pool_describe(pool, &report);
    if (!report.has_cache)
        return json_null();
    const struct cache_report *cache = &report.cache;
    const struct write_back_report *write_back = &report.write_back;

    json_t *paths = json_array(), *leaving = json_array();
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++) {
        const struct drive *drive = pool_drive(pool, id);
        if (drive && drive->role == DRIVE_CACHE)
            json_array_append_new(drive->leaving ? leaving : paths, text_to_json(drive->path));
    }

    json_t *warnings = json_array();
    uint64_t setting_bytes = pool_memory_for_cache(cache->memory_for_all_bytes) * memory.pool_count;
    if (write_back->awaited) {
        struct error stall;
        explain_stalled_drain(&report, &stall);
        json_array_append_new(warnings, text_to_json(stall.text));
    }
    warn_of_redundancy(warnings, &report);
    if (pool_budget(memory.bytes).cache_index_bytes < cache->memory_for_all_bytes)
        warn_of_memory(warnings, cache, setting_bytes);

    // clang-format off
    return json_pack("{ss ss sb si sI sI sI sI sI sI sI sI sI sI so so so}",
        "mode", write_back->policy.write_back ? "write-back" : "write-through",
        "state", state_name(&report),
        "risk_data_loss", write_back->policy.unmirrored,
        "copies", write_back->copies,
        "hits", (json_int_t)report.cache_hits,
        "misses", (json_int_t)report.cache_misses,
        "dirty_bytes", (json_int_t)write_back->dirty_bytes,
        "dirty_limit_bytes", (json_int_t)write_back->size_bytes,
        "destaged_blocks", (json_int_t)write_back->destaged_blocks,
        "bypassed_blocks", (json_int_t)write_back->bypassed_blocks,
        "size_bytes", (json_int_t)cache->size_bytes,
        "usable_bytes", (json_int_t)cache->usable_bytes,
        "used_bytes", (json_int_t)cache->used_bytes,
        "memory_for_all_bytes", (json_int_t)setting_bytes,
        "drives", paths,
        "leaving", leaving,
        "warnings", warnings);
    // clang-format on
}
