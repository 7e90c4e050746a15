#include "manager/state.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

char *state_path(const struct manager *manager, const char *name)
{
    return alloc_printf("%s/%s", manager->state_dir, name);
}

void state_sync(const struct manager *manager)
{
    int directory = open(manager->state_dir, O_RDONLY | O_CLOEXEC);
    if (directory >= 0) {
        fsync(directory);
        close(directory);
    }
}

bool state_save(const struct manager *manager, const char *name,
                void (*write)(FILE *file, const void *context), const void *context)
{
    AUTO_FREE char *path = state_path(manager, name), *draft = alloc_printf("%s.new", path);
    FILE *file = fopen(draft, "we");
    if (file) {
        /* The directory keeps others out. The manager must be able to read what root has made. */
        fchmod(fileno(file), 0644);
        write(file, context);
    }
    bool is_saved =
        file && !fflush(file) && !ferror(file) && !fsync(fileno(file)) && !rename(draft, path);
    if (!is_saved)
        manager_log("Cannot save %s: %m. What it holds would be lost in a restart.", path);
    if (file)
        fclose(file);
    state_sync(manager);
    return is_saved;
}

static void write_json(FILE *file, const void *json)
{
    json_dumpf(json, file, JSON_COMPACT);
}

bool state_save_json(const struct manager *manager, const char *name, const json_t *json)
{
    return state_save(manager, name, write_json, json);
}

json_t *state_load_json(const struct manager *manager, const char *name)
{
    AUTO_FREE char *path = state_path(manager, name);
    json_error_t problem = { .text = "it is no object" };
    json_auto_t *json = json_load_file(path, 0, &problem);
    if (json_is_object(json))
        return json_incref(json);
    if (!access(path, F_OK))
        manager_log("%s is damaged, so it starts afresh: %s.", path, problem.text);
    return json_object();
}
