#include <arpa/inet.h>

#include "common/address.h"
#include "tests/support/daemon.h"

static struct address_range parsed(const char *text)
{
    struct address_range range;
    assert_int_equal(address_parse(text, &range, &(struct error){}), 0);
    return range;
}

static void each_range_has_one_spelling(void **state)
{
    const char *cases[][2] = {
        { "192.0.2.7/32", "192.0.2.7" },        { "::ffff:192.0.2.0/120", "192.0.2.0/24" },
        { "0.0.0.0/0", "0.0.0.0/0" },           { "::/0", "::/0" },
        { "[2001:DB8:0:0::7]", "2001:db8::7" }, { "[2001:db8::]/33", "2001:db8::/33" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct address_range range = parsed(cases[i][0]), again = parsed(cases[i][1]);
        assert_string_equal(address_format(&range).text, cases[i][1]);
        assert_memory_equal(&range, &again, sizeof range);
    }
}

static void doubtful_text_is_refused(void **state)
{
    const char *cases[] = {
        "",
        "/",
        "[]",
        "[",
        "localhost",
        "192.0.2",
        "192.0.2.256",
        "192.0.2.07",
        "0x7f.0.0.1",
        "192.0.2.7:10809",
        "192.0.2.0/",
        "192.0.2.0/33",
        "192.0.2.0/-8",
        "192.0.2.0/+24",
        "192.0.2.0/24x",
        "192.0.2.0/ 24",
        "192.0.2.0/4294967320",
        "192.0.2.0/255.255.255.0",
        "192.0.2.1/31",
        "::1/129",
        "::1/0",
        "fe80::1%eth0",
        "*",
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        if (address_parse(cases[i], &(struct address_range){}, &(struct error){}) != -EINVAL)
            fail_msg("\"%s\" was taken.", cases[i]);
}

static void range_holds_its_own_addresses_and_no_others(void **state)
{
    const struct {
        const char *range, *part;
        bool inside;
    } cases[] = {
        { "192.0.2.64/27", "192.0.2.64", true },
        { "192.0.2.64/27", "192.0.2.95", true },
        { "192.0.2.64/27", "192.0.2.63", false },
        { "192.0.2.64/27", "192.0.2.96", false },
        { "192.0.2.64/27", "192.0.2.64/26", false },
        { "0.0.0.0/0", "255.255.255.255", true },
        { "0.0.0.0/0", "::1", false },
        { "::/0", "192.0.2.7", false },
        { "::/0", "::1", true },
        { "2001:db8::/33", "2001:db8:7fff::1", true },
        { "2001:db8::/33", "2001:db8:8000::", false },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct address_range range = parsed(cases[i].range), part = parsed(cases[i].part);
        assert_int_equal(address_contains(&range, &part), cases[i].inside);
    }
}

static void ipv4_peer_is_the_same_on_either_kind_of_socket(void **state)
{
    struct sockaddr_in plain = { AF_INET, htons(1), { htonl(0xc0000207) } };
    struct sockaddr_in6 mapped = { AF_INET6, htons(2) };
    inet_pton(AF_INET6, "::ffff:192.0.2.7", &mapped.sin6_addr);
    struct address_range expected = parsed("192.0.2.7"), address;
    assert_true(address_from_socket((struct sockaddr *)&plain, &address));
    assert_memory_equal(&address, &expected, sizeof address);
    assert_true(address_from_socket((struct sockaddr *)&mapped, &address));
    assert_memory_equal(&address, &expected, sizeof address);
    assert_false(address_from_socket(&(struct sockaddr){ AF_UNIX }, &address));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_range_has_one_spelling),
        cmocka_unit_test(doubtful_text_is_refused),
        cmocka_unit_test(range_holds_its_own_addresses_and_no_others),
        cmocka_unit_test(ipv4_peer_is_the_same_on_either_kind_of_socket),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
