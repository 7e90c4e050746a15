/* The files of the console. */
#pragma once

#include "manager/http/request.h"

struct asset {
    const char *name, *text;
    size_t bytes;
};

/* Those of manager/web, which the build puts in the program. Ends with an empty one. */
extern const struct asset assets[];

struct reply assets_answer(const struct request *request);
