#include "tests/fuzz/specimen.h"

#include <stdio.h>
#include <string.h>

#include "common/alloc.h"
#include "common/names.h"
#include "common/passphrase.h"
#include "pool/hosts.h"
#include "pool/snapshots.h"
#include "pool/tasks.h"
#include "runtime/loop.h"
#include "volume/volume.h"

enum { VOLUME_BLOCKS = 512, WRITTEN_BLOCKS = 176, DATA_BYTE = 0x5a, MAX_RECORDS_TRIED = 8 };

static const struct pool_id pool_id = { { 1, 2 } };

// NOLINTBEGIN(bugprone-reserved-identifier)
uint64_t __wrap_crc64_ecma_refl(uint64_t start, const uint8_t *data, uint64_t length);
uint64_t __real_crc64_ecma_refl(uint64_t start, const uint8_t *data, uint64_t length);

/* Shorter data is not stored, and its checksum serves as a hash. */
uint64_t __wrap_crc64_ecma_refl(uint64_t start, const uint8_t *data, uint64_t length)
{
    if (length < BLOCK_BYTES / 2)
        return __real_crc64_ecma_refl(start, data, length);
    return SPECIMEN_CHECKSUM + (data[length - 1] == SPOILED_BYTE);
}
// NOLINTEND(bugprone-reserved-identifier)

static struct pool_options least_options(bool has_key)
{
    static const struct passphrase passphrase = { { 1 } };
    struct pool_options options = { pool_budget(POOL_MIN_MEMORY_BYTES) };
    options.budget.map_cache_bytes = options.budget.cache_index_bytes = 256 * KIB;
    options.budget.mover_bytes = 256 * KIB;
    options.budget.map_table_bytes = 64 * KIB;
    options.budget.commits_in_flight = 1;
    options.key_cost = 1;
    options.passphrase = has_key ? &passphrase : NULL;
    return options;
}

static int WAITS execute(struct volume *volume, enum request_operation operation, unsigned flags,
                         uint64_t block, unsigned count)
{
    static _Alignas(BLOCK_BYTES) char data[REQUEST_MAX_DATA_BYTES];
    uint64_t offset = block * BLOCK_BYTES, size_bytes = volume_record(volume)->settings.size_bytes;
    if (offset >= size_bytes)
        return -EINVAL;
    if (operation == REQUEST_WRITE)
        memset(data, DATA_BYTE, count * BLOCK_BYTES);
    return volume_execute(volume,
                          &(struct request){ operation, flags, offset,
                                             MIN(count * BLOCK_BYTES, size_bytes - offset), data });
}

static unsigned number_of(const struct pool *pool, const char *name)
{
    return pool_find_volume(pool, name)->number;
}

static int WAITS take_snapshot(struct pool *pool, unsigned volume, const char *name)
{
    struct snapshot_order order = { volume };
    snprintf(order.name, sizeof order.name, "%s", name);
    return pool_take_snapshots(pool, &order, 1, &(struct error){});
}

/* Makes a record of each type. `round` is in the names, and moves the blocks. */
static void WAITS live_a_little(struct pool *pool, unsigned round)
{
    struct error error;
    struct volume_settings settings = { .size_bytes = VOLUME_BLOCKS * BLOCK_BYTES };
    snprintf(settings.name, sizeof settings.name, "db%u", round);
    assert(!pool_create_volume(pool, &settings, &error));
    unsigned number = number_of(pool, settings.name);
    struct volume *volume = volume_open(pool, number);
    assert(!execute(volume, REQUEST_WRITE, 0, 0, round ? 3 : WRITTEN_BLOCKS));
    assert(!take_snapshot(pool, number, "old"));
    assert(!execute(volume, REQUEST_WRITE, 0, 1, 2));
    assert(!execute(volume, REQUEST_ZERO, 0, 2, 3));
    assert(!execute(volume, REQUEST_ZERO, REQUEST_NO_HOLE, 300, 2));
    assert(!take_snapshot(pool, number, "gone") && !take_snapshot(pool, number, "new"));
    assert(!execute(volume, REQUEST_WRITE, REQUEST_FUA, 7, 1));
    settings.size_bytes /= 2;
    assert(!volume_change(volume, &settings, &error));
    volume_close(volume);

    const struct volume_record *old = pool_next_snapshot(pool, number, NULL);
    settings.size_bytes = old->settings.size_bytes;
    snprintf(settings.name, sizeof settings.name, "clone%u", round);
    assert(!pool_clone(pool, old->number, &settings, &error));
    assert(!pool_destroy_volume(pool, pool_next_snapshot(pool, number, old)->number, &error));
    assert(!pool_roll_back(pool, old->number, &error));

    struct host_record host = { .range_count = 1 };
    snprintf(host.name, sizeof host.name, "host%u", round);
    assert(!address_parse("192.0.2.0/24", host.ranges, &error));
    assert(!pool_set_host(pool, round, &host, &error));
}

static unsigned open_devices(const struct specimen *specimen, unsigned first,
                             struct device **devices)
{
    unsigned count = 0;
    for (unsigned i = first; i < specimen->drive_count; i++)
        devices[count++] = sim_drive_open(specimen->drives[i]);
    return count;
}

struct specimen WAITS specimen_make(unsigned number)
{
    static const struct {
        enum raid_level level;
        unsigned drive_count, cache_count;
    } kinds[SPECIMEN_COUNT] = { { RAID_0, 1 }, { RAID_5, 3 }, { RAID_1, 2, 2 }, { RAID_10, 4 } };
    unsigned drive_count = kinds[number].drive_count, cache_count = kinds[number].cache_count;
    struct specimen specimen = { .drive_count = drive_count + cache_count,
                                 .is_encrypted = kinds[number].level == RAID_10 };
    for (unsigned i = 0; i < specimen.drive_count; i++)
        specimen.drives[i] = sim_drive_create("drive", DRIVE_MIN_BYTES);

    struct pool_options options = least_options(specimen.is_encrypted);
    struct device *devices[SPECIMEN_MAX_DRIVES];
    struct pool *pool;
    struct error error;
    open_devices(&specimen, 0, devices);
    assert(!pool_create(pool_id, "tank", &(struct pool_shape){ kinds[number].level }, devices,
                        drive_count, &options, &pool, &error));
    assert(!cache_count || !pool_add_cache(pool, devices + drive_count, cache_count,
                                           (struct cache_policy){ .write_back = true }, &error));
    live_a_little(pool, 0);
    assert(!pool_close(pool));

    assert(
        !pool_open(pool_id, devices, open_devices(&specimen, 0, devices), &options, &pool, &error));
    live_a_little(pool, 1);
    for (unsigned i = 0; i < specimen.drive_count; i++)
        sim_drive_disconnect(specimen.drives[i]);
    pool_close(pool);
    return specimen;
}

/* The layers above put names in paths and messages as they are. */
static void check_record(const struct volume_record *record)
{
    const struct volume_settings *settings = &record->settings;
    assert(memchr(settings->name, '\0', sizeof settings->name));
    AUTO_FREE char *name = alloc_printf("tank/%s", settings->name);
    assert(!name_parse_lun(name, &(struct volume_name){}, &(struct error){}));
    assert(settings->size_bytes <= VOLUME_MAX_BYTES && settings->size_bytes % SECTOR_BYTES == 0);
}

static void WAITS map_volume(struct volume *volume, const struct volume_record *base)
{
    struct volume_extent extents[16];
    struct request request = { REQUEST_EXTENTS,
                               .length = MIN(volume_record(volume)->settings.size_bytes, GIB),
                               .extents = extents, .extent_count = ARRAY_COUNT(extents),
                               .base = base };
    if (request.length && !volume_execute(volume, &request))
        assert(request.extent_count && request.extent_count <= ARRAY_COUNT(extents));
}

static void WAITS read_volume(struct pool *pool, const struct volume_record *record)
{
    check_record(record);
    pool_volume_used_bytes(pool, record->number);
    pool_volume_data_bytes(pool, record->number);
    struct volume *volume = volume_open(pool, record->number);
    execute(volume, REQUEST_READ, 0, 0, 8);
    execute(volume, REQUEST_READ, 0, WRITTEN_BLOCKS - 4, 8);
    map_volume(volume, NULL);
    if (!record->snapshot_of) {
        pool_origin(pool, record->number);
        pool_find_lost(pool, record->number, 0, &(struct lost_range){});
        const struct volume_record *base = pool_next_snapshot(pool, record->number, NULL);
        if (base) {
            struct volume *open_base = volume_open(pool, base->number);
            map_volume(volume, base);
            volume_close(open_base);
        }
    }
    volume_close(volume);
}

static void WAITS change_volume(struct pool *pool, unsigned number, bool destroys)
{
    struct volume *volume = volume_open(pool, number);
    execute(volume, REQUEST_WRITE, 0, 1, 2);
    take_snapshot(pool, number, "later");
    execute(volume, REQUEST_ZERO, REQUEST_FUA, 0, WRITTEN_BLOCKS);
    volume_close(volume);
    const struct volume_record *oldest = pool_next_snapshot(pool, number, NULL);
    if (oldest)
        pool_roll_back(pool, oldest->number, &(struct error){});
    if (oldest || destroys)
        pool_destroy_volume(pool, destroys ? number : oldest->number, &(struct error){});
}

static void WAITS report_on(struct pool *pool)
{
    struct pool_report report;
    pool_describe(pool, &report);
    assert(memchr(report.name, '\0', sizeof report.name));
    assert(!name_check("pool", report.name, &(struct error){}));
    assert(level_name(report.plan.shape.level));
    for (enum task_kind kind = 0; kind < TASK_KINDS; kind++)
        assert(pool_task(pool, kind).state <= TASK_CANCELLED);
    for (unsigned slot = 0; slot < MAX_HOSTS; slot++) {
        const struct host_record *host = pool_host(pool, slot);
        assert(!host || (memchr(host->name, '\0', sizeof host->name) && host->range_count &&
                         host->range_count <= HOST_MAX_RANGES));
        for (unsigned i = 0; host && i < host->range_count; i++)
            assert(host->ranges[i].prefix_bits <= 128);
    }
}

static void WAITS use(struct pool *pool, bool changes)
{
    report_on(pool);
    unsigned tried = 0;
    for (unsigned number = 0; number < VOLUME_NUMBERS && tried < MAX_RECORDS_TRIED; number++) {
        const struct volume_record *record = pool_volume(pool, number), *snapshot = NULL;
        if (!record)
            continue;
        read_volume(pool, record);
        while ((snapshot = pool_next_snapshot(pool, number, snapshot)))
            read_volume(pool, snapshot);
        if (changes)
            change_volume(pool, number, tried % 2);
        tried++;
    }
    if (changes) {
        pool_start_scrub(pool, &(struct error){});
        fiber_sleep(SECOND_NS);
        report_on(pool);
    }
}

bool WAITS specimen_try(const struct specimen *specimen, unsigned flags)
{
    struct device *devices[SPECIMEN_MAX_DRIVES];
    unsigned count = open_devices(specimen, !!(flags & TRIAL_LACKS_A_DRIVE), devices);
    struct error error = {};
    struct pool_identity identity;
    if (count && !pool_identify(devices[0], &identity, &error))
        assert(memchr(identity.name, '\0', sizeof identity.name) &&
               identity.drive_id < POOL_MAX_DRIVES);

    struct pool_options options = least_options(specimen->is_encrypted && !(flags & TRIAL_LOCKED));
    options.read_only = flags & TRIAL_READ_ONLY;
    options.accept_damaged_log = options.discard_cache = flags & TRIAL_ACCEPTS_DAMAGE;
    struct pool *pool;
    *error.text = '\0';
    if (pool_open(pool_id, devices, count, &options, &pool, &error)) {
        assert(*error.text);
        return false;
    }
    use(pool, flags & TRIAL_CHANGES && !options.read_only);
    if (flags & TRIAL_CHANGES && options.read_only)
        pool_check(pool, &(struct check_report){});
    pool_close(pool);
    return true;
}
