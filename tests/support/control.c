#include "tests/support/control.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/paths.h"

enum { MARK_BYTES = 256 * 1024, MAX_LINE_BYTES = 256 * 1024 };

int socket_connect(const char *path)
{
    struct sockaddr_un address;
    assert_int_equal(paths_socket_address(path, &address, &(struct error){}), 0);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval patience = { .tv_sec = 120 };
    assert_int_equal(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience), 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    return fd;
}

void socket_send(int fd, const char *text)
{
    for (ssize_t sent; *text && (sent = send(fd, text, strlen(text), MSG_NOSIGNAL)) > 0;)
        text += sent;
}

const char *socket_receive_line(struct daemon *daemon, int fd)
{
    AUTO_FREE char *line = NEW_ARRAY(char, MAX_LINE_BYTES);
    for (int length = 0; length < MAX_LINE_BYTES; length++) {
        ssize_t count = recv(fd, &line[length], 1, 0);
        if (!count || (count < 0 && errno == ECONNRESET))
            return NULL;
        assert_int_equal(count, 1);
        if (line[length] == '\n')
            return format_text(daemon, "%.*s", length, line);
    }
    fail_msg("The line is too long.");
    return NULL;
}

void mark_volume(struct daemon *daemon, const char *volume, uint64_t seed)
{
    AUTO_FREE char *data = NEW_ARRAY(char, MARK_BYTES);
    fill_random(data, MARK_BYTES, seed);
    struct nbd_handle *nbd = daemon_connect(daemon, volume);
    assert_nbd_ok(nbd_pwrite(nbd, data, MARK_BYTES, 0, LIBNBD_CMD_FLAG_FUA));
    daemon_disconnect(daemon, nbd);
}

void assert_marked(struct daemon *daemon, const char *volume, uint64_t seed)
{
    AUTO_FREE char *expected = NEW_ARRAY(char, MARK_BYTES);
    AUTO_FREE char *data = NEW_ARRAY(char, MARK_BYTES);
    fill_random(expected, MARK_BYTES, seed);
    struct nbd_handle *nbd = daemon_connect(daemon, volume);
    assert_nbd_ok(nbd_pread(nbd, data, MARK_BYTES, 0, 0));
    daemon_disconnect(daemon, nbd);
    assert_true(memcmp(data, expected, MARK_BYTES) == 0);
}

const char *pool_text(struct daemon *daemon, const char *pool, const char *path)
{
    return json_text_at(lunctl_json(daemon, "pool show %s", pool), path);
}

bool pool_is(struct daemon *daemon, const char *pool, const char *state)
{
    return strcmp(pool_text(daemon, pool, "state"), state) == 0;
}

size_t count_pools(struct daemon *daemon)
{
    return json_array_size(lunctl_json(daemon, "pool list"));
}

const char *fingerprint(struct daemon *daemon, const char *files)
{
    return run_ok(daemon,
                  "for file in %s; do stat -c '%%y %%s' \"$file\" && head -c 1M \"$file\" | "
                  "cksum || exit; done",
                  files);
}

size_t count_events(struct daemon *daemon, const char *pool, const char *type)
{
    json_t *events = lunctl_json(daemon, "events %s", pool);
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(events); i++)
        if (strcmp(json_text_at(json_array_get(events, i), "type"), type) == 0)
            count += json_number_at(json_array_get(events, i), "count");
    return count;
}

const char *checksum_files(struct daemon *daemon, const char *files)
{
    return run_ok(daemon, "cksum %s && stat -c %%y %s", files, files);
}
