/* AES-256-XTS for blocks of volumes. The tweak is the block's place in its family of volumes, which
 * neither a snapshot nor a move changes: so nothing but a host's read or write needs the key. */
#pragma once

#include "common/base.h"

struct cipher;

struct data_key {
    uint8_t bytes[64]; /* The key for the data, then the one for the tweak. */
};

/* For one thread. */
struct cipher *cipher_create(const struct data_key *key);
/* Wipes it. Takes NULL too. */
void cipher_destroy(struct cipher *cipher);

/* `place` is the family's number times 2^36, plus the block's. */
void cipher_encrypt(struct cipher *cipher, uint64_t place, const void *plain, void *encrypted);
void cipher_decrypt(struct cipher *cipher, uint64_t place, void *block);
