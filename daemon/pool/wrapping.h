/* A pool's data key under a passphrase: AES key wrap (RFC 3394), which detects a wrong passphrase,
 * with a key from scrypt. */
#pragma once

#include "common/passphrase.h"
#include "drive/key_place.h"
#include "pool/cipher.h"

/* scrypt takes 2^cost KiB. The limit is what a drive can ask of us. */
enum { DEFAULT_KEY_COST = 16, MAX_KEY_COST = 18 };

/* These two draw on the loop's randomness. The second gives parameters with a new salt. */
void wrapping_make_key(struct data_key *key);
struct wrapped_key wrapping_prepare(unsigned cost);

bool wrapping_is_sound(const struct wrapped_key *wrapped);

/* Fills in `stored->wrapped.bytes`. It blocks for as long as the cost says, and needs no loop.
 * 0 or -ENOMEM. */
int wrapping_wrap(struct stored_key *stored, const struct passphrase *passphrase,
                  const struct data_key *key);
/* The same, or -EKEYREJECTED. */
int wrapping_unwrap(const struct stored_key *stored, const struct passphrase *passphrase,
                    struct data_key *key);
