/* The form of a drive's name. lunctl links this too, so it needs no loop and no library. */
#include <ctype.h>
#include <string.h>

#include "common/alloc.h"
#include "common/paths.h"
#include "drive/open.h"
#include "drive/uri.h"

bool device_name_is_uri(const char *name)
{
    return !strncasecmp(name, "nbd", 3) && !strncmp(name + strcspn(name, ":/"), "://", 3);
}

static int check_length(const char *name, struct error *error)
{
    if (!*name)
        return error_set(error, -EINVAL, "A drive's name is empty.");
    if (strlen(name) > DRIVE_PATH_MAX_BYTES)
        return error_set(error, -ENAMETOOLONG,
                         "The name %.60s... has %zu bytes, and a drive's may have %d. Name it "
                         "through a shorter symbolic link.",
                         name, strlen(name), DRIVE_PATH_MAX_BYTES);
    return 0;
}

static bool starts_relative_path(const struct uri *uri, size_t offset)
{
    for (size_t i = 0; i < URI_PATHS; i++)
        if (offset && uri->relative_offsets[i] == offset)
            return true;
    return false;
}

static char *absolute_uri(const char *text, const struct uri *uri, const char *directory)
{
    char *joined = alloc_printf("%s", text);
    for (size_t offset = strlen(text); offset; offset--) {
        if (!starts_relative_path(uri, offset))
            continue;
        AUTO_FREE char *before = joined;
        AUTO_FREE char *base = paths_absolute(".", directory);
        if (!base)
            return NULL;
        AUTO_FREE char *prefix = uri_escape(base);
        joined = alloc_printf("%.*s%s/%s", (int)offset, before, prefix, before + offset);
    }
    /* libnbd knows its schemes only in lower case. */
    for (char *at = joined; *at != ':'; at++)
        *at = tolower(*at);
    return joined;
}

int device_name_absolute(const char *name, const char *directory,
                         char absolute[DRIVE_PATH_MAX_BYTES + 1], struct error *error)
{
    struct uri uri;
    bool is_uri = device_name_is_uri(name);
    int err = check_length(name, error);
    if (err || (is_uri && (err = uri_parse(name, &uri, error))))
        return err;

    AUTO_FREE char *joined =
        is_uri ? absolute_uri(name, &uri, directory) : paths_absolute(name, directory);
    if (!joined)
        return error_set(error, -EINVAL,
                         "The working directory is gone, so %s leads nowhere. Give a full path.",
                         name);
    if ((err = check_length(joined, error)))
        return err;
    memmove(absolute, joined, strlen(joined) + 1);
    return 0;
}
