/* lund as a process: its command line, its directory, lund.conf, and what it tells systemd. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/paths.h"
#include "tests/support/control.h"
#include "tests/support/network.h"

static void command_line_mistakes_exit_with_2(void **state)
{
    struct daemon *daemon = *state;
    assert_contains(run_ok(daemon, "lund --help"), "--config FILE");
    assert_string_equal(run_ok(daemon, "lund --version"), "lund " LUND_VERSION "\n");

    static const char *const mistakes[][2] = {
        { "--bogus", "--bogus" },
        { "--dir", "--dir" },
        { "status", "lunctl" },
        { "--name 'a b'", "not allowed" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(mistakes); i++) {
        struct outcome outcome = run(daemon, "lund %s", mistakes[i][0]);
        assert_int_equal(outcome.status, 2);
        assert_contains(outcome.err, mistakes[i][1]);
    }
}

static void unusable_directory_is_refused(void **state)
{
    struct daemon *daemon = *state;
    const char *long_name = format_text(daemon, "%0120d", 0);
    run_refused(daemon, "is too long", "lund --dir %s", long_name);
    assert_int_equal(access(long_name, F_OK), -1);
    run_refused(daemon, "Cannot create", "lund --dir no/such/parent");

    write_file("nbd.sock", "a user's file");
    run_refused(daemon, "is not one", "lund");
    assert_string_equal(read_file(daemon, "nbd.sock"), "a user's file");
}

static void controller_with_the_name_of_its_peer_is_refused_and_harms_nothing(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_refused(daemon, format_text(daemon, "a (pid %d) is already running", daemon->pid),
                "lund --name a");
    mark_volume(daemon, "tank/db", 1);
    run_ok(daemon, "lunctl status --check");
}

/* Does what a container's default seccomp profile does. */
static int exec_without_io_uring(char **command)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { ARRAY_COUNT(filter), filter };
    if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
        !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        execvp(command[0], command);
    return 127;
}

static void forbidden_io_uring_is_explained(void **state)
{
    struct daemon *daemon = *state;
    assert_contains(run_refused(daemon, "io_uring is forbidden", "/proc/%d/exe lund", getpid()),
                    "seccomp");
}

static void log_never_lands_on_a_drive_when_its_descriptor_is_closed(void **state)
{
    struct daemon *daemon = *state;
    daemon->pid = spawn(daemon, "lund <&- >&- 2>&-");
    await_true(!run(daemon, "lunctl status").status);
    assert_string_equal(run_ok(daemon, "readlink /proc/%d/fd/2", daemon->pid), "/dev/null\n");
}

static void systemd_hears_of_readiness_reloads_and_the_stop(void **state)
{
    struct daemon *daemon = *state;
    struct sockaddr_un address;
    assert_int_equal(paths_socket_address("notify", &address, &(struct error){}), 0);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof address), 0);

    daemon->wrapper = format_text(daemon, "env NOTIFY_SOCKET=%s/notify", daemon->dir);
    daemon_start(daemon, NULL);
    kill(daemon->pid, SIGHUP);
    daemon_await_log(daemon, "Reloaded");
    daemon_stop(daemon);

    static const char *const expected[] = { "READY=1", "RELOADING=1", "READY=1", "STOPPING=1" };
    for (size_t i = 0; i < ARRAY_COUNT(expected); i++) {
        char message[64] = "";
        assert_true(recv(fd, message, sizeof message - 1, MSG_DONTWAIT) > 0);
        assert_string_equal(message, expected[i]);
    }
    close(fd);
}

static const char *socket_access(struct daemon *daemon, const char *path)
{
    return run_ok(daemon, "stat -c %%a:%%g %s | sed 's/^600:.*/600/' | tr -d '\\n'", path);
}

static void settings_mean_the_same_however_they_were_saved(void **state)
{
    static const char *const files[] = {
        "nbd_group = 4242;\nmemory = \"5G\";\n",
        "nbd_group = 4242;\r\n# A comment\r\nmemory = \"5G\";\r\n",
        "\xef\xbb\xbfnbd_group = 4242;\nmemory = \"5 gb\";\n",
        "nbd_group = \"4242\";\nmemory = 5368709120;\n# No line end",
    };
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    for (size_t i = 0; i < ARRAY_COUNT(files); i++) {
        daemon_stop(daemon);
        write_file("lund.log", "");
        daemon_start(daemon, files[i]);
        assert_contains(daemon_log(daemon), "5 GiB of memory");
        assert_string_equal(socket_access(daemon, "nbd.sock"), "660:4242");
        assert_string_equal(socket_access(daemon, "control.sock"), "600");
    }
}

static void mistake_in_the_settings_is_refused_with_its_place(void **state)
{
    static const char *const mistakes[][2] = {
        { "memroy = \"1G\";", "\"memory\"" },
        { "memory = true;", "memory must be" },
        { "memory = \"1M\";", "at least 48" },
        { "memory = 99999999999999999999;", "too large" },
        { "max_connections = 4294967297;", "at most 1024" },
        { "nbd_group = \"no-such-group\";", "no group named" },
        { "nbd_listen = [ \"localhost:10809\" ];", "numeric address" },
        { "nbd_listen = [ \"127.0.0.1:65536\" ];", "numeric address" },
        { "nbd_listen = [ \"[::1\" ];", "numeric address" },
        { "nbd_listen = [ \"127.0.0.1\", \"127.0.0.1:10809\" ];", "twice" },
        { "scan = [ \"drives/*\" ];", "absolute path" },
    };
    struct daemon *daemon = *state;
    for (size_t i = 0; i < ARRAY_COUNT(mistakes); i++) {
        write_file("bad.conf", format_text(daemon, "# One\n# Two\n%s\n", mistakes[i][0]));
        assert_contains(run_refused(daemon, mistakes[i][1], "lund --config bad.conf"),
                        "bad.conf:3: ");
    }
    run_refused(daemon, "absent.conf", "lund --config absent.conf");
}

static void example_and_manual_agree_with_the_program(void **state)
{
    struct daemon *daemon = *state;
    const char *example = "\"$LUND_SOURCE/conf/lund.conf\"";
    run_ok(daemon,
           "for key in $(sed -n 's/^#\\([a-z_]*\\) = .*/\\1/p' %s); do"
           "  grep -q \"^.BI $key \" \"$LUND_SOURCE/docs/man/lund.conf.5\" || exit; done",
           example);

    /* Every setting is switched on. The last group is checked last, and stops the start. */
    run_ok(
        daemon,
        "sed -e 's/^#\\([a-z]\\)/\\1/; s/\"disk\"/0/; s/\"kvm\"/\"no-such-group\"/' %s >all.conf",
        example);
    run_refused(daemon, "no group named \"no-such-group\"", "lund --config all.conf");
    daemon_start(daemon, run_ok(daemon, "cat %s", example));
}

static void reload(struct daemon *daemon, const char *config, const char *verdict)
{
    write_file("lund.log", "");
    write_file("lund.conf", config);
    kill(daemon->pid, SIGHUP);
    daemon_await_log(daemon, verdict);
}

static json_t *tcp_addresses(struct daemon *daemon)
{
    return json_at(lunctl_json(daemon, "controller list"), "0.nbd_tcp");
}

static void reload_takes_effect_whole_or_not_at_all_and_ends_no_connection(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    grant_to_loopback(daemon, "tank/db");
    assert_int_equal(json_array_size(tcp_addresses(daemon)), 0);
    reload(daemon, "nbd_listen = [ \"127.0.0.1:0\" ]; control_group = 4242;", "Reloaded");
    const char *address = json_text_at(tcp_addresses(daemon), "0");
    const char *uri = format_text(daemon, "nbd://%s/tank/db", address);
    struct nbd_handle *nbd = export_connect(uri, true);

    reload(daemon, "nbd_group = 7; nbd_lisen = [];", "settings stay as they were");
    reload(daemon, format_text(daemon, "nbd_group = 7; nbd_listen = [ \"%s\" ];", address),
           "already in use");
    assert_string_equal(socket_access(daemon, "control.sock"), "660:4242");
    assert_string_equal(socket_access(daemon, "nbd.sock"), "600");
    run_ok(daemon, "nbdinfo --size %s", uri);

    reload(daemon, "", "Reloaded");
    assert_int_equal(json_array_size(tcp_addresses(daemon)), 0);
    assert_string_equal(socket_access(daemon, "control.sock"), "600");
    assert_int_not_equal(run(daemon, "nbdinfo --size %s", uri).status, 0);
    check_round_trip(nbd, 0, MIB);
    nbd_close(nbd);
}

static void scan_stays_in_a_directory_whose_name_is_a_pattern(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "lunctl pool export tank && mkdir 'x*' xy && mv d0 d1 'x*' && mv d2 xy");
    pid_t other = spawn(daemon, "lund --dir 'x*' 2>other.log");
    await_true(!run(daemon, "lunctl --dir 'x*' status").status);
    json_t *candidates = lunctl_json(daemon, "--dir 'x*' pool import");
    assert_int_equal(json_array_size(json_at(candidates, "0.drives")), 2);
    assert_int_equal(reap(daemon, other, SIGINT), 0);
}

int main(int count, char **arguments)
{
    if (count > 1)
        return exec_without_io_uring(arguments + 1);

    const struct CMUnitTest tests[] = {
        daemon_test(command_line_mistakes_exit_with_2),
        daemon_test(unusable_directory_is_refused),
        daemon_test(controller_with_the_name_of_its_peer_is_refused_and_harms_nothing),
        daemon_test(forbidden_io_uring_is_explained),
        daemon_test(log_never_lands_on_a_drive_when_its_descriptor_is_closed),
        daemon_test(systemd_hears_of_readiness_reloads_and_the_stop),
        daemon_test(settings_mean_the_same_however_they_were_saved),
        daemon_test(mistake_in_the_settings_is_refused_with_its_place),
        daemon_test(example_and_manual_agree_with_the_program),
        daemon_test(reload_takes_effect_whole_or_not_at_all_and_ends_no_connection),
        daemon_test(scan_stays_in_a_directory_whose_name_is_a_pattern),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
