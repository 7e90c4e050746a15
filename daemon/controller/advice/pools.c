/* What concerns a pool as a whole. */
#include "common/alloc.h"
#include "common/units.h"
#include "controller/advice/study.h"

#define SMALL_WRITE_BYTES (16.0 * KIB)
#define LARGE_REQUEST_BYTES (256.0 * KIB)
enum { SLOW_WRITE_US = 2000 };

static void add(const struct study *study, const char *kind, char *message, char *command)
{
    advice_add(study->findings, kind, study->name, NULL, message, command);
}

static void advise_on_minimums(const struct study *study)
{
    const json_t *greediest = NULL;
    for (size_t i = 0; i < study->volume_count; i++)
        if (study->volumes[i].busy > 0 &&
            number_of(study->volumes[i].item, "min_iops") > number_of(greediest, "min_iops"))
            greediest = study->volumes[i].item;
    if (!argument_flag(study->pool, "oversubscribed") || !greediest)
        return;
    uint64_t percent = number_of(study->pool, "minimums_percent");
    add(study, "minimums_unmet",
        alloc_printf(
            "The minimums of pool %s add up to more than it can do: it meets %ju%% of them. "
            "Lower them, or add drives or a cache.",
            study->name, (uintmax_t)percent),
        alloc_printf("lunctl volume set %s --min-iops %ju", text_of(greediest, "name"),
                     (uintmax_t)(number_of(greediest, "min_iops") * percent / 100)));
}

/* Streams pass the cache by, and one that is still filling may yet do. */
static void advise_on_cache(const struct study *study)
{
    const json_t *cache = json_object_get(study->pool, "cache");
    const struct activity *hosts = &study->hosts;
    double lookups = hosts->cache_hits + hosts->cache_misses;
    if (!study_is_enough(study, lookups) || hosts->cache_hits > lookups / 2 ||
        hosts->read_bytes > hosts->reads * LARGE_REQUEST_BYTES ||
        real_of(cache, "used_bytes") < 0.7 * real_of(cache, "usable_bytes"))
        return;
    add(study, "small_cache",
        alloc_printf(
            "The cache of pool %s is full, and has only %.0f%% of what hosts read. They use "
            "more than its %s. Add an SSD, or mark volumes that matter less as --uncached.",
            study->name, 100 * hosts->cache_hits / lookups,
            units_size(number_of(cache, "usable_bytes")).text),
        alloc_printf("lunctl cache add %s SSD", study->name));
}

static void advise_on_cleaning(const struct study *study)
{
    double moved = study_rise(study, "moved_blocks") - study_rise(study, "defragmented_blocks");
    double written = study->hosts.write_bytes / BLOCK_BYTES;
    double fullness = real_of(study->pool, "used_bytes") / real_of(study->pool, "usable_bytes");
    if (study->has_tasks || !study_is_enough(study, written) || moved < written || fullness < 0.6)
        return;
    add(study, "cleaning",
        alloc_printf(
            "Pool %s is %.0f%% full, and moves %.1f blocks to make room for each that hosts "
            "write. Trim or delete what is not needed, or add drives.",
            study->name, 100 * fullness, moved / written),
        alloc_printf("lunctl pool grow %s DRIVE...", study->name));
}

static void advise_on_level(const struct study *study)
{
    const struct activity *hosts = &study->hosts, *drives = &study->all_drives;
    const char *level = text_of(study->pool, "level");
    uint64_t parities = number_of(study->pool, "parity_columns");
    bool is_mirrored = parities && number_of(study->pool, "data_columns") == 1;
    if (study->has_tasks || !study_is_enough(study, hosts->writes) ||
        hosts->writes < hosts->reads || hosts->write_us < SLOW_WRITE_US * hosts->writes ||
        study->drive_count < 4 ||
        text_is(json_object_get(study->pool, "cache"), "mode", "write-back"))
        return;

    double write_bytes = hosts->write_bytes / hosts->writes;
    if (parities && !is_mirrored && write_bytes <= SMALL_WRITE_BYTES &&
        drives->writes > 2.5 * hosts->writes)
        add(study, "unsuited_level",
            alloc_printf("Pool %s gets small writes one by one, and at level %s each takes %.1f "
                         "writes to its drives. Level 10 takes 2, and a write-back cache none.",
                         study->name, level, drives->writes / hosts->writes),
            alloc_printf("lunctl pool migrate %s --level 10 --dry-run", study->name));
    else if (is_mirrored && write_bytes >= LARGE_REQUEST_BYTES)
        add(study, "unsuited_level",
            alloc_printf("Pool %s gets mostly large writes, and at level %s each goes whole to %ju "
                         "drives. Level 6 would spread it over all of them.",
                         study->name, level, (uintmax_t)parities + 1),
            alloc_printf("lunctl pool migrate %s --level 6 --dry-run", study->name));
}

static char *domain_remedy(const struct study *study)
{
    const json_t *layout = json_object_get(study->pool, "surviving_layout");
    if (text_is(study->pool, "exposure_cause", "cache"))
        return alloc_printf("lunctl cache add %s SSD --domain OTHER", study->name);
    if (text_is(study->pool, "exposure_cause", "order"))
        return alloc_printf("lunctl drive replace %s OLD NEW --domain OTHER", study->name);
    if (!json_is_object(layout))
        return alloc_printf("lunctl pool grow %s DRIVE... --domain OTHER", study->name);
    return alloc_printf("lunctl pool migrate %s --level %s --width %ju --dry-run", study->name,
                        text_of(layout, "level"), (uintmax_t)number_of(layout, "width"));
}

/* What passes once drives are back, or data has moved, is for `status` to tell. */
static void advise_on_domains(const struct study *study)
{
    const json_t *exposed = json_object_get(study->pool, "exposed_domains");
    if (!json_array_size(json_object_get(study->pool, "domains")) || !json_array_size(exposed) ||
        text_is(study->pool, "exposure_cause", "state") || argument_flag(study->pool, "read_only"))
        return;
    add(study, "exposed_domain",
        alloc_printf("Pool %s would not survive the loss of failure domain %s%s: %s.", study->name,
                     json_string_value(json_array_get(exposed, 0)),
                     json_array_size(exposed) > 1 ? ", among others" : "",
                     text_is(study->pool, "exposure_cause", "cache")
                         ? "that has all of its write-back cache"
                         : "a stripe has more columns there than parities"),
        domain_remedy(study));
}

static bool has_own_spare(const json_t *pool)
{
    size_t i;
    json_t *drive;
    json_array_foreach(json_object_get(pool, "drives"), i, drive) {
        if (text_is(drive, "role", "spare") && text_is(drive, "state", "online"))
            return true;
    }
    return false;
}

void advise_on_pool(const struct study *study, bool has_global_spare)
{
    advise_on_minimums(study);
    advise_on_cache(study);
    advise_on_cleaning(study);
    advise_on_level(study);
    advise_on_domains(study);
    if (number_of(study->pool, "parity_columns") && !argument_flag(study->pool, "read_only") &&
        !has_global_spare && !has_own_spare(study->pool))
        add(study, "no_spare",
            alloc_printf(
                "Pool %s has no spare. If a drive fails, it can rebuild only into its free "
                "space, or else waits for a new one.",
                study->name),
            alloc_printf("lunctl spare add --pool %s DRIVE", study->name));
}
