/* The steps in a device's life that need no LUN, whichever driver it has. They run on any loop, and
 * keep what blocks off it. */
#pragma once

#include "export/attach/driver.h"

/* Loads the driver if need be. The message is a clause: "this kernel has no ublk driver". */
int WAITS attached_prepare_driver(enum attach_via via, struct error *error);

/* Raises the record's index to the first that is free, saves it, and gives record_claim's result.
 */
int WAITS attached_reserve(const char *run_directory, struct attach_record *record);

/* True while a process that has outlived its controller is still making the device. */
bool WAITS attached_is_being_made(const char *run_directory, const struct attach_record *record);

/* Waits for udev to see a new device, which is being served, and sets up its queue. If making it
 * `was_cut_off`, its partition table is read again. A failure is only logged. */
void WAITS attached_finish(const char *run_directory, struct attach_record *record,
                           bool was_cut_off);

/* -ENODEV if the device has gone, or was never finished. */
int WAITS attached_describe(const struct attach_record *record, struct attach_report *report);

/* -EBUSY if the device, which is being served, has a user. */
int WAITS attached_check_unused(const struct attach_record *record, struct error *error);

/* Removes what there is of the device, and then its record. */
int WAITS attached_remove(const char *run_directory, const struct attach_record *record);

/* record_save and record_load_all. */
int WAITS attached_save(const char *run_directory, const struct attach_record *record);
size_t WAITS attached_load_all(const char *run_directory, struct attach_record **records);
