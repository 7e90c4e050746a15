/* What the tests of encrypted pools share. Each use of a passphrase takes lund a good part of a
 * second, so they make the most of few, and leave many cases to LUND_TEST_FULL. */
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "common/alloc.h"
#include "tests/system/upkeep.h"

#define PASSPHRASE "correct horse battery staple"

/* The files "key" and "key.crlf" hold PASSPHRASE, and "other" another. */
static inline void write_keys(void)
{
    write_file("key", PASSPHRASE);
    write_file("key.crlf", PASSPHRASE "\r\n");
    write_file("other", "another one\n");
}

/* On the files d0, d1, ..., with a marked volume tank/db, in a running lund. */
static inline void create_encrypted(struct daemon *daemon, const char *level, unsigned count)
{
    write_keys();
    run_ok(daemon, "lunctl pool create tank --level %s --key-file key %s", level,
           make_drives(daemon, "d", count, DRIVE_BYTES));
    run_ok(daemon, "lunctl volume create tank/db --size 8M");
    mark_volume(daemon, "tank/db", 1);
}

/* Passes over holes, which is most of a drive. */
static inline unsigned count_in_file(const char *path, const void *bytes, size_t length)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    assert_true(fd >= 0);
    unsigned count = 0;
    for (off_t start, end = 0; (start = lseek(fd, end, SEEK_DATA)) >= 0;) {
        end = lseek(fd, start, SEEK_HOLE);
        AUTO_FREE char *data = NEW_ARRAY(char, end - start);
        assert_int_equal(pread(fd, data, end - start, start), end - start);
        for (char *at = data; (at = memmem(at, data + (end - start) - at, bytes, length));
             at += length)
            count++;
    }
    close(fd);
    return count;
}
