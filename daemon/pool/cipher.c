#include "pool/cipher.h"

#include <openssl/evp.h>
#include <stdlib.h>

#include "common/alloc.h"
#include "drive/stored.h"

/* Each has its key schedule from the start, so that a block only sets the tweak. */
struct cipher {
    EVP_CIPHER_CTX *encryption, *decryption;
};

static EVP_CIPHER_CTX *new_context(const struct data_key *key, bool encrypts)
{
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    bool ready =
        context && EVP_CipherInit_ex2(context, EVP_aes_256_xts(), key->bytes, NULL, encrypts, NULL);
    assert(ready);
    return context;
}

struct cipher *cipher_create(const struct data_key *key)
{
    struct cipher *cipher = NEW(struct cipher);
    *cipher = (struct cipher){ new_context(key, true), new_context(key, false) };
    return cipher;
}

void cipher_destroy(struct cipher *cipher)
{
    if (!cipher)
        return;
    EVP_CIPHER_CTX_free(cipher->encryption);
    EVP_CIPHER_CTX_free(cipher->decryption);
    free(cipher);
}

static void run(EVP_CIPHER_CTX *context, uint64_t place, const void *input, void *output)
{
    enum { SAME_DIRECTION = -1 };
    const le64 tweak[2] = { place };
    int length;
    bool done =
        EVP_CipherInit_ex2(context, NULL, NULL, (const uint8_t *)tweak, SAME_DIRECTION, NULL) &&
        EVP_CipherUpdate(context, output, &length, input, BLOCK_BYTES);
    assert(done && length == BLOCK_BYTES);
}

void cipher_encrypt(struct cipher *cipher, uint64_t place, const void *plain, void *encrypted)
{
    run(cipher->encryption, place, plain, encrypted);
}

void cipher_decrypt(struct cipher *cipher, uint64_t place, void *block)
{
    run(cipher->decryption, place, block, block);
}
