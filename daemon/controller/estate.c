#include "controller/estate.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/alloc.h"
#include "runtime/worker.h"

enum { WARNINGS_VERSION = 1 };

static int map_warnings(struct estate *estate, int fd, int flags)
{
    void *data = mmap(NULL, sizeof *estate->warnings, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (data == MAP_FAILED)
        return -errno;
    estate->warnings = data;
    return 0;
}

static int empty_file(int fd)
{
    uint64_t version = WARNINGS_VERSION;
    return ftruncate(fd, 0) || pwrite(fd, &version, sizeof version, 0) < 0 ? -errno : 0;
}

static int map_file(void *argument)
{
    struct estate *estate = argument;
    int fd = open(estate->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    uint64_t version = 0;
    int err = pread(fd, &version, sizeof version, 0) > 0 && version == WARNINGS_VERSION
                  ? 0
                  : empty_file(fd);
    /* On a full file system, a store to a hole would be SIGBUS. */
    err = err ?: -posix_fallocate(fd, 0, sizeof *estate->warnings);
    err = err ?: map_warnings(estate, fd, MAP_SHARED);
    close(fd);
    return err;
}

void WAITS estate_open(struct estate *estate, struct locker *locker, const char *run_directory,
                       struct pool_id id, struct pool_options *options)
{
    struct locker_key key = { LOCKER_COUNTERS, id.words[0] };
    *estate = (struct estate){
        .counters = locker_map(locker, key, sizeof *estate->counters).data,
        .path = alloc_printf("%s/warnings-%016" PRIx64, run_directory, id.words[0]),
    };

    /* A full run directory must not keep a pool closed: deleting from the pool may be the cure. */
    int err = run_blocking(map_file, estate);
    if (err) {
        log_warning("Cannot use %s: %s. Until that is put right and the pool is opened again, its "
                    "next controller will not know of late writes to NBD drives, or of requests "
                    "that cause crashes.",
                    estate->path, strerror(-err));
        if (map_warnings(estate, -1, MAP_PRIVATE | MAP_ANONYMOUS))
            abort();
    }
    options->late_writes = &estate->warnings->late_writes;
    /* This can be denied, even to root. */
    mlock(&estate->counters->keyring, sizeof(struct keyring));
    options->keyring = &estate->counters->keyring;
    options->counters = &estate->counters->pool;
    options->drive_accounts = estate->counters->drives;
}

static int remove_file(void *path)
{
    return unlink(path);
}

void WAITS estate_close(struct estate *estate)
{
    if (late_writes_are_over(&estate->warnings->late_writes) &&
        crash_evidence_is_stale(&estate->warnings->crash))
        run_blocking(remove_file, estate->path);
    munmap(estate->warnings, sizeof *estate->warnings);
    shared_memory_unmap(&(struct shared_memory){ estate->counters, sizeof *estate->counters });
    free(estate->path);
    *estate = (struct estate){ 0 };
}

void WAITS estate_forget_key(struct locker *locker, struct pool_id id)
{
    struct shared_memory memory =
        locker_map(locker, (struct locker_key){ LOCKER_COUNTERS, id.words[0] }, 0);
    struct estate_counters *counters = memory.data;
    if (counters) {
        struct keyring *keyring = &counters->keyring;
        keyring->filled = false;
        IN_ORDER();
        explicit_bzero(&keyring->key, sizeof keyring->key);
        explicit_bzero(&keyring->stored, sizeof keyring->stored);
    }
    shared_memory_unmap(&memory);
}
