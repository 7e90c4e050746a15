/* From the names that users give to real devices. A DRIVE is a block device, an existing file or
 * an NBD URI. Everything here needs a loop with a ring, and keeps blocking calls off it.
 *
 * Messages name the drive and the cause. The caller adds what became of the data. */
#pragma once

#include <sys/types.h>

#include "common/error.h"
#include "drive/device.h"

bool device_name_is_uri(const char *name);

/* Gives the form in which a name is stored. A relative path, also that of a URI's socket or keys,
 * is taken from `directory`, or from the working directory if that is NULL. Symbolic links stay,
 * since /dev/disk/by-id/... outlasts what it points to. Looks at no file. */
int device_name_absolute(const char *name, const char *directory,
                         char absolute[DRIVE_PATH_MAX_BYTES + 1], struct error *error);

enum device_access {
    DEVICE_EXCLUSIVE, /* To read and write, locked until it is closed. */
    DEVICE_READ_ONLY, /* To read only, and locked against writers. */
    DEVICE_SCAN,      /* To read only, whoever else has it. */
};

/* Opens a drive on the current loop. Never creates a file. Waits up to 2 s for a lock.
 *   -ENOENT  missing: no such file or device, or no server answers there
 *   -EBUSY   present, but locked, mounted or otherwise in use: never to be taken for missing.
 *            So is an NBD server that takes the connection, and then hangs up or stays silent.
 *   others   present, but unfit: read-only, a directory, odd sectors, no permission; and
 *            -EKEYREJECTED for any trouble with TLS */
int WAITS device_open(const char *name, enum device_access access, struct device **device,
                      struct error *error);

/* The same, but waits no longer than this for a lock or a server. One that stays silent so long, or
 * hangs up, gives -ETIMEDOUT. */
int WAITS device_open_within(const char *name, enum device_access access, uint64_t patience_ns,
                             struct device **device, struct error *error);

/* True if the kernel says that this process took the drive's lock. It may have ended since. */
bool WAITS device_is_locked_by(const char *name, pid_t pid);

/* A number that changes when another drive takes the name, or a file is written to. 0 if only
 * opening it could tell. Blocks, but reads nothing of the drive. */
uint64_t device_stamp(const char *name);

/* Only reads. 0 if libblkid recognises nothing on the device; it does not know lund's labels.
 *   -EEXIST  the message says what: `/dev/sdc holds an ext4 file system labelled "photos".` */
int WAITS device_check_blank(struct device *device, struct error *error);

/* True if both names reach the same bytes: through links, a second device node, a loop device and
 * its file, a partition and its disk, or two spellings of a URI. Two partitions of a disk do not.
 * Names that lead nowhere are compared as text. */
bool WAITS device_names_overlap(const char *first, const char *second);

/* -ENOTUNIQ, with a message that gives both names, if any two overlap. */
int WAITS device_check_distinct(const char *const *names, size_t count, struct error *error);

/* The ways in which this lund offers its LUNs. Any may be left out. */
struct own_exports {
    const char *socket_path;
    const char *tcp_address; /* Where it listens. NULL for every address of this host. */
    unsigned tcp_port;
    const char *const *devices; /* Attached ones, such as "/dev/ublkb0". */
    size_t device_count;
};

struct own_lun {
    int device_index; /* In `devices`, or -1 if it is reached through NBD, */
    char export_name[2 * NAME_MAX_BYTES + 2]; /* and then under this name. */
};

/* True if the name is one of our LUNs or lies on one: a partition, a device stacked on it, or a
 * file in a file system on any of those. Opening such a drive could deadlock; this does not. */
bool WAITS device_find_own_lun(const char *name, const struct own_exports *own,
                               struct own_lun *lun);

struct device_names {
    char **names;
    size_t count;
};

/* The drives worth a scan among those that match glob patterns: files and block devices large
 * enough to be members, each once under the first name that matched, and none on our own LUNs.
 * A pattern that is a URI stands for itself. Opens nothing. */
struct device_names WAITS device_list_candidates(const char *const *patterns, size_t count,
                                                 const struct own_exports *own);
void device_names_free(struct device_names *names);
