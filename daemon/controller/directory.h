/* The directories of a controller, and the lock that makes it their only one. */
#pragma once

#include "common/paths.h"

/* Blocks. Makes the directories if need be. The lock lasts as long as the process. */
int directory_claim(const struct paths *paths, const char *controller_name, struct error *error);
