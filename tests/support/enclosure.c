#include "tests/support/enclosure.h"

#include <sys/wait.h>

#include "common/limits.h"

const char *enclosure_fill(struct enclosure *enclosure, unsigned count)
{
    struct daemon *daemon = enclosure->daemon;
    assert_true(count <= ENCLOSURE_MAX_DRIVES);
    run_ok(daemon, "mkdir far");
    make_drives(daemon, "far/", count, DRIVE_MIN_BYTES);
    enclosure_plug(enclosure, BAY(count) - 1);
    const char *uris = "";
    for (unsigned i = 0; i < count; i++)
        uris = format_text(daemon, "%s '%s'", uris, enclosure->servers[i].uri);
    return uris;
}

static void send_signal(const struct enclosure *enclosure, unsigned drives, int signal)
{
    for (unsigned i = 0; i < ENCLOSURE_MAX_DRIVES; i++) {
        if (drives & BAY(i)) {
            assert_true(enclosure->servers[i].pid > 0);
            assert_int_equal(kill(enclosure->servers[i].pid, signal), 0);
        }
    }
}

void enclosure_pull(struct enclosure *enclosure, unsigned drives)
{
    send_signal(enclosure, drives, SIGKILL);
    for (unsigned i = 0; i < ENCLOSURE_MAX_DRIVES; i++) {
        if (drives & BAY(i)) {
            reap(enclosure->daemon, enclosure->servers[i].pid, 0);
            enclosure->servers[i].pid = 0;
        }
    }
}

void enclosure_plug(struct enclosure *enclosure, unsigned drives)
{
    struct daemon *daemon = enclosure->daemon;
    for (unsigned i = 0; i < ENCLOSURE_MAX_DRIVES; i++) {
        if (!(drives & BAY(i)))
            continue;
        bool is_volatile = enclosure->volatile_drives & BAY(i);
        /* With more threads, nbdkit 1.32 may abort when a client leaves with requests under way. */
        const char *arguments = format_text(daemon, "--threads 1 %s file far/%u %s",
                                            is_volatile ? "--filter=cache" : "", i,
                                            is_volatile ? "cache=writeback" : "");
        enclosure->servers[i] = host_nbdkit(daemon, format_text(daemon, "bay%u", i), arguments);
    }
}

void enclosure_hang(struct enclosure *enclosure, unsigned drives)
{
    send_signal(enclosure, drives, SIGSTOP);
    for (unsigned i = 0; i < ENCLOSURE_MAX_DRIVES; i++)
        if (drives & BAY(i))
            waitid(P_PID, enclosure->servers[i].pid, &(siginfo_t){}, WSTOPPED);
}

void enclosure_wake(struct enclosure *enclosure, unsigned drives)
{
    send_signal(enclosure, drives, SIGCONT);
}
