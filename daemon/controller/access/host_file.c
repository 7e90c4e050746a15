#include "controller/access/host_file.h"

#include <string.h>

#include "common/alloc.h"
#include "common/names.h"
#include "common/operations.h"
#include "runtime/worker.h"

enum { FILE_VERSION = 1 };

struct transfer {
    char *path;
    json_t *json;
    struct error *error;
};

static void transfer_release(struct transfer *transfer)
{
    alloc_cleanup(&transfer->path);
    json_decref(transfer->json);
}

static char *file_path(const struct paths *paths)
{
    return alloc_printf("%s/hosts.json", paths->state_dir);
}

static int refuse_file(const struct transfer *transfer, const char *cause)
{
    return error_set(transfer->error, -EINVAL,
                     "%s, the list of hosts, cannot be read: %s. Grants hold as they are, and can "
                     "be revoked. Move the file away; `lunctl host list` then shows the hosts that "
                     "have grants.",
                     transfer->path, cause);
}

static bool is_name(const char *name)
{
    return name && !name_check("host", name, &(struct error){});
}

static bool are_addresses(json_t *addresses)
{
    json_auto_t *checked = NULL;
    return !parameter_check(&(struct parameter){ .type = PARAMETER_ADDRESSES }, addresses, &checked,
                            &(struct error){}) &&
           json_equal(addresses, checked);
}

static int check_contents(const struct transfer *transfer)
{
    json_t *hosts = json_object_get(transfer->json, "hosts"), *item;
    json_t *changes = json_object_get(transfer->json, "changes");
    if (!json_is_object(hosts) || !json_is_array(changes))
        return refuse_file(transfer, "it lacks \"hosts\" or \"changes\"");

    const char *name;
    json_object_foreach(hosts, name, item) {
        if (is_name(name) && are_addresses(item))
            continue;
        AUTO_FREE char *cause =
            alloc_printf("host \"%s\" is not as lund wrote it", name_printable(name).text);
        return refuse_file(transfer, cause);
    }
    size_t i;
    json_array_foreach(changes, i, item) {
        json_t *to = json_object_get(item, "to");
        if (!is_name(argument_text(item, "pool")) || !is_name(argument_text(item, "host")) ||
            !are_addresses(json_object_get(item, "from")) || (to && !are_addresses(to)))
            return refuse_file(transfer, "one of its \"changes\" is not as lund wrote it");
    }
    return 0;
}

static int read_file(void *argument)
{
    struct transfer *transfer = argument;
    struct error cause;
    if (record_read_file(transfer->path, FILE_VERSION, &transfer->json, &cause))
        return refuse_file(transfer, cause.text);
    return transfer->json ? check_contents(transfer) : 0;
}

int WAITS host_file_load(const struct paths *paths, struct host_file *file, struct error *error)
{
    CLEANUP(transfer_release) struct transfer transfer = { file_path(paths), NULL, error };
    int err = run_blocking(read_file, &transfer);
    if (err)
        return err;
    file->hosts = json_incref(json_object_get(transfer.json, "hosts")) ?: json_object();
    file->changes = json_incref(json_object_get(transfer.json, "changes")) ?: json_array();
    return 0;
}

static int write_file(void *argument)
{
    const struct transfer *transfer = argument;
    AUTO_FREE char *text = json_dumps(transfer->json, JSON_INDENT(2));
    int err = record_write_file(transfer->path, text);
    if (err)
        error_set(transfer->error, err, "Cannot write %s, the list of hosts: %s.", transfer->path,
                  strerror(-err));
    return err;
}

int WAITS host_file_save(const struct paths *paths, const struct host_file *file,
                         struct error *error)
{
    json_t *json = json_pack("{si sO sO}", "version", FILE_VERSION, "hosts", file->hosts, "changes",
                             file->changes);
    CLEANUP(transfer_release) struct transfer transfer = { file_path(paths), json, error };
    return run_blocking(write_file, &transfer);
}

void host_file_release(struct host_file *file)
{
    json_decref(file->hosts);
    json_decref(file->changes);
}
