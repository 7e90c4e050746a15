#include "export/attach/record.h"

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "runtime/log.h"

/* udev's rules cannot know a controller's directory, so links in this one lead to the records. */
#define UDEV_LINKS "/run/lund-udev"
#define FILE_PREFIX "device-"

#define RECORD_FORMAT(volume, via)                                                                 \
    "LUND_VOLUME=" volume "\nLUND_VIA=" via "\nLUND_INDEX=%u\nLUND_RAW=%d\n"                       \
    "LUND_QUEUE_DEPTH=%" PRIu64 "\nLUND_POOL_ID=%016" PRIx64 "%016" PRIx64 "\n"                    \
    "LUND_VOLUME_TAG=%016" PRIx64 "\nLUND_TOKEN=%016" PRIx64 "\n"

const char *attach_via_name(enum attach_via via)
{
    return via == ATTACH_VIA_UBLK ? "ublk" : "nbd";
}

struct kernel_name record_device(const struct attach_record *record)
{
    struct kernel_name name;
    snprintf(name.text, sizeof name.text, "%s%u",
             record->options.via == ATTACH_VIA_UBLK ? "ublkb" : "nbd", record->index);
    return name;
}

static char *path_of(const char *run_directory, const struct attach_record *record)
{
    AUTO_FREE char *absolute = realpath(run_directory, NULL);
    return alloc_printf("%s/" FILE_PREFIX "%016" PRIx64, absolute ? absolute : run_directory,
                        record->token);
}

static char *link_of(const struct attach_record *record)
{
    return alloc_printf(UDEV_LINKS "/%s", record_device(record).text);
}

static bool points_to(const char *link, const char *path)
{
    char target[PATH_MAX] = "";
    return readlink(link, target, sizeof target - 1) > 0 && !strcmp(target, path);
}

static int write_record(const char *run_directory, const char *path,
                        const struct attach_record *record)
{
    AUTO_FREE char *draft = alloc_printf("%s/.%s", run_directory, basename(path));
    FILE *file = fopen(draft, "we");
    if (!file)
        return -errno;
    fprintf(file, RECORD_FORMAT("%s", "%s"), record->volume, attach_via_name(record->options.via),
            record->index, record->options.raw, record->options.queue_depth, record->pool.words[0],
            record->pool.words[1], record->volume_tag, record->token);
    int err = fclose(file) || rename(draft, path) ? -errno : 0;
    unlink(draft);
    return err;
}

int record_save(const char *run_directory, const struct attach_record *record)
{
    AUTO_FREE char *path = path_of(run_directory, record);
    AUTO_FREE char *link = link_of(record);
    int err = write_record(run_directory, path, record);
    if (err || points_to(link, path))
        return err;

    mkdir(UDEV_LINKS, 0755);
    if (access(link, F_OK))
        unlink(link); /* If it is there, its record is not. */
    return symlink(path, link) ? -errno : 0;
}

void record_remove(const char *run_directory, const struct attach_record *record)
{
    AUTO_FREE char *path = path_of(run_directory, record);
    AUTO_FREE char *link = link_of(record);
    if (points_to(link, path))
        unlink(link);
    unlink(path);
}

static bool load(const char *path, struct attach_record *record)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false; /* Detached just now. */

    static_assert(sizeof record->volume == 128, "the width in the format");
    char via[8] = "";
    int raw = 0;
    int fields = fscanf(file, RECORD_FORMAT("%127s", "%7s"), record->volume, via, &record->index,
                        &raw, &record->options.queue_depth, &record->pool.words[0],
                        &record->pool.words[1], &record->volume_tag, &record->token);
    fclose(file);
    record->options.raw = raw;
    record->options.via = strcmp(via, "ublk") ? ATTACH_VIA_NBD : ATTACH_VIA_UBLK;
    return fields == 9;
}

static int is_record(const struct dirent *entry)
{
    return !strncmp(entry->d_name, FILE_PREFIX, strlen(FILE_PREFIX)) &&
           strlen(entry->d_name) == strlen(FILE_PREFIX) + 16;
}

size_t record_load_all(const char *run_directory, struct attach_record **records)
{
    struct dirent **entries = NULL;
    int found = scandir(run_directory, &entries, is_record, NULL);
    if (found < 0)
        log_error("Cannot look for attached devices in %s: %s.", run_directory, strerror(errno));

    size_t count = 0;
    *records = NEW_ARRAY(struct attach_record, MAX(found, 1));
    for (int i = 0; i < found; i++) {
        AUTO_FREE char *path = alloc_printf("%s/%s", run_directory, entries[i]->d_name);
        count += load(path, &(*records)[count]);
        free(entries[i]);
    }
    free(entries);
    return count;
}
