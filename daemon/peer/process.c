#include "peer/process.h"

#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "common/alloc.h"

bool process_has_exited(int pidfd)
{
    return poll(&(struct pollfd){ .fd = pidfd, .events = POLLIN }, 1, 0) > 0;
}

static bool thread_is_held(const char *stat_path)
{
    char line[128] = "";
    FILE *file = fopen(stat_path, "re");
    if (!file)
        return false;
    /* The state follows the thread's name, which is in brackets and may hold any of its own. */
    const char *name_end = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return name_end && (name_end[2] == 'D' || name_end[2] == 'Z');
}

bool process_is_held_in_kernel(pid_t pid)
{
    AUTO_FREE char *pattern = alloc_printf("/proc/%d/task/*/stat", pid);
    CLEANUP(globfree) glob_t threads = {};
    bool held = !glob(pattern, GLOB_NOSORT, NULL, &threads);
    for (size_t i = 0; held && i < threads.gl_pathc; i++)
        held = thread_is_held(threads.gl_pathv[i]);
    return held;
}
