/* A frame of `lunctl top`, as tables for people. */
#pragma once

#include <jansson.h>

#include "cli/screen.h"

/* Where there is too little room, the idlest rows and the least telling columns are left out. */
char *top_view(const json_t *frame, struct screen_size size);
