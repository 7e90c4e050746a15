/* One drive that stands out from the others. */
#include <stdlib.h>

#include "common/alloc.h"
#include "common/limits.h"
#include "controller/advice/study.h"

enum { BUSIER_TIMES = 3, SLOWER_TIMES = 4, SLOWER_BY_MS = 2 };

static int compare_reals(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

/* Of the other drives that have had some requests. 0 if none has. */
static double usual_latency_ms(const struct study *study, const struct activity *but)
{
    double latencies[POOL_MAX_DRIVES] = {};
    size_t count = 0;
    for (const struct activity *drive = study->drives; drive < study->drives + study->drive_count;
         drive++)
        if (drive != but && drive->reads + drive->writes >= STUDY_MIN_REQUESTS_A_SECOND)
            latencies[count++] = activity_latency_ms(drive);
    qsort(latencies, count, sizeof *latencies, compare_reals);
    return latencies[count / 2];
}

/* Writes go to a stripe's drives alike, so only reads can favour one. */
static bool is_far_busier(const struct study *study, const struct activity *drive)
{
    for (size_t i = 0; i < study->drive_count; i++)
        if (&study->drives[i] != drive && BUSIER_TIMES * study->drives[i].reads > drive->reads)
            return false;
    return drive->busy > 0.5 && study_is_enough(study, drive->reads);
}

static void advise_on_drive(const struct study *study, const struct activity *drive)
{
    const char *path = text_of(drive->item, "path");
    double latency_ms = activity_latency_ms(drive), usual_ms = usual_latency_ms(study, drive);
    if (is_far_busier(study, drive))
        advice_add(
            study->findings, "busy_drive", study->name, path,
            alloc_printf("Drive %s gets %.0f%% of the reads of pool %s, so hosts keep reading "
                         "the same few blocks. An SSD cache would take those over.",
                         path, 100 * drive->reads / study->all_drives.reads, study->name),
            alloc_printf("lunctl cache add %s SSD", study->name));
    else if (drive->reads + drive->writes >= STUDY_MIN_REQUESTS_A_SECOND && usual_ms > 0 &&
             latency_ms > SLOWER_TIMES * usual_ms && latency_ms > usual_ms + SLOWER_BY_MS)
        advice_add(
            study->findings, "slow_drive", study->name, path,
            alloc_printf("Drive %s takes %.1f ms for a request, and the others of pool %s "
                         "%.1f ms. Every write waits for it. Check its cable, or replace it.",
                         path, latency_ms, study->name, usual_ms),
            alloc_printf("lunctl drive replace %s %ju NEW", study->name,
                         (uintmax_t)number_of(drive->item, "id")));
}

void advise_on_drives(const struct study *study)
{
    for (size_t i = 0; i < study->drive_count && study->drive_count > 1 && !study->has_tasks; i++)
        advise_on_drive(study, &study->drives[i]);
}
