/* Answers what is under API_PREFIX. See docs/api.md. */
#pragma once

#include "manager/http/endpoints.h"

struct reply api_answer(struct request *request);
