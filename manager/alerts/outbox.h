/* ALERTs on their way. Each channel has a queue on disk, and tries until its alerts are taken. */
#pragma once

#include "manager/manager.h"

/* `severity` is "error", "warning" or "info". `pool` and `subject` may be NULL. */
json_t *alert_make(const char *type, const char *severity, const char *pool, const char *subject,
                   const char *message);

struct outbox *outbox_open(const struct manager *manager);
void outbox_start(struct outbox *outbox);

void outbox_post(struct outbox *outbox, const json_t *alerts);

/* [CHANNEL], of docs/api.md. */
json_t *outbox_describe(struct outbox *outbox);

/* Sends one now, by mail and to the webhook. `report` says how each went, also on success. */
int outbox_send_test(const struct manager *manager, struct error *report);
