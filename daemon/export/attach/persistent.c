#include "export/attach/persistent.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "runtime/worker.h"

#define FILE_PREFIX "persistent-"

struct step {
    const char *directory;
    const struct attach_record *record;
    bool removes;
    struct attach_record **records;
};

static int change_file(const struct step *step, int directory_fd)
{
    const struct attach_record *record = step->record;
    AUTO_FREE char *name =
        alloc_printf(FILE_PREFIX "%016" PRIx64 "%016" PRIx64 "%016" PRIx64, record->pool.words[0],
                     record->pool.words[1], record->volume_tag);
    if (step->removes)
        return unlinkat(directory_fd, name, 0) ? -errno : 0;
    return record_write(step->directory, name, record, true);
}

static int change_durably(void *argument)
{
    const struct step *step = argument;
    int fd = open(step->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int err = change_file(step, fd) ?: (fsync(fd) ? -errno : 0);
    close(fd);
    return err;
}

int WAITS persistent_save(const char *state_directory, const struct attach_record *record)
{
    return run_blocking(change_durably, &(struct step){ state_directory, record });
}

int WAITS persistent_remove(const char *state_directory, const struct attach_record *record)
{
    return run_blocking(change_durably, &(struct step){ state_directory, record, .removes = true });
}

static int load_all(void *argument)
{
    const struct step *step = argument;
    return record_read_all(step->directory, FILE_PREFIX, step->records);
}

size_t WAITS persistent_load_all(const char *state_directory, struct attach_record **records)
{
    return run_blocking(load_all, &(struct step){ state_directory, .records = records });
}

size_t WAITS attach_list_persistent(const char *state_directory, struct attach_report **reports)
{
    AUTO_FREE struct attach_record *records = NULL;
    size_t count = persistent_load_all(state_directory, &records);
    *reports = NEW_ARRAY(struct attach_report, count + 1);
    for (size_t i = 0; i < count; i++)
        (*reports)[i] = record_report(&records[i]);
    return count;
}

int WAITS attach_end_persistence(const char *state_directory, const char *name, struct error *error)
{
    AUTO_FREE struct attach_record *records = NULL;
    size_t count = persistent_load_all(state_directory, &records), length = strlen(name);
    int ended = 0;
    for (size_t i = 0; i < count; i++) {
        const char *volume = records[i].volume;
        if (strncmp(volume, name, length) != 0 || (volume[length] && volume[length] != '/'))
            continue;
        int err = persistent_remove(state_directory, &records[i]);
        if (err)
            return error_set(error, err,
                             "%s will still be attached at boot, because its file in %s cannot be "
                             "removed: %s. Mend that, and run `lunctl detach %s`.",
                             volume, state_directory, strerror(-err), volume);
        ended++;
    }
    return ended;
}
