/* The operations of the control protocol and their parameters: one table, from which lunctl parses
 * its command line and prints its help, and against which lund checks a request.
 *
 * Operation "pool.create" is the command `lunctl pool create`, and its parameter "dry_run" is the
 * option --dry-run. See docs/control.md. */
#pragma once

#include <jansson.h>

#include "common/error.h"

enum { CONTROL_MAX_REQUEST_BYTES = 256 * 1024 };

/* In place of a request, this makes the connection one to the NBD server. */
#define CONTROL_NBD_LINE "nbd\n"

/* In place of a failure domain's name: the one that follows from the drive's path. */
#define DEFAULT_DOMAIN "default"

/* What a request may hold, and what operation_check turns that into. */
enum parameter_type {
    PARAMETER_FLAG,    /* A boolean. */
    PARAMETER_TEXT,    /* Any string. */
    PARAMETER_POOL,    /* A valid name. A pool's id is one. */
    PARAMETER_VOLUME,  /* A valid "tank/db". */
    PARAMETER_LEVEL,   /* What level_parse takes, as level_name gives it. */
    PARAMETER_CHOICE,  /* One of `choices`, in any case, as it is spelled there. */
    PARAMETER_COUNT,   /* An integer or "5k", as an integer that is not negative. */
    PARAMETER_SIZE,    /* The same, with "10G". */
    PARAMETER_RATE,    /* The same, with "200M" or "200M/s". */
    PARAMETER_PERCENT, /* From 1 to 100, with or without "%", as an integer. */
    PARAMETER_DAYS,    /* Up to MAX_SCRUB_DAYS: "30", "30d", "2 weeks" or "never", as an integer. */
    PARAMETER_NEW_SIZE,  /* A size, "+5G" or "-5G", as text for units_parse_new_size. */
    PARAMETER_DRIVES,    /* An array of 1 to POOL_MAX_DRIVES absolute paths or URIs, none longer
                          * than DRIVE_PATH_MAX_BYTES or with a control character. */
    PARAMETER_MEMBER,    /* A pool's drive, by its path, id or serial number, as text. */
    PARAMETER_MEMBERS,   /* An array of 1 to POOL_MAX_DRIVES of those. */
    PARAMETER_SNAPSHOT,  /* A valid "tank/db@monday". */
    PARAMETER_SNAPSHOTS, /* An array of 1 to MAX_SNAPSHOTS_AT_ONCE of those. */
    PARAMETER_LUN,       /* A volume or a snapshot. */
    PARAMETER_SCOPE,     /* A pool or a volume. */
    PARAMETER_HOST,      /* A valid name. */
    PARAMETER_KEEP,      /* A count that keep_check takes. */
    PARAMETER_ADDRESSES, /* A string of ranges with commas or spaces between, or an array of such,
                          * as a sorted array of 1 to HOST_MAX_RANGES from address_format. */
    PARAMETER_DOMAIN,    /* The name of a failure domain, or DEFAULT_DOMAIN. */
    PARAMETER_DOMAINS,   /* One of those for all of "drives", or one for each: with commas between,
                          * or in an array. As an array. */
    PARAMETER_SECRET,    /* A passphrase_text. It is never shown, logged or typed as an option. */
};

struct parameter {
    const char *name;
    enum parameter_type type;
    const char *placeholder; /* For its value in help: "SIZE". */
    const char *help;
    bool positional, required;
    const char *const *choices; /* Ends with NULL. */
};

static inline bool parameter_takes_integer(const struct parameter *parameter)
{
    enum parameter_type type = parameter->type;
    return type == PARAMETER_LEVEL || type == PARAMETER_COUNT || type == PARAMETER_KEEP ||
           type == PARAMETER_SIZE || type == PARAMETER_RATE || type == PARAMETER_PERCENT ||
           type == PARAMETER_DAYS || type == PARAMETER_NEW_SIZE;
}

static inline bool parameter_is_list(const struct parameter *parameter)
{
    return parameter->type == PARAMETER_DRIVES || parameter->type == PARAMETER_MEMBERS ||
           parameter->type == PARAMETER_SNAPSHOTS;
}

/* Over an array of pointers that ends with NULL. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define parameters_for_each(item, array)                                                           \
    for (const struct parameter *const *item##_at = array, *item; (item = *item##_at); item##_at++)
// NOLINTEND(bugprone-macro-parentheses)

enum operation_id {
    OPERATION_STATUS,
    OPERATION_STATS,
    OPERATION_CONTROLLER_LIST,
    OPERATION_POOL_CREATE,
    OPERATION_POOL_LIST,
    OPERATION_POOL_SHOW,
    OPERATION_POOL_LOST,
    OPERATION_POOL_IMPORT,
    OPERATION_POOL_EXPORT,
    OPERATION_POOL_DESTROY,
    OPERATION_POOL_UNLOCK,
    OPERATION_POOL_REKEY,
    OPERATION_POOL_ERASE,
    OPERATION_POOL_HANDOVER,
    OPERATION_POOL_KILL_OWNER, /* Not a command: `lunctl failover-test` uses it. */
    OPERATION_POOL_GROW,
    OPERATION_POOL_MIGRATE,
    OPERATION_POOL_SCRUB,
    OPERATION_POOL_SET,
    OPERATION_POOL_CHECK,
    OPERATION_DRIVE_LIST,
    OPERATION_DRIVE_SET,
    OPERATION_DRIVE_FAIL,
    OPERATION_DRIVE_ONLINE,
    OPERATION_DRIVE_REPLACE,
    OPERATION_DRIVE_REMOVE,
    OPERATION_SPARE_ADD,
    OPERATION_SPARE_LIST,
    OPERATION_SPARE_REMOVE,
    OPERATION_TASK_LIST,
    OPERATION_TASK_PAUSE,
    OPERATION_TASK_RESUME,
    OPERATION_TASK_CANCEL,
    OPERATION_EVENTS,
    OPERATION_VOLUME_CREATE,
    OPERATION_VOLUME_LIST,
    OPERATION_VOLUME_SHOW,
    OPERATION_VOLUME_LOST,
    OPERATION_VOLUME_SET,
    OPERATION_VOLUME_RESIZE,
    OPERATION_VOLUME_RENAME,
    OPERATION_VOLUME_DESTROY,
    OPERATION_VOLUME_CLONE,
    OPERATION_VOLUME_GRANT,
    OPERATION_VOLUME_REVOKE,
    OPERATION_VOLUME_DISCONNECT,
    OPERATION_SNAPSHOT_CREATE,
    OPERATION_SNAPSHOT_LIST,
    OPERATION_SNAPSHOT_SHOW,
    OPERATION_SNAPSHOT_ROLLBACK,
    OPERATION_SNAPSHOT_DESTROY,
    OPERATION_HOST_CREATE,
    OPERATION_HOST_LIST,
    OPERATION_HOST_SHOW,
    OPERATION_HOST_SET,
    OPERATION_HOST_DESTROY,
    OPERATION_CACHE_ADD,
    OPERATION_CACHE_SHOW,
    OPERATION_CACHE_SET,
    OPERATION_CACHE_REPLACE,
    OPERATION_CACHE_REMOVE,
    OPERATION_ATTACH,
    OPERATION_DETACH,
    OPERATION_ADVISE,
    OPERATION_TOKEN_CREATE,
    OPERATION_TOKEN_REVOKE,
    OPERATION_COUNT,
};

enum { OPERATION_MAX_PARAMETERS = 16 };

struct operation {
    const char *name;
    const char *summary;
    /* Positional ones first, in their order. Ends with NULL. */
    const struct parameter *parameters[OPERATION_MAX_PARAMETERS + 1];
    bool only_reads; /* A report, which is answered at once. */
    bool destroys;   /* It always loses data, so people are asked first. */
};

extern const struct operation operations[OPERATION_COUNT];

/* Not a command: lund-manager makes this change itself, and tells lund so that it is an event. */
static inline bool operation_is_managers(enum operation_id id)
{
    return id == OPERATION_TOKEN_CREATE || id == OPERATION_TOKEN_REVOKE;
}

int operation_find(const char *name, enum operation_id *id, struct error *error);

/* NULL if it has none of that name. */
const struct parameter *operation_parameter(const struct operation *operation, const char *name);

/* Checks a request's arguments, which may be NULL, and gives a new object in which each has its
 * one form. A null stands for an argument left out, and is dropped. */
int operation_check(const struct operation *operation, json_t *arguments, json_t **checked,
                    struct error *error);

/* The same for one value. The message does not name the parameter. */
int parameter_check(const struct parameter *parameter, json_t *value, json_t **checked,
                    struct error *error);

/* The same for one of PARAMETER_DRIVES. */
int drive_name_check(const json_t *drive, struct error *error);

/* The same for the number of snapshots that a volume's schedules keep, together. */
int keep_check(uint64_t count, struct error *error);

/* False if the request only looks, so that one that was cut off may simply be made again. */
bool operation_changes(enum operation_id id, const json_t *arguments);
/* For a change that was cut off: says how to tell whether it was made. */
void operation_append_doubt(enum operation_id id, const json_t *arguments, struct error *error);

/* If the request can lose data, by its nature or by a flag, the name of what it is about. */
const char *operation_victim(enum operation_id id, const json_t *arguments);

/* The volume or snapshot that checked arguments are about, the first if several, or NULL. */
const char *operation_subject(const json_t *arguments);

/* True for "pool.create" and "pool". */
bool operation_has_noun(const struct operation *operation, const char *noun);

/* Appends checked arguments, less the secrets, as lunctl would take them: "drive fail tank sdb". */
void operation_append_command(enum operation_id id, const json_t *arguments, struct error *text);

/* From checked arguments. One left out gives false, NULL or `otherwise`. */
bool argument_flag(const json_t *arguments, const char *name);
const char *argument_text(const json_t *arguments, const char *name);
uint64_t argument_number(const json_t *arguments, const char *name, uint64_t otherwise);

/* The failure domain that they give the drive at this index, or "" for its default. */
const char *argument_domain(const json_t *arguments, size_t index);

/* A JSON string. Where `text` is not UTF-8, the bytes outside ASCII become '?'. */
json_t *text_to_json(const char *text);
