/* lunctl without a lund: its command line, its help, and what it makes of a scripted socket. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/commands.h"
#include "common/paths.h"
#include "tests/support/daemon.h"

static int listen_as_lund(void)
{
    struct sockaddr_un address;
    assert_int_equal(paths_socket_address("control.sock", &address, &(struct error){}), 0);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    unlink("control.sock");
    assert_int_equal(bind(listener, &address, sizeof address), 0);
    assert_int_equal(listen(listener, 1), 0);
    return listener;
}

/* Answers each request with the next line of `answers`, and saves it in the file "request". */
static _Noreturn void serve(int listener, const char *answers)
{
    for (;;) {
        FILE *client = fdopen(accept(listener, NULL, NULL), "r");
        char request[4096];
        if (fgets(request, sizeof request, client))
            write_file("request", request);
        size_t length = strcspn(answers, "\n");
        length += answers[length] == '\n';
        dprintf(fileno(client), "%.*s", (int)length, answers);
        answers += length;
        fclose(client);
    }
}

/* Runs lunctl against such a server. */
static struct outcome converse(struct daemon *daemon, const char *arguments, const char *answers)
{
    int listener = listen_as_lund();
    write_file("request", "");
    pid_t server = fork();
    assert_true(server >= 0);
    if (!server)
        serve(listener, answers);
    close(listener);
    struct outcome outcome = run(daemon, "lunctl %s", arguments);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    return outcome;
}

static void assert_request(struct daemon *daemon, const char *arguments, const char *operation,
                           const char *expected_arguments)
{
    assert_int_equal(converse(daemon, arguments, "{\"result\": {}}\n").status, 0);
    json_auto_t *request = json_load_file("request", 0, NULL);
    json_auto_t *expected = json_loads(expected_arguments, 0, NULL);
    assert_string_equal(json_text_at(request, "operation"), operation);
    if (!json_equal(json_at(request, "arguments"), expected))
        fail_msg("`%s` sent %s", arguments, read_file(daemon, "request"));
}

static void options_may_stand_anywhere(void **state)
{
    const char *lines[] = {
        "volume resize tank/db --size -5G --shrink --json",
        "--size -5G --shrink --dir . volume resize tank/db",
        "volume --size=-5G resize --shrink=yes -- tank/db",
    };
    for (size_t i = 0; i < ARRAY_COUNT(lines); i++)
        assert_request(*state, lines[i], "volume.resize",
                       "{\"volume\": \"tank/db\", \"size\": \"-5G\", \"shrink\": true}");
    assert_request(*state, "volume set a/b --thick=no --max-bandwidth '2 MB/s'", "volume.set",
                   "{\"volume\": \"a/b\", \"thick\": false, \"max_bandwidth\": 2097152}");
    assert_request(*state, "-y pool destroy tank", "pool.destroy", "{\"pool\": \"tank\"}");
}

static void relative_drives_and_sockets_are_made_absolute(void **state)
{
    struct daemon *daemon = *state;
    assert_request(daemon, "pool create p --level RAID-5 ./d0 'nbd+unix:///x?socket=s' -- -d",
                   "pool.create",
                   format_text(daemon,
                               "{\"pool\": \"p\", \"level\": \"5\", \"drives\": "
                               "[\"%s/d0\", \"nbd+unix:///x?socket=%s/s\", \"%s/-d\"]}",
                               daemon->dir, daemon->dir, daemon->dir));
}

static void import_tells_a_pool_from_a_drive(void **state)
{
    const char *drive = make_drives(*state, "d", 1, GIB);
    run_ok(*state, "mkdir tank");
    assert_request(*state, "pool import", "pool.import", "{}");
    assert_request(*state, "pool import tank --as p", "pool.import",
                   "{\"pool\": \"tank\", \"as\": \"p\"}");
    assert_request(*state, "pool import d0", "pool.import",
                   format_text(*state, "{\"drives\": [\"%s\"]}", drive));
    assert_request(*state, "pool import tank d0", "pool.import",
                   format_text(*state, "{\"pool\": \"tank\", \"drives\": [\"%s\"]}", drive));
}

static void bad_usage_exits_with_2_and_says_what_would_work(void **state)
{
    const char *cases[][2] = {
        { "", "pool create" },
        { "volume", "volume resize" },
        { "stauts", "Did you mean \"status\"?" },
        { "pools", "Did you mean \"pool list\"?" },
        { "vol craete a/b", "Did you mean \"volume create\"?" },
        { "create volume a/b", "Did you mean \"volume create\"?" },
        { "volume attach a/b", "Did you mean \"attach\"?" },
        { "volume frobnicate", "no command \"volume frobnicate\". See: lunctl volume --help" },
        { "volume create a/b --sise 1G", "Did you mean --size?" },
        { "volume set a/b --max_iops 5", "Did you mean --max-iops?" },
        { "status -json", "Did you mean --json?" },
        { "status --yes", "status has no option --yes." },
        { "volume create a/b",
          "--size is missing.\nUsage: lunctl volume create POOL/VOLUME --size" },
        { "volume create a/b --size --thick", "--size needs a value" },
        { "volume create a/b --size 1G --size 2G", "given twice" },
        { "volume create a/b --size 10 GB", "\"GB\" is one argument too many" },
        { "volume create a/b --size 1G --thick=very", "yes or no" },
        { "pool create tank --level 6", "DRIVE is missing" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct outcome outcome = run(*state, "lunctl %s", cases[i][0]);
        assert_contains(outcome.err, cases[i][1]);
        assert_string_equal(outcome.out, "");
        assert_int_equal(outcome.status, 2);
    }
}

static void bad_value_is_refused_before_any_request(void **state)
{
    const char *cases[][2] = {
        { "pool show ''", "name is empty" },
        { "pool show \"$(printf 'a\\033\\377')\"", "\"a\\x1b\\xff\" holds a character" },
        { "volume show tank/$(printf %064d 0)", "too long" },
        { "volume create a/b --size 16777216T", "--size: \"16777216T\" is too large" },
        { "pool create p --level 4 d0", "not a RAID level" },
        { "pool create p --level 0 ''", "name is empty" },
        { "pool create p --level 0 \"$(printf 'd\\377')\"", "not UTF-8" },
        { "pool handover p \"$(printf 'b\\377')\"", "not UTF-8" },
        { "volume disconnect a/b \"$(printf 'h\\377')\"", "not UTF-8" },
        { "pool create p --level 0 $(seq 200)", "at most 128" },
        { "cache add p --mode write-around d0", "Use write-through or write-back." },
        { "status --dir $(printf %0100d 0)", "too long" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        run_refused(*state, cases[i][1], "lunctl %s", cases[i][0]);
}

static void absent_lund_is_reported_with_how_to_start_it(void **state)
{
    struct daemon *daemon = *state;
    const char *remedy = format_text(daemon, "Start it with: lund --dir %s\n", daemon->dir);
    assert_contains(run_refused(daemon, "lund is not running", "lunctl status"), remedy);
    close(listen_as_lund());
    assert_contains(run_refused(daemon, "lund is not running", "lunctl dump"), remedy);
}

static void forbidden_socket_is_reported_with_who_may_use_it(void **state)
{
    int listener = listen_as_lund();
    assert_int_equal(chmod("control.sock", 0), 0);
    const char *message = run_refused(*state, "no permission", "%s lunctl status",
                                      geteuid() ? "" : "setpriv --bounding-set=-dac_override");
    assert_contains(message, "control_group");
    close(listener);
}

static void broken_answer_is_a_failure(void **state)
{
    const char *cases[][3] = {
        { "pool export tank", "", "either in full or not at all" },
        { "pool list", "{\"result\": [", "hung up before it answered" },
        { "pool list", "HTTP/1.1 400\n", "is not lund" },
        { "pool list", "{}\n", "is not lund" },
        { "pool list", "{\"error\": {\"message\": \"No\\u001b[2J.\"}}\n", "lunctl: No?[2J.\n" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct outcome outcome = converse(*state, cases[i][0], cases[i][1]);
        assert_contains(outcome.err, cases[i][2]);
        assert_int_equal(outcome.status, 1);
    }
}

static void only_a_request_that_changes_nothing_is_made_again(void **state)
{
    /* The empty line is a hang-up. */
    const char *answers = "\n{\"result\": []}\n";
    assert_int_equal(converse(*state, "pool list", answers).status, 0);
    assert_int_equal(converse(*state, "pool import", answers).status, 0);
    const char *cases[][2] = {
        { "pool import tank", "`lunctl pool list`" },
        { "volume create tank/db --size 1G", "`lunctl volume list tank`" },
        { "volume set tank/db --thick", "`lunctl volume show tank/db`" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        assert_contains(converse(*state, cases[i][0], answers).err, cases[i][1]);
}

static void silent_lund_does_not_hang_a_check(void **state)
{
    int listener = listen_as_lund();
    run_refused(*state, "did not answer within 30 s", "lunctl status --check");
    close(listener);
}

static void check_fails_for_each_kind_of_trouble(void **state)
{
    const char *cases[][3] = {
        { "ready", "\"state\": \"healthy\"", "" },
        { "starting", "\"state\": \"healthy\"", "Controller a is starting." },
        { "ready", "\"state\": \"rebuilding\"", "Pool p is rebuilding." },
        { "ready", "\"state\": \"healthy\", \"lost_blocks\": 3", "3 blocks beyond repair" },
        { "ready",
          "\"state\": \"healthy\", \"drives\": [{\"path\": \"/s\", \"state\": \"failed\"}]",
          "Drive /s of pool p is failed." },
        { "ready",
          "\"state\": \"healthy\", \"drives\": [{\"path\": \"/s\", \"state\": \"online\", "
          "\"smart\": {\"health\": \"failing\"}}]",
          "Drive /s of pool p predicts its own failure." },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        const char *answer =
            format_text(*state,
                        "{\"result\": {\"controllers\": [{\"name\": \"a\", \"state\": \"%s\"}],"
                        " \"pools\": [{\"name\": \"p\", %s}]}}\n",
                        cases[i][0], cases[i][1]);
        struct outcome outcome = converse(*state, "status --check", answer);
        assert_contains(outcome.err, cases[i][2]);
        assert_contains(outcome.out, "POOL");
        assert_int_equal(outcome.status, i > 0);
        assert_int_equal(converse(*state, "status", answer).status, 0);
    }
}

#define TASK(kind, state, times)                                                                   \
    "{\"pool\": \"p\", \"kind\": \"" kind "\", \"state\": \"" state "\", " times "}"
#define RESULT(items) "{\"result\": [" items "]}\n"
/* The answers that end a wait. */
#define AT_REST(state, tasks)                                                                      \
    RESULT(tasks) RESULT("{\"name\": \"p\", \"state\": \"" state "\", \"tasks\": [" tasks "]}")
#define FAILED_AT_20 TASK("rebuild", "failed", "\"ended_at\": 20, \"note\": \"It broke.\"")
#define RUNNING RESULT(TASK("rebuild", "running", "\"started_at\": 10"))
#define DONE_FROM(time) TASK("scrub", "done", "\"started_at\": " time)

static void wait_fails_by_the_last_outcome(void **state)
{
    const char *cases[][2] = {
        { AT_REST("healthy", FAILED_AT_20) RESULT(""), "has failed. It broke." },
        { AT_REST("healthy", FAILED_AT_20 "," DONE_FROM("19")) RESULT(""), "It broke." },
        { AT_REST("healthy", FAILED_AT_20 "," DONE_FROM("21")), "" },
        { RUNNING AT_REST("healthy", FAILED_AT_20 "," DONE_FROM("21")) RESULT(""), "It broke." },
        { RUNNING AT_REST("failed", ""), "Pool p has failed." },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct outcome outcome = converse(*state, "task wait", cases[i][0]);
        assert_contains(outcome.err, cases[i][1]);
        assert_int_equal(outcome.status, *cases[i][1] != 0);
    }
}

static void wait_goes_on_while_lund_or_the_pool_is_away(void **state)
{
    struct outcome outcome =
        converse(*state, "task wait",
                 RUNNING "\n\n\n\n\n" AT_REST("suspended", "")
                     AT_REST("healthy", TASK("rebuild", "done", "\"ended_at\": 20")));
    assert_contains(outcome.err, "lund has gone.");
    assert_contains(outcome.err, "Waiting for pool p, which is suspended.");
    assert_string_equal(outcome.out, "The rebuild of pool p is done.\n");
    assert_int_equal(outcome.status, 0);
}

static void drive_list_shows_what_smart_says(void **state)
{
    struct outcome outcome = converse(
        *state, "drive list",
        RESULT("{\"serial\": \"ZA1\", \"model\": \"Acme 9\", \"read_errors\": 3, \"smart\": "
               "{\"health\": \"ok\", \"wear_percent\": 7, \"temperature_celsius\": -4}}"));
    assert_contains(outcome.out, " 3/0/0 ");
    assert_contains(outcome.out, "ok           7       -4      -  ZA1     Acme 9\n");
}

static void table_shows_odd_names_as_text(void **state)
{
    struct outcome outcome =
        converse(*state, "drive list",
                 "{\"result\": [{\"serial\": \"a\\u001b[2J\\nb\", \"path\": \"%s\"}]}\n");
    assert_contains(outcome.out, "a\\x1b[2J\\x0ab  %s\n");
}

static void attach_prints_only_the_device(void **state)
{
    const char *answer = "{\"result\": {\"volume\": \"a/b\", \"device\": \"/dev/ublkb0\"}}\n";
    assert_string_equal(converse(*state, "attach a/b", answer).out, "/dev/ublkb0\n");
}

static void output_that_is_lost_is_a_failure(void **state)
{
    struct outcome outcome =
        converse(*state, "dump >/dev/full", "{\"result\": []}\n{\"result\": []}\n");
    assert_contains(outcome.err, "could not be written: No space left on device");
    assert_int_equal(outcome.status, 1);
}

static void apply_that_fails_midway_tells_what_was_done(void **state)
{
    write_file("a.conf", "pools = ({ name = \"p\"; volumes = ({ name = \"a\"; size = 1G; }, "
                         "{ name = \"b\"; size = 1G; }, { name = \"c\"; size = 1G; }); });");
    struct outcome outcome = converse(*state, "apply a.conf",
                                      "{\"result\": [{\"name\": \"p\", \"usable_bytes\": 4096}]}\n"
                                      "{\"result\": {}}\n"
                                      "{\"error\": {\"message\": \"It broke.\"}}\n");
    assert_string_equal(outcome.out, "Done: create volume p/a of 1G.\n");
    assert_contains(outcome.err,
                    "Could not create volume p/b of 1G: It broke.\nOf 3 changes, 1 had");
    assert_contains(read_file(*state, "request"), "p/b");
    assert_int_equal(outcome.status, 1);
}

/* From a heading of the manual to the next. */
static const char *section(struct daemon *daemon, const char *manual, const char *heading)
{
    assert_contains(manual, heading);
    const char *start = strstr(manual, heading), *end = strstr(start + 1, "\n.S");
    return format_text(daemon, "%.*s", (int)(end - start), start);
}

static void manual_has_every_command_and_option(void **state)
{
    struct daemon *daemon = *state;
    const char *manual = run_ok(daemon, "sed 's/\\\\-/-/g' \"$LUND_SOURCE/docs/man/lunctl.8\"");
    const char *common = section(daemon, manual, ".SH OPTIONS");
    char *listed = (char *)run_ok(
        daemon, "lunctl --help | sed -En '/^Commands/,/^$/s/^  ([a-z-]+( \\w+)?).*/\\1/p'");

    unsigned count = 0;
    for (char *rest = listed, *command; *(command = strsep(&rest, "\n")); count++) {
        const char *text = section(daemon, manual, format_text(daemon, ".SS %s", command));
        const char *help = run_ok(daemon, "lunctl %s --help", command);
        assert_contains(help, format_text(daemon, "Usage: lunctl %s ", command));
        assert_contains(help, "\n  --json ");
        for (const char *line = help; (line = strstr(line + 1, "\n  --"));) {
            const char *option = format_text(daemon, "%.*s", (int)strcspn(line + 3, " "), line + 3);
            if (!strstr(common, option))
                assert_contains(text, option);
        }
    }
    assert_int_equal(count, COMMAND_COUNT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(options_may_stand_anywhere),
        daemon_test(relative_drives_and_sockets_are_made_absolute),
        daemon_test(import_tells_a_pool_from_a_drive),
        daemon_test(bad_usage_exits_with_2_and_says_what_would_work),
        daemon_test(bad_value_is_refused_before_any_request),
        daemon_test(absent_lund_is_reported_with_how_to_start_it),
        daemon_test(forbidden_socket_is_reported_with_who_may_use_it),
        daemon_test(broken_answer_is_a_failure),
        daemon_test(only_a_request_that_changes_nothing_is_made_again),
        daemon_test(check_fails_for_each_kind_of_trouble),
        daemon_test(wait_fails_by_the_last_outcome),
        daemon_test(wait_goes_on_while_lund_or_the_pool_is_away),
        daemon_test(drive_list_shows_what_smart_says),
        daemon_test(table_shows_odd_names_as_text),
        daemon_test(attach_prints_only_the_device),
        daemon_test(output_that_is_lost_is_a_failure),
        daemon_test(apply_that_fails_midway_tells_what_was_done),
        daemon_test(manual_has_every_command_and_option),
    };
    const struct CMUnitTest long_tests[] = { daemon_test(silent_lund_does_not_hang_a_check) };
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (getenv("LUND_TEST_FULL") ? cmocka_run_group_tests(long_tests, NULL, NULL) : 0);
}
