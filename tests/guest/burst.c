#include "tests/guest/burst.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/alloc.h"

enum { PATIENCE_SECONDS = 300 };

static void fill(char *data, size_t bytes, uint64_t seed)
{
    for (uint64_t *word = (uint64_t *)data; (char *)word < data + bytes; word++)
        *word = random_next(&seed);
}

static uint64_t offset_of(unsigned write, size_t write_bytes)
{
    return 2 * write_bytes * write;
}

struct burst *burst_start(const char *device, unsigned count, size_t write_bytes, uint64_t seed)
{
    struct burst *burst = NEW(struct burst);
    *burst = (struct burst){ .count = count, .write_bytes = write_bytes };
    burst->fd = open(device, O_WRONLY | O_DIRECT | O_CLOEXEC);
    assert_true(burst->fd >= 0);
    /* Shared, so that the fixture's forks leave the pages alone. */
    burst->data =
        mmap(NULL, count * write_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(burst->data != MAP_FAILED);
    fill(burst->data, count * write_bytes, seed);

    assert_int_equal(io_uring_queue_init(count, &burst->uring, 0), 0);
    for (unsigned i = 0; i < count; i++) {
        struct io_uring_sqe *entry = io_uring_get_sqe(&burst->uring);
        io_uring_prep_write(entry, burst->fd, burst->data + i * write_bytes, write_bytes,
                            offset_of(i, write_bytes));
        entry->flags |= IOSQE_ASYNC; /* Or a paused NBD device would block the caller. */
    }
    assert_int_equal(io_uring_submit(&burst->uring), count);
    return burst;
}

unsigned burst_answered(struct burst *burst)
{
    return io_uring_cq_ready(&burst->uring);
}

unsigned burst_finish(struct burst *burst)
{
    unsigned failed = 0;
    for (unsigned i = 0; i < burst->count; i++) {
        struct io_uring_cqe *completion;
        struct __kernel_timespec patience = { PATIENCE_SECONDS };
        int err;
        while ((err = io_uring_wait_cqe_timeout(&burst->uring, &completion, &patience)) == -EINTR)
            continue;
        assert_int_equal(err, 0);
        failed += completion->res != (int)burst->write_bytes;
        io_uring_cqe_seen(&burst->uring, completion);
    }
    io_uring_queue_exit(&burst->uring);
    munmap(burst->data, burst->count * burst->write_bytes);
    close(burst->fd);
    free(burst);
    return failed;
}

void assert_burst_landed(struct daemon *daemon, const char *volume, unsigned count,
                         size_t write_bytes, uint64_t seed)
{
    AUTO_FREE char *expected = alloc_array(count, write_bytes);
    AUTO_FREE char *found = alloc_array(count, write_bytes);
    fill(expected, count * write_bytes, seed);
    struct nbd_handle *nbd = daemon_connect(daemon, volume);
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(
            nbd_pread(nbd, found + i * write_bytes, write_bytes, offset_of(i, write_bytes), 0), 0);
    daemon_disconnect(daemon, nbd);
    assert_int_equal(memcmp(found, expected, count * write_bytes), 0);
}
