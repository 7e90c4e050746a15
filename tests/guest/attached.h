/* What the tests inside the guest share: an array with the volume tank/db, and its device. */
#pragma once

#include "tests/support/controllers.h"

/* A controller of an emulated machine can seem frozen when it is only slow. */
#define GUEST_CONFIG "memory = \"64M\";\nfrozen_timeout_seconds = 60;\n"

/* The driver under test: "ublk" or "nbd". */
extern const char *via;
bool is_over(const char *driver);

bool exists(const char *path);
const char *first_line(struct daemon *daemon, const char *text);
/* Of /sys/block. */
const char *attribute(struct daemon *daemon, const char *device, const char *name);
unsigned long writes_in_flight(struct daemon *daemon, const char *device);

/* With one controller. Its drives are d0, d1 and d2. */
void start_array(struct daemon *daemon);
/* Both give the device. */
const char *attach(struct daemon *daemon, const char *arguments);
const char *start_attached(struct daemon *daemon);

/* Unmounts mnt. Every device must then go, and with it every record. */
int detach_and_teardown(void **state);
#define attach_test(test) cmocka_unit_test_setup_teardown(test, daemon_setup, detach_and_teardown)

/* Runs the tests with `via` set to the driver, and "_over_DRIVER" after their names. */
int run_over(const char *driver, const struct CMUnitTest *tests, size_t count);

/* These run those of failover.c, outages.c and remote.c. */
int run_failover_tests(const char *driver);
int run_outage_tests(const char *driver);
int run_remote_tests(void);
