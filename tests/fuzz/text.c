/* What users type and write. Whatever a parser accepts must mean the same when it is printed and
 * parsed again, and a refusal must come with a message. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/address.h"
#include "common/alloc.h"
#include "common/level.h"
#include "common/names.h"
#include "common/passphrase.h"
#include "common/settings_file.h"
#include "common/units.h"
#include "drive/open.h"
#include "drive/uri.h"
#include "tests/fuzz/fuzz.h"

static struct error error;

static bool accepts(int result)
{
    assert(result <= 0 && (!result || *error.text));
    *error.text = '\0';
    return !result;
}

static char *text_from(const uint8_t *data, size_t size)
{
    return alloc_printf("%.*s", (int)size, (const char *)data);
}

static void add_texts(const char *const *texts)
{
    for (; *texts; texts++)
        fuzz_add_seed(*texts, strlen(*texts));
}

static void seed_sizes(const struct fuzz_target *target)
{
    add_texts((const char *[]){ "4096", "10G", "10 GiB", "1.5T", "+5g", "-512", "200M/s", "5,000",
                                "1_000k", "25%", "30d", "2 weeks", "never", "RAID-60", "8191P",
                                "9223372036854775807", "0.0000001E", NULL });
}

static void parse_sizes(const struct fuzz_target *target, const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = text_from(data, size);
    uint64_t value, again;
    if (accepts(units_parse_size(text, &value, &error))) {
        assert(value <= INT64_MAX && *units_size(value).text);
        assert(accepts(units_parse_size(units_exact_size(value).text, &again, &error)));
        assert(again == value);
    }
    assert(!accepts(units_parse_new_size(text, GIB, &value, &error)) || value <= INT64_MAX);
    assert(!accepts(units_parse_rate(text, &value, &error)) || value <= INT64_MAX);
    assert(!accepts(units_parse_count(text, &value, &error)) || value <= INT64_MAX);
    assert(!accepts(units_parse_percent(text, &value, &error)) || (value && value <= 100));
    assert(!accepts(units_parse_days(text, &value, &error)) || value <= MAX_SCRUB_DAYS);

    enum raid_level level, same;
    if (accepts(level_parse(text, &level, &error)))
        assert(accepts(level_parse(level_name(level), &same, &error)) && same == level);
}

static void seed_names(const struct fuzz_target *target)
{
    add_texts((const char *[]){ "tank", "tank/db", "tank/db@monday", "a-b_c.d/0@1", "/dev/sdb",
                                "./drives//d0", "nbd://user@[2001:db8::7]:10809/a%20b",
                                "NBDS+UNIX:///tank/db?socket=nbd.sock&x=y#z", "\xef\xbb\xbfkey\r\n",
                                NULL });
    AUTO_FREE char *longest = alloc_printf("%063d/%063d@%063d", 1, 2, 3);
    add_texts((const char *[]){ longest, NULL });
}

/* No file is looked at, and no host is looked up. */
static void parse_names(const struct fuzz_target *target, const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = text_from(data, size);
    if (accepts(name_check("pool", text, &error)))
        assert(strlen(text) <= NAME_MAX_BYTES && !strpbrk(text, "/@ \n") && *text != '.');

    struct volume_name name;
    bool is_volume = accepts(name_parse_volume(text, &name, &error));
    bool is_snapshot = accepts(name_parse_snapshot(text, &name, &error));
    assert(accepts(name_parse_lun(text, &name, &error)) == is_volume + is_snapshot);
    if (is_volume || is_snapshot) {
        AUTO_FREE char *joined = alloc_printf("%s/%s", name.pool, name.volume);
        assert(!strcmp(joined, text) && !name_of_snapshot(text) == is_volume);
    }

    struct nearest nearest = { text };
    nearest_offer(&nearest, "tank/db");
    nearest_suggest(&nearest, &error);
    struct printable printable = name_printable(text);
    for (const char *at = printable.text; *at; at++)
        assert(*at >= ' ' && *at <= '~');

    char absolute[DRIVE_PATH_MAX_BYTES + 1], again[DRIVE_PATH_MAX_BYTES + 1];
    accepts(uri_parse(text, &(struct uri){}, &error));
    if (accepts(device_name_absolute(text, "/a b", absolute, &error)))
        assert(accepts(device_name_absolute(absolute, "/c", again, &error)) &&
               !strcmp(absolute, again));

    struct passphrase passphrase, same;
    struct passphrase_text hex;
    if (!passphrase_parse(text, &passphrase) || !passphrase_from_bytes(data, size, &passphrase)) {
        passphrase_format(&passphrase, &hex);
        assert(!passphrase_parse(hex.text, &same) && !memcmp(&same, &passphrase, sizeof same));
    }
}

static void seed_addresses(const struct fuzz_target *target)
{
    add_texts((const char *[]){ "192.0.2.7", "192.0.2.0/24", "0.0.0.0/0", "2001:db8::7",
                                "[2001:db8::7]", "2001:db8::/32", "::/0", "::ffff:192.0.2.0/120",
                                "fe80::1%eth0", NULL });
}

static void parse_addresses(const struct fuzz_target *target, const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = text_from(data, size);
    struct address_range range, again;
    if (!accepts(address_parse(text, &range, &error)))
        return;
    assert(range.prefix_bits <= 128 && address_contains(&range, &range));
    assert(accepts(address_parse(address_format(&range).text, &again, &error)));
    assert(!memcmp(&range, &again, sizeof range));
}

static void seed_settings(const struct fuzz_target *target)
{
    add_texts((const char *[]){
        "\xef\xbb\xbf# a comment\nsize = 10G;\ncount = 4294967296; // another\nflag = true;",
        "text = \"a\\\"b\" \"c\"; word = 00;\ntexts = [ \"x\", \"y\", ];\n/* more */",
        "group = { size = \"1.5T\"; };\r\ngroups = ( { count = \"5k\"; }, { flag = FALSE; } );",
        NULL });
}

static void read_group(const config_setting_t *group)
{
    bool flag;
    const char *text;
    uint64_t number;
    const config_setting_t *inner = NULL, *texts = NULL, *groups = NULL;
    const struct settings_key keys[] = {
        { "flag", SETTINGS_FLAG, .flag = &flag },
        { "text", SETTINGS_TEXT, .text = &text },
        { "word", SETTINGS_WORD, .text = &text },
        { "count", SETTINGS_COUNT, .number = &number, .min = 1 },
        { "size", SETTINGS_SIZE, .number = &number, .max = TIB * 2 },
        { "group", SETTINGS_GROUP, .setting = &inner },
        { "texts", SETTINGS_TEXTS, .setting = &texts },
        { "groups", SETTINGS_GROUPS, .setting = &groups },
        {},
    };
    if (!group || !accepts(settings_read(group, keys, &error)))
        return;
    read_group(inner);
    for (unsigned i = 0; i < settings_length(texts); i++)
        assert(settings_text_at(texts, i));
    for (unsigned i = 0; i < settings_length(groups); i++)
        read_group(settings_at(groups, i));
}

static void parse_settings(const struct fuzz_target *target, const uint8_t *data, size_t size)
{
    int fd = memfd_create("settings", MFD_CLOEXEC);
    assert(write(fd, data, size) == (ssize_t)size);
    AUTO_FREE char *path = alloc_printf("/proc/self/fd/%d", fd);
    CLEANUP(settings_close) struct settings_file *file = NULL;
    if (accepts(settings_open(path, &file, &error)))
        read_group(settings_root(file));
    close(fd);
}

const struct fuzz_target text_targets[] = {
    { "sizes", NULL, seed_sizes, parse_sizes },
    { "names", NULL, seed_names, parse_names },
    { "addresses", NULL, seed_addresses, parse_addresses },
    { "settings", NULL, seed_settings, parse_settings },
    {},
};
