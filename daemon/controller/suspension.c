#include "controller/suspension.h"

#include "controller/opening.h"
#include "runtime/event.h"

struct error suspension_reason(const struct kept_pool *kept, const struct error *cause)
{
    struct error reason;
    error_set(&reason, 0,
              "Its I/O waits for drives to return. To fail that I/O instead, run `lunctl pool "
              "export %s --force`. %s",
              kept->record.name, cause->text);
    return reason;
}

void WAITS suspension_leave_pool(struct kept_pool *kept)
{
    struct error cause = { "It has lost" };
    const char *separator = "";
    for (unsigned i = 0; i < kept->record.member_count; i++) {
        const struct member *member = &kept->record.members[i];
        if (member->online || member->role == DRIVE_SPARE)
            continue;
        error_append(&cause, "%s drive %u (%s)", separator, member->id, member->path);
        separator = ",";
    }
    error_append(&cause, "%s", *separator ? "." : " too many.");
    kept->reason = suspension_reason(kept, &cause);
    opening_close(kept, SERVICE_LEAVE, NULL);
}

static bool is_for_lack_of_drives(int err)
{
    return err == -ENODEV || err == -ENOENT || err == -ESTALE || err == -ENOMEDIUM || err == -EIO ||
           err == -EBUSY || err == -ETIMEDOUT;
}

void suspension_consider(struct kept_pool *kept, int err, const struct error *cause)
{
    if (!kept->opening || kept->failed || kept->suspended || !is_for_lack_of_drives(err))
        return;
    kept->suspended = true;
    event_note(EVENT_POOL_SUSPENDED, kept->record.name, NULL,
               "Pool %s is suspended: controller %s cannot open it. %s", kept->record.name,
               kept->controller->name, cause->text);
}

static int check_held_up(struct service *service, void *unused)
{
    struct pool_report report;
    pool_describe(service->pool, &report);
    return report.state == POOL_SUSPENDED || report.starved ? 0 : -EAGAIN;
}

static int interrupt_if_suspended(struct service *service, void *unused)
{
    int err = check_held_up(service, NULL);
    if (!err)
        service_interrupt(service);
    return err;
}

static int WAITS end_waiting(struct kept_pool *kept, struct error *error)
{
    struct controller *controller = kept->controller;
    /* First, since the kernel cannot let go of a device while it sends to a full socket. */
    nbd_registry_evict(controller->connections, kept->record.id);
    return attach_remove_all_paused(controller->paths.run_dir, kept->record.id, error);
}

static int WAITS fail_waiting_requests(struct kept_pool *kept, struct error *error)
{
    if (kept->open) {
        opening_note(kept);
        opening_close(kept, SERVICE_STOP, NULL);
    }
    roster_wake(kept);
    return end_waiting(kept, error);
}

void WAITS suspension_abandon(struct kept_pool *kept)
{
    struct error error;
    kept->suspended = false;
    kept->memory_bytes = kept->record.answered_below = 0;
    if (end_waiting(kept, &error))
        log_warning("%s", error.text);
}

static int check_nobody_waits(const struct kept_pool *kept, struct error *error)
{
    struct nbd_terms terms;
    if (!nbd_registry_find_waiter(kept->controller->connections, kept->record.id, &terms))
        return 0;
    return error_set(error, -EBUSY,
                     "Pool %s is suspended, and %s waits for %s. Nothing was changed. Bring the "
                     "drives back; or, to fail what waits and give up the writes that were not "
                     "flushed, add --force.",
                     kept->record.name, terms.peer, terms.export.name);
}

int WAITS suspension_lock_for_export(struct command *command)
{
    struct kept_pool *kept = command->kept;
    bool force = argument_flag(command->arguments, "force");
    /* Before the lock, which a change that waits for hung drives may hold. */
    bool interrupted = force && !service_visit(&kept->service, interrupt_if_suspended, NULL);
    int err = command_lock(command);
    if (err)
        return err;

    if (force && (interrupted || !kept->open))
        err = fail_waiting_requests(kept, &command->error);
    else if (kept->suspended || !service_visit(&kept->service, check_held_up, NULL))
        err = check_nobody_waits(kept, &command->error);
    if (err)
        mutex_unlock(&kept->changes);
    return err;
}
