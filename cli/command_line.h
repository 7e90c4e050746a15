/* From argv to an invocation. Options may stand anywhere before a "--". */
#pragma once

#include "cli/commands.h"

enum verdict {
    VERDICT_RUN,
    VERDICT_ANSWERED,  /* Help or the version was asked for, and has been printed. */
    VERDICT_BAD_VALUE, /* The line has the right form, but a value in it is refused. */
    VERDICT_BAD_USAGE,
};

/* Release the invocation whatever the verdict. */
enum verdict command_line_parse(int argc, char **argv, struct invocation *invocation,
                                struct error *error);

void invocation_release(struct invocation *invocation);
