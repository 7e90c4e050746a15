/* The HTTP server: listening, the limits on a request, and which part answers it. */
#pragma once

#include "manager/manager.h"

int server_start(struct manager *manager, struct error *error);
