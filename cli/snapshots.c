#include "cli/snapshots.h"

#include "cli/access.h"
#include "common/alloc.h"
#include "common/units.h"

static const struct field snapshot_columns[] = {
    { "SNAPSHOT", "name" },
    { "CREATED", "created_at", FIELD_TIME },
    { "SIZE", "size_bytes", FIELD_SIZE },
    { "DATA", "data_bytes", FIELD_SIZE },
    { "FREES", "used_bytes", FIELD_SIZE },
    { "SCHEDULES", "schedules" },
    { "CLONES", "clones" },
    { "DEVICE", "device" },
    {},
};

static const struct field snapshot_fields[] = {
    { "Snapshot", "name" },
    { "Id", "id" },
    { "Created", "created_at", FIELD_TIME },
    { "Size", "size_bytes", FIELD_SIZE },
    { "Data", "data_bytes", FIELD_SIZE },
    { "Destroying it frees", "used_bytes", FIELD_SIZE },
    { "Schedules", "schedules" },
    { "Clones", "clones" },
    { "NBD URI", "uri" },
    { "Device", "device" },
    { "Persistent", "persistent" },
    {},
};

static void qualify_figures(const json_t *snapshot)
{
    if (!argument_flag(snapshot, "settled"))
        puts("The pool is still counting or freeing space, so destroying may free more than this.");
}

void print_snapshots(const struct invocation *invocation, json_t *snapshots)
{
    output_list(snapshots, snapshot_columns,
                "There are no snapshots. Take one with: lunctl snapshot create POOL/VOLUME@NAME");
    size_t i;
    json_t *snapshot;
    json_array_foreach(snapshots, i, snapshot) {
        if (!argument_flag(snapshot, "settled")) {
            qualify_figures(snapshot);
            return;
        }
    }
}

void print_snapshot(const struct invocation *invocation, json_t *snapshot)
{
    AUTO_FREE char *uri = volume_uri(invocation, snapshot);
    json_object_set_new(snapshot, "uri", json_string(uri));
    output_record(snapshot, snapshot_fields);
    qualify_figures(snapshot);
    print_access(invocation, snapshot);
}

void print_snapshots_created(const struct invocation *invocation, json_t *snapshots)
{
    size_t i;
    json_t *snapshot;
    json_array_foreach(snapshots, i, snapshot) {
        AUTO_FREE char *uri = volume_uri(invocation, snapshot);
        printf("Took snapshot %s, at %s\n", text_of(snapshot, "name"), uri);
    }
}

void print_rolled_back(const struct invocation *invocation, json_t *volume)
{
    printf("Rolled %s back to %s. Its size is %s.\n", text_of(volume, "name"),
           text_of(invocation->arguments, "snapshot"),
           units_size(number_of(volume, "size_bytes")).text);
}

void print_cloned(const struct invocation *invocation, json_t *volume)
{
    AUTO_FREE char *uri = volume_uri(invocation, volume);
    printf("Cloned %s to %s volume %s, at %s\n", text_of(invocation->arguments, "snapshot"),
           argument_flag(volume, "thick") ? "thick" : "thin", text_of(volume, "name"), uri);
}
