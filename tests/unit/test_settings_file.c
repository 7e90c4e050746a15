#include <string.h>
#include <unistd.h>

#include "common/settings_file.h"
#include "tests/support/daemon.h"

struct sample {
    uint64_t memory, port;
    bool quiet;
    const char *summary; /* "NAME LEVEL SCAN..." */
};

static int read_sample(struct daemon *daemon, const char *text, struct sample *sample,
                       struct error *error)
{
    const char *name = "-", *level = "-";
    const config_setting_t *nbd = NULL, *scan = NULL, *pools = NULL;
    const struct settings_key keys[] = {
        { "name", SETTINGS_TEXT, .text = &name },
        { "level", SETTINGS_WORD, .text = &level },
        { "memory", SETTINGS_SIZE, .number = &sample->memory, .min = 48 * MIB },
        { "quiet", SETTINGS_FLAG, .flag = &sample->quiet },
        { "nbd", SETTINGS_GROUP, .setting = &nbd },
        { "scan", SETTINGS_TEXTS, .setting = &scan },
        { "pools", SETTINGS_GROUPS, .setting = &pools },
        {},
    };
    const struct settings_key nbd_keys[] = {
        { "port", SETTINGS_COUNT, .number = &sample->port, .max = 65535, .required = true },
        {},
    };
    *sample = (struct sample){};
    write_file("a.conf", text);

    CLEANUP(settings_close) struct settings_file *file = NULL;
    int err =
        settings_open("a.conf", &file, error) ?: settings_read(settings_root(file), keys, error);
    if (!err && nbd)
        err = settings_read(nbd, nbd_keys, error);
    sample->summary = format_text(daemon, "%s %s", name, level);
    for (unsigned i = 0; i < settings_length(scan); i++)
        sample->summary = format_text(daemon, "%s %s", sample->summary, settings_text_at(scan, i));
    return err;
}

static struct sample accepted(struct daemon *daemon, const char *text)
{
    struct sample sample;
    struct error error;
    if (read_sample(daemon, text, &sample, &error))
        fail_msg("%s", error.text);
    return sample;
}

static const char *refusal(struct daemon *daemon, const char *text)
{
    struct error error;
    if (!read_sample(daemon, text, &(struct sample){}, &error))
        fail_msg("This was accepted: %s", text);
    return format_text(daemon, "%s", error.text);
}

static void file_reads_the_same_however_it_was_saved(void **state)
{
    const char *forms[] = {
        "name = \"a#1\";\nmemory = \"10G\";\nscan = [\"/x\", \"/y/*\"];\n",
        "name = \"a#1\"; # it's \"odd\r\nmemory = \"10G\";\r\nscan = [\"/x\",\r\n\"/y/*\"];\r\n",
        "\xef\xbb\xbfname = \"a#1\"; memory = \"10G\"; scan = [\"/x\", \"/y/*\"];\n",
        "name = \"a#1\"; memory = \"10G\"; scan = [\"/x\", \"/y/*\"]; # the end",
        "name: \"a#1\" /* caf\xe9 */ memory: 10G, scan: (\"/x\", \"/y/*\", // more\n)",
    };
    for (size_t i = 0; i < ARRAY_COUNT(forms); i++) {
        struct sample sample = accepted(*state, forms[i]);
        assert_string_equal(sample.summary, "a#1 - /x /y/*");
        assert_int_equal(sample.memory, 10 * GIB);
    }
    assert_string_equal(accepted(*state, "").summary, "- -");
    assert_string_equal(accepted(*state, "name = \"a\\\"5\\\\\";").summary, "a\"5\\ -");
    assert_true(accepted(*state, "quiet = TRUE;").quiet);
}

static void no_number_is_misread(void **state)
{
    assert_int_equal(accepted(*state, "memory = 10737418240;").memory, 10 * GIB);
    assert_int_equal(accepted(*state, "memory = 4294967296L;").memory, 4 * GIB);
    assert_int_equal(accepted(*state, "nbd = { port = 010; };").port, 10);
    assert_string_equal(accepted(*state, "level = 00;").summary, "- 00");

    assert_contains(refusal(*state, "nbd = { port = 4294967376; };"), "at most 65535");
    assert_contains(refusal(*state, "memory = 99999999999999999999L;"), "too large");
    assert_contains(refusal(*state, "memory = 0xFFFFFFFF;"), "not a size");
    assert_contains(refusal(*state, "memory = -1;"), "is negative");
    assert_contains(refusal(*state, "memory = 512;"), "at least 48M, not 512");
    assert_contains(refusal(*state, "nbd = { port = 10 809; };"), "needs a key");
}

static void mistake_is_refused_with_file_and_line(void **state)
{
    const char *cases[][2] = {
        { "memroy = 1G;", "Unknown key \"memroy\". Did you mean \"memory\"?" },
        { "nbd = { banana = 1; };", "Unknown key \"banana\". The keys here are port." },
        { "nbd = { };", "The key \"port\" is missing." },
        { "name = 5;", "name must be a string" },
        { "quiet = \"true\";", "quiet must be true or false" },
        { "quiet = yes;", "yes is not a value" },
        { "memory = true;", "memory must be a size" },
        { "nbd = 1;", "nbd must be a group" },
        { "scan = \"/x\";", "scan must be a list of strings" },
        { "scan = [ 1 ];", "scan must be a list of strings" },
        { "pools = { a = { }; };", "pools must be a list of groups" },
        { "scan = [ \"/x\" \"/y\" ];", "A comma is missing" },
        { "name = \"a\"; name = \"b\";", "duplicate setting name" },
        { "name = \"a\"; \"\nmemory = 1G;", "A quote is not closed" },
        { "/* old\nmemory = 1G;", "The comment that starts here is never closed" },
        { "@include \".\"", "@include is not supported" },
        { "{ \"name\": \"a\" }", "This looks like JSON" },
        { "name = 'a';", "Put text in double quotes" },
        { "name = \xe2\x80\x9cx\xe2\x80\x9d;", "The character \"\\xe2\"" },
        { "name \"a\";", "A value needs a key" },
        { "memory = 10 GB;", "syntax error" },
        { "scan = (((((((((((((((((", "Brackets may nest only 16 deep" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        const char *text = format_text(*state, "/* one\r\n two */\r\n%s\r\n", cases[i][0]);
        assert_contains(refusal(*state, text), format_text(*state, "a.conf:3: %s", cases[i][1]));
    }
}

static void what_is_not_a_settings_file_is_refused(void **state)
{
    struct settings_file *file = NULL;
    struct error error;
    assert_int_equal(settings_open("absent", &file, &error), -ENOENT);
    assert_int_equal(settings_open(".", &file, &error), -EISDIR);

    write_file("a.conf", "name = \"a\";");
    assert_int_equal(truncate("a.conf", 100), 0);
    assert_int_equal(settings_open("a.conf", &file, &error), -EINVAL);
    assert_contains(error.text, "NUL bytes");
    assert_int_equal(truncate("a.conf", TIB), 0);
    assert_int_equal(settings_open("a.conf", &file, &error), -EFBIG);
    assert_contains(error.text, "The limit is 4 MiB");
    assert_null(file);

    assert_contains(refusal(*state, "# old Mac\rname = \"a\";\r"), "CR alone");
    const char *keys = "";
    for (unsigned i = 0; i <= SETTINGS_MAX_KEYS; i++)
        keys = format_text(*state, "%sk%u = 1;", keys, i);
    assert_contains(refusal(*state, keys), "only 100 keys");
}

static void damaged_file_is_read_or_refused_with_its_line(void **state)
{
    const char *sound = "name = \"a\"; # b\nscan = [\"/x\",];\n/* c */ nbd = { port = 80; };\n";
    const char marks[] = "\"\\/*#=;,{}[]()@.-+5Lx \n";
    uint64_t seed = 1;
    for (unsigned i = 0; i < 300; i++) {
        char *text = (char *)format_text(*state, "%s", sound);
        for (unsigned changes = 1 + i % 3; changes--;)
            text[random_below(&seed, strlen(sound))] = marks[random_below(&seed, strlen(marks))];
        struct error error;
        if (read_sample(*state, text, &(struct sample){}, &error))
            assert_memory_equal(error.text, "a.conf:", strlen("a.conf:"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(file_reads_the_same_however_it_was_saved),
        daemon_test(no_number_is_misread),
        daemon_test(mistake_is_refused_with_file_and_line),
        daemon_test(what_is_not_a_settings_file_is_refused),
        daemon_test(damaged_file_is_read_or_refused_with_its_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
