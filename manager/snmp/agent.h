/* A subagent of snmpd, which serves LUND-MIB and sends its traps. */
#pragma once

#include "manager/manager.h"

/* It connects whenever snmpd is there. */
void agent_start(const struct manager *manager);
