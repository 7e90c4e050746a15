#include "tests/guest/load.h"

#include <fcntl.h>
#include <liburing.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "common/alloc.h"

enum { BLOCKS_PER_SLOT = 16, BLOCKS = LOAD_DEPTH * BLOCKS_PER_SLOT };
enum { WORDS = BLOCK_BYTES / sizeof(uint64_t), SYNC_ONE_IN = 64 };

/* Each has blocks of its own, so no two requests overlap. */
struct slot {
    uint64_t words[WORDS];
    unsigned block;
    bool reads;
} __attribute__((aligned(BLOCK_BYTES)));

struct load {
    struct slot slots[LOAD_DEPTH];
    uint64_t versions[BLOCKS]; /* Every word of a block holds its version. */
    uint64_t seed;
    int fd;
    struct io_uring uring;
    pthread_t thread;

    atomic_bool stopping;
    _Atomic uint64_t answers, faults, longest_gap_ns;
};

static bool holds(const uint64_t *words, uint64_t version)
{
    return words[0] == version && !memcmp(words, words + 1, (WORDS - 1) * sizeof *words);
}

static void submit(struct load *load, struct slot *slot)
{
    uint64_t dice = random_next(&load->seed);
    slot->block = dice % BLOCKS_PER_SLOT * LOAD_DEPTH + (slot - load->slots);
    slot->reads = dice >> 62 == 0;
    uint64_t offset = (uint64_t)slot->block * BLOCK_BYTES;

    struct io_uring_sqe *entry = io_uring_get_sqe(&load->uring);
    if (slot->reads) {
        io_uring_prep_read(entry, load->fd, slot->words, BLOCK_BYTES, offset);
    } else {
        load->versions[slot->block] = dice;
        for (unsigned i = 0; i < WORDS; i++)
            slot->words[i] = dice;
        io_uring_prep_write(entry, load->fd, slot->words, BLOCK_BYTES, offset);
        /* These bring flushes, and commits of the file system's journal. */
        entry->rw_flags = (dice >> 32) % SYNC_ONE_IN ? 0 : RWF_SYNC;
    }
    io_uring_sqe_set_data(entry, slot);
}

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

static void *keep_busy(void *argument)
{
    struct load *load = argument;
    for (unsigned i = 0; i < LOAD_DEPTH; i++)
        submit(load, &load->slots[i]);

    uint64_t last_ns = now_ns();
    for (unsigned busy = LOAD_DEPTH; busy;) {
        struct io_uring_cqe *completion;
        io_uring_submit_and_wait(&load->uring, 1);
        while (!io_uring_peek_cqe(&load->uring, &completion)) {
            struct slot *slot = io_uring_cqe_get_data(completion);
            load->faults +=
                completion->res != BLOCK_BYTES || !holds(slot->words, load->versions[slot->block]);
            io_uring_cqe_seen(&load->uring, completion);

            uint64_t gap_ns = now_ns() - last_ns;
            last_ns += gap_ns;
            if (gap_ns > load->longest_gap_ns)
                load->longest_gap_ns = gap_ns;
            load->answers++;
            if (load->stopping)
                busy--;
            else
                submit(load, slot);
        }
    }
    return NULL;
}

struct load *load_start(const char *path)
{
    /* Shared, so that the fixture's forks leave the pages alone. */
    struct load *load =
        mmap(NULL, sizeof *load, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(load != MAP_FAILED);
    load->fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_DIRECT | O_CLOEXEC, 0600);
    assert_int_equal(fallocate(load->fd, 0, 0, (off_t)BLOCKS * BLOCK_BYTES), 0);
    assert_int_equal(io_uring_queue_init(LOAD_DEPTH, &load->uring, 0), 0);
    assert_int_equal(pthread_create(&load->thread, NULL, keep_busy, load), 0);
    return load;
}

uint64_t load_await_progress(struct load *load)
{
    uint64_t goal = load->answers + 2 * (uint64_t)LOAD_DEPTH;
    await_true(load->answers >= goal);
    return atomic_exchange(&load->longest_gap_ns, 0);
}

void load_stop(struct load *load)
{
    load->stopping = true;
    pthread_join(load->thread, NULL);
    io_uring_queue_exit(&load->uring);
    assert_int_equal(fsync(load->fd), 0);
    close(load->fd);
    assert_int_equal(load->faults, 0);
}

void load_verify(struct load *load, const char *path)
{
    size_t bytes = (size_t)BLOCKS * BLOCK_BYTES;
    AUTO_FREE uint64_t *words = alloc_array(1, bytes);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    assert_int_equal(read(fd, words, bytes), bytes);
    close(fd);
    for (size_t block = 0; block < BLOCKS; block++)
        assert_true(holds(words + block * WORDS, load->versions[block]));
    munmap(load, sizeof *load);
}
