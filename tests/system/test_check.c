/* `pool check` tells the truth about an exported pool, and writes nothing. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/caches.h"
#include "tests/system/upkeep.h"

enum { VOLUME_BLOCKS = 1024, MARKED_BLOCK = 300 };
#define MARK "This text is in one block of the volume."

/* Each block is filled with the low byte of its number. */
static void create_exported(struct daemon *daemon, const char *level, unsigned count)
{
    daemon_start(daemon, PATIENT);
    run_ok(daemon,
           "lunctl pool create tank --level %s %s && lunctl volume create tank/db --size 4M", level,
           make_drives(daemon, "d", count, DRIVE_BYTES));
    static char data[VOLUME_BLOCKS][BLOCK_BYTES];
    for (unsigned block = 0; block < VOLUME_BLOCKS; block++)
        memset(data[block], block, BLOCK_BYTES);
    memcpy(data[MARKED_BLOCK], MARK, sizeof MARK);
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    assert_int_equal(nbd_pwrite(nbd, data, sizeof data, 0, 0), 0);
    daemon_disconnect(daemon, nbd);
    await_true(!run(daemon, "lunctl pool export tank").status);
}

/* False unless the drive has a copy of it. */
static bool rot_marked_block(const char *drive)
{
    int fd = open(drive, O_RDWR);
    char *bytes = mmap(NULL, DRIVE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(bytes, MAP_FAILED);
    char *mark = memmem(bytes, DRIVE_BYTES, MARK, sizeof MARK);
    if (mark)
        *mark ^= 1;
    munmap(bytes, DRIVE_BYTES);
    close(fd);
    return mark;
}

/* It must fail with `complaint`, or with NULL succeed. Any write would change a file's time. */
static json_t *check(struct daemon *daemon, const char *drives, const char *complaint)
{
    const char *before = fingerprint(daemon, drives);
    struct outcome outcome = run(daemon, "lunctl --json pool check %s", drives);
    assert_string_equal(fingerprint(daemon, drives), before);
    assert_contains(outcome.err, complaint ?: "");
    assert_int_equal(outcome.status, complaint != NULL);
    json_t *result = parse_json(daemon, outcome.out);
    assert_int_equal(json_is_true(json_at(result, "sound")), !complaint);
    return result;
}

static void scrub(struct daemon *daemon)
{
    run_ok(daemon, "lunctl pool import tank && lunctl pool scrub tank");
    await_healthy(daemon);
    run_ok(daemon, "lunctl pool export tank");
}

static void sound_pool_shows_its_labels(void **state)
{
    struct daemon *daemon = *state;
    create_exported(daemon, "5", 3);
    run_ok(daemon, "truncate -s 128M blank spare && lunctl spare add spare");
    json_t *result = check(daemon, "d2 d0 d1 blank spare", NULL);
    assert_string_equal(json_text_at(result, "name"), "tank");
    assert_true(json_number_at(result, "checked_bytes") >= VOLUME_BLOCKS * BLOCK_BYTES);
    assert_int_equal(json_number_at(result, "labels.0.drive_id"), 2);
    assert_int_equal(json_number_at(result, "labels.0.size_bytes"), DRIVE_BYTES);
    assert_string_equal(json_text_at(result, "labels.0.pool_id"), json_text_at(result, "id"));
    assert_string_equal(json_text_at(result, "labels.3.state"), "unlabelled");
    assert_contains(json_text_at(result, "labels.4.problem"), "global spare");
    run_ok(daemon, "lunctl pool check d? | grep -E '^tank +1 +data +online +128 MiB .*/d1$'");
    assert_int_equal(count_pools(daemon), 0);

    check(daemon, "blank", "None of the drives");
    run_ok(daemon, "lunctl pool import tank");
    run_refused(daemon, "lunctl pool scrub tank", "lunctl pool check d?");
}

static void rot_is_found_and_is_gone_after_a_scrub(void **state)
{
    struct daemon *daemon = *state;
    create_exported(daemon, "6", 4);
    unsigned rotten = 0;
    while (!rot_marked_block(format_text(daemon, "d%u", rotten)))
        rotten++;
    json_t *result = check(daemon, "d?", "can be repaired");
    assert_int_equal(json_number_at(result, "wrong_blocks"), 1);
    assert_int_equal(json_number_at(result, format_text(daemon, "labels.%u.wrong_blocks", rotten)),
                     1);

    /* Data, parity, headers, the map and the far end alike. */
    run_ok(daemon, "fallocate --punch-hole --offset 1M --length 127M d%u", 3 - rotten);
    result = check(daemon, "d?", "can be repaired");
    assert_true(json_number_at(result, "wrong_blocks") > VOLUME_BLOCKS / 4);
    assert_int_equal(json_number_at(result, "lost_blocks"), 0);
    assert_true(
        json_is_true(json_at(result, format_text(daemon, "labels.%u.wrong_labels", 3 - rotten))));
    scrub(daemon);
    check(daemon, "d?", NULL);
}

static void lost_block_is_listed_by_volume_and_range(void **state)
{
    struct daemon *daemon = *state;
    create_exported(daemon, "1", 2);
    assert_true(rot_marked_block("d0") && rot_marked_block("d1"));
    for (int scrubbed = false; scrubbed <= true; scrubbed++) {
        json_t *result = check(daemon, "d?", "beyond repair");
        assert_int_equal(json_number_at(result, "lost_blocks"), 1);
        assert_string_equal(json_text_at(result, "lost.0.volume"), "tank/db");
        assert_int_equal(json_number_at(result, "lost.0.offset"), MARKED_BLOCK * BLOCK_BYTES);
        assert_int_equal(json_number_at(result, "lost.0.length"), BLOCK_BYTES);
        run_ok(daemon, "lunctl pool import tank && lunctl pool scrub tank");
        await_true(task_is(daemon, "scrub", "failed"));
        run_ok(daemon, "lunctl pool export tank");
    }
}

static void absent_drives_are_named_and_what_they_take_is_counted(void **state)
{
    struct daemon *daemon = *state;
    create_exported(daemon, "5", 3);
    json_t *result = check(daemon, "d0 d2", "degraded");
    assert_string_equal(json_text_at(result, "labels.2.state"), "missing");
    assert_contains(json_text_at(result, "labels.2.path"), "/d1");
    assert_int_equal(json_number_at(result, "wrong_blocks"), 0);

    result = check(daemon, "d0", "beyond repair");
    assert_string_equal(json_text_at(result, "state"), "failed");
    assert_in_range(json_number_at(result, "lost_blocks"), VOLUME_BLOCKS / 4, VOLUME_BLOCKS);
}

/* With a log to replay, first on the data drives and then in a cache. */
static void images_of_a_killed_pool_are_sound_also_if_write_protected(void **state)
{
    struct daemon *daemon = *state;
    for (int cached = false; cached <= true; cached++) {
        daemon_start(daemon, PATIENT);
        AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 5", 3);
        if (cached)
            add_write_back(daemon, 2, 256 * MIB);
        workload_run(&workload, MIB);
        daemon_kill(daemon);
        run_ok(daemon, "mkdir images%d && rm pools.json && mv d? %s images%d", cached,
               cached ? "ssd?" : "", cached);
        daemon_start(daemon, NULL);
        check(daemon, format_text(daemon, "images%d/*", cached), NULL);
        daemon_stop(daemon);
    }
    daemon_start(daemon, NULL);
    struct loop_options protected = { .read_only = true };
    run_ok(daemon, "lunctl pool check %s images0/d[12]",
           host_loop(daemon, "images0/d0", protected));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        daemon_test(sound_pool_shows_its_labels),
        daemon_test(rot_is_found_and_is_gone_after_a_scrub),
        daemon_test(lost_block_is_listed_by_volume_and_range),
        daemon_test(absent_drives_are_named_and_what_they_take_is_counted),
        host_test(images_of_a_killed_pool_are_sound_also_if_write_protected),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
