/* For tests of drive/open.h: the fixture of tests/support/host.h, on a loop with a ring. */
#pragma once

#include "drive/open.h"
#include "tests/support/host.h"

struct device_test {
    void (*function)(struct daemon *daemon);
    struct daemon *daemon;
};

int device_test_setup(void **state);
void device_test_run(void **state);
int device_test_teardown(void **state);
// clang-format off
#define device_test(test)                                                                          \
    { #test, device_test_run, device_test_setup, device_test_teardown, &(struct device_test){ test } }
// clang-format on

struct device *WAITS open_device(const char *name, enum device_access access);

/* An exclusive open must give `code`, and a message with the name and `cause` in it. */
void WAITS assert_open_fails(const char *name, int code, const char *cause);

/* Submits one request, and returns what `done` got. A write's bytes are all 0x5a. */
int WAITS submit_once(struct device *device, enum device_operation operation, uint64_t offset,
                      size_t length);

/* Writes 4 MiB and discards half of that. The room that `file` takes must fall by as much. */
void WAITS assert_discards(struct device *device, const char *file);

/* Writes and reads many ranges at once in the first 32 MiB. `file`, which holds the device's bytes,
 * must then show the same. */
void WAITS assert_keeps_data(struct device *device, const char *file);
