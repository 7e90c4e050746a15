/* nbdkit-lund-plugin: serves the LUNs of a running lund, so that nbdkit's TLS and filters apply.
 * Each client of nbdkit gets one connection to lund's NBD socket, on which lund is told who
 * the client is. */
#include <string.h>

#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL
#include <nbdkit-plugin.h>

#include "common/names.h"
#include "common/paths.h"
#include "plugins/client.h"
#include "plugins/upstream.h"

/* nbdkit gives a plugin no object to keep these in. They do not change once it serves. */
static const char *dir, *only_volume;
static bool hangs_up;
static struct paths paths;

static int refuse(const struct error *error)
{
    nbdkit_error("%s", error->text);
    return -1;
}

static int lund_config(const char *key, const char *value)
{
    struct error error;
    if (!strcmp(key, "dir")) {
        dir = value;
        return 0;
    }
    if (!strcmp(key, "volume")) {
        only_volume = value;
        return name_parse_lun(value, &(struct volume_name){}, &error) ? refuse(&error) : 0;
    }
    if (!strcmp(key, "hangup")) {
        int truth = nbdkit_parse_bool(value);
        hangs_up = truth > 0;
        return MIN(truth, 0);
    }
    nbdkit_error("There is no parameter \"%s\". The plugin takes dir=DIR, volume=POOL/VOLUME and "
                 "hangup=BOOL.",
                 name_printable(key).text);
    return -1;
}

static int lund_config_complete(void)
{
    struct error error;
    return paths_resolve(dir, &paths, &error) ? refuse(&error) : 0;
}

/* The last moment at which a mistake is reported on the terminal. */
static int lund_get_ready(void)
{
    return upstream_check(paths.nbd_socket, &(struct relay_note){ .client.any.sa_family = AF_UNIX },
                          only_volume);
}

static int add_export(void *exports, const char *name, const char *description)
{
    return only_volume && strcmp(name, only_volume) != 0 ? 0
                                                         : nbdkit_add_export(exports, name, NULL);
}

static int lund_list_exports(int readonly, int is_tls, struct nbdkit_exports *exports)
{
    struct relay_note note;
    struct nbd_handle *nbd =
        client_identify(readonly, &note) ? NULL : upstream_greet(paths.nbd_socket, &note);
    if (!nbd)
        return -1;
    int count = nbd_opt_list(nbd, (nbd_list_callback){ add_export, exports });
    if (count < 0)
        nbdkit_error("lund did not list its volumes: %s", nbd_get_error());
    upstream_abort(nbd);
    return count < 0 ? -1 : 0;
}

static const char *lund_default_export(int readonly, int is_tls)
{
    return only_volume ? only_volume : "";
}

static void *lund_open(int readonly)
{
    const char *name = nbdkit_export_name();
    struct relay_note note;
    if (!name || client_identify(readonly, &note))
        return NULL;
    /* Many plugins ignore the name. Here that would give a client some other disk than its own. */
    if (only_volume && *name && strcmp(name, only_volume) != 0) {
        nbdkit_error("A client asked for \"%s\", but only %s is served.", name_printable(name).text,
                     only_volume);
        return NULL;
    }
    return upstream_open(paths.nbd_socket, &note, only_volume ? only_volume : name, hangs_up);
}

static void lund_close(void *upstream)
{
    upstream_close(upstream);
}

static struct nbd_handle *nbd_of(void *upstream)
{
    return ((struct upstream *)upstream)->nbd;
}

static int64_t lund_get_size(void *upstream)
{
    return nbd_get_size(nbd_of(upstream));
}

static int lund_block_size(void *upstream, uint32_t *minimum, uint32_t *preferred,
                           uint32_t *maximum)
{
    *minimum = nbd_get_block_size(nbd_of(upstream), LIBNBD_SIZE_MINIMUM);
    *preferred = nbd_get_block_size(nbd_of(upstream), LIBNBD_SIZE_PREFERRED);
    *maximum = nbd_get_block_size(nbd_of(upstream), LIBNBD_SIZE_MAXIMUM);
    return 0;
}

static int lund_can_write(void *upstream)
{
    return !nbd_is_read_only(nbd_of(upstream));
}

static int lund_can_fua(void *upstream)
{
    return NBDKIT_FUA_NATIVE;
}

static int lund_can_cache(void *upstream)
{
    return NBDKIT_CACHE_NATIVE;
}

static int lund_can_multi_conn(void *upstream)
{
    return nbd_can_multi_conn(nbd_of(upstream));
}

static int lund_can_fast_zero(void *upstream)
{
    return nbd_can_fast_zero(nbd_of(upstream));
}

static uint32_t command_flags(uint32_t flags)
{
    return (flags & NBDKIT_FLAG_FUA ? LIBNBD_CMD_FLAG_FUA : 0) |
           (flags & NBDKIT_FLAG_REQ_ONE ? LIBNBD_CMD_FLAG_REQ_ONE : 0) |
           (flags & NBDKIT_FLAG_FAST_ZERO ? LIBNBD_CMD_FLAG_FAST_ZERO : 0);
}

/* nbdkit advertises lund's limit, but passes on longer requests. One of the buffers is NULL. */
static int transfer(void *upstream, char *into, const char *from, uint32_t count, uint64_t offset,
                    uint32_t flags)
{
    struct nbd_handle *nbd = nbd_of(upstream);
    uint32_t limit = nbd_get_block_size(nbd, LIBNBD_SIZE_MAXIMUM);
    for (uint32_t done = 0, part; done < count; done += part) {
        part = MIN(count - done, limit);
        struct call call;
        int64_t cookie =
            into ? nbd_aio_pread(nbd, into + done, part, offset + done, call_begin(&call), 0)
                 : nbd_aio_pwrite(nbd, from + done, part, offset + done, call_begin(&call),
                                  command_flags(flags));
        if (call_await(upstream, &call, cookie))
            return -1;
    }
    return 0;
}

static int lund_pread(void *upstream, void *buffer, uint32_t count, uint64_t offset, uint32_t flags)
{
    return transfer(upstream, buffer, NULL, count, offset, flags);
}

static int lund_pwrite(void *upstream, const void *buffer, uint32_t count, uint64_t offset,
                       uint32_t flags)
{
    return transfer(upstream, NULL, buffer, count, offset, flags);
}

static int lund_flush(void *upstream, uint32_t flags)
{
    struct call call;
    return call_await(upstream, &call, nbd_aio_flush(nbd_of(upstream), call_begin(&call), 0));
}

static int lund_trim(void *upstream, uint32_t count, uint64_t offset, uint32_t flags)
{
    struct call call;
    int64_t cookie =
        nbd_aio_trim(nbd_of(upstream), count, offset, call_begin(&call), command_flags(flags));
    return call_await(upstream, &call, cookie);
}

static int lund_zero(void *upstream, uint32_t count, uint64_t offset, uint32_t flags)
{
    uint32_t no_hole = flags & NBDKIT_FLAG_MAY_TRIM ? 0 : LIBNBD_CMD_FLAG_NO_HOLE;
    struct call call;
    int64_t cookie = nbd_aio_zero(nbd_of(upstream), count, offset, call_begin(&call),
                                  command_flags(flags) | no_hole);
    return call_await(upstream, &call, cookie);
}

static int lund_cache(void *upstream, uint32_t count, uint64_t offset, uint32_t flags)
{
    struct call call;
    int64_t cookie = nbd_aio_cache(nbd_of(upstream), count, offset, call_begin(&call), 0);
    return call_await(upstream, &call, cookie);
}

/* `entries` are pairs of a length and a state, whose bits mean the same to nbdkit. */
static int add_extents(void *extents, const char *context, uint64_t offset, uint32_t *entries,
                       size_t entry_count, int *error)
{
    for (size_t i = 0; i + 1 < entry_count; offset += entries[i], i += 2) {
        if (nbdkit_add_extent(extents, offset, entries[i], entries[i + 1])) {
            *error = errno;
            return -1;
        }
    }
    return 0;
}

static int lund_extents(void *upstream, uint32_t count, uint64_t offset, uint32_t flags,
                        struct nbdkit_extents *extents)
{
    struct call call;
    int64_t cookie = nbd_aio_block_status(nbd_of(upstream), count, offset,
                                          (nbd_extent_callback){ add_extents, extents },
                                          call_begin(&call), command_flags(flags));
    return call_await(upstream, &call, cookie);
}

static struct nbdkit_plugin plugin = {
    .name = "lund",
    .longname = "LUNs of a lund storage array",
    .version = LUND_VERSION,
    .config = lund_config,
    .config_complete = lund_config_complete,
    .config_help = "dir=DIR             The --dir of the running lund.\n"
                   "volume=POOL/VOLUME  Serve only this volume, also as the default export.\n"
                   "hangup=true         Disconnect a TCP client when lund does, and give no EIO.",
    .magic_config_key = "volume",
    .get_ready = lund_get_ready,
    .list_exports = lund_list_exports,
    .default_export = lund_default_export,
    .open = lund_open,
    .close = lund_close,
    .get_size = lund_get_size,
    .block_size = lund_block_size,
    .can_write = lund_can_write,
    .can_fua = lund_can_fua,
    .can_cache = lund_can_cache,
    .can_multi_conn = lund_can_multi_conn,
    .can_fast_zero = lund_can_fast_zero,
    .pread = lund_pread,
    .pwrite = lund_pwrite,
    .flush = lund_flush,
    .trim = lund_trim,
    .zero = lund_zero,
    .cache = lund_cache,
    .extents = lund_extents,
};

/* The macro below defines this without declaring it. */
NBDKIT_DLL_PUBLIC struct nbdkit_plugin *plugin_init(void);
NBDKIT_REGISTER_PLUGIN(plugin)
