#include "controller/roster.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/names.h"
#include "controller/roster_file.h"
#include "drive/open.h"

enum { MAX_FORMER_DRIVES = 2 * POOL_MAX_DRIVES };

static struct kept_pool *find_by_name(const struct roster *roster, const char *name)
{
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        if (strcmp(kept->record.name, name) == 0)
            return kept;
    return NULL;
}

struct kept_pool *roster_by_id(const struct roster *roster, struct pool_id id)
{
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        if (pool_id_equal(kept->record.id, id))
            return kept;
    return NULL;
}

unsigned roster_count(const struct roster *roster)
{
    unsigned count = 0;
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        count++;
    return count;
}

bool roster_is_open(const struct kept_pool *kept)
{
    return kept->custody == CUSTODY_PEER ? kept->opening : kept->open;
}

void roster_wake(struct kept_pool *kept)
{
    kept->service.changed = true;
    condition_broadcast(&kept->controller->roster.changed);
}

void roster_end_starting(struct kept_pool *kept)
{
    if (!kept->starting)
        return;
    kept->starting = false;
    latch_lower(&kept->controller->roster.starting);
    condition_broadcast(&kept->controller->roster.changed);
}

static struct kept_pool *enlist(struct controller *controller, unsigned sheet)
{
    struct kept_pool *kept = NEW(struct kept_pool);
    kept->controller = controller;
    kept->sheet = sheet;
    kept->retired = controller->stopping;
    kept->service.paths = &controller->paths;
    kept->service.connections = controller->connections;
    kept->service.locker = pair_locker(controller->pair);
    kept->service.changed_fd = controller->roster.changed_fd;
    error_set(&kept->reason, 0, "It is being opened.");
    list_append(&controller->roster.pools, &kept->link);
    return kept;
}

static void WAITS free_pool(void *argument)
{
    struct kept_pool *kept = argument;
    latch_wait(&kept->holds);
    follower_destroy(kept->follower);
    shared_memory_unmap(&kept->journal);
    json_decref(kept->new_drives);
    free(kept->record.members);
    free(kept);
}

static void delist(struct kept_pool *kept)
{
    struct roster *roster = &kept->controller->roster;
    list_remove(&roster->pools, &kept->link);
    kept->gone = true;
    error_set(&kept->reason, 0, "It has just been exported or destroyed.");
    roster_end_starting(kept);
    roster_wake(kept);
    latch_spawn(&roster->departures, free_pool, kept);
}

static json_t *sheet_of(const struct kept_pool *kept)
{
    return json_pack(
        "{so sb sI sI sI sb sb sb sb sb si sI sO*}", "record", record_to_json(&kept->record),
        "once", kept->record.once,                                 //
        "answered_below", (json_int_t)kept->record.answered_below, //
        "birth", (json_int_t)kept->birth, "opening", (json_int_t)kept->opening, "recorded",
        kept->recorded, "listed", kept->listed, "awaited", kept->awaited, "failed", kept->failed,
        "suspended", kept->suspended, "opener_pid", kept->opener_pid, //
        "memory_bytes", (json_int_t)kept->memory_bytes, "new_drives", kept->new_drives);
}

void roster_publish(struct kept_pool *kept)
{
    if (kept->gone || kept->custody == CUSTODY_PEER)
        return;
    json_auto_t *sheet = sheet_of(kept);
    if (board_write(&kept->controller->roster.board, kept->sheet, sheet))
        pair_tell(kept->controller->pair, "roster", json_object());
}

static void copy_sheet(struct kept_pool *kept, json_t *sheet)
{
    free(kept->record.members);
    bool sound = record_from_json(json_object_get(sheet, "record"), &kept->record);
    assert(sound);
    kept->record.once = argument_flag(sheet, "once");
    kept->record.answered_below = argument_number(sheet, "answered_below", 0);
    kept->birth = argument_number(sheet, "birth", 0);
    kept->recorded = argument_flag(sheet, "recorded");
    kept->listed = argument_flag(sheet, "listed");
    kept->awaited = argument_flag(sheet, "awaited");
    kept->failed = argument_flag(sheet, "failed");
    kept->suspended = argument_flag(sheet, "suspended");
    kept->opener_pid = argument_number(sheet, "opener_pid", 0);
    kept->memory_bytes = argument_number(sheet, "memory_bytes", 0);
    json_decref(kept->new_drives);
    kept->new_drives = json_incref(json_object_get(sheet, "new_drives"));

    uint64_t opening = argument_number(sheet, "opening", 0);
    if (opening != kept->opening) {
        follower_destroy(kept->follower);
        kept->follower = NULL;
    }
    kept->opening = opening;
}

static struct kept_pool *find_by_sheet(const struct roster *roster, unsigned sheet)
{
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        if (kept->sheet == sheet)
            return kept;
    return NULL;
}

static void refresh_sheet(struct roster *roster, unsigned index)
{
    struct kept_pool *kept = find_by_sheet(roster, index);
    if (kept && kept->custody != CUSTODY_PEER)
        return;
    json_auto_t *sheet = board_read(&roster->board, index, &roster->editions[index]);
    condition_broadcast(&roster->changed);
    if (kept && kept->birth == argument_number(sheet, "birth", 0)) {
        copy_sheet(kept, sheet);
        return;
    }

    if (kept)
        delist(kept);
    if (!sheet)
        return;
    kept = enlist(CONTAINER_OF(roster, struct controller, roster), index);
    copy_sheet(kept, sheet);
    if (roster->noticed)
        roster->noticed(kept);
}

void roster_refresh(struct roster *roster)
{
    for (unsigned i = 0; i < MAX_POOLS; i++)
        if (board_edition(&roster->board, i) != roster->editions[i])
            refresh_sheet(roster, i);
}

static json_t *hear_news(void *roster, const json_t *request)
{
    roster_refresh(roster);
    return NULL;
}

int WAITS roster_load(struct controller *controller, struct error *error)
{
    struct roster *roster = &controller->roster;
    if ((roster->changed_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return error_set(error, -errno, "Cannot make an eventfd: %m.");
    int err = board_open(&roster->board, pair_locker(controller->pair), &controller->paths, error);
    if (err)
        return err;
    pair_handle(controller->pair, "roster", hear_news, roster);
    if (roster->board.memory.inherited)
        roster_refresh(roster);
    else
        err = roster_file_load(controller, error);
    list_for_each(kept, &roster->pools, struct kept_pool, link) {
        kept->starting = true;
        latch_raise(&roster->starting);
    }
    return err;
}

int WAITS roster_save(struct kept_pool *kept, struct error *error)
{
    roster_publish(kept);
    return roster_file_save(kept->controller, error);
}

void WAITS roster_release(struct roster *roster)
{
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        delist(kept);
    latch_wait(&roster->departures);
    board_close(&roster->board);
    if (roster->changed_fd > 0)
        close(roster->changed_fd);
    free(roster->saved_text);
}

static int check_vacancy(const struct controller *controller, struct pool_id id, const char *name,
                         struct error *error)
{
    const struct roster *roster = &controller->roster;
    if (controller->stopping)
        return error_set(error, -ESHUTDOWN, "lund is stopping. Nothing was changed.");
    if (roster_by_id(roster, id))
        return error_set(error, -EALREADY, "Pool %s is already imported.",
                         roster_by_id(roster, id)->record.name);
    if (find_by_name(roster, name))
        return error_set(error, -EEXIST, "There is already a pool named %s. Nothing was written.",
                         name);

    if (roster_count(roster) == MAX_POOLS)
        return error_set(error, -ERANGE,
                         "lund keeps %d pools at most. Nothing was written. Export one "
                         "first.",
                         MAX_POOLS);
    return 0;
}

int WAITS roster_add(struct controller *controller, struct pool_id id, const char *name,
                     struct kept_pool **added, struct error *error)
{
    struct roster *roster = &controller->roster;
    WITH_BOARD(&roster->board);
    roster_refresh(roster);
    int err = check_vacancy(controller, id, name, error);
    if (err)
        return err;
    unsigned sheet = 0;
    while (find_by_sheet(roster, sheet))
        sheet++;

    struct kept_pool *kept = *added = enlist(controller, sheet);
    kept->custody = CUSTODY_HERE;
    kept->birth = loop_random() | 1;
    kept->record = (struct pool_record){ .id = id, .level = RAID_0 };
    snprintf(kept->record.name, sizeof kept->record.name, "%s", name);
    roster_publish(kept);
    return 0;
}

bool WAITS roster_rename(struct kept_pool *kept, const char *name)
{
    if (strcmp(kept->record.name, name) == 0)
        return true;
    struct roster *roster = &kept->controller->roster;
    WITH_BOARD(&roster->board);
    roster_refresh(roster);
    if (find_by_name(roster, name))
        return false;
    snprintf(kept->record.name, sizeof kept->record.name, "%s", name);
    roster_publish(kept);
    return true;
}

void WAITS roster_remove(struct kept_pool *kept)
{
    assert(!kept->open && !kept->recorded);
    struct controller *controller = kept->controller;
    for (enum locker_kind kind = LOCKER_JOURNAL; kind < LOCKER_KINDS; kind++)
        locker_drop(kept->service.locker, (struct locker_key){ kind, kept->record.id.words[0] });
    /* The peer must have dropped them too before it can import the pool again. */
    json_decref(pair_ask(controller->pair, "roster", json_object()));

    board_write(&controller->roster.board, kept->sheet, NULL);
    pair_tell(controller->pair, "roster", json_object());
    delist(kept);
}

json_t *roster_former_drives(const struct roster *roster)
{
    return board_read(&roster->board, SHEET_OF_FORMER_DRIVES, &(uint64_t){ 0 }) ?: json_array();
}

void WAITS roster_remember_drives(struct roster *roster, const struct pool_record *record)
{
    WITH_BOARD(&roster->board);
    json_auto_t *paths = roster_former_drives(roster);
    for (unsigned i = 0; i < record->member_count; i++) {
        json_t *path = text_to_json(record->members[i].path);
        for (size_t at = json_array_size(paths); at--;)
            if (json_equal(json_array_get(paths, at), path))
                json_array_remove(paths, at);
        json_array_append_new(paths, path);
    }
    while (json_array_size(paths) > MAX_FORMER_DRIVES)
        json_array_remove(paths, 0);
    board_write(&roster->board, SHEET_OF_FORMER_DRIVES, paths);
}

int WAITS roster_reserve_drives(struct kept_pool *kept, const char *const *names, unsigned count,
                                struct error *error)
{
    struct roster *roster = &kept->controller->roster;
    WITH_BOARD(&roster->board);
    roster_refresh(roster);
    json_auto_t *reserved = json_array(), *wanted = json_array();
    list_for_each(other, &roster->pools, struct kept_pool, link)
        json_array_extend(reserved, other->new_drives);

    for (unsigned i = 0; i < count; i++) {
        for (size_t at = 0; device_name_is_uri(names[i]) && at < json_array_size(reserved); at++)
            if (device_names_overlap(names[i], json_string_value(json_array_get(reserved, at))))
                return error_set(error, -EBUSY,
                                 "%s is in use: another command is adding it to a pool.", names[i]);
        json_array_append_new(wanted, text_to_json(names[i]));
    }
    kept->new_drives = json_incref(wanted);
    roster_publish(kept);
    return 0;
}

void roster_release_drives(struct kept_pool *kept)
{
    json_decref(kept->new_drives);
    kept->new_drives = NULL;
    roster_publish(kept);
}

static int refuse_unknown(const struct roster *roster, const char *name, struct error *error)
{
    struct nearest nearest = { .typed = name };
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        if (kept->listed)
            nearest_offer(&nearest, kept->record.name);

    error_set(error, -ENOENT, "There is no pool named %s.", name);
    if (nearest_is_close(&nearest))
        nearest_suggest(&nearest, error);
    else
        error_append(error, " `lunctl pool list` shows the pools, and `lunctl pool import` those "
                            "that could be imported.");
    return -ENOENT;
}

int roster_hold(struct roster *roster, const char *name, struct kept_pool **held,
                struct error *error)
{
    roster_refresh(roster);
    struct kept_pool *found = find_by_name(roster, name);
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        if (!found && strcasecmp(pool_id_text(kept->record.id).text, name) == 0)
            found = kept;
    if (!found || !found->listed)
        return refuse_unknown(roster, name, error);

    latch_raise(&found->holds);
    *held = found;
    return 0;
}

void roster_drop(struct kept_pool **kept)
{
    if (*kept)
        latch_lower(&(*kept)->holds);
}

json_t *roster_mention(const struct kept_pool *kept)
{
    return json_pack("{ss}", "pool", pool_id_text(kept->record.id).text);
}

struct kept_pool *roster_hold_mentioned(struct roster *roster, const json_t *message)
{
    struct kept_pool *kept = NULL;
    roster_hold(roster, argument_text(message, "pool"), &kept, &(struct error){});
    return kept;
}

static int compare_names(const void *first, const void *second)
{
    return strcmp((*(struct kept_pool *const *)first)->record.name,
                  (*(struct kept_pool *const *)second)->record.name);
}

struct held_pools roster_hold_all(struct roster *roster)
{
    roster_refresh(roster);
    struct held_pools held = {};
    list_for_each(kept, &roster->pools, struct kept_pool, link) {
        if (kept->listed) {
            latch_raise(&kept->holds);
            held.pools[held.count++] = kept;
        }
    }
    qsort(held.pools, held.count, sizeof held.pools[0], compare_names);
    return held;
}

void roster_drop_all(struct held_pools *held)
{
    for (unsigned i = 0; i < held->count; i++)
        roster_drop(&held->pools[i]);
}

enum whereabouts WAITS roster_locate(struct kept_pool *kept, uint64_t deadline_ns)
{
    while (!kept->gone) {
        if (kept->custody == CUSTODY_PEER)
            return POOL_AT_PEER;
        if (kept->custody == CUSTODY_HERE && (kept->open || !kept->awaited || kept->retired))
            break;
        if (!condition_wait_until(&kept->controller->roster.changed, deadline_ns))
            return POOL_UNDER_WAY;
    }
    return POOL_HERE;
}

int roster_explain_closed(const struct kept_pool *kept, struct error *error)
{
    return error_set(error,
                     kept->gone || kept->custody == CUSTODY_HERE ? SERVICE_CLOSED : POOL_ELSEWHERE,
                     "Pool %s is not open. %s", kept->record.name, kept->reason.text);
}
