/* Snapshots as NBD exports, what has changed between them, and the clients of a locked pool. */
#include <string.h>

#include "tests/support/control.h"
#include "tests/support/controllers.h"
#include "tests/support/network.h"

static void change(struct daemon *daemon, const char *volume, const char *commands)
{
    run_ok(daemon, "qemu-io -f raw %s '%s'", commands, daemon_uri(daemon, volume));
}

/* "OFFSET+LENGTH " in KiB, for each range that has changed. */
static const char *changes(struct daemon *daemon, const char *export, const char *base)
{
    return run_ok(daemon,
                  "nbdinfo --map=lund:changed:%s '%s' >map && "
                  "awk '$3 == 1 { printf \"%%d+%%d \", $1 / 1024, $2 / 1024 }' map",
                  base, daemon_uri(daemon, export));
}

static void snapshot_is_a_read_only_export_that_outlives_its_owner(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    run_ok(daemon, "lunctl snapshot create tank/db@monday");
    mark_volume(daemon, "tank/db", 2);
    controllers_start(daemon, NULL);

    struct nbd_handle *nbd = export_connect(daemon_uri(daemon, "tank/db@monday"), true);
    char before[BLOCK_BYTES], after[BLOCK_BYTES];
    assert_true(nbd_is_read_only(nbd));
    assert_nbd_ok(nbd_pread(nbd, before, sizeof before, 0, 0));
    controllers_fail_over(daemon, "tank", SIGKILL);
    assert_nbd_fails(nbd_pwrite(nbd, (char[BLOCK_BYTES]){}, BLOCK_BYTES, 0, 0), EPERM);
    assert_nbd_fails(nbd_trim(nbd, BLOCK_BYTES, 0, 0), EPERM);
    assert_nbd_ok(nbd_flush(nbd, 0));
    assert_nbd_ok(nbd_pread(nbd, after, sizeof after, 0, 0));
    assert_memory_equal(before, after, sizeof after);
    assert_marked(daemon, "tank/db@monday", 1);

    run_refused(daemon, "tank/db@monday is in use", "lunctl pool export tank");
    run_ok(daemon, "lunctl snapshot rollback tank/db@monday --yes");
    assert_marked(daemon, "tank/db", 1);
    assert_true(can_read(nbd));
    nbd_close(nbd);
}

static void changed_blocks_are_a_meta_context(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, ON_LOOPBACK);
    change(daemon, "tank/db", "-c 'write 0 1M'");
    run_ok(daemon, "lunctl snapshot create tank/db@monday");
    change(daemon, "tank/db", "-c 'write 8K 4K' -c 'write -z -u 64K 64K' -c 'write 2M 512'");
    run_ok(daemon,
           "lunctl snapshot create tank/db@tuesday && "
           "lunctl volume clone tank/db@tuesday tank/test && "
           "lunctl volume create tank/other --size 64M && lunctl snapshot create tank/other@x");
    change(daemon, "tank/db", "-c 'write 3M 8K'");
    change(daemon, "tank/test", "-c 'write 4M 4K'");

    assert_string_equal(changes(daemon, "tank/db@tuesday", "monday"), "8+4 64+64 2048+4 ");
    assert_string_equal(changes(daemon, "tank/db@monday", "tuesday"), "8+4 64+64 2048+4 ");
    assert_string_equal(changes(daemon, "tank/db@monday", "monday"), "");
    assert_string_equal(changes(daemon, "tank/db", "tuesday"), "3072+8 ");
    assert_string_equal(changes(daemon, "tank/test", "db@tuesday"), "4096+4 ");
    const char *unfit[] = { "sunday", "other@x", "db", "tank/db@monday", "@monday" };
    for (size_t i = 0; i < ARRAY_COUNT(unfit); i++)
        run_refused(daemon, "does not support", "nbdinfo --map=lund:changed:%s '%s'", unfit[i],
                    daemon_uri(daemon, "tank/db"));
    assert_string_equal(run_ok(daemon, "nbdinfo --no-content '%s' | grep -o '[a-z]*:[a-z:]*[a-z]$'",
                               daemon_uri(daemon, "tank/db@monday")),
                        "base:allocation\nlund:changed:monday\nlund:changed:tuesday\n");

    /* A base needs a grant of its own. */
    const char *over_tcp =
        format_text(daemon, "nbdinfo --map=lund:changed:db@monday nbd://%s/tank/test",
                    network_door(daemon, "127.0.0.1"));
    grant_to_loopback(daemon, "tank/test");
    run_refused(daemon, "does not support", "%s", over_tcp);
    grant_to_loopback(daemon, "tank/db");
    run_ok(daemon, "%s", over_tcp);
}

struct transcript {
    struct daemon *daemon;
    const char *text;
};

static int note_first(void *argument, const char *context, uint64_t offset, uint32_t *entries,
                      size_t count, int *error)
{
    struct transcript *seen = argument;
    seen->text = format_text(seen->daemon, "%s%s=%u ", seen->text, context, entries[1]);
    return 0;
}

static void connection_keeps_its_bases_in_use_through_a_takeover(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "lunctl snapshot create tank/db@monday");
    change(daemon, "tank/db", "-c 'write 0 4K'");
    run_ok(daemon, "lunctl snapshot create tank/db@tuesday");
    controllers_start(daemon, NULL);

    struct nbd_handle *nbd = nbd_create();
    const char *contexts[] = { "lund:changed:monday", "base:allocation", "lund:changed:tuesday" };
    for (size_t i = 0; i < ARRAY_COUNT(contexts); i++)
        assert_nbd_ok(nbd_add_meta_context(nbd, contexts[i]));
    assert_nbd_ok(nbd_connect_uri(nbd, daemon_uri(daemon, "tank/db")));
    controllers_fail_over(daemon, "tank", SIGKILL);
    struct transcript seen = { daemon, "" };
    assert_nbd_ok(nbd_block_status(nbd, MIB, 0, (nbd_extent_callback){ note_first, &seen }, 0));
    assert_contains(seen.text, "base:allocation=0 ");
    assert_contains(seen.text, "lund:changed:monday=1 ");
    assert_contains(seen.text, "lund:changed:tuesday=0 ");

    run_refused(daemon, "in use by NBD client", "lunctl snapshot destroy tank/db@monday --yes");
    run_ok(daemon, "lunctl volume disconnect tank/db@monday --all");
    assert_false(can_read(nbd));
    run_ok(daemon, "lunctl snapshot destroy tank/db@tuesday --yes");
    nbd_close(nbd);
}

static int check_order(void *argument, const char *name)
{
    struct transcript *seen = argument;
    assert_true(strcmp(seen->text, name) < 0);
    seen->text = format_text(seen->daemon, "%s", name);
    return 0;
}

static int check_export_order(void *argument, const char *name, const char *description)
{
    return check_order(argument, name);
}

/* Long names fill an answer before a page, and short ones a page before an answer. */
static void long_lists_come_whole_and_in_order(void **state)
{
    enum { ROUNDS = 34 };
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    const char *long_name = format_text(daemon, "tank/%063d", 0);
    run_ok(daemon,
           "lunctl volume create %1$s --size 1M && for i in $(seq %2$d -1 1); do "
           "lunctl snapshot create tank/db@$i %1$s@$(printf %%063d $i) || exit; done",
           long_name, ROUNDS);

    struct nbd_handle *nbd = nbd_create();
    assert_nbd_ok(nbd_set_opt_mode(nbd, true));
    assert_nbd_ok(nbd_connect_unix(nbd, "nbd.sock"));
    struct transcript seen = { daemon, "" };
    assert_int_equal(nbd_opt_list(nbd, (nbd_list_callback){ check_export_order, &seen }),
                     2 * (ROUNDS + 1));
    assert_nbd_ok(nbd_add_meta_context(nbd, "lund:"));
    const char *exports[] = { "tank/db@1", long_name };
    for (size_t i = 0; i < ARRAY_COUNT(exports); i++) {
        seen.text = "";
        assert_nbd_ok(nbd_set_export_name(nbd, exports[i]));
        assert_int_equal(
            nbd_opt_list_meta_context(nbd, (nbd_context_callback){ check_order, &seen }), ROUNDS);
    }
    nbd_close(nbd);
    run_ok(daemon, "nbdinfo --map=lund:changed:%1$063d '%2$s'", 2,
           daemon_uri(daemon, format_text(daemon, "%s@%063d", long_name, 1)));
}

static void locked_pool_tells_a_new_client_the_remedy(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, ON_LOOPBACK);
    write_file("key", "correct horse battery staple\n");
    run_ok(daemon,
           "lunctl pool create tank --level 1 --key-file key %s && "
           "lunctl volume create tank/db --size 64M",
           make_drives(daemon, "d", 2, GIB));
    mark_volume(daemon, "tank/db", 1);
    daemon_restart(daemon, SIGKILL);

    const char *remedy = "lunctl pool unlock tank";
    run_refused(daemon, remedy, "qemu-img info '%s'", daemon_uri(daemon, "tank/db"));
    run_refused(daemon, remedy, "lunctl attach tank/db");
    run_refused(daemon, "There is no export", "qemu-img info nbd://%s/tank/db",
                network_door(daemon, "127.0.0.1"));
    run_ok(daemon, "lunctl pool unlock tank --key-file key");
    assert_marked(daemon, "tank/db", 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(snapshot_is_a_read_only_export_that_outlives_its_owner),
        daemon_test(changed_blocks_are_a_meta_context),
        daemon_test(connection_keeps_its_bases_in_use_through_a_takeover),
        daemon_test(long_lists_come_whole_and_in_order),
        daemon_test(locked_pool_tells_a_new_client_the_remedy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
