#include "controller/unlocking.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "runtime/event.h"
#include "runtime/worker.h"

const struct passphrase *unlocking_argument(const json_t *arguments, const char *name,
                                            struct passphrase *passphrase)
{
    const char *text = argument_text(arguments, name);
    if (!text)
        return NULL;
    int err = passphrase_parse(text, passphrase);
    assert(!err);
    return passphrase;
}

int WAITS unlocking_try(struct service *service, const struct passphrase *passphrase,
                        struct error *error)
{
    bool was_locked = pool_is_locked(service->pool);
    int err = pool_unlock(service->pool, passphrase, error);
    if (err || !was_locked)
        return err;
    lun_table_wake(service->luns);
    attach_table_wake(service->devices);
    struct pool_report report;
    pool_describe(service->pool, &report);
    event_note(EVENT_POOL_UNLOCKED, report.name, NULL, "Pool %s is unlocked.", report.name);
    return 0;
}

struct credential {
    const char *path;
    struct passphrase *passphrase;
    struct error *error;
};

static int read_credential(void *argument)
{
    const struct credential *credential = argument;
    return passphrase_read_file(credential->path, credential->passphrase, credential->error);
}

/* -ENOENT if there is none. */
static int WAITS try_credential(struct pool *pool, const char *name, struct error *error)
{
    const char *directory = getenv("CREDENTIALS_DIRECTORY");
    if (!directory || !*directory)
        return -ENOENT;
    AUTO_FREE char *path = alloc_printf("%s/%s", directory, name);
    AUTO_WIPE struct passphrase passphrase;
    return run_blocking(read_credential, &(struct credential){ path, &passphrase, error })
               ?: pool_unlock(pool, &passphrase, error);
}

void WAITS unlocking_at_open(struct pool *pool)
{
    if (!pool_is_locked(pool))
        return;
    struct pool_report report;
    pool_describe(pool, &report);
    const char *name = report.name;
    struct error error;
    int err = try_credential(pool, name, &error);
    if (!err) {
        event_note(EVENT_POOL_UNLOCKED, name, NULL, "Pool %s is unlocked by its credential.", name);
        return;
    }
    if (err != -ENOENT)
        log_warning("The credential %s does not unlock its pool. %s", name, error.text);
    event_note(EVENT_POOL_LOCKED, name, NULL,
               "Pool %s is locked%s, and its hosts wait. Run: lunctl pool unlock %s", name,
               err == -ENOENT ? "" : " in spite of its credential", name);
}
