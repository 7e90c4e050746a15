/* What each operation answers, as JSON Schema. docs/control.md and docs/api.md give the meaning. */
#pragma once

#include <jansson.h>

struct results {
    json_t *named;        /* For an OpenAPI description's components. One of them is "ERROR". */
    json_t *by_operation; /* That of each one's "result". */
};

/* Both are new references. */
struct results results_describe(void);
