/* lunctl's commands: the operations of the control protocol, and a few made out of them. */
#pragma once

#include "common/client.h"

struct command;

/* A command line, understood. */
struct invocation {
    const struct command *command;
    json_t *arguments; /* The operation's, checked. */
    json_t *options;   /* Those that lunctl keeps to itself, such as "json" and "yes". */
    struct paths paths;
};

enum { COMMAND_MAX_OWN_OPTIONS = 2 };

struct command {
    const struct operation *operation;
    /* Shows a result to people. */
    void (*print)(const struct invocation *invocation, json_t *result);
    /* NULL just sends the request. This may fail and still have a result to show. */
    int (*run)(const struct invocation *invocation, json_t **result, struct error *error);
    const struct parameter *own_options[COMMAND_MAX_OWN_OPTIONS + 1]; /* Ends with NULL. */
};

/* Without pool.kill_owner and the two on tokens, and with top, task wait, volume backup,
 * failover-test, dump and apply. */
enum { COMMAND_COUNT = OPERATION_COUNT - 3 + 6 };
extern const struct command commands[COMMAND_COUNT];

/* Those of every command. Ends with NULL. */
extern const struct parameter *const global_options[];

/* How something of the table is typed. */
struct spelling {
    char text[48];
};

/* "pool create" */
struct spelling command_spelling(const struct command *command);
/* "--dry-run", or for an operand "POOL" */
struct spelling parameter_spelling(const struct parameter *parameter);

/* Whether it is `lunctl NOUN ...`. */

/* The operation's parameters but for secrets, and then its own options. Ends with NULL. */
struct parameter_list {
    const struct parameter *items[OPERATION_MAX_PARAMETERS + COMMAND_MAX_OWN_OPTIONS + 1];
};

struct parameter_list command_parameters(const struct command *command);

/* Appends a drive as a user names it, made absolute, to an array. */
int drives_append(json_t *drives, const char *name, struct error *error);
