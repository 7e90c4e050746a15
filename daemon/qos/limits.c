#include "qos/limits.h"

#include <inttypes.h>

#include "common/units.h"

static int check_ranges(const struct qos_limits *limits, struct error *error)
{
    const struct {
        const char *option;
        uint64_t value, highest;
    } ranges[] = {
        { "--min-iops", limits->min_iops, QOS_MAX_IOPS },
        { "--max-iops", limits->max_iops, QOS_MAX_IOPS },
        { "--burst-iops", limits->burst_iops, QOS_MAX_IOPS },
        { "--burst-seconds", limits->burst_seconds, QOS_MAX_BURST_SECONDS },
        { "--max-bandwidth", limits->max_bytes_per_second, QOS_MAX_BYTES_PER_SECOND },
    };
    for (size_t i = 0; i < ARRAY_COUNT(ranges); i++)
        if (ranges[i].value > ranges[i].highest)
            return error_set(error, -EINVAL,
                             "%s %" PRIu64 " is too high. Nothing was changed. Give at most "
                             "%" PRIu64 ".",
                             ranges[i].option, ranges[i].value, ranges[i].highest);

    uint64_t bandwidth = limits->max_bytes_per_second;
    if (bandwidth && bandwidth < QOS_MIN_BYTES_PER_SECOND)
        return error_set(error, -EINVAL,
                         "--max-bandwidth %" PRIu64 " is in bytes a second, and the least is "
                         "%" PRIu64 ". Nothing was changed. Add a unit, as in %" PRIu64 "M.",
                         bandwidth, QOS_MIN_BYTES_PER_SECOND, bandwidth);
    return 0;
}

static int check_minimum(const struct qos_limits *limits, struct error *error)
{
    if (limits->max_iops && limits->min_iops > limits->max_iops)
        return error_set(error, -EINVAL,
                         "The minimum of %" PRIu64 " IOPS is above the max of %" PRIu64 " IOPS. "
                         "Nothing was changed. Lower --min-iops, or raise --max-iops.",
                         limits->min_iops, limits->max_iops);
    uint64_t bandwidth = limits->max_bytes_per_second;
    if (bandwidth && limits->min_iops > bandwidth / SECTOR_BYTES)
        return error_set(error, -EINVAL,
                         "The minimum of %" PRIu64 " IOPS does not fit in the max bandwidth of %s "
                         "a second, even with requests of one sector. Nothing was changed. Lower "
                         "--min-iops, or raise --max-bandwidth.",
                         limits->min_iops, units_size(bandwidth).text);
    return 0;
}

int qos_limits_check(struct qos_limits *limits, struct error *error)
{
    int err = check_ranges(limits, error) ?: check_minimum(limits, error);
    if (err || !limits->burst_iops)
        return err;

    if (!limits->max_iops)
        return error_set(error, -EINVAL,
                         "A burst of %" PRIu64 " IOPS needs a max to rise above, and the max would "
                         "be 0 (none). Nothing was changed. Set --max-iops too, or end the burst "
                         "with --burst-iops 0.",
                         limits->burst_iops);
    if (limits->burst_iops < limits->max_iops)
        return error_set(error, -EINVAL,
                         "The burst of %" PRIu64 " IOPS is below the max of %" PRIu64 " IOPS. "
                         "Nothing was changed. Raise --burst-iops, lower --max-iops, or end the "
                         "burst with --burst-iops 0.",
                         limits->burst_iops, limits->max_iops);

    if (!limits->burst_seconds)
        limits->burst_seconds = QOS_DEFAULT_BURST_SECONDS;
    return 0;
}
