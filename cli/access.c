#include "cli/access.h"

#include <inttypes.h>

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

static void explain_stranger(FILE *out, const json_t *host)
{
    if (*text_of(host, "pool"))
        output_line(
            out,
            "Pool %s brought a host %s of its own, whose grants hold. See: lunctl host show %s",
            text_of(host, "pool"), text_of(host, "name"), text_of(host, "name"));
}

void access_warn_of_own_hosts(const struct paths *paths, const json_t *pool)
{
    size_t i, grant_count = 0;
    json_t *volume, *host;
    json_array_foreach(json_object_get(pool, "volumes"), i, volume)
        grant_count += json_array_size(json_object_get(volume, "grants"));

    json_auto_t *hosts = NULL;
    struct error error;
    if (grant_count && client_call(paths, OPERATION_HOST_LIST, NULL, &hosts, &error))
        output_line(stderr, "lunctl: The pool has grants, which hold. %s", error.text);
    json_array_foreach(hosts, i, host) {
        if (text_is(host, "pool", text_of(pool, "name")))
            explain_stranger(stderr, host);
    }
}

static void print_closed_pools(const json_t *result)
{
    size_t i;
    json_t *pool;
    json_array_foreach(json_object_get(result, "closed_pools"), i, pool)
        printf("Pool %s is not open, and follows when it opens.\n", json_string_value(pool));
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
        explain_stranger(stdout, host);
}

static void print_definition(const json_t *host)
{
    output_record(host, host_fields);
    print_table_if_any(json_object_get(host, "grants"), host_grant_columns);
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
    if (json_array_size(json_object_get(host, "namesakes")))
        printf("\nIf these are one machine: lunctl host set %s --address ADDRESS --namesakes\n",
               text_of(host, "name"));
    print_closed_pools(host);
}

void print_host_destroyed(const struct invocation *invocation, json_t *result)
{
    printf("Destroyed host %s.\n", text_of(result, "name"));
    print_closed_pools(result);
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
    uint64_t count = number_of(result, "disconnected");
    printf("Ended %" PRIu64
           " connection%s to %s. A client may connect again unless its grant is revoked.\n",
           count, count == 1 ? "" : "s", text_of(result, "name"));
}
