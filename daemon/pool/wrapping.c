#include "pool/wrapping.h"

#include <openssl/evp.h>
#include <string.h>

#include "runtime/worker.h"

enum { SCRYPT_BLOCK_SIZE = 8, SCRYPT_PARALLELISM = 2, MAX_PARALLELISM = 8 };
enum { WRAPPING_KEY_BYTES = 32 };

static void fill_randomly(uint8_t *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += sizeof(uint64_t))
        memcpy(bytes + at, &(uint64_t){ loop_random() }, sizeof(uint64_t));
}

void wrapping_make_key(struct data_key *key)
{
    fill_randomly(key->bytes, sizeof key->bytes);
}

struct wrapped_key wrapping_prepare(unsigned cost)
{
    struct wrapped_key wrapped = { cost, SCRYPT_BLOCK_SIZE, SCRYPT_PARALLELISM };
    fill_randomly(wrapped.salt, sizeof wrapped.salt);
    return wrapped;
}

bool wrapping_is_sound(const struct wrapped_key *wrapped)
{
    return wrapped->cost_log2 && wrapped->cost_log2 <= MAX_KEY_COST &&
           wrapped->block_size == SCRYPT_BLOCK_SIZE && wrapped->parallelism &&
           wrapped->parallelism <= MAX_PARALLELISM;
}

/* With the pool's id in the salt, a key that is copied from another pool does not open. */
static bool derive(const struct stored_key *stored, const struct passphrase *passphrase,
                   uint8_t key[WRAPPING_KEY_BYTES])
{
    const struct wrapped_key *wrapped = &stored->wrapped;
    uint8_t salt[sizeof stored->pool_id + sizeof wrapped->salt];
    memcpy(mempcpy(salt, stored->pool_id, sizeof stored->pool_id), wrapped->salt,
           sizeof wrapped->salt);

    /* One at a time, however many pools open at once: each takes more memory than a small pool. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    WITH_THREAD_LOCK(&lock);
    return EVP_PBE_scrypt((const char *)passphrase->digest, sizeof passphrase->digest, salt,
                          sizeof salt, UINT64_C(1) << wrapped->cost_log2, wrapped->block_size,
                          wrapped->parallelism, 2 * KIB << MAX_KEY_COST, key, WRAPPING_KEY_BYTES);
}

static int transform(const struct stored_key *stored, const struct passphrase *passphrase,
                     bool wraps, const uint8_t *input, int length, uint8_t *output)
{
    assert(wrapping_is_sound(&stored->wrapped));
    uint8_t key[WRAPPING_KEY_BYTES];
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    int err = 0;
    if (!context || !derive(stored, passphrase, key) ||
        !EVP_CipherInit_ex2(context, EVP_aes_256_wrap(), key, NULL, wraps, NULL))
        err = -ENOMEM;
    else if (EVP_CipherUpdate(context, output, &length, input, length) <= 0)
        err = -EKEYREJECTED;
    EVP_CIPHER_CTX_free(context);
    explicit_bzero(key, sizeof key);
    return err;
}

int wrapping_wrap(struct stored_key *stored, const struct passphrase *passphrase,
                  const struct data_key *key)
{
    return transform(stored, passphrase, true, key->bytes, sizeof key->bytes,
                     stored->wrapped.bytes);
}

int wrapping_unwrap(const struct stored_key *stored, const struct passphrase *passphrase,
                    struct data_key *key)
{
    return transform(stored, passphrase, false, stored->wrapped.bytes, sizeof stored->wrapped.bytes,
                     key->bytes);
}
