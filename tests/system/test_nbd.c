/* Real NBD clients against a real lund. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/alloc.h"
#include "tests/support/network.h"

static const char *start_export(struct daemon *daemon, const char *config)
{
    start_array(daemon, config);
    return daemon_uri(daemon, "tank/db");
}

static void export_advertises_every_ability(void **state)
{
    check_every_ability_is_advertised(start_export(*state, NULL));
}

static void allocation_follows_writes_trims_and_zeroes(void **state)
{
    check_allocation_follows_changes(start_export(*state, NULL));
}

static void queued_requests_match_a_model_with_structured_replies(void **state)
{
    check_queued_requests_match_a_model(start_export(*state, NULL), true, 1);
}

static void queued_requests_match_a_model_with_simple_replies_and_least_memory(void **state)
{
    check_queued_requests_match_a_model(start_export(*state, LEAST_MEMORY), false, 2);
}

static void nbdcopy_keeps_data_and_holes_over_several_connections(void **state)
{
    check_nbdcopy_round_trip(*state, start_export(*state, NULL));
}

static void fio_verifies_what_it_wrote_over_tcp(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, "nbd_listen = [\"127.0.0.1:0\"];\n");
    grant_to_loopback(daemon, "tank/db");
    const char *address = json_text_at(lunctl_json(daemon, "status"), "controllers.0.nbd_tcp.0");
    const char *uri = format_text(daemon, "nbd://%s/tank/db", address);

    struct nbd_handle *nbd = export_connect(uri, true);
    check_round_trip(nbd, 0, 8 * MIB);
    assert_contains(json_text_at(lunctl_json(daemon, "volume show tank/db"), "users.0"),
                    "NBD client 127.0.0.1 port ");
    nbd_close(nbd);
    check_fio_verifies(daemon, uri);
}

static void qemu_converts_compares_and_edits_an_image(void **state)
{
    struct daemon *daemon = *state;
    const char *uri = start_export(daemon, NULL);
    /* QEMU widens the last write to whole sectors, because it has been told the block size. */
    const char *edits = "-c 'write -P 1 0 9M' -c 'write -f -P 2 1M 512' -c 'write -z -u 2M 1M' "
                        "-c 'write -z 4M 4608' -c 'write -P 3 5000 77' -c flush";
    run_ok(daemon, "qemu-img create -f raw twin.img %zu", EXPORT_BYTES);
    run_ok(daemon, "qemu-io -f raw %s twin.img && qemu-io -f raw %s '%s'", edits, edits, uri);
    run_ok(daemon, "qemu-img compare -f raw -F raw twin.img '%s'", uri);

    run_ok(daemon, "qemu-io -f raw -d unmap -c 'discard 0 8M' -c 'read -P 0 0 8M' '%s'", uri);
    assert_contains(run_ok(daemon, "qemu-img map -f raw --output=json '%s' | head -1", uri),
                    "\"length\": 8388608, \"depth\": 0, \"present\": true, \"zero\": true");
    run_ok(daemon, "qemu-img convert -n -W -f raw -O raw twin.img '%s'", uri);
    run_ok(daemon, "qemu-img compare -f raw -F raw twin.img '%s'", uri);
}

static void volumes_are_listed_and_described_without_being_opened(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "lunctl volume create tank/huge --size 200T");
    assert_string_equal(
        run_ok(daemon,
               "nbdinfo --list --json '%s' | jq -r '.exports[] | "
               "\"\\(.\"export-name\") \\(.\"export-size\") \\(.contexts[0])\"' | sort",
               daemon_uri(daemon, "")),
        "tank/db 67108864 base:allocation\ntank/huge 219902325555200 base:allocation\n");
    check_round_trip(daemon_connect(daemon, "tank/huge"), 200 * TIB - MIB, MIB);
}

static void unknown_export_is_refused_with_the_names_that_exist(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_refused(daemon, "There is no export named \"tank/bd\". The exports are tank/db.",
                "qemu-img info '%s'", daemon_uri(daemon, "tank/bd"));
}

static void old_client_connects_with_export_name(void **state)
{
    const char *uri = start_export(*state, NULL);
    for (uint32_t flags = 0; flags <= LIBNBD_HANDSHAKE_FLAG_NO_ZEROES; flags += 2) {
        struct nbd_handle *nbd = nbd_create();
        assert_nbd_ok(nbd_set_handshake_flags(nbd, flags));
        assert_nbd_ok(nbd_connect_uri(nbd, uri));
        assert_string_equal(nbd_get_protocol(nbd), "newstyle");
        assert_int_equal(nbd_get_size(nbd), EXPORT_BYTES);
        check_round_trip(nbd, 512, 4096);
        nbd_close(nbd);
    }
}

static void answered_write_is_seen_by_every_connection_and_after_a_kill(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    uint64_t written[1024], read[1024];
    fill_random(written, sizeof written, 1);
    struct nbd_handle *writer = daemon_connect(daemon, "tank/db");
    struct nbd_handle *reader = daemon_connect(daemon, "tank/db");
    assert_nbd_ok(nbd_pread(reader, read, sizeof read, 512, 0));
    assert_nbd_ok(nbd_pwrite(writer, written, sizeof written, 512, 0));
    assert_nbd_ok(nbd_pread(reader, read, sizeof read, 512, 0));
    assert_memory_equal(read, written, sizeof read);

    daemon_restart(daemon, SIGKILL);
    assert_nbd_ok(nbd_pread(daemon_connect(daemon, "tank/db"), read, sizeof read, 512, 0));
    assert_memory_equal(read, written, sizeof read);
}

static uint64_t count_flushes(struct daemon *daemon)
{
    uint64_t flushes = 0;
    json_t *drives = lunctl_json(daemon, "drive list");
    for (size_t i = 0; i < json_array_size(drives); i++)
        flushes += json_number_at(json_array_get(drives, i), "flushes");
    return flushes;
}

/* The pool flushes by itself now and then, but not once for each write. */
static void fua_and_flush_from_any_connection_reach_the_drives(void **state)
{
    enum { WRITES = 50 };
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    struct nbd_handle *writer = daemon_connect(daemon, "tank/db");
    struct nbd_handle *flusher = daemon_connect(daemon, "tank/db");
    const char block[BLOCK_BYTES] = "data";

    uint64_t before = count_flushes(daemon);
    for (unsigned i = 0; i < WRITES; i++)
        assert_nbd_ok(nbd_pwrite(writer, block, sizeof block, 0, LIBNBD_CMD_FLAG_FUA));
    assert_in_range(count_flushes(daemon) - before, WRITES, UINT64_MAX);

    before = count_flushes(daemon);
    for (unsigned i = 0; i < WRITES; i++) {
        assert_nbd_ok(nbd_pwrite(writer, block, sizeof block, 0, 0));
        assert_nbd_ok(nbd_flush(flusher, 0));
    }
    assert_in_range(count_flushes(daemon) - before, WRITES, UINT64_MAX);
}

static void invalid_request_gets_its_error_and_changes_nothing(void **state)
{
    struct daemon *daemon = *state;
    const char *uri = start_export(daemon, NULL);
    AUTO_FREE char *data = memset(NEW_ARRAY(char, 33 * MIB), 'x', 33 * MIB);

    for (int structured = 0; structured < 2; structured++) {
        struct nbd_handle *nbd = export_connect(uri, structured);
        assert_nbd_fails(nbd_pwrite(nbd, data, 512, 1, 0), EINVAL);
        assert_nbd_fails(nbd_pwrite(nbd, data, 100, 0, 0), EINVAL);
        assert_nbd_fails(nbd_pwrite(nbd, data, 0, 0, 0), EINVAL);
        assert_nbd_fails(nbd_pwrite(nbd, data, 512, 0, LIBNBD_CMD_FLAG_NO_HOLE), EINVAL);
        assert_nbd_fails(nbd_pwrite(nbd, data, 3 * MIB, EXPORT_BYTES - 2 * MIB, 0), ENOSPC);
        assert_nbd_fails(nbd_pwrite(nbd, data, 1024, UINT64_MAX - 511, 0), ENOSPC);
        assert_nbd_fails(nbd_pwrite(nbd, data, 33 * MIB, 0, 0), structured ? EOVERFLOW : EINVAL);
        assert_nbd_fails(nbd_pread(nbd, data, 33 * MIB, 0, 0), structured ? EOVERFLOW : EINVAL);
        assert_nbd_fails(nbd_pread(nbd, data, 512, EXPORT_BYTES, 0), EINVAL);
        assert_nbd_fails(nbd_pread(nbd, data, 511, 0, 0), EINVAL);
        assert_nbd_fails(nbd_zero(nbd, 512, EXPORT_BYTES, 0), ENOSPC);
        assert_nbd_fails(nbd_trim(nbd, 512, EXPORT_BYTES, 0), EINVAL);
        assert_nbd_fails(nbd_cache(nbd, 512, EXPORT_BYTES, 0), EINVAL);
        assert_nbd_ok(nbd_pread(nbd, data, 512, 0, LIBNBD_CMD_FLAG_FUA));
        memset(data, 'x', 33 * MIB);
        nbd_close(nbd);
    }
    run_ok(daemon, "qemu-io -f raw -c 'read -P 0 0 %zu' '%s'", EXPORT_BYTES, uri);
    assert_contains(daemon_log(daemon), "on tank/db: refused a write request of 512 bytes at 1, "
                                        "because it is not whole 512-byte sectors.");
}

static void connection_keeps_its_size_when_the_volume_grows(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd = export_connect(start_export(daemon, NULL), true);
    check_round_trip(nbd, 0, 4096);
    json_t *volume = lunctl_json(daemon, "volume resize tank/db --size +1M");
    assert_contains(json_text_at(volume, "must_reconnect.0"),
                    format_text(daemon, "NBD client pid %d (test_nbd)", getpid()));
    assert_nbd_fails(nbd_zero(nbd, 512, EXPORT_BYTES, 0), ENOSPC);
    nbd_close(nbd);
    check_round_trip(daemon_connect(daemon, "tank/db"), EXPORT_BYTES, MIB);
}

static void spoil_block_on_drive(const char *path, size_t drive_bytes, const void *block)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    char *drive = mmap(NULL, drive_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(drive, MAP_FAILED);
    for (size_t at = 0; at < drive_bytes; at += BLOCK_BYTES)
        if (!memcmp(drive + at, block, BLOCK_BYTES))
            drive[at] ^= 1;
    munmap(drive, drive_bytes);
    close(fd);
}

static void lost_block_fails_only_the_reads_that_cover_it(void **state)
{
    const uint64_t lost = 31 * MIB + 8 * KIB;
    struct daemon *daemon = *state;
    daemon_start(daemon, LEAST_MEMORY);
    run_ok(daemon, "lunctl pool create tank --level 0 %s", make_drives(daemon, "d", 2, 128 * MIB));
    run_ok(daemon, "lunctl volume create tank/db --size 64M");
    AUTO_FREE char *data = NEW_ARRAY(char, 32 * MIB);
    fill_random(data, BLOCK_BYTES, 1);
    assert_nbd_ok(nbd_pwrite(daemon_connect(daemon, "tank/db"), data, BLOCK_BYTES, lost, 0));
    daemon_stop(daemon);
    spoil_block_on_drive("d0", 128 * MIB, data);
    spoil_block_on_drive("d1", 128 * MIB, data);
    daemon_start(daemon, NULL);

    for (int structured = 0; structured < 2; structured++) {
        struct nbd_handle *nbd = export_connect(daemon_uri(daemon, "tank/db"), structured);
        assert_nbd_fails(nbd_pread(nbd, data, 4096, lost, 0), EIO);
        assert_nbd_fails(nbd_pread(nbd, data, MIB + 4096, lost - MIB, 0), EIO);
        assert_nbd_fails(nbd_pread(nbd, data, 32 * MIB, lost, 0), EIO);
        assert_nbd_fails(nbd_pread(nbd, data, 32 * MIB, 0, 0), EIO);
        assert_nbd_ok(nbd_pread(nbd, data, lost, 0, 0));
        nbd_close(nbd);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(export_advertises_every_ability),
        daemon_test(allocation_follows_writes_trims_and_zeroes),
        daemon_test(queued_requests_match_a_model_with_structured_replies),
        daemon_test(queued_requests_match_a_model_with_simple_replies_and_least_memory),
        daemon_test(nbdcopy_keeps_data_and_holes_over_several_connections),
        daemon_test(fio_verifies_what_it_wrote_over_tcp),
        daemon_test(qemu_converts_compares_and_edits_an_image),
        daemon_test(volumes_are_listed_and_described_without_being_opened),
        daemon_test(unknown_export_is_refused_with_the_names_that_exist),
        daemon_test(old_client_connects_with_export_name),
        daemon_test(answered_write_is_seen_by_every_connection_and_after_a_kill),
        daemon_test(fua_and_flush_from_any_connection_reach_the_drives),
        daemon_test(invalid_request_gets_its_error_and_changes_nothing),
        daemon_test(connection_keeps_its_size_when_the_volume_grows),
        daemon_test(lost_block_fails_only_the_reads_that_cover_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
