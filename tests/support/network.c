#include "tests/support/network.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

const char *network_door(struct daemon *daemon, const char *from)
{
    return json_text_at(lunctl_json(daemon, "controller list"),
                        strchr(from, ':') ? "0.nbd_tcp.1" : "0.nbd_tcp.0");
}

static struct addrinfo *resolve(const char *host, const char *port)
{
    struct addrinfo *found, hints = { AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
    assert_int_equal(getaddrinfo(host, port, &hints, &found), 0);
    return found;
}

static int bind_to(const char *address)
{
    struct addrinfo *local = resolve(address, "0");
    int fd = socket(local->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ true }, sizeof(int));
    assert_return_code(bind(fd, local->ai_addr, local->ai_addrlen), errno);
    freeaddrinfo(local);
    return fd;
}

/* The socket stays open, so that no other test is given the port. */
const char *network_free_door(struct daemon *daemon)
{
    struct sockaddr_in address = {};
    getsockname(bind_to("127.0.0.1"), (struct sockaddr *)&address, &(socklen_t){ sizeof address });
    return format_text(daemon, "127.0.0.1:%u", ntohs(address.sin_port));
}

int network_socket(const char *from, const char *door)
{
    struct addrinfo *remote = resolve(*door == '[' ? "::1" : "127.0.0.1", strrchr(door, ':') + 1);
    int fd = bind_to(from);
    assert_return_code(connect(fd, remote->ai_addr, remote->ai_addrlen), errno);
    freeaddrinfo(remote);
    return fd;
}

struct nbd_handle *network_greet(const char *from, const char *door)
{
    struct nbd_handle *nbd = nbd_create();
    assert_nbd_ok(nbd_set_opt_mode(nbd, true));
    assert_nbd_ok(nbd_set_strict_mode(nbd, 0));
    assert_nbd_ok(nbd_connect_socket(nbd, network_socket(from, door)));
    return nbd;
}

struct nbd_handle *network_open(const char *from, const char *door, const char *export)
{
    struct nbd_handle *nbd = network_greet(from, door);
    assert_nbd_ok(nbd_set_export_name(nbd, export));
    if (!nbd_opt_go(nbd))
        return nbd;
    nbd_close(nbd);
    return NULL;
}

const char *network_access(const char *from, const char *door, const char *export)
{
    struct nbd_handle *nbd = network_open(from, door, export);
    if (!nbd)
        return "none";
    char sector[SECTOR_BYTES];
    bool read_only = nbd_is_read_only(nbd);
    assert_nbd_ok(nbd_pread(nbd, sector, sizeof sector, 0, 0));
    assert_nbd_fails(nbd_pwrite(nbd, sector, sizeof sector, 0, 0), read_only ? EPERM : 0);
    hang_up(nbd);
    return read_only ? "read" : "write";
}

struct names {
    struct daemon *daemon;
    const char *text;
};

static int add_name(void *argument, const char *name, const char *description)
{
    struct names *names = argument;
    names->text = format_text(names->daemon, "%s%s ", names->text, name);
    return 0;
}

const char *network_list(struct daemon *daemon, const char *from, const char *door)
{
    struct names names = { daemon, "" };
    struct nbd_handle *nbd = network_greet(from, door);
    assert_nbd_ok(nbd_opt_list(nbd, (nbd_list_callback){ add_name, &names }));
    nbd_opt_abort(nbd);
    nbd_close(nbd);
    return names.text;
}

bool can_read(struct nbd_handle *nbd)
{
    return !nbd_pread(nbd, (char[SECTOR_BYTES]){}, SECTOR_BYTES, 0, 0);
}

void hang_up(struct nbd_handle *nbd)
{
    nbd_shutdown(nbd, 0);
    nbd_close(nbd);
}

void grant_to_loopback(struct daemon *daemon, const char *volume)
{
    run_ok(daemon,
           "{ lunctl host show loopback || lunctl host create loopback --address 127.0.0.1; } && "
           "lunctl volume grant %s loopback",
           volume);
}
