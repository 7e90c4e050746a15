/* Making a new device, with the driver that was asked for or else with one that works. */
#pragma once

#include "export/attach/driver.h"

/* On 0 the device is served, and attached_finish comes next. */
int WAITS attachment_create(struct attach_context *context, struct lun *lun,
                            struct attach_options options, struct attachment **attachment,
                            struct error *error);
