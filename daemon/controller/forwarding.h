/* Takes a request to the controller that must run it, and follows its pool if that moves. */
#pragma once

#include "controller/controller.h"

/* Before pair_start: runs the commands that the peer passes on. */
void forwarding_answer_peer(struct controller *controller);

/* A command that a dead peer passed on runs to its end, and its client was told to look whether it
 * happened. This waits some seconds for such commands, so that the look tells the truth. */
void WAITS forwarding_await_orphans(struct controller *controller);

/* Takes a request as it was sent on `fd`, and gives its answer: a result or an error. */
json_t *WAITS forwarding_answer(struct controller *controller, int fd, const char *text,
                                size_t length);

json_t *forwarding_error_answer(const char *message);
