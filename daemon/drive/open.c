#include "drive/open.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "drive/local.h"
#include "drive/remote.h"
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

/* Drops "." and doubled slashes. ".." stays: after a symbolic link it is not the step back. */
static char *join_path(const char *directory, const char *path)
{
    AUTO_FREE char *joined = alloc_printf("%s/%s", *path == '/' ? "" : directory, path);
    char *tidy = NEW_ARRAY(char, strlen(joined) + 2), *end = tidy, *rest = joined;
    *tidy = '/';
    for (const char *step; (step = strsep(&rest, "/"));)
        if (*step && strcmp(step, ".") != 0)
            end += sprintf(end, "/%s", step);
    return tidy;
}

static char *join_uri(const char *directory, const char *text, const struct uri *uri)
{
    bool relative = *uri->socket_path && *uri->socket_path != '/';
    AUTO_FREE char *prefix = uri_escape(relative ? directory : "");
    char *joined = alloc_printf("%.*s%s%s%s", (int)uri->socket_offset, text, prefix,
                                relative ? "/" : "", text + uri->socket_offset);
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

    const char *path = is_uri ? uri.socket_path : name;
    AUTO_FREE char *working_directory = NULL;
    if (*path && *path != '/' && !directory && !(directory = working_directory = getcwd(NULL, 0)))
        return error_set(error, -EINVAL,
                         "Cannot find the working directory for %s: %m. Give an absolute path.",
                         name);

    AUTO_FREE char *joined = is_uri ? join_uri(directory, name, &uri) : join_path(directory, name);
    if ((err = check_length(joined, error)))
        return err;
    memmove(absolute, joined, strlen(joined) + 1);
    return 0;
}

int WAITS device_open(const char *name, enum device_access access, struct device **device,
                      struct error *error)
{
    char absolute[DRIVE_PATH_MAX_BYTES + 1];
    int err = device_name_absolute(name, NULL, absolute, error);
    if (err)
        return err;
    err =
        (device_name_is_uri(absolute) ? remote_open : local_open)(absolute, access, device, error);
    if (err)
        return err;

    memcpy((*device)->path, absolute, strlen(absolute) + 1);
    (*device)->size_bytes = round_down((*device)->size_bytes, BLOCK_BYTES);
    return 0;
}
