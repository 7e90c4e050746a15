#include "pool/catch_up.h"

#include "pool/internal.h"

void catch_up_begin(struct pool *pool, struct drive *drive)
{
    if (drive->missed_until == NEVER)
        drive->return_birth = raid_seal(pool->raid);
}

bool catch_up_is_owed(const struct drive *drive, const struct segment *segment)
{
    if (drive->missed_until != NEVER)
        return drive_may_lack(drive, segment->stamp);
    return segment->birth < drive->return_birth &&
           (segment->use.stage < SEGMENT_SETTLED || drive_may_lack(drive, segment->stamp));
}

void catch_up_judge(const struct pool *pool, struct catch_up_verdict *verdict)
{
    *verdict = (struct catch_up_verdict){ 0 };
    drive_set_for_each(drive, &pool->set) {
        verdict->drives[drive->id].tag = drive->state == DRIVE_ONLINE ? drive->tag : 0;
        verdict->drives[drive->id].absences = drive->absences;
    }
    raid_for_each_segment(segment, pool->raid) {
        segment->obsolete = segment_is_dead(segment);
        for (unsigned i = 0; !segment->obsolete && i < geometry_width(&segment->geometry); i++) {
            const struct drive *drive = raid_drive(pool->raid, segment, i);
            if (!catch_up_is_owed(drive, segment))
                continue;
            verdict->drives[drive->id].behind = true;
            verdict->drives[drive->id].unsettled |= segment->use.stage < SEGMENT_SETTLED;
        }
    }
}

static bool is_judged(const struct catch_up_verdict *verdict, const struct drive *drive)
{
    return drive->missed_until && verdict->drives[drive->id].tag == drive->tag &&
           verdict->drives[drive->id].absences == drive->absences;
}

static bool range_can_end(const struct catch_up_verdict *verdict, const struct drive *drive)
{
    return is_judged(verdict, drive) && drive->missed_until == NEVER &&
           !verdict->drives[drive->id].unsettled;
}

/* Whether it may be taken out of the ranges that are about to end. */
static bool is_from_after_returns(const struct pool *pool, const struct catch_up_verdict *verdict,
                                  const struct segment *segment)
{
    bool concerned = false;
    for (unsigned i = 0; i < geometry_width(&segment->geometry); i++) {
        const struct drive *drive = raid_drive(pool->raid, segment, i);
        bool ends = range_can_end(verdict, drive);
        if (!drive_may_lack(drive, segment->stamp))
            continue;
        if ((ends || drive->missed_until != NEVER) && catch_up_is_owed(drive, segment))
            return false;
        concerned |= ends;
    }
    return concerned;
}

void catch_up_apply(struct pool *pool, const struct catch_up_verdict *verdict)
{
    bool any_ends = false;
    drive_set_for_each(drive, &pool->set) {
        if (is_judged(verdict, drive) && !verdict->drives[drive->id].behind) {
            drive->missed_from = drive->missed_until = 0;
            event_note(EVENT_DRIVE_CAUGHT_UP, pool->set.name, drive->path,
                       "Pool %s: drive %u (%s) has caught up.", pool->set.name, drive->id,
                       drive->path);
        }
        any_ends |= range_can_end(verdict, drive);
    }
    if (!any_ends)
        return;

    uint64_t end = ++pool->set.clock;
    raid_for_each_segment(segment, pool->raid)
        if (is_from_after_returns(pool, verdict, segment))
            segment->stamp = end;
    drive_set_for_each(drive, &pool->set)
        if (range_can_end(verdict, drive))
            drive->missed_until = end;
}
