/* An nbdkit plugin that stands in for a hard disk: one request at a time, each for a fixed time
 * plus a time for each byte. nbdkit's own rate filter will not do for a transfer rate: it lets
 * bursts through, and earns credit during the delay filter's wait. The data is in memory.
 *
 *     nbdkit ./nbdkit-disk-plugin.so size=512M request-us=4000 rate=50M
 */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_SERIALIZE_ALL_REQUESTS
#include <nbdkit-plugin.h>

#include "common/base.h"

static int64_t size_bytes, request_us, bytes_per_second;
static char *contents;

static int configure(const char *key, const char *value)
{
    int64_t *setting = !strcmp(key, "size")         ? &size_bytes
                       : !strcmp(key, "request-us") ? &request_us
                       : !strcmp(key, "rate")       ? &bytes_per_second
                                                    : NULL;
    if (!setting) {
        nbdkit_error("There is no parameter %s. Use size, request-us or rate.", key);
        return -1;
    }
    *setting = nbdkit_parse_size(value);
    return *setting < 0 ? -1 : 0;
}

static int check_configuration(void)
{
    if (size_bytes && bytes_per_second)
        return 0;
    nbdkit_error("Give size and rate.");
    return -1;
}

static int get_ready(void)
{
    contents = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (contents != MAP_FAILED)
        return 0;
    nbdkit_error("There is no memory for the disk: %s.", strerror(errno));
    return -1;
}

static void *open_disk(int read_only)
{
    return NBDKIT_HANDLE_NOT_NEEDED;
}

static int64_t get_size(void *handle)
{
    return size_bytes;
}

/* The copy is a part of the request's time, so that the processor's speed does not show. */
static int transfer(void *to, const void *from, uint32_t bytes)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t end_ns = now.tv_sec * SECOND_NS + now.tv_nsec + request_us * MICROSECOND_NS +
                      bytes * SECOND_NS / bytes_per_second;
    memcpy(to, from, bytes);
    struct timespec end = { end_ns / SECOND_NS, end_ns % SECOND_NS };
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR)
        continue;
    return 0;
}

static int read_disk(void *handle, void *data, uint32_t bytes, uint64_t offset, uint32_t flags)
{
    return transfer(data, contents + offset, bytes);
}

static int write_disk(void *handle, const void *data, uint32_t bytes, uint64_t offset,
                      uint32_t flags)
{
    return transfer(contents + offset, data, bytes);
}

/* Every write has been paid for, as on a disk without a write cache. */
static int flush_disk(void *handle, uint32_t flags)
{
    return 0;
}

static struct nbdkit_plugin plugin = {
    .name = "disk",
    .config = configure,
    .config_complete = check_configuration,
    .get_ready = get_ready,
    .open = open_disk,
    .get_size = get_size,
    .pread = read_disk,
    .pwrite = write_disk,
    .flush = flush_disk,
};

NBDKIT_REGISTER_PLUGIN(plugin)
