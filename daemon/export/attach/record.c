#include "export/attach/record.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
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
    "LUND_VOLUME_TAG=%016" PRIx64 "\nLUND_TOKEN=%016" PRIx64 "\nLUND_UNFINISHED=%d\n"

const char *attach_via_name(enum attach_via via)
{
    return via == ATTACH_VIA_UBLK ? "ublk" : via == ATTACH_VIA_NBD ? "nbd" : "any";
}

struct kernel_name record_device(const struct attach_record *record)
{
    struct kernel_name name;
    snprintf(name.text, sizeof name.text, "%s%u",
             record->options.via == ATTACH_VIA_UBLK ? "ublkb" : "nbd", record->index);
    return name;
}

bool record_rename(struct attach_record *record, const char *volume)
{
    bool differs = strcmp(record->volume, volume) != 0;
    snprintf(record->volume, sizeof record->volume, "%s", volume);
    return differs;
}

struct attach_report record_report(const struct attach_record *record)
{
    struct attach_report report = { .pool = record->pool,
                                    .volume_tag = record->volume_tag,
                                    .options = record->options };
    snprintf(report.volume, sizeof report.volume, "%s", record->volume);
    return report;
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

int record_write(const char *directory, const char *name, const struct attach_record *record,
                 bool sync)
{
    AUTO_FREE char *path = alloc_printf("%s/%s", directory, name);
    AUTO_FREE char *draft = alloc_printf("%s/.%s", directory, name);
    FILE *file = fopen(draft, "we");
    if (!file)
        return -errno;
    fprintf(file, RECORD_FORMAT("%s", "%s"), record->volume, attach_via_name(record->options.via),
            record->index, record->options.raw, record->options.queue_depth, record->pool.words[0],
            record->pool.words[1], record->volume_tag, record->token, record->unfinished);
    int err = fflush(file) || (sync && fsync(fileno(file))) || rename(draft, path) ? -errno : 0;
    fclose(file);
    unlink(draft);
    return err;
}

int record_save(const char *run_directory, const struct attach_record *record)
{
    AUTO_FREE char *path = path_of(run_directory, record);
    AUTO_FREE char *link = link_of(record);
    int err = record_write(run_directory, basename(path), record, false);
    if (err || points_to(link, path))
        return err;

    mkdir(UDEV_LINKS, 0755);
    if (!symlink(path, link))
        return 0;
    if (errno == EEXIST && access(link, F_OK))
        unlink(link); /* Its record has gone. */
    return symlink(path, link) ? -errno : 0;
}

int record_claim(const char *run_directory, const struct attach_record *record)
{
    AUTO_FREE char *path = path_of(run_directory, record);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && !flock(fd, LOCK_EX | LOCK_NB))
        return fd;
    int err = -errno;
    if (fd >= 0)
        close(fd);
    return err;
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

    static_assert(sizeof record->volume == 192, "the width in the format");
    char via[8] = "";
    int raw = 0, unfinished = 0;
    int fields = fscanf(file, RECORD_FORMAT("%191s", "%7s"), record->volume, via, &record->index,
                        &raw, &record->options.queue_depth, &record->pool.words[0],
                        &record->pool.words[1], &record->volume_tag, &record->token, &unfinished);
    fclose(file);
    record->options.raw = raw;
    record->unfinished = unfinished;
    record->options.via = !strcmp(via, "ublk")  ? ATTACH_VIA_UBLK
                          : !strcmp(via, "nbd") ? ATTACH_VIA_NBD
                                                : ATTACH_VIA_ANY;
    /* A record without LUND_UNFINISHED is that of a finished device. */
    return fields >= 9;
}

static bool is_record(const char *name, const char *prefix)
{
    size_t length = strlen(prefix);
    return !strncmp(name, prefix, length) && strlen(name + length) >= 16 &&
           !name[length + strspn(name + length, "0123456789abcdef")];
}

size_t record_read_all(const char *directory, const char *prefix, struct attach_record **records)
{
    struct dirent **entries = NULL;
    int found = scandir(directory, &entries, NULL, NULL);
    if (found < 0)
        log_error("Cannot look for attached devices in %s: %s.", directory, strerror(errno));

    size_t count = 0;
    *records = NEW_ARRAY(struct attach_record, MAX(found, 1));
    for (int i = 0; i < found; i++) {
        AUTO_FREE char *path = alloc_printf("%s/%s", directory, entries[i]->d_name);
        count += is_record(entries[i]->d_name, prefix) && load(path, &(*records)[count]);
        free(entries[i]);
    }
    free(entries);
    return count;
}

size_t record_load_all(const char *run_directory, struct attach_record **records)
{
    return record_read_all(run_directory, FILE_PREFIX, records);
}
