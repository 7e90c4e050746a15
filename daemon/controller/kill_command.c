/* The kill of `lunctl failover-test`. The owner signals itself: that needs no privilege of the
 * user's, and cannot hit another process. */
#include <signal.h>
#include <unistd.h>

#include "controller/command.h"
#include "controller/custody.h"

int WAITS command_pool_kill_owner(struct command *command)
{
    const char *pool = command->kept->record.name;
    if (argument_number(command->arguments, "pid", 0) != (uint64_t)getpid())
        return error_set(&command->error, -ESRCH,
                         "That process does not own %s, or no longer. No controller was killed.",
                         pool);
    if (custody_await_standby(command->kept) != COVER_READY)
        return error_set(&command->error, -EAGAIN,
                         "No peer is ready to take over %s. No controller was killed. See: lunctl "
                         "controller list",
                         pool);

    log_info("Controller %s kills itself, for a failover test of %s.", command->controller->name,
             pool);
    kill(getpid(), SIGKILL);
    _exit(128 + SIGKILL); /* The first process of a container ignores even that. */
}
