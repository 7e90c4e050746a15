#include "tests/sim/ssds.h"

static bool others_are_trusted(const struct rig *rig, const struct member *candidate)
{
    const struct member *ssds = &rig->members[rig->member_count];
    for (unsigned i = 0; i < RIG_SSDS; i++)
        if (&ssds[i] != candidate && (ssds[i].behind || ssds[i].deceitful))
            return false;
    return true;
}

bool ssds_are_trusted(const struct rig *rig)
{
    return others_are_trusted(rig, NULL);
}

bool ssd_is_dispensable(const struct rig *rig, const struct member *ssd)
{
    return ssd_has_joined(ssd) &&
           (!rig->may_write_back ||
            (!rig->overwhelmed && !rig->lacks_mirror && others_are_trusted(rig, ssd)));
}

void ssds_review(struct rig *rig)
{
    uint64_t generation = rig_report(rig).generation;
    for_each_ssd(ssd, rig) {
        const struct drive *drive = rig_drive(rig, ssd);
        bool online = drive && drive->state == DRIVE_ONLINE, hurt = ssd->absent || ssd->troubled;
        EXPECT(!drive || online || hurt || ssd->deceitful || drive->barred,
               "%s is out for no fault of its own", ssd->drive->path);

        /* As with a data drive, it counts only once a root says so. */
        bool is_a_risk = (online && hurt) || (drive && drive->missed_until);
        ssd->whole_since = is_a_risk ? NEVER : MIN(ssd->whole_since, generation);
        ssd->behind &= generation <= ssd->whole_since;
    }
}

static bool explains(enum standing expected, enum standing found)
{
    return found == expected || (expected == SSD_LEAVING && found == SSD_OUT);
}

static enum standing standing_of(const struct rig *rig, const struct member *ssd)
{
    const struct drive *drive = rig_drive(rig, ssd);
    return !drive ? SSD_OUT : drive->leaving ? SSD_LEAVING : SSD_IN;
}

void ssds_review_change(struct rig *rig)
{
    bool write_back = rig_report(rig).write_back.policy.write_back;
    bool as_it_was = true, as_intended = true;
    for_each_ssd(ssd, rig) {
        enum standing found = standing_of(rig, ssd);
        as_it_was &=
            explains(ssd->standing, found) && (found != SSD_IN || write_back == rig->write_back);
        as_intended &= explains(ssd->intended, found) &&
                       (found != SSD_IN || write_back == rig->intends_write_back);
        /* One that has just gone may still be in the last durable root. */
        if (found != SSD_OUT || ssd->standing != SSD_LEAVING)
            ssd->standing = found;
        ssd->intended = ssd->standing;
    }
    EXPECT(as_it_was || as_intended, "the cache is neither as it was nor as it was to become");
    rig->write_back = rig->intends_write_back = write_back;
}

void ssds_review_at_open(struct rig *rig)
{
    ssds_review_change(rig);
    for_each_ssd(ssd, rig) {
        ssd->standing = ssd->intended = standing_of(rig, ssd);
        ssd->whole_since = 0;
    }
    struct write_back_report report = rig_report(rig).write_back;
    rig->lacks_mirror &= report.policy.unmirrored || report.copies == 1;
}

static bool is_in_order(struct rig *rig)
{
    struct write_back_report report = rig_report(rig).write_back;
    unsigned online = 0;
    for_each_ssd(ssd, rig) {
        const struct drive *drive = rig_drive(rig, ssd);
        if (drive && drive->leaving)
            return false;
        online += drive && drive->state == DRIVE_ONLINE;
    }
    bool should = rig->write_back && online >= (report.policy.unmirrored ? 1 : 2);
    return report.state == (should ? WRITE_BACK_ACTIVE : WRITE_BACK_OFF);
}

void WAITS ssds_await_order(struct rig *rig)
{
    uint64_t deadline_ns = loop_now_ns() + 300 * SECOND_NS;
    for (uint64_t pause_ns = MILLISECOND_NS; rig_is_sound(rig) && !is_in_order(rig);
         pause_ns = MIN(2 * pause_ns, SECOND_NS)) {
        EXPECT(loop_now_ns() < deadline_ns, "the cache does not come to order");
        fiber_sleep(pause_ns);
    }
    rig_review_drives(rig);
}
