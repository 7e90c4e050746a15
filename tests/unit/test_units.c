#include <string.h>

#include "common/units.h"
#include "tests/support/check.h"

typedef int parser(const char *text, uint64_t *value, struct error *error);

static uint64_t parsed(parser *parse, const char *text)
{
    uint64_t value = 0;
    struct error error;
    if (parse(text, &value, &error))
        fail_msg("%s", error.text);
    return value;
}

static void assert_refused(parser *parse, const char *text, int code)
{
    uint64_t value = 7;
    struct error error;
    if (parse(text, &value, &error) != code)
        fail_msg("\"%s\" was not refused with %d.", text, code);
    assert_non_null(strstr(error.text, text));
    assert_int_equal(value, 7);
}

static void sizes_are_binary_however_they_are_typed(void **state)
{
    const char *spellings[] = { "10G",
                                "10g",
                                "10GiB",
                                "10 GB",
                                "10gb",
                                "10Gi",
                                " 10G\r",
                                "10.0G",
                                "10737418240",
                                "10,737,418,240",
                                "010G",
                                "10240M",
                                "10737418240 bytes" };
    for (size_t i = 0; i < ARRAY_COUNT(spellings); i++)
        assert_int_equal(parsed(units_parse_size, spellings[i]), 10 * GIB);
    assert_int_equal(parsed(units_parse_size, "1.5T"), 1536 * GIB);
    assert_int_equal(parsed(units_parse_size, ".5k"), 512);
    assert_int_equal(parsed(units_parse_size, "0"), 0);
    assert_int_equal(parsed(units_parse_rate, "200 MB/s"), 200 * MIB);
}

static void fraction_is_rounded_up_to_a_sector(void **state)
{
    assert_int_equal(parsed(units_parse_size, "0.1G"), 107374592);
    assert_int_equal(parsed(units_parse_size, "1.0000000000001G"), GIB + 512);
}

static void unclear_size_is_refused(void **state)
{
    const char *texts[] = { "",    " ",      "G",     "-1G",  "+1G", "1,5G", "1,500G", "1.000",
                            "10X", "10 G B", "1 000", "0x10", "1e9", "1.G",  "1..5G",  "10G/s" };
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++)
        assert_refused(units_parse_size, texts[i], -EINVAL);
}

static void refusal_names_a_sign_or_bits(void **state)
{
    struct error error;
    assert_int_equal(units_parse_count(" -5", &(uint64_t){ 0 }, &error), -EINVAL);
    assert_non_null(strstr(error.text, "negative"));
    assert_int_equal(units_parse_rate("200 Mb/s", &(uint64_t){ 0 }, &error), -EINVAL);
    assert_non_null(strstr(error.text, "bits"));
    assert_int_equal(parsed(units_parse_rate, "200mb/s"), 200 * MIB);
}

static void overflow_is_refused(void **state)
{
    assert_int_equal(parsed(units_parse_size, "9223372036854775807"), INT64_MAX);
    const char *texts[] = {
        "9223372036854775808", "18446744073709551617",   "8E",
        "16777216T",           "7.9999999999999999999E", "340282366920938463463374607431768211457E"
    };
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++)
        assert_refused(units_parse_size, texts[i], -ERANGE);
    assert_refused(units_parse_count, "18446744073709552k", -ERANGE);
}

static void counts_are_whole_and_decimal(void **state)
{
    const char *spellings[] = { "5000", "5,000", "5_000", "5k", "5 K", "0.005M" };
    for (size_t i = 0; i < ARRAY_COUNT(spellings); i++)
        assert_int_equal(parsed(units_parse_count, spellings[i]), 5000);
    const char *refused[] = { "5.000", "2.5", "1.0005k", "-1", "5KiB", "50,00", "many" };
    for (size_t i = 0; i < ARRAY_COUNT(refused); i++)
        assert_refused(units_parse_count, refused[i], -EINVAL);
}

static int parse_from_10g(const char *text, uint64_t *bytes, struct error *error)
{
    return units_parse_new_size(text, 10 * GIB, bytes, error);
}

static void step_starts_from_the_present_size(void **state)
{
    assert_int_equal(parsed(parse_from_10g, "+5G"), 15 * GIB);
    assert_int_equal(parsed(parse_from_10g, " - 4 GiB"), 6 * GIB);
    assert_int_equal(parsed(parse_from_10g, "5G"), 5 * GIB);
    assert_refused(parse_from_10g, "-11G", -ERANGE);
    assert_refused(parse_from_10g, "+9223372036854775807", -ERANGE);
    assert_refused(parse_from_10g, "+-1G", -EINVAL);
}

static void sizes_are_shown_to_three_figures(void **state)
{
    assert_string_equal(units_size(0).text, "0 B");
    assert_string_equal(units_size(64 * KIB).text, "64 KiB");
    assert_string_equal(units_size(1536 * GIB).text, "1.5 TiB");
    assert_string_equal(units_size(1000 * MIB - 1).text, "1000 MiB");
    assert_string_equal(units_size(GIB - 1).text, "1 GiB");
    assert_string_equal(units_size(UINT64_MAX).text, "16 EiB");
}

static void exact_size_reads_back_the_same(void **state)
{
    assert_string_equal(units_exact_size(1536 * MIB).text, "1536M");
    uint64_t seed = 1;
    for (unsigned i = 0; i < 10000; i++) {
        uint64_t bytes = random_next(&seed) >> random_below(&seed, 64);
        bytes = bytes << random_below(&seed, 64) & INT64_MAX;
        assert_int_equal(parsed(units_parse_size, units_exact_size(bytes).text), bytes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_binary_however_they_are_typed),
        cmocka_unit_test(fraction_is_rounded_up_to_a_sector),
        cmocka_unit_test(unclear_size_is_refused),
        cmocka_unit_test(refusal_names_a_sign_or_bits),
        cmocka_unit_test(overflow_is_refused),
        cmocka_unit_test(counts_are_whole_and_decimal),
        cmocka_unit_test(step_starts_from_the_present_size),
        cmocka_unit_test(sizes_are_shown_to_three_figures),
        cmocka_unit_test(exact_size_reads_back_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
