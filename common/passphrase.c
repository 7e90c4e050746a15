#include "common/passphrase.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/names.h"
#include "common/units.h"

void secrets_forbid_dumps(void)
{
    /* This is for a debugger's dump, which root can still make. It comes first, because the file
     * belongs to root afterwards. */
    FILE *filter = fopen("/proc/self/coredump_filter", "we");
    if (filter) {
        fputs("0", filter);
        fclose(filter);
    }
    prctl(PR_SET_DUMPABLE, 0);
}

/* All of them, or a binary key that ends in one would change when an editor adds another. */
static size_t without_line_ends(const char *bytes, size_t length)
{
    while (length && (bytes[length - 1] == '\n' || bytes[length - 1] == '\r'))
        length--;
    return length;
}

int passphrase_from_bytes(const void *bytes, size_t length, struct passphrase *passphrase)
{
    secrets_forbid_dumps();
    static const char byte_order_mark[3] = "\xef\xbb\xbf";
    const char *start = bytes, *end = start + length;
    if (length >= sizeof byte_order_mark && !memcmp(start, byte_order_mark, sizeof byte_order_mark))
        start += sizeof byte_order_mark;
    end = start + without_line_ends(start, end - start);
    if (end == start)
        return -ENODATA;
    bool done = SHA256((const uint8_t *)start, end - start, passphrase->digest);
    assert(done);
    return 0;
}

/* Without stdio, which would keep a copy. */
static ssize_t read_up_to(const char *path, char *bytes, size_t room)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return -errno;
    ssize_t length = 0, count;
    while ((count = TEMP_FAILURE_RETRY(read(fd, bytes + length, room - length))) > 0)
        length += count;
    if (count < 0)
        length = -errno;
    close(fd);
    return length;
}

int passphrase_read_file(const char *path, struct passphrase *passphrase, struct error *error)
{
    secrets_forbid_dumps();
    size_t room = 2 * PASSPHRASE_MAX_BYTES;
    AUTO_FREE char *bytes = NEW_ARRAY(char, room);
    ssize_t length = read_up_to(path, bytes, room);
    int err = 0;
    if (length < 0)
        err = error_set(error, (int)length, "Cannot read the key file %s: %s.",
                        name_printable(path).text, strerror((int)-length));
    else if ((size_t)length == room || without_line_ends(bytes, length) > PASSPHRASE_MAX_BYTES)
        err = error_set(error, -EFBIG,
                        "The key file %s is larger than %s, which is the limit. Is it the right "
                        "file?",
                        name_printable(path).text, units_size(PASSPHRASE_MAX_BYTES).text);
    else if (passphrase_from_bytes(bytes, length, passphrase))
        err = error_set(error, -ENODATA,
                        "The key file %s is empty. Put a passphrase or random bytes in it.",
                        name_printable(path).text);
    explicit_bzero(bytes, room);
    return err;
}

int passphrase_parse(const char *text, struct passphrase *passphrase)
{
    secrets_forbid_dumps();
    size_t length;
    bool valid =
        OPENSSL_hexstr2buf_ex(passphrase->digest, sizeof passphrase->digest, &length, text, '\0');
    return valid && length == sizeof passphrase->digest ? 0 : -EINVAL;
}

void passphrase_format(const struct passphrase *passphrase, struct passphrase_text *text)
{
    OPENSSL_buf2hexstr_ex(text->text, sizeof text->text, NULL, passphrase->digest,
                          sizeof passphrase->digest, '\0');
}

void passphrase_wipe(struct passphrase *passphrase)
{
    explicit_bzero(passphrase, sizeof *passphrase);
}
