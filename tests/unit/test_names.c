#include <string.h>

#include "common/alloc.h"
#include "common/names.h"
#include "tests/support/daemon.h"

static void full_name_is_split(void **state)
{
    struct volume_name name;
    struct error error;
    AUTO_FREE char *longest = alloc_printf("Tank_2/vm-1.%058d", 0);
    assert_int_equal(name_parse_volume(longest, &name, &error), 0);
    assert_string_equal(name.pool, "Tank_2");
    assert_string_equal(name.volume, longest + strlen("Tank_2/"));
    assert_int_equal(strlen(name.volume), NAME_MAX_BYTES);
}

static void bad_name_is_refused_with_its_cause(void **state)
{
    AUTO_FREE char *too_long = alloc_printf("tank/%064d", 0);
    const char *cases[][2] = {
        { "", "volume name is empty" },      { "tank/", "volume name is empty" },
        { "/db", "pool name is empty" },     { "db", "POOL/VOLUME" },
        { "tank/db/x", "POOL/VOLUME" },      { "tank/..", "starts with \".\"" },
        { "-tank/db", "starts with \"-\"" }, { "tank/my db", "not allowed" },
        { "tank/db@monday", "not allowed" }, { "tank/d\033[2J\xc3\xa9", "\"d\\x1b[2J\\xc3\\xa9\"" },
        { too_long, "the limit is 63" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct error error;
        assert_true(name_parse_volume(cases[i][0], &(struct volume_name){}, &error) < 0);
        assert_contains(error.text, cases[i][1]);
    }
}

static void long_text_is_cut_short(void **state)
{
    char text[500] = {};
    for (unsigned plain = 0; plain < 5; plain++) {
        memset(text, '\n', sizeof text - 1);
        memset(text, 'a', plain);
        struct printable printable = name_printable(text);
        assert_in_range(strnlen(printable.text, sizeof printable), 80, sizeof printable - 1);
        assert_contains(printable.text, "\\x0a...");
    }
}

static const char *meant(const char *typed)
{
    const char *words[] = { "list", "size", "max_iops", "max_bandwidth", "volume", "destroy" };
    struct nearest nearest = { .typed = typed };
    for (size_t i = 0; i < ARRAY_COUNT(words); i++)
        nearest_offer(&nearest, words[i]);
    return nearest_is_close(&nearest) ? nearest.word : "nothing";
}

static void only_a_slip_gets_a_suggestion(void **state)
{
    assert_string_equal(meant("lsit"), "list");
    assert_string_equal(meant("SIZE"), "size");
    assert_string_equal(meant("max-ops"), "max_iops");
    assert_string_equal(meant("bandwidth"), "max_bandwidth");
    assert_string_equal(meant("vol"), "volume");
    assert_string_equal(meant("banana"), "nothing");
    assert_string_equal(meant(""), "nothing");
    AUTO_FREE char *huge = alloc_printf("%0100000d", 0);
    assert_string_equal(meant(huge), "nothing");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(full_name_is_split),
        cmocka_unit_test(bad_name_is_refused_with_its_cause),
        cmocka_unit_test(long_text_is_cut_short),
        cmocka_unit_test(only_a_slip_gets_a_suggestion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
