#include "tests/support/rack.h"

#include <sched.h>
#include <unistd.h>

#include "common/limits.h"

#define FAR_MAC "02:00:00:00:00:02"

const char *rack_address(struct rack *rack, unsigned drive)
{
    return format_text(rack->daemon, "10.9.%u.2", drive);
}

static void change_addresses(struct rack *rack, unsigned drives, const char *verb)
{
    for (unsigned i = 0; i < ENCLOSURE_MAX_DRIVES; i++)
        if (drives & BAY(i))
            run_ok(rack->daemon, "nsenter -n -t %d ip address %s %s/24 dev far%u", rack->host, verb,
                   rack_address(rack, i), i);
}

void rack_cut(struct rack *rack, unsigned drives)
{
    change_addresses(rack, drives, "delete");
}

void rack_mend(struct rack *rack, unsigned drives)
{
    change_addresses(rack, drives, "add");
}

/* With a fixed neighbour, not even ARP gives a cut away. */
static void lay_link(struct rack *rack, unsigned drive)
{
    run_ok(rack->daemon,
           "ip link add name near%1$u up type veth peer name far%1$u address " FAR_MAC
           " netns %2$d && "
           "ip address add 10.9.%1$u.1/24 dev near%1$u && nsenter -n -t %2$d ip link set far%1$u "
           "up && "
           "ip neighbour add 10.9.%1$u.2 lladdr " FAR_MAC " dev near%1$u",
           drive, rack->host);
}

void rack_build(struct rack *rack, unsigned count)
{
    struct daemon *daemon = rack->daemon;
    assert_true(count <= ENCLOSURE_MAX_DRIVES);
    if (unshare(CLONE_NEWNET))
        fail_msg("Cannot make a network namespace: %m. This test needs root.");
    /* A server may start while its link is cut. */
    rack->host = spawn(daemon, "unshare -n sh -c 'echo 1 >/proc/sys/net/ipv4/ip_nonlocal_bind && "
                               "touch rack.ready && exec sleep infinity'");
    await_true(!access("rack.ready", F_OK));

    run_ok(daemon, "mkdir far");
    make_drives(daemon, "far/", count, DRIVE_MIN_BYTES);
    for (unsigned i = 0; i < count; i++)
        lay_link(rack, i);
    rack_mend(rack, BAY(count) - 1);
    rack_start(rack, BAY(count) - 1);
}

void rack_start(struct rack *rack, unsigned drives)
{
    struct daemon *daemon = rack->daemon;
    for (unsigned i = 0; i < ENCLOSURE_MAX_DRIVES; i++) {
        if (!(drives & BAY(i)))
            continue;
        bool is_volatile = rack->volatile_drives & BAY(i);
        const char *pid_file = format_text(daemon, "far/%u.pid", i);
        unlink(pid_file);
        /* With more threads, nbdkit 1.32 may abort when a client leaves with requests under way. */
        rack->servers[i] = spawn(
            daemon,
            "nsenter -n -t %d nbdkit -f -i %s -P %s --threads 1 %s %s file far/%u %s 2>>nbdkit.log",
            rack->host, rack_address(rack, i), pid_file, rack->options ?: "",
            is_volatile ? "--filter=cache" : "", i, is_volatile ? "cache=writeback" : "");
        await_true(!access(pid_file, F_OK));
    }
}

void rack_stop(struct rack *rack, unsigned drives)
{
    for (unsigned i = 0; i < ENCLOSURE_MAX_DRIVES; i++)
        if (drives & BAY(i))
            reap(rack->daemon, rack->servers[i], SIGKILL);
}
