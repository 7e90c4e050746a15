#include "manager/snmp/objects.h"

#include "manager/alerts/alarms.h"

enum table_id { SCALARS, POOLS, DRIVES, VOLUMES };

enum form { TEXT, GAUGE, MEBIBYTES, CHOICE, COUNTER, TOTAL };

struct column {
    const char *key;
    enum form form;
    const char *const *choices; /* Numbered from 1. Any other is the one after the last. */
};

#define CHOICES(...) CHOICE, ((const char *const[]){ __VA_ARGS__, NULL })
#define COLUMNS(...) ((const struct column[]){ __VA_ARGS__, {} })
#define TRAFFIC                                                                                    \
    { "reads", TOTAL }, { "writes", TOTAL }, { "read_bytes", TOTAL }, { "write_bytes", TOTAL },    \
        { "read_us", TOTAL }, { "write_us", TOTAL },                                               \
    {                                                                                              \
        "errors", TOTAL                                                                            \
    }

/* In the MIB's order. The first columns of a table are its index, which is not served. */
static const struct table {
    oid prefix[4];
    unsigned prefix_length, first_column, index_length;
    const struct column *columns;
} tables[] = {
    [SCALARS] = { { 1, 1 },
                  2,
                  1,
                  1,
                  COLUMNS({ "health", CHOICES("ok", "warning", "critical") },
                          { "controllers", GAUGE }, { "ready", GAUGE }) },
    [POOLS] = { { 1, 2, 1 },
                3,
                2,
                1,
                COLUMNS({ "name", TEXT },
                        { "state", CHOICES("healthy", "degraded", "rebuilding", "locked",
                                           "suspended", "failed") },
                        { "level", TEXT }, { "controller", TEXT }, { "survives_drives", GAUGE },
                        { "usable_bytes", MEBIBYTES }, { "used_bytes", MEBIBYTES },
                        { "provisioned_bytes", MEBIBYTES }, { "repaired_blocks", COUNTER },
                        { "lost_blocks", GAUGE }) },
    [DRIVES] = { { 1, 3, 1 },
                 3,
                 2,
                 2,
                 COLUMNS({ "path", TEXT }, { "serial", TEXT },
                         { "role", CHOICES("data", "cache", "spare") },
                         { "state", CHOICES("online", "missing", "failed") },
                         { "size_bytes", MEBIBYTES }, { "checksum_errors", COUNTER }, TRAFFIC) },
    [VOLUMES] = { { 1, 4, 1 },
                  3,
                  2,
                  2,
                  COLUMNS({ "name", TEXT }, { "size_bytes", MEBIBYTES },
                          { "used_bytes", MEBIBYTES }, { "min_iops", GAUGE }, { "max_iops", GAUGE },
                          { "burst_iops", GAUGE }, TRAFFIC) },
};

/* From the id, so that it stays through renames and restarts. */
static uint32_t index_of(const json_t *item)
{
    char digits[9];
    snprintf(digits, sizeof digits, "%s", text_of(item, "id"));
    return strtoul(digits, NULL, 16) % INT32_MAX + 1;
}

static void add_row(struct rows *table, struct row row)
{
    if (table->count % 64 == 0)
        table->rows = alloc_resize(table->rows, table->count + 64, sizeof row);
    table->rows[table->count++] = row;
}

static int compare_rows(const void *first, const void *second)
{
    const uint32_t *a = ((const struct row *)first)->index,
                   *b = ((const struct row *)second)->index;
    unsigned part = a[0] == b[0];
    return (a[part] > b[part]) - (a[part] < b[part]);
}

static json_t *summarize(const struct snapshot *snapshot, const json_t *alarms)
{
    json_int_t count = (json_int_t)json_array_size(snapshot->controllers), ready = 0;
    for_each_of(controller, snapshot->controllers)
        ready += text_is(controller, "state", "ready");
    bool is_critical = !snapshot->pools, is_well = ready == count && !json_array_size(alarms);
    for_each_of(pool, snapshot->pools) {
        is_critical |= *text_of(pool, "reason") || number_of(pool, "lost_blocks");
        is_well &= text_is(pool, "state", "healthy");
        for_each_of(drive, json_object_get(pool, "drives"))
            is_well &= text_is(drive, "state", "online") &&
                       !text_is(json_object_get(drive, "smart"), "health", "failing");
    }
    return json_pack("{ss sI sI}", "health",
                     is_critical ? "critical"
                     : is_well   ? "ok"
                                 : "warning",
                     "controllers", count, "ready", ready);
}

struct objects objects_take(const struct manager *manager)
{
    struct objects objects = { view_take(manager->view) };
    json_auto_t *alarms = alarms_list(manager->alarms);
    objects.summary = summarize(&objects.snapshot, alarms);
    add_row(&objects.tables[SCALARS], (struct row){ .item = objects.summary });
    for_each_of(pool, objects.snapshot.pools) {
        uint32_t index = index_of(pool);
        add_row(&objects.tables[POOLS], (struct row){ { index }, pool });
        for_each_of(drive, json_object_get(pool, "drives"))
            add_row(&objects.tables[DRIVES],
                    (struct row){ { index, number_of(drive, "id") }, drive });
        for_each_of(volume, json_object_get(pool, "volumes"))
            add_row(&objects.tables[VOLUMES], (struct row){ { index, index_of(volume) }, volume });
    }
    for (struct rows *table = objects.tables; table <= &objects.tables[VOLUMES]; table++)
        if (table->count)
            qsort(table->rows, table->count, sizeof *table->rows, compare_rows);
    return objects;
}

void objects_drop(struct objects *objects)
{
    for (size_t i = 0; i < ARRAY_COUNT(objects->tables); i++)
        free(objects->tables[i].rows);
    json_decref(objects->summary);
    snapshot_drop(&objects->snapshot);
}

static void set_value(netsnmp_variable_list *variable, const struct column *column,
                      const json_t *item)
{
    const char *text = text_of(item, column->key);
    uint64_t number = number_of(column->form == TOTAL ? total_of(item) : item, column->key);
    long choice = 0;
    switch (column->form) {
    case TEXT:
        snmp_set_var_typed_value(variable, ASN_OCTET_STR, text, strnlen(text, 255));
        break;
    case GAUGE:
    case MEBIBYTES:
        number = column->form == GAUGE ? number : divide_up(number, MIB);
        snmp_set_var_typed_integer(variable, ASN_GAUGE, (long)MIN(number, UINT32_MAX));
        break;
    case CHOICE:
        while (column->choices[choice] && strcmp(column->choices[choice], text) != 0)
            choice++;
        snmp_set_var_typed_integer(variable, ASN_INTEGER, choice + 1);
        break;
    case COUNTER:
    case TOTAL:
        snmp_set_var_typed_value(variable, ASN_COUNTER64,
                                 &(struct counter64){ number >> 32, number & UINT32_MAX },
                                 sizeof(struct counter64));
    }
}

struct name {
    oid parts[MAX_OID_LENGTH];
    size_t length;
};

static struct name name_of(const struct table *table, unsigned column, const struct row *row)
{
    struct name name = { { LUND_MIB }, MIB_LENGTH };
    for (unsigned i = 0; i < table->prefix_length; i++)
        name.parts[name.length++] = table->prefix[i];
    name.parts[name.length++] = table->first_column + column;
    for (unsigned i = 0; i < table->index_length; i++)
        name.parts[name.length++] = row->index[i];
    return name;
}

static int compare_with(struct name name, const netsnmp_variable_list *variable)
{
    return snmp_oid_compare(name.parts, name.length, variable->name, variable->name_length);
}

/* The first row in which this column is not before the variable, or with `next`, is after it. */
static size_t find_row(const struct table *table, unsigned column, const struct rows *rows,
                       const netsnmp_variable_list *variable, bool next)
{
    size_t low = 0;
    for (size_t high = rows->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (compare_with(name_of(table, column, &rows->rows[middle]), variable) < next)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool objects_answer(const struct objects *objects, netsnmp_variable_list *variable, bool next)
{
    for (size_t id = 0; id < ARRAY_COUNT(tables); id++) {
        const struct rows *rows = &objects->tables[id];
        for (unsigned column = 0; tables[id].columns[column].key; column++) {
            size_t row = find_row(&tables[id], column, rows, variable, next);
            if (row == rows->count)
                continue;
            struct name name = name_of(&tables[id], column, &rows->rows[row]);
            if (!next && compare_with(name, variable) != 0)
                return false;
            snmp_set_var_objid(variable, name.parts, name.length);
            set_value(variable, &tables[id].columns[column], rows->rows[row].item);
            return true;
        }
    }
    return false;
}
