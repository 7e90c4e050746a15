#include "tests/support/exports.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

void start_array(struct daemon *daemon, const char *config)
{
    daemon_start(daemon, config);
    run_ok(daemon, "lunctl pool create tank --level 5 %s", make_drives(daemon, "d", 3, GIB));
    run_ok(daemon, "lunctl volume create tank/db --size %zuM", EXPORT_BYTES / MIB);
}

/* A plugin built with AddressSanitizer needs its runtime preloaded. That
 * must start before p11-kit, inside whose constructor it would break glibc's locale lock, and
 * libraries start in the reverse of this order. Leaks are not sought, because nbdkit exits without
 * closing its last connections. */
const char *nbdkit_command(struct daemon *daemon)
{
    Dl_info runtime;
    if (!dladdr(dlsym(RTLD_DEFAULT, "__asan_init"), &runtime))
        return "nbdkit";
    return format_text(daemon,
                       "env ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0 "
                       "LD_PRELOAD=libgnutls.so.30:libp11-kit.so.0:%s nbdkit",
                       runtime.dli_fname);
}

size_t count_users(struct daemon *daemon, const char *volume)
{
    return json_array_size(json_at(lunctl_json(daemon, "volume show %s", volume), "users"));
}

void assert_nbd_result(int64_t result, int err, const char *file, int line)
{
    if (err ? result < 0 && nbd_get_errno() == err : result >= 0)
        return;
    print_error("Expected \"%s\", but got \"%s\".\n", strerror(err),
                result < 0 ? nbd_get_error() : strerror(0));
    _fail(file, line);
}

int await_outcome(struct nbd_handle *nbd, int64_t cookie)
{
    int outcome;
    await_true((nbd_poll(nbd, 0), outcome = nbd_aio_command_completed(nbd, cookie)));
    return outcome;
}

struct nbd_handle *export_connect(const char *uri, bool structured)
{
    struct nbd_handle *nbd = nbd_create();
    assert_nbd_ok(nbd_set_strict_mode(nbd, 0));
    assert_nbd_ok(nbd_set_request_structured_replies(nbd, structured));
    assert_nbd_ok(nbd_add_meta_context(nbd, LIBNBD_CONTEXT_BASE_ALLOCATION));
    assert_nbd_ok(nbd_connect_uri(nbd, uri));
    assert_int_equal(nbd_get_structured_replies_negotiated(nbd), structured);
    return nbd;
}

void fill_random(void *data, size_t bytes, uint64_t seed)
{
    for (uint64_t *word = data; bytes >= sizeof *word; bytes -= sizeof *word)
        *word++ = random_next(&seed);
}

/* cmocka's own comparison goes byte by byte, and prints each difference. */
static void assert_same(const void *data, const void *expected, size_t bytes)
{
    assert_int_equal(memcmp(data, expected, bytes), 0);
}

void check_round_trip(struct nbd_handle *nbd, uint64_t offset, size_t bytes)
{
    static uint64_t seed;
    AUTO_FREE char *written = NEW_ARRAY(char, bytes);
    AUTO_FREE char *read = NEW_ARRAY(char, bytes);
    fill_random(written, bytes, ++seed);
    assert_nbd_ok(nbd_pwrite(nbd, written, bytes, offset, 0));
    assert_nbd_ok(nbd_pread(nbd, read, bytes, offset, 0));
    assert_same(read, written, bytes);
}

void check_every_ability_is_advertised(const char *uri)
{
    struct nbd_handle *nbd = export_connect(uri, true);
    assert_int_equal(nbd_get_size(nbd), EXPORT_BYTES);
    assert_int_equal(nbd_is_read_only(nbd), false);
    assert_int_equal(nbd_can_flush(nbd), true);
    assert_int_equal(nbd_can_fua(nbd), true);
    assert_int_equal(nbd_can_trim(nbd), true);
    assert_int_equal(nbd_can_zero(nbd), true);
    assert_int_equal(nbd_can_fast_zero(nbd), true);
    assert_int_equal(nbd_can_cache(nbd), true);
    assert_int_equal(nbd_can_multi_conn(nbd), true);
    assert_int_equal(nbd_can_meta_context(nbd, LIBNBD_CONTEXT_BASE_ALLOCATION), true);
    assert_int_equal(nbd_get_block_size(nbd, LIBNBD_SIZE_MINIMUM), 512);
    assert_int_equal(nbd_get_block_size(nbd, LIBNBD_SIZE_PREFERRED), 4096);
    assert_int_equal(nbd_get_block_size(nbd, LIBNBD_SIZE_MAXIMUM), 32 * MIB);
    nbd_close(nbd);
}

/* One letter for each MiB at the start of the export. */
struct picture {
    char letters[9];
    uint64_t end;
    size_t extent_count;
};

static int draw_extents(void *argument, const char *context, uint64_t offset, uint32_t *entries,
                        size_t entry_count, int *error)
{
    struct picture *picture = argument;
    picture->extent_count = entry_count / 2;
    for (size_t i = 0; i < entry_count; i += 2) {
        uint64_t end = picture->end + entries[i];
        for (uint64_t at = divide_up(picture->end, MIB); at < MIN(divide_up(end, MIB), 8); at++)
            picture->letters[at] = "D?Z."[entries[i + 1] & 3];
        picture->end = end;
    }
    return 0;
}

/* D is data, Z is zeros that have space, and a dot is a hole. */
static void assert_allocation(struct nbd_handle *nbd, const char *letters)
{
    for (uint32_t flags = 0; flags <= LIBNBD_CMD_FLAG_REQ_ONE; flags += LIBNBD_CMD_FLAG_REQ_ONE) {
        struct picture picture = {};
        while (picture.end < 8 * MIB) {
            assert_nbd_ok(nbd_block_status(nbd, 8 * MIB - picture.end, picture.end,
                                           (nbd_extent_callback){ draw_extents, &picture }, flags));
            assert_in_range(picture.extent_count, 1, flags ? 1 : SIZE_MAX);
        }
        assert_string_equal(picture.letters, letters);
    }
}

void check_allocation_follows_changes(const char *uri)
{
    struct nbd_handle *nbd = export_connect(uri, true);
    assert_allocation(nbd, "........");
    check_round_trip(nbd, MIB, 6 * MIB);
    assert_allocation(nbd, ".DDDDDD.");
    assert_nbd_ok(nbd_trim(nbd, MIB, 2 * MIB, 0));
    assert_nbd_ok(nbd_zero(nbd, MIB, 4 * MIB, LIBNBD_CMD_FLAG_FAST_ZERO));
    assert_nbd_ok(nbd_zero(nbd, MIB, 5 * MIB, LIBNBD_CMD_FLAG_NO_HOLE));
    assert_allocation(nbd, ".D.D.ZD.");
    nbd_close(nbd);
}

/* A batch holds one request for each of a row of ranges, so that their order does not matter. */
enum { MAX_BATCH = 300 };

struct model {
    struct nbd_handle *nbd;
    uint64_t random;
    char *contents, *read;
    struct {
        int64_t cookie;
        uint64_t offset, read_bytes;
    } batch[MAX_BATCH];
};

static void start_random_request(struct model *model, size_t slot, uint64_t offset, uint64_t bytes)
{
    struct nbd_handle *nbd = model->nbd;
    char *contents = model->contents + offset;
    uint32_t fua = random_below(&model->random, 20) ? 0 : LIBNBD_CMD_FLAG_FUA;
    uint64_t choice = random_below(&model->random, 20);
    int64_t cookie;
    model->batch[slot].read_bytes = 0;

    if (choice < 8) {
        fill_random(contents, bytes, random_next(&model->random));
        cookie = nbd_aio_pwrite(nbd, contents, bytes, offset, NBD_NULL_COMPLETION, fua);
    } else if (choice < 16) {
        model->batch[slot].read_bytes = bytes;
        cookie = nbd_aio_pread(nbd, model->read + offset, bytes, offset, NBD_NULL_COMPLETION, 0);
    } else if (choice < 18) {
        memset(contents, 0, bytes);
        cookie = (choice % 2 ? nbd_aio_trim : nbd_aio_zero)(nbd, bytes, offset, NBD_NULL_COMPLETION,
                                                            fua);
    } else if (choice < 19) {
        cookie = nbd_aio_cache(nbd, bytes, offset, NBD_NULL_COMPLETION, 0);
    } else {
        cookie = nbd_aio_flush(nbd, NBD_NULL_COMPLETION, 0);
    }
    assert_nbd_ok(cookie);
    model->batch[slot].cookie = cookie;
    model->batch[slot].offset = offset;
}

static void run_batch(struct model *model, uint64_t max_bytes)
{
    size_t count = 0;
    uint64_t offset = random_below(&model->random, 64) * SECTOR_BYTES;
    while (count < MAX_BATCH && offset < EXPORT_BYTES) {
        uint64_t limit = random_below(&model->random, 4) ? max_bytes : 8 * KIB;
        uint64_t sectors = 1 + random_below(&model->random, limit / SECTOR_BYTES);
        uint64_t bytes = MIN(sectors * SECTOR_BYTES, EXPORT_BYTES - offset);
        start_random_request(model, count++, offset, bytes);
        offset += bytes;
    }

    while (nbd_aio_in_flight(model->nbd))
        assert_nbd_ok(nbd_poll(model->nbd, -1));
    for (size_t i = 0; i < count; i++) {
        assert_nbd_ok(nbd_aio_command_completed(model->nbd, model->batch[i].cookie));
        offset = model->batch[i].offset;
        assert_same(model->read + offset, model->contents + offset, model->batch[i].read_bytes);
    }
}

void check_queued_requests_match_a_model(const char *uri, bool structured, uint64_t seed)
{
    static const uint64_t max_bytes[] = { 3 * MIB, 8 * KIB, 64 * KIB, 32 * MIB, 8 * KIB };
    AUTO_FREE char *contents = NEW_ARRAY(char, EXPORT_BYTES);
    AUTO_FREE char *read = NEW_ARRAY(char, EXPORT_BYTES);
    struct model model = { export_connect(uri, structured), seed, contents, read };

    size_t batches = ARRAY_COUNT(max_bytes) * (getenv("LUND_TEST_FULL") ? 20 : 1);
    for (size_t i = 0; i < batches; i++)
        run_batch(&model, max_bytes[i % ARRAY_COUNT(max_bytes)]);
    for (uint64_t offset = 0; offset < EXPORT_BYTES; offset += 32 * MIB)
        assert_nbd_ok(nbd_pread(model.nbd, read + offset, 32 * MIB, offset, 0));
    assert_same(read, contents, EXPORT_BYTES);
    nbd_close(model.nbd);
}

void check_nbdcopy_round_trip(struct daemon *daemon, const char *uri)
{
    run_ok(daemon,
           "truncate -s %zu in.img && "
           "dd if=/dev/urandom of=in.img bs=1M seek=3 count=21 conv=notrunc status=none",
           EXPORT_BYTES);
    run_ok(daemon, "nbdcopy --connections=4 --threads=4 --flush in.img '%s'", uri);
    run_ok(daemon, "nbdcopy '%s' out.img && cmp in.img out.img", uri);
    assert_contains(run_ok(daemon, "nbdinfo --map --totals '%s'", uri),
                    format_text(daemon, " %zu ", 21 * MIB));
}

void check_fio_verifies(struct daemon *daemon, const char *uri)
{
    run_ok(daemon,
           "fio --name=verify --ioengine=nbd --uri='%s' --rw=randwrite --bsrange=512-128k "
           "--iodepth=32 --numjobs=2 --size=16M --offset_increment=16M --fsync=200 "
           "--verify=crc32c --verify_fatal=1 --verify_state_save=0",
           uri);
}
