/* What opens an encrypted pool: a line that was typed, or a key file. Only its SHA-256 is kept and
 * sent, so that keys of any length and content are alike. That is as secret as the original. */
#pragma once

#include "common/error.h"

#define PASSPHRASE_MAX_BYTES MIB

struct passphrase {
    uint8_t digest[32];
};

/* In hex, as the control protocol has it. */
struct passphrase_text {
    char text[2 * sizeof(struct passphrase) + 1];
};

/* From now on this process leaves no core file, and other processes of its user cannot read its
 * memory. Wiping would not do: keys also pass through registers, stacks and libraries. Each
 * function that gives a passphrase calls this first. */
void secrets_forbid_dumps(void);

/* Line ends at the end, and a UTF-8 byte order mark at the start, are no part of it.
 *   -ENODATA  nothing else is there */
int passphrase_from_bytes(const void *bytes, size_t length, struct passphrase *passphrase);

/* The same, of a file or a pipe. */
int passphrase_read_file(const char *path, struct passphrase *passphrase, struct error *error);

/* 0 or -EINVAL. */
int passphrase_parse(const char *text, struct passphrase *passphrase);
void passphrase_format(const struct passphrase *passphrase, struct passphrase_text *text);

void passphrase_wipe(struct passphrase *passphrase);
#define AUTO_WIPE CLEANUP(passphrase_wipe)
