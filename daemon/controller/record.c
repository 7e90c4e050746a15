#include "controller/record.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/names.h"

static const char *const unfinished_names[] = {
    [UNFINISHED_NOTHING] = "",        [UNFINISHED_CREATE] = "create",
    [UNFINISHED_IMPORT] = "import",   [UNFINISHED_IMPORT_AS] = "import-as",
    [UNFINISHED_DESTROY] = "destroy", [UNFINISHED_ERASE] = "erase",
};

bool pool_id_equal(struct pool_id first, struct pool_id second)
{
    return first.words[0] == second.words[0] && first.words[1] == second.words[1];
}

struct pool_id_text pool_id_text(struct pool_id id)
{
    struct pool_id_text result;
    snprintf(result.text, sizeof result.text, "%016" PRIx64 "%016" PRIx64, id.words[0],
             id.words[1]);
    return result;
}

static bool parse_id(const char *text, struct pool_id *id)
{
    return sscanf(text, "%16" SCNx64 "%16" SCNx64, &id->words[0], &id->words[1]) == 2 &&
           strcmp(pool_id_text(*id).text, text) == 0;
}

static bool parse_unfinished(const char *text, enum unfinished *unfinished)
{
    for (*unfinished = 0; *unfinished < ARRAY_COUNT(unfinished_names); ++*unfinished)
        if (strcmp(unfinished_names[*unfinished], text) == 0)
            return true;
    return false;
}

struct member *record_add_member(struct pool_record *record, unsigned id, enum drive_role role,
                                 const char *path)
{
    record->members = alloc_resize(record->members, ++record->member_count, sizeof(struct member));
    struct member *member = &record->members[record->member_count - 1];
    *member = (struct member){ .id = id, .role = role, .awaited_from_ns = NEVER };
    snprintf(member->path, sizeof member->path, "%s", path);
    return member;
}

bool member_is(const struct member *member, const struct pool_identity *identity)
{
    return member->id == identity->drive_id && (!member->tag || member->tag == identity->drive_tag);
}

/* A write of a root that was cut short leaves a drive one behind. */
bool member_is_newer_than(const struct member *member, const struct pool_identity *identity)
{
    return member->role == DRIVE_DATA && identity->generation + 1 < member->generation;
}

struct member *record_find_member(const struct pool_record *record,
                                  const struct pool_identity *identity)
{
    for (unsigned i = 0; i < record->member_count; i++)
        if (member_is(&record->members[i], identity))
            return &record->members[i];
    return NULL;
}

bool record_has_member(const struct pool_record *record, const struct pool_identity *identity)
{
    return record_find_member(record, identity);
}

void record_update(struct pool_record *record, struct pool_record newer)
{
    for (unsigned i = 0; i < newer.member_count; i++) {
        struct member *member = &newer.members[i];
        const struct member *older = record_find_member(
            record, &(struct pool_identity){ .drive_id = member->id, .drive_tag = member->tag });
        if (older && !member->online) {
            member->generation = older->generation;
            member->set_aside |= older->set_aside;
        }
    }
    newer.ignores_owner = record->ignores_owner;
    newer.once = record->once;
    free(record->members);
    *record = newer;
}

static json_t *member_to_json(const struct member *member)
{
    return json_pack("{si so so sb sb si sI sb sb sb sb sI sI}",           //
                     "id", member->id, "path", text_to_json(member->path), //
                     "serial", text_to_json(member->serial),               //
                     "cache", member->role == DRIVE_CACHE, "spare", member->role == DRIVE_SPARE,
                     "span", member->span, "size_bytes", (json_int_t)member->size_bytes,      //
                     "online", member->online, "held", member->held,                          //
                     "set_aside", member->set_aside, "block_device", member->is_block_device, //
                     "tag", (json_int_t)member->tag, "generation", (json_int_t)member->generation);
}

static bool add_member_from_json(struct pool_record *record, json_t *json)
{
    int id, cache, span, online, is_block_device;
    const char *path, *serial;
    json_int_t size_bytes, tag = 0, generation = 0;
    if (json_unpack(json, "{si ss ss sb si sI sb sb s?I s?I}", "id", &id, "path", &path, "serial",
                    &serial, "cache", &cache, "span", &span, "size_bytes", &size_bytes, "online",
                    &online, "block_device", &is_block_device, "tag", &tag, "generation",
                    &generation) ||
        record->member_count == POOL_MAX_DRIVES)
        return false;

    enum drive_role role = argument_flag(json, "spare") ? DRIVE_SPARE : DRIVE_DATA;
    struct member *member = record_add_member(record, id, cache ? DRIVE_CACHE : role, path);
    snprintf(member->serial, sizeof member->serial, "%s", serial);
    member->tag = tag;
    member->span = span;
    member->size_bytes = size_bytes;
    member->generation = generation;
    member->online = online;
    member->held = argument_flag(json, "held");
    member->set_aside = argument_flag(json, "set_aside");
    member->is_block_device = is_block_device;
    return true;
}

json_t *record_to_json(const struct pool_record *record)
{
    json_t *members = json_array();
    for (unsigned i = 0; i < record->member_count; i++)
        json_array_append_new(members, member_to_json(&record->members[i]));
    return json_pack("{ss sI ss ss sI sb sb ss so}", "name", record->name, "machine",
                     (json_int_t)record->machine, //
                     "id", pool_id_text(record->id).text, "level", level_name(record->level),
                     "generation", (json_int_t)record->generation, "read_only", record->read_only,
                     "ignores_owner", record->ignores_owner, //
                     "unfinished", unfinished_names[record->unfinished], "drives", members);
}

bool record_from_json(json_t *json, struct pool_record *record)
{
    *record = (struct pool_record){};
    const char *name, *id, *level, *unfinished;
    json_int_t generation;
    json_t *members;
    struct error ignored;
    if (json_unpack(json, "{ss ss ss sI ss so}", "name", &name, "id", &id, "level", &level,
                    "generation", &generation, "unfinished", &unfinished, "drives", &members) ||
        name_check("pool", name, &ignored) || !parse_id(id, &record->id) ||
        level_parse(level, &record->level, &ignored) || generation < 0 ||
        !parse_unfinished(unfinished, &record->unfinished) || !json_is_array(members))
        return false;

    snprintf(record->name, sizeof record->name, "%s", name);
    record->generation = generation;
    record->machine = json_integer_value(json_object_get(json, "machine"));
    record->read_only = argument_flag(json, "read_only");
    record->ignores_owner = argument_flag(json, "ignores_owner");
    for (size_t i = 0; i < json_array_size(members); i++)
        if (!add_member_from_json(record, json_array_get(members, i)))
            return false;
    return true;
}

int record_read_file(const char *path, int newest_version, json_t **json, struct error *cause)
{
    *json = NULL;
    struct stat status;
    if (stat(path, &status))
        return errno == ENOENT ? 0 : error_set(cause, -errno, "%m");
    if (!S_ISREG(status.st_mode))
        return error_set(cause, -EINVAL, "it is not a plain file");

    json_error_t problem;
    json_auto_t *loaded = json_load_file(path, JSON_REJECT_DUPLICATES, &problem);
    if (!loaded)
        return error_set(cause, -EINVAL, "%s", problem.text);
    if (json_integer_value(json_object_get(loaded, "version")) > newest_version)
        return error_set(cause, -EINVAL, "a newer lund wrote it");
    *json = json_incref(loaded);
    return 0;
}

static int write_durably(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return -errno;
    int err = fprintf(file, "%s\n", text) < 0 || fflush(file) || fsync(fileno(file)) ? -errno : 0;
    fclose(file);
    return err;
}

static int sync_directory(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int err = fsync(fd) ? -errno : 0;
    close(fd);
    return err;
}

int record_write_file(const char *path, const char *text)
{
    AUTO_FREE char *draft = alloc_printf("%s.new", path);
    int err = write_durably(draft, text);
    if (!err && rename(draft, path))
        err = -errno;
    if (err) {
        unlink(draft);
        return err;
    }
    return sync_directory(dirname(draft));
}
