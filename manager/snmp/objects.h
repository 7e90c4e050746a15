/* The objects of LUND-MIB, with their values at one moment. */
#pragma once

// clang-format off
#include <net-snmp/net-snmp-config.h>
#include <net-snmp/net-snmp-includes.h>
// clang-format on
#undef MIB /* A mebibyte, to lund. */

#include "manager/view.h"

#define LUND_MIB 1, 3, 6, 1, 4, 1, 8072, 9999, 9999, 76
enum { MIB_LENGTH = 10, MAX_OID_LENGTH = MIB_LENGTH + 6 };

struct row {
    uint32_t index[2];
    const json_t *item;
};

struct objects {
    struct snapshot snapshot;
    json_t *summary; /* The item of the scalars. */
    struct rows {
        struct row *rows; /* In the order of their indexes. */
        size_t count;
    } tables[4];
};

struct objects objects_take(const struct manager *manager);
void objects_drop(struct objects *objects);

/* Gives the variable the value of the object that it names, or with `next`, the name and the value
 * of the one after. False if there is none. */
bool objects_answer(const struct objects *objects, netsnmp_variable_list *variable, bool next);
