/* A look at one drive's label, which only reads and takes no lock. All on the main thread.
 *
 * Nobody waits longer than the stall time for one. It then goes on alone, and until it has ended no
 * second is begun at that path: so a drive that hangs for weeks holds one request. */
#pragma once

#include "pool/pool.h"

struct controller;

/* pool_identify, but -EEXIST for a member that another program has formatted since: mkfs and its
 * like leave the label at the far end. For a spare, any change to its start counts. This one may
 * run on any loop, and waits as the device does.
 */
int WAITS scan_identify(struct device *device, struct pool_identity *identity, struct error *error);

/* Results are device_open's and scan_identify's, and -ETIMEDOUT for a drive that hangs. */
int WAITS probe_drive(struct controller *controller, const char *name,
                      struct pool_identity *identity, struct error *error);

/* Whether the last probe of this path had no answer. */
bool probe_was_silent(const struct controller *controller, const char *name);

/* False unless a recent probe read this path while it had this device_stamp. Without a label, the
 * identity is zeroed. A block device can be written and keep its stamp, so this is only a hint. */
bool probe_recall(const struct controller *controller, const char *name, uint64_t stamp,
                  struct pool_identity *identity);

/* At the end. False if one still hangs, and would keep the loop from ending. */
bool WAITS probe_release_all(struct controller *controller);
