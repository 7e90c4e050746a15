#include "cli/access.h"

static const struct field host_columns[] = {
    { "HOST", "name" },
    { "ADDRESSES", "addresses" },
    { "ONLY IN POOL", "pool" },
    { "VOLUMES", "volumes" },
    {},
};

static const struct field host_fields[] = {
    { "Host", "name" },
    { "Addresses", "addresses" },
    { "Only in pool", "pool" },
    {},
};

static const struct field host_grant_columns[] = { { "VOLUME", "volume" },
                                                   { "ACCESS", "access" },
                                                   {} };

static const struct field volume_grant_columns[] = {
    { "GRANTED TO", "host" },
    { "ACCESS", "access" },
    { "ADDRESSES", "addresses" },
    {},
};

static const struct field connection_columns[] = {
    { "ID", "id", FIELD_NUMBER },
    { "HOST", "host" },
    { "ACCESS", "access" },
    { "USER", "description" },
    {},
};

static void print_table_if_any(const json_t *rows, const struct field *columns)
{
    if (json_array_size(rows)) {
        putchar('\n');
        output_table(rows, columns);
    }
}

void print_access(const struct invocation *invocation, json_t *volume)
{
    print_table_if_any(json_object_get(volume, "grants"), volume_grant_columns);
    print_table_if_any(json_object_get(volume, "connections"), connection_columns);
}

static void explain_stranger(const json_t *host)
{
    if (*text_of(host, "pool"))
        output_line(stdout,
                    "Pool %s brought its own host %s, and its grants hold for those addresses. To "
                    "give all of that name the same: lunctl host set %s --address ADDRESS",
                    text_of(host, "pool"), text_of(host, "name"), text_of(host, "name"));
}

void print_hosts(const struct invocation *invocation, json_t *hosts)
{
    size_t i, j;
    json_t *host, *grant;
    json_array_foreach(hosts, i, host) {
        json_t *volumes = json_array();
        json_array_foreach(json_object_get(host, "grants"), j, grant)
            json_array_append_new(
                volumes, json_sprintf("%s%s", text_of(grant, "volume"),
                                      text_is(grant, "access", "read-only") ? " (read-only)" : ""));
        json_object_set_new(host, "volumes", volumes);
    }
    output_list(hosts, host_columns,
                "There are no hosts. Name one with: lunctl host create NAME --address ADDRESS");
    json_array_foreach(hosts, i, host)
        explain_stranger(host);
}

static void print_definition(const json_t *host)
{
    output_record(host, host_fields);
    print_table_if_any(json_object_get(host, "grants"), host_grant_columns);
    explain_stranger(host);
}

void print_host(const struct invocation *invocation, json_t *host)
{
    print_definition(host);
    size_t i;
    json_t *namesake;
    json_array_foreach(json_object_get(host, "namesakes"), i, namesake) {
        putchar('\n');
        print_definition(namesake);
    }
}

void print_granted(const struct invocation *invocation, json_t *volume)
{
    printf("Host %s may %s %s, and read its snapshots.\n", text_of(invocation->arguments, "host"),
           argument_flag(invocation->arguments, "read_only") ? "read" : "read and write",
           text_of(volume, "name"));
}

void print_revoked(const struct invocation *invocation, json_t *volume)
{
    printf("Host %s has no grant for %s any more.\n", text_of(invocation->arguments, "host"),
           text_of(volume, "name"));
}

void print_disconnected(const struct invocation *invocation, json_t *result)
{
    json_t *connections = json_object_get(result, "disconnected"), *connection;
    size_t i;
    json_array_foreach(connections, i, connection)
        output_line(stdout, "Disconnected %s from %s.", text_of(connection, "description"),
                    text_of(result, "name"));
    if (!json_array_size(connections))
        printf("%s has no connections.\n", text_of(result, "name"));
}
