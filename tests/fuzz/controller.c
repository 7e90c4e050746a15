#include "tests/fuzz/controller.h"

#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"
#include "controller/command.h"

/* The build renames lund's main, and the linker puts each __wrap_ in its function's place. */
int lund_main(int count, char **arguments);
// NOLINTBEGIN(bugprone-reserved-identifier)
int WAITS __real_command_run(struct command *command, enum operation_id id);
int WAITS __wrap_command_run(struct command *command, enum operation_id id);
void __wrap_crash_install_handlers(void);
void __wrap_attach_prepare_process(void);

static struct paths paths;
static pthread_t thread;
static atomic_bool only_reports;

/* Faults are for the sanitizers to report, and the kernel may kill a fuzzer that takes memory. */
void __wrap_crash_install_handlers(void)
{
}

void __wrap_attach_prepare_process(void)
{
}

static bool is_plain_report(const struct operation *operation)
{
    parameters_for_each(parameter, operation->parameters)
        if (parameter->type == PARAMETER_DRIVES)
            return false;
    return operation->only_reads;
}

int WAITS __wrap_command_run(struct command *command, enum operation_id id)
{
    if (!only_reports)
        return __real_command_run(command, id);

    /* The peer checks a forwarded request again, and must find the same. */
    json_auto_t *copy = json_deep_copy(command->arguments), *again = NULL;
    assert(!operation_check(&operations[id], copy, &again, &command->error));
    assert(json_equal(copy, again));
    if (is_plain_report(&operations[id]))
        return __real_command_run(command, id);
    operation_append_command(id, command->arguments, &command->error);
    operation_append_doubt(id, command->arguments, &command->error);
    return -EPERM;
}
// NOLINTEND(bugprone-reserved-identifier)

static int connect_to(const char *socket_path)
{
    struct sockaddr_un address;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert(fd >= 0 && !paths_socket_address(socket_path, &address, &(struct error){}));
    while (connect(fd, &address, sizeof address)) {
        if (only_reports && errno != EINTR)
            err(EXIT_FAILURE, "%s", socket_path);
        usleep(1000);
    }
    return fd;
}

const char *controller_converse(const char *socket_path, const void *data, size_t size)
{
    static char start[4 * KIB], rest[256 * KIB];
    int fd = connect_to(socket_path);
    size_t sent = 0, received = 0;
    for (bool sending = true;;) {
        poll(&(struct pollfd){ fd, sending ? POLLIN | POLLOUT : POLLIN }, 1, -1);
        if (sending) {
            ssize_t count =
                send(fd, (const char *)data + sent, size - sent, MSG_DONTWAIT | MSG_NOSIGNAL);
            sent += MAX(count, 0);
            if (!(sending = sent < size && (count >= 0 || errno == EAGAIN)))
                shutdown(fd, SHUT_WR);
        }
        size_t room = sizeof start - 1 - received;
        ssize_t count = recv(fd, room ? start + received : rest, room ?: sizeof rest, MSG_DONTWAIT);
        if (!count || (count < 0 && errno != EAGAIN))
            break;
        received += room ? MAX(count, 0) : 0;
    }
    close(fd);
    start[received] = '\0';
    return start;
}

static void order(const char *operation, const char *arguments)
{
    AUTO_FREE char *line =
        alloc_printf("{\"operation\": \"%s\", \"arguments\": {%s}}\n", operation, arguments);
    for (char *quote; (quote = strchr(line, '\''));)
        *quote = '"';
    const char *answer = controller_converse(paths.control_socket, line, strlen(line));
    if (strncmp(answer, "{\"result\"", strlen("{\"result\"")) != 0)
        errx(EXIT_FAILURE, "%s: %s", operation, answer);
}

static void *run_lund(void *unused)
{
    /* The fuzzers may get little of the CPU. */
    static const char settings[] = "memory = \"48M\"; smartctl = \"\"; stop_timeout_seconds = 600;"
                                   "drive_stall_seconds = 300; drive_fail_seconds = 600;\n";
    AUTO_FREE char *config = alloc_printf("%s/lund.conf", paths.run_dir);
    FILE *file = fopen(config, "we");
    assert(file && fputs(settings, file) >= 0 && !fclose(file));
    char *arguments[] = { "lund", "--dir", paths.run_dir, "--config", config, NULL };
    if (lund_main(ARRAY_COUNT(arguments) - 1, arguments))
        abort();
    return NULL;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    return remove(path);
}

static void stop(void)
{
    kill(getpid(), SIGTERM);
    pthread_join(thread, NULL);
    nftw(paths.run_dir, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const struct paths *controller_start(void)
{
    AUTO_FREE char *folder = alloc_printf("%s/lund-XXXXXX", getenv("TMPDIR") ?: "/var/tmp");
    if (!mkdtemp(folder) || paths_resolve(folder, &paths, &(struct error){}))
        errx(EXIT_FAILURE, "Cannot run lund in %s.", folder);
    AUTO_FREE char *drive = alloc_printf("%s/drive", paths.run_dir);
    int fd = open(drive, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert(fd >= 0 && !ftruncate(fd, DRIVE_MIN_BYTES) && !close(fd));

    /* lund reads it from a signalfd, so no thread may take it. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    /* So that it cleans up after lund's threads have ended, and not before. */
    OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CRYPTO_STRINGS, NULL);
    assert(!pthread_create(&thread, NULL, run_lund, NULL));
    atexit(stop);

    AUTO_FREE char *pool = alloc_printf("'pool': 'tank', 'level': '0', 'drives': ['%s']", drive);
    order("pool.create", pool);
    order("volume.create", "'volume': 'tank/db', 'size': '4M', 'shared': true");
    order("snapshot.create", "'snapshots': ['tank/db@old']");
    order("snapshot.create", "'snapshots': ['tank/db@new']");
    order("host.create", "'host': 'kvm', 'address': '192.0.2.0/24'");
    order("volume.grant", "'volume': 'tank/db', 'host': 'kvm'");
    only_reports = true;
    return &paths;
}
