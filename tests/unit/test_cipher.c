/* The cipher, the wrapping of its key, and what counts as a passphrase. */
#include <openssl/evp.h>
#include <string.h>

#include "pool/wrapping.h"
#include "tests/support/daemon.h"

enum { AES_BYTES = 16 };

static void fill(void *data, size_t length, uint64_t seed)
{
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)data)[i] = random_next(&seed);
}

static void aes_encrypt(const uint8_t key[32], uint8_t block[AES_BYTES])
{
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    assert_true(EVP_EncryptInit(context, EVP_aes_256_ecb(), key, NULL));
    assert_true(EVP_EncryptUpdate(context, block, &(int){ 0 }, block, AES_BYTES));
    EVP_CIPHER_CTX_free(context);
}

/* IEEE 1619, from single AES blocks. */
static void xts_encrypt(const struct data_key *key, uint64_t unit, uint8_t data[BLOCK_BYTES])
{
    uint8_t tweak[AES_BYTES] = { 0 };
    for (int i = 0; i < 8; i++)
        tweak[i] = unit >> 8 * i;
    aes_encrypt(key->bytes + 32, tweak);
    for (uint8_t *block = data; block < data + BLOCK_BYTES; block += AES_BYTES) {
        for (int i = 0; i < AES_BYTES; i++)
            block[i] ^= tweak[i];
        aes_encrypt(key->bytes, block);
        uint8_t carry = tweak[AES_BYTES - 1] >> 7 ? 0x87 : 0;
        for (int i = 0; i < AES_BYTES; i++) {
            uint8_t byte = tweak[i];
            block[i] ^= byte;
            tweak[i] = byte << 1 ^ carry;
            carry = byte >> 7;
        }
    }
}

static void blocks_are_aes_256_xts_with_their_place_as_the_tweak(void **state)
{
    struct data_key key;
    fill(&key, sizeof key, 1);
    struct cipher *cipher = cipher_create(&key);
    const uint64_t places[] = { 0, 1, 1, UINT64_C(1) << 36, 0, UINT64_MAX };
    for (size_t i = 0; i < ARRAY_COUNT(places); i++) {
        uint8_t plain[BLOCK_BYTES], expected[BLOCK_BYTES], found[BLOCK_BYTES];
        fill(plain, sizeof plain, i / 2);
        xts_encrypt(&key, places[i], memcpy(expected, plain, sizeof plain));

        cipher_encrypt(cipher, places[i], plain, found);
        assert_memory_equal(found, expected, BLOCK_BYTES);
        cipher_decrypt(cipher, places[i], found);
        assert_memory_equal(found, plain, BLOCK_BYTES);
        cipher_encrypt(cipher, places[i], found, found);
        assert_memory_equal(found, expected, BLOCK_BYTES);
    }
    cipher_destroy(cipher);
}

static void a_key_opens_only_unchanged_and_with_its_passphrase(void **state)
{
    struct passphrase right = { "right" }, wrong = { "wrong" };
    struct data_key key, found;
    struct stored_key stored = { .pool_id = { 1, 2 }, .wrapped = { 4, 8, 1 } };
    fill(&key, sizeof key, 2);
    assert_int_equal(wrapping_wrap(&stored, &right, &key), 0);
    assert_null(memmem(&stored, sizeof stored, key.bytes, 8));
    assert_int_equal(wrapping_unwrap(&stored, &right, &found), 0);
    assert_memory_equal(&found, &key, sizeof key);
    assert_int_equal(wrapping_unwrap(&stored, &wrong, &found), -EKEYREJECTED);

    for (size_t i = 0; i < sizeof stored.wrapped; i++) {
        struct stored_key changed = stored;
        ((uint8_t *)&changed.wrapped)[i] ^= 2;
        if (wrapping_is_sound(&changed.wrapped))
            assert_int_equal(wrapping_unwrap(&changed, &right, &found), -EKEYREJECTED);
    }
    stored.pool_id[1]++;
    assert_int_equal(wrapping_unwrap(&stored, &right, &found), -EKEYREJECTED);
}

static void a_drive_cannot_ask_for_any_amount_of_memory_or_time(void **state)
{
    assert_true(wrapping_is_sound(&(struct wrapped_key){ MAX_KEY_COST, 8, 8 }));
    const struct wrapped_key bad[] = {
        { 0, 8, 1 }, { MAX_KEY_COST + 1, 8, 1 }, { 4, 9, 1 }, { 4, 8, 0 }, { 4, 8, 9 },
    };
    for (size_t i = 0; i < ARRAY_COUNT(bad); i++)
        assert_false(wrapping_is_sound(&bad[i]));
}

/* As `printf` makes it. */
static const char *key_of(struct daemon *daemon, const char *content)
{
    run_ok(daemon, "printf '%s' >key", content);
    struct passphrase passphrase, again;
    struct passphrase_text text;
    assert_int_equal(passphrase_read_file("key", &passphrase, &(struct error){}), 0);
    passphrase_format(&passphrase, &text);
    assert_int_equal(passphrase_parse(text.text, &again), 0);
    assert_memory_equal(&again, &passphrase, sizeof again);
    return format_text(daemon, "%s", text.text);
}

static void a_key_file_means_the_same_with_or_without_a_line_end(void **state)
{
    struct daemon *daemon = *state;
    /* The SHA-256 of "abc" in FIPS 180. */
    const char *abc = "BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD";
    const char *same[] = { "abc", "abc\\n", "abc\\r\\n", "abc\\n\\n", "\\357\\273\\277abc\\r\\n" };
    for (size_t i = 0; i < ARRAY_COUNT(same); i++)
        assert_string_equal(key_of(daemon, same[i]), abc);
    const char *others[] = { "abc ", "\\nabc", "abc\\nd", "abc\\0", "abc\\n\\0", "Abc" };
    for (size_t i = 0; i < ARRAY_COUNT(others); i++)
        assert_string_not_equal(key_of(daemon, others[i]), abc);
    assert_string_not_equal(key_of(daemon, "\\0\\377a"), key_of(daemon, "\\0\\377b"));
}

static void assert_refused(const char *path, int code, const char *message)
{
    struct error error;
    assert_int_equal(passphrase_read_file(path, &(struct passphrase){}, &error), code);
    assert_contains(error.text, path);
    assert_contains(error.text, message);
}

static void what_is_no_key_is_refused(void **state)
{
    struct daemon *daemon = *state;
    run_ok(daemon, "touch empty && echo >blank && mkdir folder && truncate -s 1M largest && "
                   "(cat largest; printf '\\r\\n') >ended && (cat largest; printf x) >larger");
    assert_refused("empty", -ENODATA, "is empty");
    assert_refused("blank", -ENODATA, "is empty");
    assert_refused("nothing", -ENOENT, "No such file");
    assert_refused("folder", -EISDIR, "Is a directory");
    assert_refused("larger", -EFBIG, "larger than 1 MiB");
    assert_refused("/dev/zero", -EFBIG, "larger than 1 MiB");

    struct passphrase largest, ended;
    assert_int_equal(passphrase_read_file("largest", &largest, &(struct error){}), 0);
    assert_int_equal(passphrase_read_file("ended", &ended, &(struct error){}), 0);
    assert_memory_equal(&largest, &ended, sizeof ended);

    const char *texts[] = { "", "ab", format_text(daemon, "%063d", 0),
                            format_text(daemon, "%066d", 0), format_text(daemon, "%063dg", 0) };
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++)
        assert_int_equal(passphrase_parse(texts[i], &largest), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_are_aes_256_xts_with_their_place_as_the_tweak),
        cmocka_unit_test(a_key_opens_only_unchanged_and_with_its_passphrase),
        cmocka_unit_test(a_drive_cannot_ask_for_any_amount_of_memory_or_time),
        daemon_test(a_key_file_means_the_same_with_or_without_a_line_end),
        daemon_test(what_is_no_key_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
