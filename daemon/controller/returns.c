/* Looking only reads, and holds no lock of the pool's. A drive is locked and offered to the engine
 * once a look has shown the label of a member that is awaited. */
#include "controller/returns.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "controller/command.h"
#include "controller/opening.h"
#include "controller/report.h"
#include "drive/open.h"
#include "pool/members.h"
#include "pool/reshape.h"
#include "runtime/event.h"

/* Most drives that come back do so soon. The looks thin out as the wait grows. */
#define FIRST_LOOK_NS (200 * MILLISECOND_NS)
#define LAST_LOOK_NS (2 * SECOND_NS)
enum { LOOKS_PER_WAIT = 8 };
#define FIRST_PAUSE_NS (500 * MILLISECOND_NS)
#define LAST_PAUSE_NS (30 * SECOND_NS)

/* A drive that has turned up and was not taken. It is forgotten when it goes away. */
struct refusal {
    struct link link;
    char path[DRIVE_PATH_MAX_BYTES + 1];
    int result;
    uint64_t pause_ns, until_ns;
};

struct lookout {
    struct kept_pool *kept;
    unsigned sought_count;
    uint64_t began_ns, next_look_ns;
    struct list refusals;
    bool told_of_keys;
};

struct offer {
    const char *path;
    bool by_order;
    uint64_t patience_ns;
    struct error *error;
};

static int WAITS readmit(struct service *service, void *argument)
{
    const struct offer *offer = argument;
    struct device *device;
    return device_open_within(offer->path, DEVICE_EXCLUSIVE, offer->patience_ns, &device,
                              offer->error)
               ?: pool_readmit_drive(service->pool, device, offer->by_order, offer->error);
}

/* The record says where the drive is before any root counts on it. One that is set aside stays so
 * until the engine has judged it: after a kill, both halves of a mirror would be opened. */
static void WAITS note_place(struct kept_pool *kept, const struct sighting *sighting)
{
    struct member *member = record_find_member(&kept->record, &sighting->identity);
    memcpy(member->path, sighting->path, sizeof member->path);
    opening_save(kept);
}

/* The pool is open and locked, and the member is out. While the drive is reserved, a takeover does
 * not trust the record to say which drives are online. */
static int WAITS offer_drive(struct kept_pool *kept, const struct sighting *sighting, bool by_order,
                             struct error *error)
{
    struct offer offer = { sighting->path, by_order, kept->controller->config.timeouts.stall_ns,
                           error };
    int err = roster_reserve_drives(kept, &offer.path, 1, error);
    if (err)
        return err;
    note_place(kept, sighting);
    err = service_visit(&kept->service, readmit, &offer);
    opening_note(kept);
    return err;
}

static bool is_served_here(const struct kept_pool *kept)
{
    return kept->open && kept->custody == CUSTODY_HERE && !kept->failed && !kept->suspended &&
           !kept->record.read_only && !kept->controller->stopping;
}

static int WAITS offer_if_awaited(struct kept_pool *kept, const struct sighting *sighting,
                                  struct error *error)
{
    WITH_MUTEX(&kept->changes);
    const struct member *member = record_find_member(&kept->record, &sighting->identity);
    if (!is_served_here(kept) || !member || member->awaited_from_ns > loop_now_ns())
        return -EAGAIN;
    return offer_drive(kept, sighting, false, error);
}

static const struct sighting *find_rival(const struct sightings *found, const struct member *member,
                                         const struct sighting *sighting)
{
    for (const struct sighting *other = found->items; other < found->items + found->count; other++)
        if (other != sighting && member_is(member, &other->identity) &&
            !member_is_newer_than(member, &other->identity))
            return other;
    return NULL;
}

/* Away from the member's last path, a drive with its label may be somebody's backup of it. */
static int check_no_copy(const struct pool_record *sought, const struct sightings *found,
                         const struct sighting *sighting, struct error *error)
{
    const struct member *member = record_find_member(sought, &sighting->identity);
    const struct sighting *rival = find_rival(found, member, sighting);
    if (strcmp(sighting->path, member->path) == 0)
        return 0;
    if (member_is_newer_than(member, &sighting->identity))
        error_set(error, 0, "%s is an old copy of drive %u.", sighting->path, member->id);
    else if (rival)
        error_set(error, 0, "%s and %s both claim to be drive %u: one is a copy.", sighting->path,
                  rival->path, member->id);
    else
        return 0;
    error_append(error, " Nothing was written. To use it, run: lunctl drive online %s %s",
                 sought->name, sighting->path);
    return -EEXIST;
}

static struct refusal *take_refusal(struct list *refusals, const char *path)
{
    list_for_each(refusal, refusals, struct refusal, link) {
        if (strcmp(refusal->path, path) == 0) {
            list_remove(refusals, &refusal->link);
            return refusal;
        }
    }
    return NULL;
}

static void forget_refusals(struct list *refusals)
{
    list_for_each(refusal, refusals, struct refusal, link)
        free(refusal);
    *refusals = (struct list){};
}

static void note_refusal(const struct kept_pool *kept, struct refusal *refusal, int err,
                         const struct error *error)
{
    /* The engine tells of a drive that it bars. */
    if (err != refusal->result && err != -EAGAIN && err != -ENOTUNIQ && err != SERVICE_CLOSED)
        event_note(EVENT_DRIVE_REFUSED, kept->record.name, refusal->path,
                   "Pool %s has not taken back %s. %s", kept->record.name, refusal->path,
                   error->text);
    refusal->result = err;
    refusal->pause_ns = MIN(MAX(2 * refusal->pause_ns, FIRST_PAUSE_NS), LAST_PAUSE_NS);
    refusal->until_ns = loop_now_ns() + refusal->pause_ns;
}

static void WAITS offer_all(struct lookout *lookout, const struct pool_record *sought,
                            const struct sightings *found)
{
    CLEANUP(forget_refusals) struct list earlier = lookout->refusals;
    lookout->refusals = (struct list){};
    for (const struct sighting *at = found->items; at < found->items + found->count; at++) {
        struct refusal *refusal = take_refusal(&earlier, at->path) ?: NEW(struct refusal);
        memcpy(refusal->path, at->path, sizeof refusal->path);
        if (loop_now_ns() >= refusal->until_ns) {
            struct error error;
            int err = check_no_copy(sought, found, at, &error)
                          ?: offer_if_awaited(lookout->kept, at, &error);
            if (!err) {
                free(refusal);
                continue;
            }
            note_refusal(lookout->kept, refusal, err, &error);
        }
        list_append(&lookout->refusals, &refusal->link);
    }
}

/* A record of its own, since the pool's may be replaced during a look. */
static struct pool_record list_awaited(const struct pool_record *record)
{
    struct pool_record sought = *record;
    sought.members = NEW_ARRAY(struct member, record->member_count);
    sought.member_count = 0;
    for (unsigned i = 0; i < record->member_count; i++)
        if (record->members[i].awaited_from_ns <= loop_now_ns())
            sought.members[sought.member_count++] = record->members[i];
    return sought;
}

/* Such a drive would stay away for ever, although its server is back. */
static void tell_of_keys(struct lookout *lookout, const struct sightings *found)
{
    const char *name = lookout->kept->record.name;
    if (found->trouble != -EKEYREJECTED || lookout->told_of_keys)
        return;
    lookout->told_of_keys = true;
    event_note(EVENT_DRIVE_REFUSED, name, NULL, "Pool %s cannot take back a drive. %s", name,
               found->trouble_error.text);
}

static void WAITS look(struct lookout *lookout)
{
    struct pool_record sought = list_awaited(&lookout->kept->record);
    if (sought.member_count > lookout->sought_count)
        lookout->began_ns = loop_now_ns();
    lookout->sought_count = sought.member_count;

    AUTO_SIGHTINGS struct sightings found = {};
    scan_absentees(lookout->kept->controller, &sought, &found);
    tell_of_keys(lookout, &found);
    offer_all(lookout, &sought, &found);
    free(sought.members);

    uint64_t pause_ns = (loop_now_ns() - lookout->began_ns) / LOOKS_PER_WAIT;
    lookout->next_look_ns = loop_now_ns() + MIN(MAX(pause_ns, FIRST_LOOK_NS), LAST_LOOK_NS);
}

static uint64_t first_awaited_ns(const struct kept_pool *kept)
{
    uint64_t first_ns = NEVER;
    for (unsigned i = 0; is_served_here(kept) && i < kept->record.member_count; i++)
        first_ns = MIN(first_ns, kept->record.members[i].awaited_from_ns);
    return first_ns;
}

void WAITS returns_run(struct kept_pool *kept)
{
    struct lookout lookout = { kept };
    while (!kept->gone && !kept->controller->stopping) {
        uint64_t awaited_ns = first_awaited_ns(kept);
        if (awaited_ns > loop_now_ns()) {
            lookout.sought_count = lookout.next_look_ns = 0;
            lookout.told_of_keys = false;
            forget_refusals(&lookout.refusals);
        }
        uint64_t due_ns = MAX(awaited_ns, lookout.next_look_ns);
        if (due_ns <= loop_now_ns())
            look(&lookout);
        else
            condition_wait_until(&kept->controller->roster.changed, due_ns);
    }
    forget_refusals(&lookout.refusals);
}

/* Looks first at the path that the user gave, if any, and there takes even a copy. */
static int WAITS find_ordered(struct command *command, const char *name, struct member *member,
                              struct sighting *sighting)
{
    struct pool_record sought = command->kept->record;
    sought.members = member;
    sought.member_count = 1;
    if (*name == '/' || device_name_is_uri(name))
        snprintf(member->path, sizeof member->path, "%s", name);

    AUTO_SIGHTINGS struct sightings found = {};
    scan_absentees(command->controller, &sought, &found);
    for (unsigned i = 0; i < found.count; i++) {
        if (!check_no_copy(&sought, &found, &found.items[i], &command->error)) {
            *sighting = found.items[i];
            return 0;
        }
    }
    if (found.count)
        return -EEXIST;
    return error_set(&command->error, -ENOENT,
                     "Drive %u of pool %s was not found at %s, or under scan in lund.conf. %s%s"
                     "Nothing was changed. If it has a new path, name that.",
                     member->id, sought.name, member->path,
                     found.trouble ? found.trouble_error.text : "", found.trouble ? " " : "");
}

/* For a pool that is not open, this drive may be the one that it lacks. */
static int WAITS open_with(struct kept_pool *kept, const struct sighting *sighting,
                           struct error *error)
{
    record_find_member(&kept->record, &sighting->identity)->set_aside = false;
    note_place(kept, sighting);
    int err = opening_open(kept, NULL, (struct accepted_losses){}, error);
    roster_wake(kept);
    if (err)
        error_set(error, err, "%s is there, but pool %s cannot be opened yet. %s", sighting->path,
                  kept->record.name, error->text);
    return err;
}

static int WAITS take_in_growth(struct command *command)
{
    return pool_grow(command->kept->service.pool, NULL, 0, &command->error);
}

static int WAITS bring_online(struct command *command, const char *name, struct member *member)
{
    struct kept_pool *kept = command->kept;
    if (kept->open && kept->record.read_only)
        return error_set(&command->error, -EROFS,
                         "Pool %s was imported read-only. Nothing was changed. To use this drive, "
                         "export the pool and import it again.",
                         kept->record.name);
    if (kept->open && member->online) {
        int err = command_visit(command, take_in_growth);
        opening_note(kept);
        return err;
    }
    if (kept->open && member->held)
        return error_set(&command->error, -EAGAIN,
                         "Drive %u (%s) has yet to answer its requests, and is back by itself when "
                         "it does. Nothing was changed. To give up on them, first run: lunctl "
                         "drive fail %s %u",
                         member->id, member->path, kept->record.name, member->id);

    struct sighting sighting;
    int err = find_ordered(command, name, member, &sighting);
    if (err)
        return err;
    return kept->open ? offer_drive(kept, &sighting, true, &command->error)
                      : open_with(kept, &sighting, &command->error);
}

int WAITS command_drive_online(struct command *command)
{
    struct kept_pool *kept = command->kept;
    if (kept->open && opening_note(kept))
        opening_close_stopped(kept);

    const char *name = argument_text(command->arguments, "member");
    struct member member;
    int err = command_find_member(command, name, &member) ?: bring_online(command, name, &member);
    if (!err)
        command->result = report_pool(kept, REPORT_QUICK);
    return err;
}
