#include "controller/upkeep/audit.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/alloc.h"
#include "controller/watch/watch.h"
#include "runtime/event.h"
#include "runtime/worker.h"

#define NO_USER ((uid_t)-1)

struct account_name {
    char text[48];
};

static struct account_name name_account(uid_t uid)
{
    struct account_name name;
    struct passwd entry, *found = NULL;
    char strings[4096];
    if (!getpwuid_r(uid, &entry, strings, sizeof strings, &found) && found)
        snprintf(name.text, sizeof name.text, "%s", found->pw_name);
    else
        snprintf(name.text, sizeof name.text, "uid %u", uid);
    return name;
}

/* This outlasts sudo. */
static uid_t read_login(pid_t pid)
{
    AUTO_FREE char *path = alloc_printf("/proc/%d/loginuid", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return NO_USER;
    char digits[16];
    uid_t uid = fgets(digits, sizeof digits, file) ? strtoul(digits, NULL, 10) : NO_USER;
    fclose(file);
    return uid;
}

struct lookup {
    struct ucred credentials;
    struct user_name name;
};

static int look_up(void *argument)
{
    struct lookup *lookup = argument;
    const struct ucred *asker = &lookup->credentials;
    uid_t login = read_login(asker->pid);
    bool differs = login != NO_USER && login != asker->uid;
    snprintf(lookup->name.text, sizeof lookup->name.text, "%s (pid %d%s%s)",
             name_account(asker->uid).text, asker->pid, differs ? ", logged in as " : "",
             differs ? name_account(login).text : "");
    return 0;
}

struct user_name WAITS audit_identify(int fd, const char *claimed)
{
    struct lookup lookup = {};
    if (!getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &lookup.credentials,
                    &(socklen_t){ sizeof lookup.credentials }))
        run_blocking(look_up, &lookup);
    if (!claimed)
        return lookup.name;
    struct user_name both;
    snprintf(both.text, sizeof both.text, "%s, through %.160s,", name_printable(claimed).text,
             lookup.name.text);
    return both;
}

void WAITS audit_note(const struct command *command, enum operation_id id, const char *user)
{
    const char *volume = operation_subject(command->arguments);
    const char *pool = command->kept ? command->kept->record.name : NULL;
    if (!pool && volume)
        pool = command->volume.pool;

    struct error text = {};
    operation_append_command(id, command->arguments, &text);
    event_note(EVENT_CHANGE, pool, volume, "%s ran: %s", *user ? user : "An unknown user",
               text.text);
    watch_flush_events(command->controller);
}
