/* The OpenAPI description, made from the endpoints. The console makes its forms from it. */
#pragma once

#include <jansson.h>

json_t *openapi_describe(void);
