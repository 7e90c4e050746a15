/* AES-256-XTS for blocks of volumes. The tweak is the block's place in its family of volumes, which
 * neither a snapshot nor a move changes: so nothing but a host's read or write needs the key. */
#pragma once

#include "common/base.h"

struct cipher;

/* `place` is the family's number times 2^36, plus the block's. */
void cipher_encrypt(struct cipher *cipher, uint64_t place, const void *plain, void *encrypted);
void cipher_decrypt(struct cipher *cipher, uint64_t place, void *block);
