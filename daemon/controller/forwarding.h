/* Takes a request to the controller that must run it, and follows its pool if that moves. */
#pragma once

#include "controller/controller.h"

/* Before pair_start: runs the commands that the peer passes on. */
void forwarding_answer_peer(struct controller *controller);

/* Takes a request as it was sent, and gives its answer: a result or an error. */
json_t *WAITS forwarding_answer(struct controller *controller, const char *text, size_t length);

json_t *forwarding_error_answer(const char *message);
