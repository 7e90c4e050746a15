#include "tests/support/scatter.h"

#include <string.h>

enum { DEPTH = 16, BLOCK_WORDS = BLOCK_BYTES / sizeof(uint64_t), SILENCE_MS = 60000 };

/* A prime, so that its multiples reach every block of a smaller range. */
#define STRIDE UINT64_C(2654435761)

static void make_block(uint64_t *words, uint64_t block, uint64_t version)
{
    uint64_t state = version << 40 | block;
    for (size_t i = 0; i < BLOCK_WORDS; i++)
        words[i] = version ? random_next(&state) : 0;
}

void await_requests(struct nbd_handle *nbd)
{
    while (nbd_aio_in_flight(nbd) > 0)
        assert_int_equal(nbd_poll(nbd, SILENCE_MS), 1);
    for (int64_t cookie; (cookie = nbd_aio_peek_command_completed(nbd)) > 0;)
        assert_int_equal(nbd_aio_command_completed(nbd, cookie), 1);
}

static void scatter(struct nbd_handle *nbd, uint64_t first, uint64_t count, uint64_t version,
                    bool writing)
{
    uint64_t expected[DEPTH][BLOCK_WORDS], found[DEPTH][BLOCK_WORDS];
    for (uint64_t done = 0; done < count; done += DEPTH) {
        size_t batch = MIN(DEPTH, count - done);
        for (size_t i = 0; i < batch; i++) {
            uint64_t block = first + (done + i) * STRIDE % count, offset = block * BLOCK_BYTES;
            make_block(expected[i], block, version);
            int64_t cookie =
                writing
                    ? nbd_aio_pwrite(nbd, expected[i], BLOCK_BYTES, offset, NBD_NULL_COMPLETION, 0)
                    : nbd_aio_pread(nbd, found[i], BLOCK_BYTES, offset, NBD_NULL_COMPLETION, 0);
            assert_true(cookie > 0);
        }
        await_requests(nbd);
        assert_true(writing || !memcmp(found, expected, batch * BLOCK_BYTES));
    }
}

void scatter_write(struct nbd_handle *nbd, uint64_t first, uint64_t count, uint64_t version)
{
    scatter(nbd, first, count, version, true);
}

void scatter_read(struct nbd_handle *nbd, uint64_t first, uint64_t count, uint64_t version)
{
    scatter(nbd, first, count, version, false);
}
