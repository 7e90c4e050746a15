/* An nbdkit filter that appends the client's address to a file for each request that changes the
 * drive, just before it is carried out. Servers that share the file give one order for all. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include <nbdkit-filter.h>

static int log_fd = -1;

static int writers_config(nbdkit_next_config *next, nbdkit_backend *backend, const char *key,
                          const char *value)
{
    if (strcmp(key, "writers") != 0)
        return next(backend, key, value);
    log_fd = open(value, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (log_fd < 0)
        nbdkit_error("%s: %m", value);
    return log_fd < 0 ? -1 : 0;
}

/* The handle is the address. A socket that has been reset no longer tells it. */
static void *writers_open(nbdkit_next_open *next, nbdkit_context *context, int readonly,
                          const char *export_name, int is_tls)
{
    struct sockaddr_in peer;
    char address[INET_ADDRSTRLEN];
    if (nbdkit_peer_name((struct sockaddr *)&peer, &(socklen_t){ sizeof peer }) ||
        next(context, readonly, export_name))
        return NULL;
    return (void *)nbdkit_strdup_intern(
        inet_ntop(AF_INET, &peer.sin_addr, address, sizeof address));
}

static int note(const char *address, int *err)
{
    if (dprintf(log_fd, "%s\n", address) > 0)
        return 0;
    *err = EIO;
    return -1;
}

static int writers_pwrite(nbdkit_next *next, void *address, const void *buffer, uint32_t count,
                          uint64_t offset, uint32_t flags, int *err)
{
    return note(address, err) ?: next->pwrite(next, buffer, count, offset, flags, err);
}

static int writers_trim(nbdkit_next *next, void *address, uint32_t count, uint64_t offset,
                        uint32_t flags, int *err)
{
    return note(address, err) ?: next->trim(next, count, offset, flags, err);
}

static int writers_zero(nbdkit_next *next, void *address, uint32_t count, uint64_t offset,
                        uint32_t flags, int *err)
{
    return note(address, err) ?: next->zero(next, count, offset, flags, err);
}

static struct nbdkit_filter filter = {
    .name = "writers",
    .config = writers_config,
    .open = writers_open,
    .pwrite = writers_pwrite,
    .trim = writers_trim,
    .zero = writers_zero,
};

/* The macro below defines this without declaring it. */
NBDKIT_DLL_PUBLIC struct nbdkit_filter *filter_init(void);
NBDKIT_REGISTER_FILTER(filter)
