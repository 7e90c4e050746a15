/* Decides what is worth an ALERT: events that warn or tell of a recovery, and conditions, each of
 * which gets one when it begins and one when it ends. What has been said outlasts a restart. */
#pragma once

#include "manager/manager.h"

struct alarms *alarms_open(const struct manager *manager);

/* Compares the view with the conditions that are known. */
void alarms_review(struct alarms *alarms);

/* Given the id of lund's newest event: whether there are new ones, and after which id. */
bool alarms_lack_events(struct alarms *alarms, uint64_t newest, uint64_t *after);
void alarms_note_events(struct alarms *alarms, const json_t *events);

/* The ALERTs of the conditions that hold now. */
json_t *alarms_list(struct alarms *alarms);
