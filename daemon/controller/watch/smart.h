/* Keeps what SMART says of the block devices among the members and the spares.
 *
 * Each controller asks about all of them, so that a pool's next owner knows as much as its last.
 * A drive is known here by the tag of its label. */
#pragma once

#include "controller/controller.h"

struct smart;

struct smart *smart_start(struct controller *controller);
void WAITS smart_stop(struct smart *smart);

/* The records, the shelf or the settings may have changed. */
void smart_notice(struct smart *smart);

/* Gives new drives a few seconds for their first answers. */
void WAITS smart_await_newcomers(struct smart *smart);

/* For any thread. */
bool smart_predicts_failure(struct smart *smart, uint64_t tag);
bool smart_predicts_any_failure(struct smart *smart);
