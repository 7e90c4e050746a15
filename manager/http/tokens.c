#include "manager/http/tokens.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/names.h"
#include "manager/http/secret.h"
#include "manager/notes.h"
#include "manager/state.h"

#define FILE_PREFIX "token-"
/* Its text is this, its name, a full stop and the secret. */
#define TEXT_PREFIX "lund."

static char *path_of(const struct manager *manager, const char *name)
{
    return alloc_printf("%s/" FILE_PREFIX "%s", manager->state_dir, name);
}

static json_t *load(const struct manager *manager, const char *name)
{
    AUTO_FREE char *path = path_of(manager, name);
    return json_load_file(path, 0, NULL);
}

static int is_token_file(const struct dirent *entry)
{
    return !strncmp(entry->d_name, FILE_PREFIX, strlen(FILE_PREFIX));
}

json_t *tokens_list(const struct manager *manager)
{
    json_t *list = json_array();
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(manager->state_dir, &entries, is_token_file, alphasort);
    for (int i = 0; i < count; i++) {
        json_t *token = load(manager, entries[i]->d_name + strlen(FILE_PREFIX));
        json_object_del(token, "digest");
        json_array_append_new(list, token);
        free(entries[i]);
    }
    return list;
}

/* The directory keeps others out. The manager must be able to read a file that root has made. */
static int store(const char *path, const json_t *token)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0)
        return -errno;
    int err = fchmod(fd, 0644) || json_dumpfd(token, fd, 0) || fsync(fd) ? -errno : 0;
    close(fd);
    if (err)
        unlink(path);
    return err;
}

int token_create(const struct manager *manager, const char *name, enum role role, const char *maker,
                 char **text, struct error *error)
{
    int err = name_check("token", name, error);
    if (err)
        return err;
    json_auto_t *others = tokens_list(manager);
    if (json_array_size(others) >= MAX_TOKENS)
        return error_set(error, -E2BIG, "There are %d tokens, the most there can be. Revoke one.",
                         MAX_TOKENS);

    AUTO_FREE char *path = path_of(manager, name);
    AUTO_FREE char *whole = alloc_printf(TEXT_PREFIX "%s.%s", name, secret_make().text);
    json_auto_t *token = json_pack("{ss ss sI so ss}", "name", name, "role", role_name(role),
                                   "created_at", (json_int_t)time(NULL), "created_by",
                                   text_to_json(maker), "digest", secret_digest(whole).text);
    if ((err = store(path, token)) == -EEXIST)
        return error_set(error, err, "There is a token named %s. Revoke it, or take another name.",
                         name);
    if (err)
        return error_set(error, err, "Cannot write %s: %s.", path, strerror(-err));
    state_sync(manager);
    note_leave(
        manager, OPERATION_TOKEN_CREATE,
        json_pack("{ss so*}", "name", name, "read_only", role == ROLE_VIEWER ? json_true() : NULL),
        maker);
    *text = alloc_printf("%s", whole);
    return 0;
}

int token_revoke(const struct manager *manager, const char *name, const char *user,
                 struct error *error)
{
    int err = name_check("token", name, error);
    if (err)
        return err;
    AUTO_FREE char *path = path_of(manager, name);
    if (unlink(path))
        return errno == ENOENT ? error_set(error, -ENOENT, "There is no token named %s.", name)
                               : error_set(error, -errno, "Cannot delete %s: %m.", path);
    state_sync(manager);
    note_leave(manager, OPERATION_TOKEN_REVOKE, json_pack("{ss}", "name", name), user);
    return 0;
}

struct identity token_identify(const struct manager *manager, const char *text)
{
    struct identity who = {};
    if (strncmp(text, TEXT_PREFIX, strlen(TEXT_PREFIX)) != 0)
        return who;
    const char *start = text + strlen(TEXT_PREFIX), *end = strrchr(start, '.') ?: start;
    AUTO_FREE char *name = alloc_printf("%.*s", (int)(end - start), start);
    json_auto_t *token = name_check("token", name, &(struct error){}) ? NULL : load(manager, name);
    if (!text_is(token, "digest", secret_digest(text).text))
        return who;
    who.role = text_is(token, "role", role_name(ROLE_ADMIN)) ? ROLE_ADMIN : ROLE_VIEWER;
    snprintf(who.name, sizeof who.name, "token %s", name);
    return who;
}
