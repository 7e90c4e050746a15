/* `pool import --dry-run`: whether this host could stand in for a pool's owner, who may be running.
 * It goes by the labels and roots that a scan has read. */
#pragma once

#include "controller/command.h"
#include "controller/scan.h"

/* Fails unless `found` has every drive that the pool now relies on. There is at least one. */
int import_trial(struct command *command, const struct sightings *found);
