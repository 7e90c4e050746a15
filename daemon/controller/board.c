#include "controller/board.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/alloc.h"

/* Enough for the most drives with the longest paths, all escaped. */
#define SHEET_BYTES (2 * MIB)
#define LOCK_POLL_NS (2 * MILLISECOND_NS)

struct sheet {
    _Atomic uint64_t edition; /* Its lowest bit picks the text. The other is the writer's draft. */
    char texts[2][SHEET_BYTES];
};

struct layout {
    uint64_t last_saver;
    struct sheet sheets[SHEET_OF_FORMER_DRIVES + 1];
};
static_assert(sizeof(struct layout) == 8 + 65 * (8 + 4 * MIB),
              "a change here must raise PAIR_VERSION");

int WAITS board_open(struct board *board, struct locker *locker, const struct paths *paths,
                     struct error *error)
{
    board->memory = locker_map(locker, (struct locker_key){ LOCKER_OWNERS }, sizeof(struct layout));
    AUTO_FREE char *path = alloc_printf("%s/pools.lock", paths->run_dir);
    board->lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return board->lock_fd < 0 ? error_set(error, -errno, "Cannot open %s: %m.", path) : 0;
}

void board_close(struct board *board)
{
    if (board->memory.data && board->lock_fd >= 0)
        close(board->lock_fd);
    shared_memory_unmap(&board->memory);
}

static struct sheet *sheet_at(const struct board *board, unsigned index)
{
    return &((struct layout *)board->memory.data)->sheets[index];
}

bool board_write(struct board *board, unsigned index, const json_t *json)
{
    struct sheet *sheet = sheet_at(board, index);
    uint64_t edition = sheet->edition;
    char *draft = sheet->texts[(edition + 1) % 2];
    size_t length = json ? json_dumpb(json, draft, SHEET_BYTES, JSON_COMPACT) : 0;
    assert(length < SHEET_BYTES);
    draft[length] = '\0';
    if (strcmp(draft, sheet->texts[edition % 2]) == 0)
        return false;
    sheet->edition = edition + 1;
    /* The next draft must not show before this edition does. */
    atomic_thread_fence(memory_order_release);
    return true;
}

uint64_t board_edition(const struct board *board, unsigned index)
{
    return sheet_at(board, index)->edition;
}

json_t *board_read(const struct board *board, unsigned index, uint64_t *edition)
{
    const struct sheet *sheet = sheet_at(board, index);
    AUTO_FREE char *text = NULL;
    do {
        *edition = sheet->edition;
        free(text);
        text = alloc_printf("%.*s", (int)SHEET_BYTES - 1, sheet->texts[*edition % 2]);
        atomic_thread_fence(memory_order_acquire);
    } while (sheet->edition != *edition);
    return json_loads(text, 0, NULL);
}

/* The kernel frees a dead peer's flock only after its last rename of the file has ended. */
struct board *WAITS board_lock(struct board *board)
{
    mutex_lock(&board->lock);
    while (flock(board->lock_fd, LOCK_EX | LOCK_NB))
        fiber_sleep(LOCK_POLL_NS);
    return board;
}

void board_unlock(struct board **board)
{
    flock((*board)->lock_fd, LOCK_UN);
    mutex_unlock(&(*board)->lock);
}

uint64_t *board_last_saver(struct board *board)
{
    return &((struct layout *)board->memory.data)->last_saver;
}
