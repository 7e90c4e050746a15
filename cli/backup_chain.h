/* What one target is taken to hold: the snapshots kept for it, and a record of how far it got.
 *
 * The snapshots are found by their names, which hold the target's key. The record is a file on this
 * host. It only saves work: without it the target is compared with the snapshots. */
#pragma once

#include "cli/backup_gaps.h"
#include "cli/backup_target.h"
#include "common/limits.h"

/* A snapshot. Its name is empty if there is none. */
struct link {
    char name[2 * (NAME_MAX_BYTES + 1) + NAME_MAX_BYTES + 1]; /* "tank/db@backup-..." */
    char id[24];
    uint64_t size_bytes, created_at;
};

static inline bool link_exists(const struct link *link)
{
    return *link->name;
}

/* The part after the "@". */
static inline const char *link_short_name(const struct link *link)
{
    return strchr(link->name, '@') + 1;
}

/* Outside the gaps, the target equals `next` below `done_bytes`. From there on each sector is that
 * of `next` or of `base`, where no base stands for zeros; or anything, if `overwrites`. */
struct chain_state {
    struct link base, next;
    uint64_t done_bytes;
    bool overwrites;
    struct gaps gaps;
    struct stamp stamp;    /* If the target still has it, all this is so. */
    uint64_t target_bytes; /* The target's size, when it was last seen. */
};

struct chain {
    const struct paths *paths;
    const char *volume;
    const struct target *target;
    struct chain_state state;
    bool is_guessed;    /* No record fits the snapshots, so the state comes from them alone. */
    char *other_volume; /* What a record that does not fit says the target was a copy of. */

    char *record_path;
    int lock_fd;
};

/* Keeps other backups to the target out, until it is released. */
int chain_open(const struct paths *paths, const char *volume, const struct target *target,
               struct chain **chain, struct error *error);
void chain_release(struct chain **chain);

/* Records the state, durably. */
int chain_save(struct chain *chain, struct error *error);

/* Takes a snapshot of the volume. Until a saved state names it, it is a stray. */
int chain_take_snapshot(struct chain *chain, struct link *link, struct error *error);

/* Destroys the chain's snapshots that the state does not name. One that cannot be destroyed gets a
 * warning, and is left for the next run. */
void chain_prune(struct chain *chain);
