#include "cli/pool_check.h"

#include <inttypes.h>

#include "cli/output.h"

static const struct field check_fields[] = {
    { "Pool", "name" },
    { "Id", "id" },
    { "Level", "level" },
    { "State", "state" },
    { "Checked", "checked_bytes", FIELD_SIZE },
    { "Blocks to repair", "wrong_blocks", FIELD_NUMBER },
    { "Blocks lost", "lost_blocks", FIELD_NUMBER },
    { "Sound", "sound" },
    {},
};

static const struct field label_columns[] = {
    { "POOL", "pool" },
    { "ID", "drive_id", FIELD_NUMBER },
    { "ROLE", "role" },
    { "STATE", "state" },
    { "SIZE", "size_bytes", FIELD_SIZE },
    { "EPOCH", "epoch", FIELD_NUMBER },
    { "GENERATION", "generation", FIELD_NUMBER },
    { "BAD BLOCKS", "wrong_blocks", FIELD_NUMBER },
    { "BAD LABELS", "wrong_labels" },
    { "PATH", "path" },
    {},
};

static const struct field lost_columns[] = {
    { "VOLUME", "volume" },
    { "OFFSET", "offset", FIELD_NUMBER },
    { "BYTES", "length", FIELD_NUMBER },
    {},
};

int pool_check_run(const struct invocation *invocation, json_t **result, struct error *error)
{
    int err =
        client_call(&invocation->paths, OPERATION_POOL_CHECK, invocation->arguments, result, error);
    if (err || argument_flag(*result, "sound"))
        return err;

    const char *name = text_of(*result, "name");
    if (*text_of(*result, "reason"))
        return error_set(error, -EIO, "%s", text_of(*result, "reason"));
    if (number_of(*result, "lost_blocks"))
        return error_set(error, -EIO,
                         "Pool %s has %" PRIu64 " blocks beyond repair. Nothing was written.", name,
                         number_of(*result, "lost_blocks"));
    if (!text_is(*result, "state", "healthy"))
        return error_set(error, -EIO,
                         "Pool %s is %s, though no block is lost. Nothing was written. Name any "
                         "drives that were left out, or import it and see `lunctl status`.",
                         name, text_of(*result, "state"));
    return error_set(error, -EIO,
                     "Pool %s has damage that can be repaired. Nothing was written. Import it, and "
                     "run: lunctl pool scrub %s",
                     name, name);
}

void pool_check_print(const struct invocation *invocation, json_t *result)
{
    json_t *labels = json_object_get(result, "labels"), *label;
    output_record(result, check_fields);
    putchar('\n');
    output_list(labels, label_columns, "There are no labels.");
    size_t i;
    json_array_foreach(labels, i, label) {
        if (*text_of(label, "problem"))
            output_line(stdout, "%s", text_of(label, "problem"));
    }

    if (json_array_size(json_object_get(result, "lost"))) {
        puts("\nThese ranges are beyond repair:");
        output_table(json_object_get(result, "lost"), lost_columns);
    }
    if (argument_flag(result, "more_lost"))
        puts("There are more.");
}
