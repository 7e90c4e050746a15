/* Notes who made each change. */
#pragma once

#include "controller/command.h"

struct user_name {
    char text[272];
};

/* Who is at the other end of a Unix socket: "root (pid 812, logged in as alice)". If it claims
 * to act for another, which nobody can check, both are named: "bob, through root (pid 812),". */
struct user_name WAITS audit_identify(int fd, const char *claimed);

/* The command has succeeded. The event is in the log when this returns. */
void WAITS audit_note(const struct command *command, enum operation_id id, const char *user);
