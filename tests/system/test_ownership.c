/* Two hosts that reach the same NBD drives. Each lund has a host name of its own. The fixture's is
 * on "left", and the other, with its state in the folder right, on "right". */
#include <string.h>

#include "tests/support/controllers.h"
#include "tests/support/enclosure.h"
#include "tests/support/workload.h"

#define ON_HOST(name) "unshare --uts sh -c 'hostname " name " && exec \"$@\"' -"
#define RIGHT "lunctl --dir right "

struct site {
    struct daemon *daemon;
    struct enclosure enclosure;
    const char *drives;
    struct workload workload;
    pid_t right_pid;
};

static void start_right(struct site *site)
{
    site->right_pid = spawn(site->daemon, ON_HOST("right") " lund --dir right --config "
                                                           "right.conf >>right.log 2>&1");
    await_true(!run(site->daemon, RIGHT "controller list | grep -w ready").status);
}

static void set_up(struct site *site, struct daemon *daemon)
{
    *site = (struct site){ daemon, { daemon } };
    site->drives = enclosure_fill(&site->enclosure, 3);
    daemon->wrapper = ON_HOST("left");
    daemon_start(daemon, NULL);
    run_ok(daemon, "mkdir right");
    write_file("right.conf",
               format_text(daemon, "scan = [ \"%s\", \"%s\", \"%s\" ];\n",
                           site->enclosure.servers[0].uri, site->enclosure.servers[1].uri,
                           site->enclosure.servers[2].uri));
    start_right(site);
    run_ok(daemon, "lunctl pool create tank --level 5 %s", site->drives);
    run_ok(daemon, "lunctl volume create tank/db --size 2M");
    site->workload = workload_create(daemon, "tank/db", 2 * MIB);
    workload_fill(&site->workload);
}

static void verify_on_right(struct site *site)
{
    site->workload.uri = "nbd+unix:///tank/db?socket=right/nbd.sock";
    workload_verify(&site->workload);
}

static void assert_refused_on_left(struct daemon *daemon)
{
    await_true(strstr(run(daemon, "lunctl status").out, "owned by host right"));
    assert_string_equal(json_text_at(lunctl_json(daemon, "status"), "pools.0.state"), "failed");
}

static void a_pool_moves_by_export_or_by_takeover(void **state)
{
    struct site site;
    struct daemon *daemon = *state;
    set_up(&site, daemon);
    daemon_kill(daemon);
    assert_contains(run_ok(daemon, RIGHT "--json pool import"), "\"left\"");
    const char *refusal = run_refused(daemon, "owned by host left", RIGHT "pool import tank");
    assert_contains(refusal, "lunctl pool import tank --takeover");
    run_refused(daemon, "host left", RIGHT "pool import %s --read-only", site.drives);
    run_refused(daemon, "host left", RIGHT "pool create new --level 5 %s", site.drives);

    run_ok(daemon, RIGHT "pool import tank --read-only --takeover");
    verify_on_right(&site);
    run_ok(daemon, RIGHT "pool export tank");
    run_refused(daemon, "owned by host left", RIGHT "pool import tank");
    run_ok(daemon, RIGHT "pool import tank --takeover");
    verify_on_right(&site);
    workload_run(&site.workload, MIB);

    daemon_start(daemon, NULL);
    assert_refused_on_left(daemon);
    run_refused(daemon, "owned by host right", "lunctl pool import tank");
    run_ok(daemon, RIGHT "pool export tank");
    run_ok(daemon, "lunctl pool import tank");
    site.workload.uri = NULL;
    workload_verify(&site.workload);

    daemon_stop(daemon);
    run_refused(daemon, "owned by host left", RIGHT "pool import tank");
    workload_destroy(&site.workload);
}

static void an_owner_that_wakes_after_a_takeover_writes_nothing(void **state)
{
    struct site site;
    struct daemon *daemon = *state;
    set_up(&site, daemon);
    struct nbd_handle *stale = daemon_connect(daemon, "tank/db");
    kill(daemon->pid, SIGSTOP);
    run_ok(daemon, RIGHT "pool import tank --takeover");
    verify_on_right(&site);
    workload_run(&site.workload, MIB);
    assert_int_equal(reap(daemon, site.right_pid, SIGTERM), 0);

    const char *sums = run_ok(daemon, "cksum far/*");
    kill(daemon->pid, SIGCONT);
    static const char block[BLOCK_BYTES] = "stale";
    assert_int_equal(nbd_pwrite(stale, block, sizeof block, 0, 0), -1);
    assert_refused_on_left(daemon);
    daemon_await_log(daemon, "because host right has opened it");
    run_ok(daemon, "lunctl pool export tank");
    assert_string_equal(run_ok(daemon, "cksum far/*"), sums);

    start_right(&site);
    verify_on_right(&site);
    workload_destroy(&site.workload);
}

static void an_idle_owner_takes_back_what_it_has_lost_unawares(void **state)
{
    struct site site;
    struct daemon *daemon = *state;
    set_up(&site, daemon);
    /* After this, it has no flush left to make. */
    daemon_restart(daemon, SIGTERM);
    await_true(strstr(run(daemon, "lunctl status").out, "healthy"));
    run_refused(daemon, "already imported", "lunctl pool import tank --takeover");
    run_ok(daemon, RIGHT "pool import tank --takeover");
    verify_on_right(&site);
    workload_run(&site.workload, MIB);

    run_refused(daemon, "owned by host right", "lunctl pool import tank");
    run_ok(daemon, "lunctl pool import tank --takeover");
    site.workload.uri = NULL;
    workload_verify(&site.workload);
    workload_destroy(&site.workload);
}

static void a_write_that_waited_while_another_host_had_the_pool_fails(void **state)
{
    struct site site;
    struct daemon *daemon = *state;
    set_up(&site, daemon);
    struct nbd_handle *stale = daemon_connect(daemon, "tank/db");
    enclosure_pull(&site.enclosure, BAY(3) - 1);
    static const char block[BLOCK_BYTES] = "stale";
    int64_t cookie = nbd_aio_pwrite(stale, block, sizeof block, 0, NBD_NULL_COMPLETION, 0);
    await_true(strstr(run(daemon, "lunctl status").out, "suspended"));
    run_ok(daemon, RIGHT "pool import far/* --takeover");
    verify_on_right(&site);
    workload_fill(&site.workload);
    reap(daemon, site.right_pid, SIGKILL);

    run_ok(daemon, "lunctl pool import far/* --takeover");
    while (!nbd_aio_command_completed(stale, cookie) && nbd_poll(stale, -1) >= 0)
        continue;
    site.workload.uri = NULL;
    workload_verify(&site.workload);
    assert_false(nbd_aio_is_ready(stale));
    workload_destroy(&site.workload);
}

static void a_pool_imported_once_lasts_as_long_as_a_controller(void **state)
{
    struct site site;
    struct daemon *daemon = *state;
    set_up(&site, daemon);
    run_ok(daemon, "lunctl pool export tank");
    run_ok(daemon, "lunctl pool import --once %s", site.drives);
    controllers_start(daemon, NULL);
    controllers_fail_over(daemon, "tank", SIGKILL);
    workload_verify(&site.workload);

    controllers_end(daemon, controllers_standby(daemon, "tank"), SIGKILL);
    daemon_restart(daemon, SIGKILL);
    assert_int_equal(json_array_size(lunctl_json(daemon, "pool list")), 0);
    run_refused(daemon, "owned by host left", RIGHT "pool import tank");

    run_ok(daemon, "lunctl pool import --once %s", site.drives);
    daemon_stop(daemon);
    run_ok(daemon, RIGHT "pool import tank");
    verify_on_right(&site);
    workload_destroy(&site.workload);
}

static void a_reader_needs_the_flag_to_stay_with_another_hosts_pool(void **state)
{
    struct site site;
    struct daemon *daemon = *state;
    set_up(&site, daemon);
    run_ok(daemon, "lunctl pool export tank && lunctl pool import --read-only %s", site.drives);
    daemon_stop(daemon);
    run_ok(daemon, RIGHT "pool import tank");
    daemon_start(daemon, NULL);
    assert_refused_on_left(daemon);

    run_ok(daemon, "lunctl pool import tank --read-only --takeover");
    daemon_restart(daemon, SIGTERM);
    workload_verify(&site.workload);
    workload_destroy(&site.workload);
}

static const char *with_machine_id(struct daemon *daemon, unsigned number)
{
    const char *file = format_text(daemon, "id%u", number);
    write_file(file, format_text(daemon, "%032x\n", number));
    return format_text(
        daemon, "unshare --mount sh -c 'mount --bind %s /etc/machine-id && exec \"$@\"' -", file);
}

static void a_new_machine_id_is_another_host_unless_its_lund_had_the_pool(void **state)
{
    struct daemon *daemon = *state;
    daemon->wrapper = with_machine_id(daemon, 1);
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool create tank --level 0 %s", make_drives(daemon, "d", 1, 128 * MIB));
    for (unsigned number = 2; number <= 3; number++) {
        daemon->wrapper = with_machine_id(daemon, number);
        daemon_restart(daemon, SIGKILL);
        run_ok(daemon, "lunctl status --check");
    }

    daemon_kill(daemon);
    run_ok(daemon, "rm pools.json");
    daemon->wrapper = with_machine_id(daemon, 4);
    daemon_start(daemon, NULL);
    run_refused(daemon, "another machine id", "lunctl pool import ./d0");
}

static void a_host_that_is_renamed_while_lund_runs_keeps_its_pool(void **state)
{
    struct site site;
    struct daemon *daemon = *state;
    set_up(&site, daemon);
    daemon->wrapper = ON_HOST("new");
    controllers_start(daemon, NULL);
    controllers_end(daemon, controllers_owner(daemon, "tank"), SIGKILL);
    workload_verify(&site.workload);

    run_ok(daemon, "nsenter --uts --target %d hostname newer", daemon->pid);
    daemon->wrapper = ON_HOST("newer");
    daemon_restart(daemon, SIGTERM);
    workload_verify(&site.workload);
    workload_destroy(&site.workload);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(a_pool_moves_by_export_or_by_takeover),
        host_test(an_owner_that_wakes_after_a_takeover_writes_nothing),
        host_test(an_idle_owner_takes_back_what_it_has_lost_unawares),
        host_test(a_write_that_waited_while_another_host_had_the_pool_fails),
        host_test(a_pool_imported_once_lasts_as_long_as_a_controller),
        host_test(a_reader_needs_the_flag_to_stay_with_another_hosts_pool),
        daemon_test(a_new_machine_id_is_another_host_unless_its_lund_had_the_pool),
        host_test(a_host_that_is_renamed_while_lund_runs_keeps_its_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
