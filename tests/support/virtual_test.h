/* VIRTUAL_TEST(name) { ... } defines a cmocka test whose body runs on a fiber, in virtual time. */
#pragma once

#include "tests/support/check.h"
#include "tests/support/virtual_time.h"

#define VIRTUAL_TEST(name)                                                                         \
    static void WAITS name##_body(void *argument);                                                 \
    static void name(void **state)                                                                 \
    {                                                                                              \
        virtual_time_run(1, name##_body, NULL);                                                    \
    }                                                                                              \
    static void WAITS name##_body(void *argument)
