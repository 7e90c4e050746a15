#include "controller/upkeep/member_names.h"

#include <string.h>

#include "common/alloc.h"
#include "controller/command.h"
#include "controller/probe.h"
#include "controller/scan.h"
#include "controller/watch/watch.h"
#include "drive/open.h"

struct search {
    struct controller *controller;
    const char *name;
    bool labelled;
    struct pool_identity identity;
};

static bool is_path(const char *name)
{
    return *name == '/' || device_name_is_uri(name);
}

static bool has_id(const struct member *member, const struct search *search)
{
    AUTO_FREE char *id = alloc_printf("%u", member->id);
    return !strcmp(search->name, id);
}

static bool has_serial(const struct member *member, const struct search *search)
{
    json_auto_t *smart = member->online ? smart_describe(search->controller, member->path) : NULL;
    return !strcasecmp(search->name, member->serial) ||
           !strcasecmp(search->name, argument_text(smart, "serial") ?: "");
}

static bool has_path(const struct member *member, const struct search *search)
{
    return !strcmp(search->name, member->path);
}

static bool WAITS is_reached(const struct member *member, const struct search *search)
{
    return is_path(search->name) && device_names_overlap(search->name, member->path);
}

/* As in "sdb", or a file that is gone and that lunctl therefore did not take for one. */
static bool has_file_name(const struct member *member, const struct search *search)
{
    return *member->path == '/' && !strcmp(search->name, strrchr(member->path, '/') + 1);
}

/* The label of one that is online would be a copy's. */
static bool has_label(const struct member *member, const struct search *search)
{
    return search->labelled && !member->online && member_is(member, &search->identity);
}

static void WAITS read_label(struct search *search, const struct pool_record *record)
{
    bool any_out = false;
    for (unsigned i = 0; i < record->member_count; i++)
        any_out |= !record->members[i].online;
    struct error ignored;
    search->labelled =
        any_out && is_path(search->name) &&
        !scan_check_not_own(search->controller, &search->name, 1, &ignored) &&
        !probe_drive(search->controller, search->name, &search->identity, &ignored) &&
        pool_id_equal(search->identity.id, record->id);
}

typedef bool matcher(const struct member *member, const struct search *search);

/* A drive that is out has only a last path, where its replacement may sit now. */
static unsigned WAITS count_matches(const struct pool_record *record, const struct search *search,
                                    matcher *matches, struct member *found)
{
    unsigned online_count = 0, count = 0;
    for (unsigned i = 0; i < record->member_count; i++) {
        const struct member *member = &record->members[i];
        if (!matches(member, search))
            continue;
        if (member->online || !online_count)
            *found = *member;
        online_count += member->online;
        count++;
    }
    return online_count ?: count;
}

unsigned WAITS member_search(const struct kept_pool *kept, enum drive_role role, const char *name,
                             struct member *found)
{
    /* The record may be replaced during any wait. */
    AUTO_FREE struct member *members = NEW_ARRAY(struct member, kept->record.member_count + 1);
    struct pool_record record = { .id = kept->record.id, .members = members };
    for (unsigned i = 0; i < kept->record.member_count; i++)
        if (!role || kept->record.members[i].role == role)
            members[record.member_count++] = kept->record.members[i];

    static matcher *const matchers[] = { has_id,    has_serial, has_path,
                                         has_label, is_reached, has_file_name };
    struct search search = { kept->controller, name };
    unsigned count = 0;
    for (size_t i = 0; record.member_count && !count && i < ARRAY_COUNT(matchers); i++) {
        if (matchers[i] == has_label)
            read_label(&search, &record);
        count = count_matches(&record, &search, matchers[i], found);
    }
    return count;
}

const struct member *WAITS member_at(const struct kept_pool *kept, const char *path)
{
    for (unsigned i = 0; i < kept->record.member_count; i++) {
        const struct member *member = &kept->record.members[i];
        if (member->online && device_names_overlap(path, member->path))
            return member;
    }
    return NULL;
}

int WAITS command_find_member(struct command *command, const char *name, struct member *member)
{
    const struct pool_record *record = &command->kept->record;
    unsigned count = member_search(command->kept, 0, name, member);
    if (count == 1)
        return 0;
    return error_set(&command->error, count ? -ENOTUNIQ : -ENOENT,
                     "Pool %s has %s drive \"%s\". Nothing was changed. `lunctl drive list %s` "
                     "shows the drives and their ids.",
                     record->name, count ? "more than one" : "no", name_printable(name).text,
                     record->name);
}
