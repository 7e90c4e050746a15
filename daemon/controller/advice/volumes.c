/* How a volume is limited, and how its host uses it. */
#include "common/alloc.h"
#include "common/units.h"
#include "controller/advice/study.h"

enum {
    DEEP_QUEUE = 64,
    DEEP_QUEUE_PER_DRIVE = 8,
    LONG_WAIT_MS = 50,
    SUGGESTED_DEPTH_PER_DRIVE = 4
};

static void advise_on_limit(const struct study *study, const struct activity *volume)
{
    const char *name = text_of(volume->item, "name");
    uint64_t iops = number_of(volume->item, "max_iops");
    uint64_t bandwidth = number_of(volume->item, "max_bandwidth");
    double rate = (volume->read_bytes + volume->write_bytes) / study->seconds;
    bool by_bandwidth = bandwidth && (!iops || rate > 0.8 * bandwidth);
    uint64_t higher = MAX(2 * iops, 1), burst = number_of(volume->item, "burst_iops");
    advice_add(study->findings, "held_at_max", study->name, name,
               alloc_printf("Volume %s is held at its %s for %.0f%% of the time.", name,
                            by_bandwidth ? "bandwidth limit" : "max", 100 * volume->throttled),
               by_bandwidth ? alloc_printf("lunctl volume set %s --max-bandwidth %s", name,
                                           units_exact_size(2 * bandwidth).text)
               : burst
                   ? alloc_printf("lunctl volume set %s --max-iops %ju --burst-iops %ju", name,
                                  (uintmax_t)higher, (uintmax_t)(2 * burst))
                   : alloc_printf("lunctl volume set %s --max-iops %ju", name, (uintmax_t)higher));
}

static void advise_on_queue(const struct study *study, const struct activity *volume)
{
    const char *name = text_of(volume->item, "name");
    size_t depth = MAX(SUGGESTED_DEPTH_PER_DRIVE * study->drive_count, 32);
    if (volume->busy > 0.5 && volume->queue_depth < 1.5 && study->drive_count >= 3 &&
        study->all_drives.busy < 0.4)
        advice_add(study->findings, "shallow_queue", study->name, name,
                   alloc_printf("The host of %s sends one request at a time, so the drives are "
                                "idle for %.0f%% of it. Have the program that uses it send more at "
                                "once, and watch QUEUE.",
                                name, 100 * (1 - study->all_drives.busy)),
                   alloc_printf("lunctl top %s", study->name));
    else if (volume->queue_depth >= MAX(DEEP_QUEUE, DEEP_QUEUE_PER_DRIVE * study->drive_count) &&
             activity_latency_ms(volume) >= LONG_WAIT_MS)
        advice_add(
            study->findings, "deep_queue", study->name, name,
            alloc_printf("The host of %s keeps %.0f requests waiting, so each takes %.0f ms. "
                         "A queue of %zu would do nearly as many, and each sooner. Set that "
                         "on the host, or here when you attach the volume.",
                         name, volume->queue_depth, activity_latency_ms(volume), depth),
            alloc_printf("lunctl attach %s --queue-depth %zu", name, depth));
}

static void advise_on_alignment(const struct study *study, const struct activity *volume)
{
    const char *name = text_of(volume->item, "name");
    if (study_is_enough(study, volume->partial_writes) &&
        volume->partial_writes > volume->writes / 4)
        advice_add(
            study->findings, "misaligned", study->name, name,
            alloc_printf("%.0f%% of the writes to %s cover only part of a 4 KiB block, which "
                         "must be read first. On its host, start partitions at a multiple of "
                         "4 KiB, and give file systems sectors of that size.",
                         100 * volume->partial_writes / volume->writes, name),
            alloc_printf("parted DEVICE align-check optimal 1"));
}

void advise_on_volumes(const struct study *study)
{
    for (size_t i = 0; i < study->volume_count; i++) {
        const struct activity *volume = &study->volumes[i];
        if (volume->throttled > 0.5)
            advise_on_limit(study, volume);
        else if (study_is_enough(study, volume->reads + volume->writes))
            advise_on_queue(study, volume);
        advise_on_alignment(study, volume);
    }
}
