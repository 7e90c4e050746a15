/* /metrics, in Prometheus's text format. */
#pragma once

#include "manager/http/request.h"

struct reply metrics_answer(const struct request *request);
