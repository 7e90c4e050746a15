/* `lunctl volume backup`: what it copies, what it refuses, and how it resumes. */
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "tests/support/control.h"
#include "tests/support/controllers.h"
#include "tests/support/host.h"

#define BACKUP "lunctl volume backup tank/db "
#define NOT_THE_COPY "is not the copy of tank/db"
#define NOT_WHOLE "is not a whole copy"
#define SLOW_BYTES (40 * MIB)

static void put(struct daemon *daemon, uint64_t offset, size_t bytes, uint64_t seed)
{
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    AUTO_FREE char *data = NEW_ARRAY(char, bytes);
    if (seed)
        fill_random(data, bytes, seed);
    for (size_t at = 0; at < bytes; at += MIB)
        assert_nbd_ok(nbd_pwrite(nbd, data + at, MIN(bytes - at, MIB), offset + at, 0));
    assert_nbd_ok(nbd_shutdown(nbd, 0));
}

static void trim(struct daemon *daemon, uint64_t offset, size_t bytes)
{
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    assert_nbd_ok(nbd_trim(nbd, bytes, offset, 0));
    assert_nbd_ok(nbd_shutdown(nbd, 0));
}

static json_t *back_up(struct daemon *daemon, const char *target, const char *flags)
{
    json_t *result = lunctl_json(daemon, "volume backup tank/db '%s' %s", target, flags);
    assert_true(json_is_true(json_at(result, "whole")));
    return result;
}

/* What follows the volume's bytes must be zeros. */
static void assert_is_copy(struct daemon *daemon, const char *file)
{
    run_ok(daemon,
           "rm -f now && nbdcopy '%s' now && truncate -s \">$(stat -c %%s %s)\" now && "
           "cmp now %s",
           daemon_uri(daemon, "tank/db"), file, file);
}

static struct stat status_of(const char *file)
{
    struct stat status;
    assert_int_equal(stat(file, &status), 0);
    return status;
}

static size_t count_snapshots(struct daemon *daemon)
{
    return json_array_size(lunctl_json(daemon, "snapshot list tank/db"));
}

static struct nbdkit serve(struct daemon *daemon, const char *file, const char *size,
                           const char *filters)
{
    run_ok(daemon, "truncate -s %s %s", size, file);
    return host_nbdkit(daemon, format_text(daemon, "%s.sock", file),
                       format_text(daemon, "file %s %s", file, filters));
}

static void scribble(struct daemon *daemon, const char *file, uint64_t offset)
{
    run_ok(daemon, "printf stranger | dd of=%s bs=1 seek=%ju conv=notrunc", file, offset);
}

/* The refusal must name the remedy, and leave the file and the snapshots alone. */
static void assert_refused(struct daemon *daemon, const char *target, const char *file,
                           const char *message)
{
    const char *before = fingerprint(daemon, file);
    size_t snapshots = count_snapshots(daemon);
    assert_contains(run_refused(daemon, message, BACKUP "'%s'", target), "--full");
    assert_string_equal(fingerprint(daemon, file), before);
    assert_int_equal(count_snapshots(daemon), snapshots);
}

static void file_gets_a_full_copy_then_changes_and_restores(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    put(daemon, MIB, 3 * MIB, 1);
    put(daemon, 8 * MIB, 2 * MIB, 0);
    json_t *result = back_up(daemon, "copy", "");
    assert_string_equal(json_text_at(result, "kind"), "full");
    assert_int_equal(json_number_at(result, "copied_bytes"), 3 * MIB);
    assert_int_equal(status_of("copy").st_size, EXPORT_BYTES);
    assert_int_equal(status_of("copy").st_mode & 0777, 0600);
    assert_in_range(status_of("copy").st_blocks * SECTOR_BYTES, 1, 3 * MIB + 256 * KIB);
    assert_is_copy(daemon, "copy");

    put(daemon, 20 * MIB + SECTOR_BYTES, SECTOR_BYTES, 2);
    put(daemon, MIB, 64 * KIB, 3);
    trim(daemon, 2 * MIB, 2 * MIB);
    result = back_up(daemon, "./copy", "");
    assert_string_equal(json_text_at(result, "kind"), "incremental");
    assert_string_equal(json_text_at(result, "check"), "times");
    assert_int_equal(json_number_at(result, "compared_bytes"), 0);
    assert_int_equal(json_number_at(result, "copied_bytes"), 64 * KIB + BLOCK_BYTES);
    assert_int_equal(json_number_at(result, "zeroed_bytes"), 2 * MIB);
    assert_in_range(status_of("copy").st_blocks * SECTOR_BYTES, 1, MIB + 256 * KIB);
    assert_is_copy(daemon, "copy");
    run_ok(daemon, "lunctl volume backup %s/db copy",
           json_text_at(lunctl_json(daemon, "pool show tank"), "id"));
    assert_int_equal(count_snapshots(daemon), 1);

    const char *shown = run_ok(daemon, "script -qec '" BACKUP "second' /dev/null </dev/null");
    assert_contains(shown, "Copying [");
    assert_contains(shown, "second is a whole copy of tank/db as of ");
    assert_int_equal(count_snapshots(daemon), 2);
    assert_int_equal(json_number_at(back_up(daemon, "copy", ""), "copied_bytes"), 0);

    run_ok(daemon,
           "mv now original && lunctl volume destroy tank/db --yes && "
           "lunctl volume create tank/db --size $(stat -c %%s copy) && nbdcopy --flush copy '%s'",
           daemon_uri(daemon, "tank/db"));
    assert_is_copy(daemon, "original");
    assert_refused(daemon, "copy", "copy", "whose snapshot is gone");
}

static void copy_follows_resizes_rollbacks_and_renames(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    const char *uri = serve(daemon, "far", "8M",
                            "--filter=blocksize-policy blocksize-minimum=64K "
                            "blocksize-preferred=64K blocksize-maximum=128K "
                            "blocksize-error-policy=error")
                          .uri;
    static const struct {
        const char *command;
        uint64_t bytes;
    } steps[] = {
        { "volume resize tank/db --size 4M --shrink", 4 * MIB },
        { "snapshot create tank/db@early", 4 * MIB },
        { "volume resize tank/db --size 4193792 --shrink", 4 * MIB - SECTOR_BYTES },
        { "volume resize tank/db --size 1M --shrink", MIB },
        { "volume resize tank/db --size 6291968", 6 * MIB + SECTOR_BYTES },
        { "snapshot rollback tank/db@early --yes", 4 * MIB },
        { "volume rename tank/db tank/x && lunctl volume rename tank/x tank/db", 4 * MIB },
    };
    for (size_t i = 0; i < ARRAY_COUNT(steps); i++) {
        run_ok(daemon, "lunctl %s", steps[i].command);
        put(daemon, steps[i].bytes - 8 * KIB, 8 * KIB, i + 1);
        put(daemon, i * 100 * KIB, 8 * KIB, i + 1);
        assert_string_equal(json_text_at(back_up(daemon, "copy", ""), "kind"),
                            i ? "incremental" : "full");
        back_up(daemon, uri, "");
        assert_int_equal(status_of("copy").st_size, steps[i].bytes);
        assert_is_copy(daemon, "copy");
        assert_is_copy(daemon, "far");
    }

    run_ok(daemon, "lunctl volume resize tank/db --size 9M");
    put(daemon, 8 * MIB, MIB, 9);
    run_refused(daemon, "Make it larger", BACKUP "'%s'", uri);
    assert_int_equal(count_snapshots(daemon), 3);
    run_ok(daemon, "truncate -s 9M far");
    assert_int_equal(json_number_at(back_up(daemon, uri, ""), "copied_bytes"), MIB);
    assert_is_copy(daemon, "far");
}

static void check_strangers(struct daemon *daemon, const char *target, const char *file)
{
    run_ok(daemon, "truncate -s 64M %s", file);
    scribble(daemon, file, 63 * MIB);
    assert_refused(daemon, target, file, "holds data, and is no backup");
    put(daemon, 0, MIB, 1);
    back_up(daemon, target, "--full");
    assert_is_copy(daemon, file);
    run_ok(daemon, "cp %s older", file);
    put(daemon, 300 * KIB, BLOCK_BYTES, 2);
    back_up(daemon, target, "");
    run_ok(daemon, "cp %s good", file);

    static const char *const mishaps[] = {
        "cp older $F",
        "truncate -s 0 $F && truncate -s 64M $F",
        "truncate -s 63M $F",
        "printf x | dd of=$F bs=1 seek=50000000 conv=notrunc",
        "touch -r $F t && printf xy | dd of=$F bs=1 seek=70000 conv=notrunc && touch -r t $F",
    };
    for (size_t i = 0; i < ARRAY_COUNT(mishaps); i++) {
        run_ok(daemon, "F=%s; %s", file, mishaps[i]);
        assert_refused(daemon, target, file, NOT_THE_COPY);
        run_refused(daemon, NOT_THE_COPY, BACKUP "'%s' --verify", target);
        run_ok(daemon, "cp good %s", file);
        assert_string_equal(json_text_at(back_up(daemon, target, ""), "check"), "contents");
    }

    run_ok(daemon, "lunctl volume create tank/other --size 64M");
    run_refused(daemon, "holds a backup of tank/db", "lunctl volume backup tank/other '%s'",
                target);
    run_ok(daemon, "for record in backups/*.json; do echo '{\"base\": 7' >$record; done");
    assert_string_equal(json_text_at(back_up(daemon, target, "--quick"), "check"), "contents");
    assert_string_equal(json_text_at(back_up(daemon, target, "--verify"), "kind"), "verify");
    assert_is_copy(daemon, file);
    assert_int_equal(count_snapshots(daemon), 1);
}

static void file_that_is_not_the_copy_is_refused(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    check_strangers(daemon, "copy", "copy");
    run_ok(daemon, "cp older draft && mv draft copy");
    assert_refused(daemon, "copy", "copy", NOT_THE_COPY);
    unlink("copy");
    assert_refused(daemon, "copy", "older", "it does not exist");
    assert_int_not_equal(access("copy", F_OK), 0);
    assert_string_equal(json_text_at(back_up(daemon, "copy", "--full"), "kind"), "full");
    assert_is_copy(daemon, "copy");
}

static void export_that_is_not_the_copy_is_refused(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    const char *uri = serve(daemon, "far", "64M", "").uri;
    check_strangers(daemon, uri, "far");
    json_t *result = back_up(daemon, uri, "--quick");
    assert_string_equal(json_text_at(result, "check"), "samples");
    assert_in_range(json_number_at(result, "compared_bytes"), 1, MIB / 2);
    scribble(daemon, "far", 0);
    run_refused(daemon, NOT_THE_COPY, BACKUP "'%s' --quick", uri);
}

static void server_that_neither_maps_nor_zeroes_gets_the_same_copy(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "lunctl volume resize tank/db --size 2M --shrink");
    const char *uri = serve(daemon, "far", "3M", "--filter=noextents --filter=nozero").uri;
    scribble(daemon, "far", 2 * MIB);
    assert_refused(daemon, uri, "far", "holds data");
    put(daemon, MIB, MIB, 1);
    back_up(daemon, uri, "--full");
    trim(daemon, MIB, 300 * KIB);
    back_up(daemon, uri, "");
    assert_is_copy(daemon, "far");
}

static void unfit_targets_are_refused_even_with_full(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    run_ok(daemon, "ln -s d1 link && ln d2 twin && mkfifo pipe && touch held && "
                   "lunctl snapshot create tank/db@early && "
                   "lunctl volume create tank/spare --size 64M");
    run_ok(daemon, "lunctl spare add %s", make_drives(daemon, "s", 1, 256 * MIB));
    pid_t proxy = spawn(daemon, "%s -f -U proxy.sock -P proxy.pid $LUND_PLUGIN volume=tank/db",
                        nbdkit_command(daemon));
    await_true(!access("proxy.pid", F_OK));
    int held = open("held", O_RDWR | O_CLOEXEC);
    assert_int_equal(fcntl(held, F_OFD_SETLK, &(struct flock){ .l_type = F_RDLCK }), 0);

    const char *const cases[][2] = {
        { daemon_uri(daemon, "tank/db"), "is tank/db itself" },
        { "nbd+unix:///?socket=proxy.sock", "is tank/db itself" },
        { daemon_uri(daemon, "tank/db@early"), "is read-only" },
        { "nbd+unix:///?socket=nobody.sock", "Cannot connect" },
        { "link", "is a drive of pool tank" },
        { "s0", "is a spare" },
        { "twin", "is locked" },
        { "held", "is locked" },
        { "pipe", "is not a plain file" },
        { ".", "is not a plain file" },
        { "missing/", "names a folder" },
        { "missing/copy", "Cannot create" },
        { "ftp://localhost/copy", "neither a file nor an NBD URI" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        run_refused(daemon, cases[i][1], BACKUP "'%s' --full", cases[i][0]);
    close(held);
    reap(daemon, proxy, SIGKILL);
    run_refused(daemon, "Did you mean", "lunctl volume backup tank/bd copy");
    run_refused(daemon, "No backup of tank/db", BACKUP "copy --verify");
    assert_int_not_equal(access("copy", F_OK), 0);
    assert_int_equal(count_snapshots(daemon), 1);

    back_up(daemon, daemon_uri(daemon, "tank/spare"), "");
    assert_marked(daemon, "tank/spare", 1);
    assert_marked(daemon, "tank/db", 1);
}

static void drive_of_an_exported_pool_is_overwritten_only_with_force(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    put(daemon, 0, MIB, 1);
    run_ok(daemon, "lunctl pool create pond --level 0 %s && lunctl pool export pond",
           make_drives(daemon, "e", 2, 128 * MIB));
    /* Only its far label is left. */
    scribble(daemon, "e1", 0);
    const char *targets[] = { "e0", "e1", serve(daemon, "e0", "128M", "").uri };
    const char *before = fingerprint(daemon, "e0 e1");
    for (size_t i = 0; i < ARRAY_COUNT(targets); i++)
        run_refused(daemon, "add --force", BACKUP "'%s' --full", targets[i]);
    run_refused(daemon, "goes with --full", BACKUP "e1 --force");
    assert_string_equal(fingerprint(daemon, "e0 e1"), before);
    assert_int_equal(count_snapshots(daemon), 0);

    back_up(daemon, "e1", "--full --force");
    assert_is_copy(daemon, "e1");
}

static uint64_t recorded_progress(void)
{
    CLEANUP(globfree) glob_t records = {};
    if (glob("backups/*.json", 0, NULL, &records))
        return 0;
    json_auto_t *record = json_load_file(records.gl_pathv[0], 0, NULL);
    return json_integer_value(json_object_get(record, "done_bytes"));
}

/* Returns when a backup has got somewhere, with most of its work before it. */
static pid_t start_slow_backup(struct daemon *daemon, const char *target, const char *flags)
{
    uint64_t before = recorded_progress();
    run_ok(daemon, "lunctl volume set tank/db --max-bandwidth 8M");
    pid_t pid = spawn(daemon, BACKUP "'%s' %s --json >out 2>err", target, flags);
    await_true(recorded_progress() > before);
    return pid;
}

static void assert_was_cut_short(struct daemon *daemon, int status)
{
    assert_contains(read_file(daemon, "err"), NOT_WHOLE);
    assert_int_equal(status, 1);
    assert_true(json_is_false(json_at(parse_json(daemon, read_file(daemon, "out")), "whole")));
}

/* It must also bring what was written since the interruption. */
static json_t *resume(struct daemon *daemon, const char *target, const char *file,
                      const char *flags, uint64_t all_bytes)
{
    run_ok(daemon, "lunctl volume set tank/db --max-bandwidth 0");
    run_refused(daemon, NOT_WHOLE, BACKUP "'%s' --verify", target);
    uint64_t done_bytes = recorded_progress();
    put(daemon, 0, BLOCK_BYTES, 99);
    json_t *result = back_up(daemon, target, flags);
    assert_true(json_is_true(json_at(result, "resumed")));
    assert_int_equal(json_number_at(result, "copied_bytes"), all_bytes - done_bytes + BLOCK_BYTES);
    assert_is_copy(daemon, file);
    assert_int_equal(count_snapshots(daemon), 1);
    return result;
}

static void backup_resumes_after_signals_and_a_controllers_death(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    put(daemon, 0, SLOW_BYTES, 1);
    pid_t pid = start_slow_backup(daemon, "copy", "");
    run_refused(daemon, "Another backup", BACKUP "copy --full");
    assert_was_cut_short(daemon, reap(daemon, pid, SIGTERM));

    pid = start_slow_backup(daemon, "copy", "");
    daemon_kill(daemon);
    assert_was_cut_short(daemon, reap(daemon, pid, 0));
    daemon_start(daemon, NULL);
    json_t *result = resume(daemon, "copy", "copy", "", SLOW_BYTES);
    assert_string_equal(json_text_at(result, "check"), "times");
}

static void killed_backup_checks_its_target_before_it_resumes(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    put(daemon, 30 * MIB, MIB, 1);
    back_up(daemon, "copy", "");
    put(daemon, 0, SLOW_BYTES, 2);
    reap(daemon, start_slow_backup(daemon, "copy", ""), SIGKILL);

    run_ok(daemon, "lunctl volume set tank/db --max-bandwidth 0 && cp copy partial");
    static const uint64_t done_and_not[] = { MIB, 39 * MIB };
    for (size_t i = 0; i < ARRAY_COUNT(done_and_not); i++) {
        scribble(daemon, "copy", done_and_not[i]);
        assert_refused(daemon, "copy", "copy", NOT_THE_COPY);
        run_ok(daemon, "cp partial copy");
    }
    resume(daemon, "copy", "copy", "", SLOW_BYTES);
}

static void backup_outlives_a_takeover_and_resumes_after_its_servers_death(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    controllers_start(daemon, NULL);
    put(daemon, 0, SLOW_BYTES, 1);
    struct nbdkit server = serve(daemon, "far", "64M", "");
    scribble(daemon, "far", 60 * MIB);
    pid_t owner = controllers_owner(daemon, "tank");
    pid_t pid = start_slow_backup(daemon, server.uri, "--full");
    controllers_end(daemon, owner, SIGKILL);
    uint64_t before = recorded_progress();
    await_true(recorded_progress() > before);

    reap(daemon, server.pid, SIGKILL);
    assert_was_cut_short(daemon, reap(daemon, pid, 0));
    resume(daemon, serve(daemon, "far", "64M", "").uri, "far", "--full", SLOW_BYTES);
}

static void backup_resumes_when_a_full_target_has_room_again(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    put(daemon, 0, 8 * MIB, 1);
    host_mount(daemon, "none", "small", "tmpfs", "size=6M");
    assert_contains(run_refused(daemon, "out of room", BACKUP "small/copy"), NOT_WHOLE);
    run_ok(daemon, "mount -o remount,size=16M small");
    resume(daemon, "small/copy", "small/copy", "", 8 * MIB);
}

/* Spoils the block that `put` filled from this seed. */
static void rot(const char *drive, uint64_t seed)
{
    char start[64];
    fill_random(start, sizeof start, seed);
    int fd = open(drive, O_RDWR | O_CLOEXEC);
    size_t size = status_of(drive).st_size;
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(bytes, MAP_FAILED);
    unsigned count = 0;
    for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0; at += BLOCK_BYTES)
        if (!memcmp(bytes + at, start, sizeof start)) {
            bytes[at] ^= 1;
            count++;
        }
    assert_int_not_equal(count, 0);
    munmap(bytes, size);
    close(fd);
}

static void lost_block_is_reported_until_it_is_rewritten(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool create tank --level 0 %s && lunctl volume create tank/db --size 4M",
           make_drives(daemon, "d", 1, 256 * MIB));
    put(daemon, 0, MIB, 1);
    back_up(daemon, "copy", "");
    run_ok(daemon, "cp copy first");
    put(daemon, 0, MIB, 2);
    put(daemon, 16 * KIB, BLOCK_BYTES, 3);
    daemon_stop(daemon);
    rot("d0", 3);
    daemon_start(daemon, NULL);

    for (unsigned round = 0; round < 2; round++) {
        struct outcome outcome = run(daemon, BACKUP "copy --json");
        assert_contains(outcome.err, NOT_WHOLE);
        assert_int_equal(outcome.status, 1);
        json_t *result = parse_json(daemon, outcome.out);
        assert_int_equal(json_number_at(result, "unreadable.0.offset"), 16 * KIB);
        assert_int_equal(json_number_at(result, "unreadable_bytes"), BLOCK_BYTES);
        assert_int_equal(json_number_at(result, "copied_bytes"), round ? 0 : MIB - BLOCK_BYTES);
        run_ok(daemon, "cmp -i 16K -n 4K first copy && touch copy");
    }
    put(daemon, 16 * KIB, BLOCK_BYTES, 4);
    assert_int_equal(json_number_at(back_up(daemon, "copy", ""), "copied_bytes"), BLOCK_BYTES);
    assert_is_copy(daemon, "copy");
}

static void backup_needs_only_the_control_socket(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, "control_group = 4242;");
    put(daemon, 0, MIB, 1);
    run_ok(daemon, "chmod 711 . && install -m 755 \"$(command -v lunctl)\" . && "
                   "install -d -o 4242 home");
    const char *out = run_ok(daemon, "for run in 1 2; do HOME=$PWD/home XDG_STATE_HOME= setpriv "
                                     "--reuid 4242 --regid 4242 --clear-groups ./" BACKUP
                                     "home/copy; done && ls home/.local/state/lund/backups/*.json");
    assert_contains(out, "Made an incremental backup");
    assert_is_copy(daemon, "home/copy");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(file_gets_a_full_copy_then_changes_and_restores),
        daemon_test(copy_follows_resizes_rollbacks_and_renames),
        daemon_test(file_that_is_not_the_copy_is_refused),
        daemon_test(export_that_is_not_the_copy_is_refused),
        daemon_test(server_that_neither_maps_nor_zeroes_gets_the_same_copy),
        daemon_test(unfit_targets_are_refused_even_with_full),
        daemon_test(drive_of_an_exported_pool_is_overwritten_only_with_force),
        daemon_test(backup_resumes_after_signals_and_a_controllers_death),
        daemon_test(killed_backup_checks_its_target_before_it_resumes),
        daemon_test(backup_outlives_a_takeover_and_resumes_after_its_servers_death),
        host_test(backup_resumes_when_a_full_target_has_room_again),
        daemon_test(lost_block_is_reported_until_it_is_rewritten),
        daemon_test(backup_needs_only_the_control_socket),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
