/* pools.json: the pools to open when a controller starts without a peer. Both controllers write
 * it, each time whole, from the board and under its lock. */
#pragma once

#include "controller/controller.h"

/* Adds its pools to the roster, and puts its former drives on the board. */
int WAITS roster_file_load(struct controller *controller, struct error *error);

/* Does nothing if the file would stay the same. */
int WAITS roster_file_save(struct controller *controller, struct error *error);
