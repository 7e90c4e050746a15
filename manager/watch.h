/* Keeps asking lund how it is, and tells the view, the history and the alarms. */
#pragma once

#include "manager/manager.h"

void watch_start(struct manager *manager);
