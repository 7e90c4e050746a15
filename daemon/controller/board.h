/* What both controllers know of the pools: memory in the locker, with a sheet of JSON for each.
 *
 * A sheet has one writer at a time. A kill at any instruction leaves its old text or its new, and
 * reading never waits. All on the main thread. */
#pragma once

#include "common/paths.h"
#include "controller/record.h"
#include "peer/locker.h"
#include "runtime/sync.h"

/* The sheets below this one are each a pool's, or blank. */
enum { SHEET_OF_FORMER_DRIVES = MAX_POOLS };

struct board {
    struct shared_memory memory;
    int lock_fd;
    struct mutex lock;
};

/* Close it whatever the result. */
int WAITS board_open(struct board *board, struct locker *locker, const struct paths *paths,
                     struct error *error);
void board_close(struct board *board);

/* NULL makes the sheet blank. False if it said the same already. */
bool board_write(struct board *board, unsigned sheet, const json_t *json);

/* Rises with each change. */
uint64_t board_edition(const struct board *board, unsigned sheet);
/* A new reference, or NULL for a blank sheet. */
json_t *board_read(const struct board *board, unsigned sheet, uint64_t *edition);

/* Keeps out other fibers and the peer. It is for what spans pools: their names, blank sheets, the
 * former drives, and the file. */
struct board *WAITS board_lock(struct board *board);
void board_unlock(struct board **board);
#define WITH_BOARD(locked) CLEANUP(board_unlock) struct board *held_board = board_lock(locked)

/* Under the lock: the token of the controller that last began to write the file. */
uint64_t *board_last_saver(struct board *board);
