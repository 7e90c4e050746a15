/* What the controller remembers of a pool between runs, and the file that holds it.
 *
 * The drives hold the configuration. A record says only that the pool is to be opened here, where
 * to look first, and how new its members must be. */
#pragma once

#include "common/operations.h"
#include "pool/pool.h"

enum { MAX_POOLS = 64 };

struct member {
    unsigned id, span;
    enum drive_role role;
    uint64_t tag; /* Tells it from a former holder of its id. 0 until it is known. */
    uint64_t size_bytes;
    char path[DRIVE_PATH_MAX_BYTES + 1];
    char serial[DRIVE_SERIAL_MAX_BYTES + 1];
    /* Its own root is about this new, or newer. */
    uint64_t generation;
    uint64_t awaited_from_ns; /* See pool_awaits_drive_from. Not saved. */
    bool online;              /* When the pool was last open. */
    bool held;                /* It hung, and could come back at any moment. */
    /* The user chose to do without it, or it holds other data. It comes back only by readmission,
     * since pool_open could not tell which side to believe. */
    bool set_aside;
    bool is_block_device; /* Which may be late at boot. */
    bool found;           /* By the last attempt to open the pool. Not saved. */
    bool writes_back;     /* When the pool was last open. Not saved. */
};

/* A command that changes both the record and the drives is noted here first. If it is cut off, the
 * next attempt to open the pool shows how far it came, and the record follows the drives. */
enum unfinished {
    UNFINISHED_NOTHING,
    UNFINISHED_CREATE,
    UNFINISHED_IMPORT,
    UNFINISHED_IMPORT_AS,
    UNFINISHED_DESTROY,
    UNFINISHED_ERASE,
};

struct pool_record {
    struct pool_id id;
    char name[NAME_MAX_BYTES + 1];
    enum raid_level level;
    uint64_t generation;
    uint64_t machine;        /* This host's, when the pool was last open. */
    uint64_t answered_below; /* See pool_options. It is not saved. */
    enum unfinished unfinished;
    bool read_only;
    bool ignores_owner; /* It was imported with both --read-only and --takeover. */
    bool once; /* It stays out of the file, so it lasts only as long as the controllers do. */
    struct member *members;
    unsigned member_count;
};

bool pool_id_equal(struct pool_id first, struct pool_id second);

struct pool_id_text {
    char text[33];
};

struct pool_id_text pool_id_text(struct pool_id id);

/* The pointer lasts until the next is added. */
struct member *record_add_member(struct pool_record *record, unsigned id, enum drive_role role,
                                 const char *path);
bool member_is(const struct member *member, const struct pool_identity *identity);
/* True if the drive with this identity is an image of the member from an earlier time. */
bool member_is_newer_than(const struct member *member, const struct pool_identity *identity);
/* NULL if there is none. */
struct member *record_find_member(const struct pool_record *record,
                                  const struct pool_identity *identity);
bool record_has_member(const struct pool_record *record, const struct pool_identity *identity);

/* Replaces `record` with a newer one, which it takes, but keeps what only it knows of the members
 * that are out. */
void record_update(struct pool_record *record, struct pool_record newer);

json_t *record_to_json(const struct pool_record *record);
/* False if it is malformed. Either way, free the members. */
bool record_from_json(json_t *json, struct pool_record *record);

/* Blocks. Gives a state file's object, or NULL if there is no such file. A failure's message is a
 * clause that gives the cause. */
int record_read_file(const char *path, int newest_version, json_t **json, struct error *cause);

/* Blocks. After a crash the file is the old one or the new, and on 0 it is the new. */
int record_write_file(const char *path, const char *text);
