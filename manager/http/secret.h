/* The random part of a session's or a token's text. Only its digest is kept. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "common/passphrase.h"

static inline struct passphrase_text secret_make(void)
{
    struct passphrase bytes;
    struct passphrase_text text;
    arc4random_buf(&bytes, sizeof bytes);
    passphrase_format(&bytes, &text);
    return text;
}

/* Comparing digests tells nothing of a secret, however long it takes. */
static inline struct passphrase_text secret_digest(const char *secret)
{
    struct passphrase digest = {};
    struct passphrase_text text;
    passphrase_from_bytes(secret, strlen(secret), &digest);
    passphrase_format(&digest, &text);
    return text;
}
