/* Where a backup goes: naming it, opening it, and keeping it off what it must never be. */
#pragma once

#include "cli/backup_image.h"
#include "common/client.h"

enum { TARGET_KEY_DIGITS = 16 };

struct target {
    char *name; /* Absolute. */
    bool is_file;
    /* The same for every spelling of it that can be told without connecting. */
    char key[TARGET_KEY_DIGITS + 1];
    struct image *image; /* NULL while it is not open, or is a file that does not exist. */
};

int target_name(const char *typed, struct target *target, struct error *error);
void target_release(struct target *target);

/* Opens it, and locks a file. Creates and changes nothing. With `writes`, it refuses the volume
 * itself, a file that lies on it, and a drive of a pool. */
int target_open(struct target *target, const struct paths *paths, const char *volume, bool writes,
                struct image_group *group, struct error *error);

/* A global spare is not locked. Asking makes lund read each one, so this is only for a backup that
 * may overwrite: any other refuses a spare for its label. */
int target_refuse_spares(const struct target *target, const struct paths *paths,
                         struct error *error);

/* For an open target that is to be overwritten: refuses a drive of any pool, by its labels. */
int target_refuse_label(struct target *target, struct error *error);

/* Creates a file that is missing. */
int target_create(struct target *target, struct error *error);
/* Gives a file that size. */
int target_resize(struct target *target, uint64_t bytes, struct error *error);

/* Text that differs once a file has been written to or replaced. Empty if there is no such proof:
 * for an NBD export, or where times are kept in whole seconds. */
struct stamp {
    char text[96];
};

struct stamp target_stamp(const struct target *target);
/* The same, after writing: waits until a further write could not get the same times. */
struct stamp target_seal(const struct target *target);
