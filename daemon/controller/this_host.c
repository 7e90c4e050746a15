#include "controller/this_host.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <systemd/sd-id128.h>

static sd_id128_t machine;

/* The machine id itself is confidential, so the drives get one derived from it. A container may
 * have none, and is then known by its name alone. */
static void read_machine_id(void)
{
    sd_id128_get_machine_app_specific(
        SD_ID128_MAKE(7c, 1e, 52, d0, 9b, 46, 4f, 83, a5, 2d, e8, 61, 0f, c4, 37, b9), &machine);
}

struct host_id this_host(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_machine_id);
    struct utsname names;
    uname(&names);
    struct host_id host = { .machine = machine.qwords[0] };
    snprintf(host.name, sizeof host.name, "%.*s", NAME_MAX_BYTES,
             *names.nodename ? names.nodename : "(none)");
    return host;
}
