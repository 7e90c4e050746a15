#include "cli/backup.h"

const struct operation backup_operation = {
    "volume.backup",
    "Copy a volume to a file or an NBD URI: in full at first, then what changed",
    { &(const struct parameter){ "volume", PARAMETER_VOLUME, "VOLUME", "Such as tank/db",
                                 .positional = true, .required = true },
      &(const struct parameter){ "target", PARAMETER_TEXT, "TARGET", "A file or an NBD URI",
                                 .positional = true, .required = true },
      &(const struct parameter){ "full", PARAMETER_FLAG, NULL,
                                 "Make a new full copy, over whatever the target holds" },
      &(const struct parameter){ "quick", PARAMETER_FLAG, NULL,
                                 "Where the target must be compared first, compare only samples" },
      &(const struct parameter){ "verify", PARAMETER_FLAG, NULL,
                                 "Copy nothing; exit with 1 unless the target is a whole copy" } },
};

int backup_run(const struct invocation *invocation, json_t **result, struct error *error)
{
    return error_set(error, -ENOSYS, "This lunctl cannot make backups.");
}

void backup_print(const struct invocation *invocation, json_t *result)
{
}
