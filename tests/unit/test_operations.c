#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/limits.h"
#include "common/operations.h"
#include "tests/support/daemon.h"

/* With ' for ", to keep the cases readable. */
static json_t *json_from(const char *text)
{
    char *copy = strdup(text);
    for (char *quote; (quote = strchr(copy, '\''));)
        *quote = '"';
    json_t *json = json_loads(copy, 0, NULL);
    free(copy);
    assert_non_null(json);
    return json;
}

static int check(const char *name, json_t *arguments, json_t **checked, struct error *error)
{
    enum operation_id id;
    return operation_find(name, &id, error)
               ?: operation_check(&operations[id], arguments, checked, error);
}

static void arguments_are_given_one_form(void **state)
{
    const char *cases[][3] = {
        { "volume.create",
          "{'volume': 'a/b', 'size': '1.5 GB', 'max_iops': '5k', 'burst_iops': 9000,"
          " 'max_bandwidth': '1M/s', 'when_full': 'Error', 'thick': null}",
          "{'volume': 'a/b', 'size': 1610612736, 'max_iops': 5000, 'burst_iops': 9000,"
          " 'max_bandwidth': 1048576, 'when_full': 'error'}" },
        { "pool.create", "{'pool': 'a', 'level': 'RAID-00', 'drives': ['/a', 'nbd://b']}",
          "{'pool': 'a', 'level': '00', 'drives': ['/a', 'nbd://b']}" },
        { "pool.create", "{'pool': 'a', 'level': 6, 'drives': ['/a']}",
          "{'pool': 'a', 'level': '6', 'drives': ['/a']}" },
        { "volume.resize", "{'volume': 'a/b', 'size': '-5G'}", "{'volume': 'a/b', 'size': '-5G'}" },
        { "volume.resize", "{'volume': 'a/b', 'size': 512}", "{'volume': 'a/b', 'size': '512'}" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        json_auto_t *given = json_from(cases[i][1]), *expected = json_from(cases[i][2]);
        json_auto_t *checked = NULL;
        assert_int_equal(check(cases[i][0], given, &checked, &(struct error){}), 0);
        assert_true(json_equal(checked, expected));
    }
}

static void bad_request_is_refused_with_its_cause(void **state)
{
    const char *cases[][3] = {
        { "pool.craete", "{}", "Did you mean \"pool.create\"?" },
        { "status", "[]", "must be an object" },
        { "volume.create", "{'volume': 'a/b'}", "needs the argument \"size\"" },
        { "volume.create", "{'volume': 'a/b', 'size': null}", "needs the argument \"size\"" },
        { "volume.create", "{'szie': 1}", "Did you mean \"size\"?" },
        { "volume.create", "{'size': 1.5}", "a string or an integer" },
        { "volume.create", "{'size': '99999999T'}", "too large" },
        { "volume.resize", "{'size': -512}", "negative" },
        { "volume.resize", "{'size': '+lots'}", "not a size" },
        { "volume.set", "{'thick': 'yes'}", "true or false" },
        { "volume.set", "{'when_full': 'drop'}", "Use wait or error." },
        { "volume.show", "{'volume': 7}", "must be a string." },
        { "pool.show", "{'pool': 'a b'}", "not allowed" },
        { "pool.create", "{'level': 4}", "not a RAID level" },
        { "pool.create", "{'drives': []}", "one or more drives" },
        { "pool.create", "{'drives': '/a'}", "one or more drives" },
        { "pool.create", "{'drives': [1]}", "must be a string" },
        { "pool.create", "{'drives': ['d0']}", "absolute path" },
        { "pool.create", "{'drives': ['/a\\nb']}", "control character" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        json_auto_t *given = json_from(cases[i][1]), *checked = NULL;
        struct error error;
        assert_true(check(cases[i][0], given, &checked, &error) < 0);
        assert_contains(error.text, cases[i][2]);
        assert_null(checked);
    }
}

static void drives_are_limited_in_number_and_length(void **state)
{
    json_t *drives = json_array();
    json_auto_t *given = json_pack("{so}", "drives", drives), *checked = NULL;
    struct error error;
    for (unsigned i = 0; i < POOL_MAX_DRIVES; i++)
        json_array_append_new(drives, json_sprintf("/%0*u", DRIVE_PATH_MAX_BYTES - 1, i));
    assert_int_equal(check("pool.import", given, &checked, &error), 0);
    assert_true(json_dumpb(given, NULL, 0, 0) < CONTROL_MAX_REQUEST_BYTES);

    json_array_set_new(drives, 0, json_sprintf("/%0*u", DRIVE_PATH_MAX_BYTES, 0));
    assert_int_equal(check("pool.import", given, &checked, &error), -ENAMETOOLONG);
    json_array_append_new(drives, json_string("/a"));
    assert_int_equal(check("pool.import", given, &checked, &error), -E2BIG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arguments_are_given_one_form),
        cmocka_unit_test(bad_request_is_refused_with_its_cause),
        cmocka_unit_test(drives_are_limited_in_number_and_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
