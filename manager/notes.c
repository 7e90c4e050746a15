#include "manager/notes.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "manager/state.h"

#define LOOK_EVERY_SECONDS 0.5

void note_leave(const struct manager *manager, enum operation_id id, json_t *arguments,
                const char *user)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    AUTO_FREE char *name =
        alloc_printf("note-%012jd.%09ld-%d.json", (intmax_t)now.tv_sec, now.tv_nsec, gettid());
    json_auto_t *note = json_pack("{ss so so}", "operation", operations[id].name, "arguments",
                                  arguments, "user", text_to_json(user));
    state_save_json(manager, name, note);
}

/* False if it is to be tried again. One that is damaged is dropped. */
static bool deliver(const struct manager *manager, const char *name)
{
    json_auto_t *note = state_load_json(manager, name), *arguments = NULL, *result = NULL;
    struct client_request request = { .user = text_of(note, "user") };
    struct error error;
    if (operation_find(text_of(note, "operation"), &request.id, &error) ||
        !operation_is_managers(request.id) ||
        operation_check(&operations[request.id], json_object_get(note, "arguments"), &arguments,
                        &error))
        return true;
    request.arguments = arguments;
    return !client_make(&manager->paths, &request, &result, &error);
}

static int is_note(const struct dirent *entry)
{
    return !fnmatch("note-*.json", entry->d_name, 0);
}

static void deliver_all(const struct manager *manager)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(manager->state_dir, &entries, is_note, alphasort);
    bool goes_on = true;
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *path = state_path(manager, entries[i]->d_name);
        /* One that could not be deleted would be logged over and over. */
        goes_on = goes_on && !access(manager->state_dir, W_OK) &&
                  deliver(manager, entries[i]->d_name) && !unlink(path);
        free(entries[i]);
    }
}

static void *run_delivery(void *manager)
{
    for (;; manager_sleep(LOOK_EVERY_SECONDS))
        deliver_all(manager);
    return NULL;
}

void notes_start(struct manager *manager)
{
    manager_spawn(run_delivery, manager);
}
