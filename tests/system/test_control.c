/* Clients of the control socket that are not lunctl. A bad one costs only its own connection. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/operations.h"
#include "tests/support/control.h"

enum { MAX_CLIENTS = 64 };

#define LIST_POOLS "{\"operation\": \"pool.list\"}"
#define NO_POOLS "{\"result\":[]}"

static const char *ask(struct daemon *daemon, int fd, const char *request)
{
    socket_send(fd, format_text(daemon, "%s\n", request));
    const char *answer = socket_receive_line(daemon, fd);
    assert_non_null(answer);
    return answer;
}

static void requests_are_answered_in_order_however_they_arrive(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    int fd = socket_connect("control.sock");
    for (const char *at = LIST_POOLS "\r\n"; *at; at++)
        socket_send(fd, (char[]){ *at, '\0' });
    socket_send(fd, "\n \r\n{\"operation\": \"controller.list\"}\n" LIST_POOLS);
    shutdown(fd, SHUT_WR);

    assert_string_equal(socket_receive_line(daemon, fd), NO_POOLS);
    assert_contains(socket_receive_line(daemon, fd), "\"ready\"");
    assert_string_equal(socket_receive_line(daemon, fd), NO_POOLS);
    assert_null(socket_receive_line(daemon, fd));
    close(fd);
}

static void bad_request_gets_its_cause_and_the_connection_goes_on(void **state)
{
#define CREATE(arguments) "{\"operation\": \"volume.create\", \"arguments\": {" arguments "}}"
    static const char *const requests[][2] = {
        { "status", "malformed" },
        { "[]", "malformed" },
        { "{\"operation\": 7}", "malformed" },
        { "{\"operation\": \"st\xff\"}", "malformed" },
        { "{\"operation\": \"status\", \"argument\": {}}", "malformed" },
        { "{\"operation\": \"status\", \"operation\": \"status\"}", "duplicate" },
        { "{\"operation\": \"pool.lst\"}", "pool.list" },
        { "{\"operation\": \"status\", \"arguments\": []}", "object" },
        { CREATE("\"volume\": \"tank/db\""), "size" },
        { CREATE("\"volume\": \"tank/db\", \"size\": -1"), "negative" },
        { CREATE("\"volume\": \"tank/db\", \"size\": \"99999999999T\""), "too large" },
        { CREATE("\"volume\": \"tank/\", \"size\": 512"), "empty" },
        { CREATE("\"volume\": \"tank/a\\nb\", \"size\": 512"), "not allowed" },
        { CREATE("\"volume\": \"tank/a\\u0000b\", \"size\": 512"), "malformed" },
        { "{\"operation\": \"pool.import\", \"arguments\": {\"drives\": [\"d0\"]}}", "absolute" },
    };
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    int fd = socket_connect("control.sock");
    for (size_t i = 0; i < ARRAY_COUNT(requests); i++) {
        const char *answer = ask(daemon, fd, requests[i][0]);
        assert_contains(answer, "{\"error\":{\"message\":");
        assert_contains(answer, requests[i][1]);
    }

    const char *deep = run_ok(daemon, "head -c 100000 /dev/zero | tr '\\0' '['");
    assert_contains(ask(daemon, fd, deep), "malformed");
    assert_string_equal(ask(daemon, fd, LIST_POOLS), NO_POOLS);
    close(fd);
}

static void request_past_the_size_limit_ends_its_connection(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    int fd = socket_connect("control.sock");
    const char *largest = format_text(daemon, "%*s", CONTROL_MAX_REQUEST_BYTES, LIST_POOLS);
    assert_string_equal(ask(daemon, fd, largest), NO_POOLS);
    assert_contains(ask(daemon, fd, format_text(daemon, " %s", largest)), "256 KiB");
    assert_null(socket_receive_line(daemon, fd));
    close(fd);
    run_ok(daemon, "lunctl status");
}

static void stalled_clients_keep_nobody_out(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    int deaf = socket_connect("control.sock");
    while (send(deaf, LIST_POOLS "\n", sizeof LIST_POOLS, MSG_DONTWAIT | MSG_NOSIGNAL) > 0)
        ;
    int stalled[2 * MAX_CLIENTS];
    for (size_t i = 0; i < ARRAY_COUNT(stalled); i++) {
        stalled[i] = socket_connect("control.sock");
        socket_send(stalled[i], i % 2 ? "{\"operation\"" : "");
    }

    run_ok(daemon, "lunctl status");
    assert_null(socket_receive_line(daemon, stalled[0]));
    close(deaf);
    for (size_t i = 0; i < ARRAY_COUNT(stalled); i++)
        close(stalled[i]);
}

static void more_clients_than_the_limit_are_all_served_in_turn(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    int clients[3 * MAX_CLIENTS];
    for (size_t i = 0; i < ARRAY_COUNT(clients); i++) {
        clients[i] = socket_connect("control.sock");
        socket_send(clients[i], LIST_POOLS "\n");
    }
    for (size_t i = 0; i < ARRAY_COUNT(clients); i++) {
        assert_string_equal(socket_receive_line(daemon, clients[i]), NO_POOLS);
        close(clients[i]);
    }
}

static void change_runs_to_its_end_when_its_client_vanishes(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    int fd = socket_connect("control.sock");
    socket_send(fd, CREATE("\"volume\": \"tank/orphan\", \"size\": \"1G\"") "\n");
    close(fd);
    await_true(!run(daemon, "lunctl volume show tank/orphan").status);
}

static void stalled_handshake_gives_way_at_the_connection_limit(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, "max_connections = 1;");
    int stalled = socket_connect("nbd.sock");
    await_true(!run(daemon, "nbdinfo --size '%s'", daemon_uri(daemon, "tank/db")).status);
    assert_null(socket_receive_line(daemon, stalled));
    assert_null(strstr(daemon_log(daemon), "took too long"));
    close(stalled);
}

/* Valid operations with arguments of every sort, and now and then a byte gone wrong. */
static void random_requests_are_all_answered(void **state)
{
    static const char *const values[] = {
        "\"tank\"",
        "\"tank/db\"",
        "\"tank/x\"",
        "\"tank/db@a\"",
        "[\"tank/db@a\"]",
        "\"192.0.2.0/24\"",
        "\"\"",
        "\"+1M\"",
        "\"1G\"",
        "\"error\"",
        "0",
        "4096",
        "-1",
        "1e300",
        "true",
        "null",
        "[]",
        "[[]]",
        "{}",
        "9223372036854775807",
    };
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    int fd = socket_connect("control.sock");
    uint64_t seed = 1;
    for (int round = 0; round < (getenv("LUND_TEST_FULL") ? 50000 : 2000); round++) {
        enum operation_id id = random_below(&seed, OPERATION_COUNT);
        if (id == OPERATION_ATTACH || id == OPERATION_POOL_EXPORT || id == OPERATION_POOL_DESTROY ||
            id == OPERATION_ADVISE)
            continue;
        const char *arguments = "";
        parameters_for_each(parameter, operations[id].parameters)
            if (parameter->required || !random_below(&seed, 4))
                arguments = format_text(
                    daemon, "%s%s\"%s\": %s", arguments, *arguments ? "," : "", parameter->name,
                    parameter->type == PARAMETER_VOLUME || parameter->type == PARAMETER_LUN
                        ? values[1 + random_below(&seed, 2)]
                        : values[random_below(&seed, ARRAY_COUNT(values))]);
        char *request = (char *)format_text(daemon, "{\"operation\": \"%s\", \"arguments\": {%s}}",
                                            operations[id].name, arguments);
        if (!random_below(&seed, 8))
            request[random_below(&seed, strlen(request))] = (char)(' ' + random_below(&seed, 224));

        json_auto_t *answer = json_loads(ask(daemon, fd, request), 0, NULL);
        assert_true(json_object_get(answer, "result") || *json_text_at(answer, "error.message"));
    }
    close(fd);
    daemon_restart(daemon, SIGKILL);
    run_ok(daemon, "lunctl status --check");
}

static bool may_dump_memory(struct daemon *daemon)
{
    const char *path = format_text(daemon, "/proc/%d/coredump_filter", daemon->pid);
    return strtoul(read_file(daemon, path), NULL, 16);
}

static void only_a_request_with_a_key_ends_core_dumps(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    run_refused(daemon, "tank", "lunctl volume show tank/monkey");
    run_refused(daemon, "key", "lunctl pool show key");
    assert_true(may_dump_memory(daemon));

    int fd = socket_connect("control.sock");
    assert_contains(ask(daemon, fd, "{\"arguments\": {\"pool\": \"key\", \"new_key\": \"ab"),
                    "error");
    close(fd);
    assert_false(may_dump_memory(daemon));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(requests_are_answered_in_order_however_they_arrive),
        daemon_test(bad_request_gets_its_cause_and_the_connection_goes_on),
        daemon_test(request_past_the_size_limit_ends_its_connection),
        daemon_test(stalled_clients_keep_nobody_out),
        daemon_test(more_clients_than_the_limit_are_all_served_in_turn),
        daemon_test(change_runs_to_its_end_when_its_client_vanishes),
        daemon_test(stalled_handshake_gives_way_at_the_connection_limit),
        daemon_test(random_requests_are_all_answered),
        daemon_test(only_a_request_with_a_key_ends_core_dumps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
