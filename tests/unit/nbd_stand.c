#include "tests/unit/nbd_stand.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/alloc.h"
#include "export/nbd/handshake.h"
#include "export/nbd/registry.h"
#include "runtime/ring.h"
#include "runtime/sync.h"
#include "tests/support/check.h"

enum { VOLUME_TAG = 7, EXIT_ALL_ENDED = 10, EXIT_GO_ON };

/* Every descriptor is open in every process, so the locker only says which of them count. */
struct locker {
    int table_fd, buffers_fd, socket_fds[STAND_CONNECTIONS];
    bool has_buffers;
    uint64_t socket_ids[STAND_CONNECTIONS];
};

/* All the processes share it. */
struct world {
    struct stand stand;
    struct stand_options options;
    struct locker locker;
    pid_t supervisor;
    uint64_t disk[STAND_BYTES / sizeof(uint64_t)];
};

static struct world *world;
static const struct pool_id pool = { { 1, 2 } };

/* One process's. */
static struct lun {
    struct volume_record record;
    struct list users;
    struct latch user_count;
} lun = { .record = { .tag = VOLUME_TAG, .settings.size_bytes = STAND_BYTES } };
static uint64_t random_state, events_to_live;

/* Each of so many powers of two is as likely as the next. */
static uint64_t random_magnitude(unsigned powers)
{
    uint64_t least = UINT64_C(1) << random_below(&random_state, powers);
    return least + random_below(&random_state, least);
}

static uint64_t random_span_ns(void)
{
    return 2 * MICROSECOND_NS * random_magnitude(MIN(11 + world->stand.fruitless_lives / 4, 18));
}

static void die_after(uint64_t span_ns)
{
    timer_t timer;
    struct sigevent death = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };
    struct itimerspec when = { .it_value = { span_ns / SECOND_NS, span_ns % SECOND_NS } };
    if (timer_create(CLOCK_MONOTONIC, &death, &timer) || timer_settime(timer, 0, &when, NULL))
        abort();
}

/* A kill that closely follows the start or the end of a piece finds the server at its busiest. */
static void note_event(void)
{
    if (events_to_live && !--events_to_live)
        die_after(250 * random_magnitude(9));
}

void locker_put(struct locker *locker, struct locker_key key, int fd)
{
    for (unsigned i = 0; i < STAND_CONNECTIONS; i++)
        if (locker->socket_fds[i] == fd)
            locker->socket_ids[i] = key.id;
}

int locker_get(struct locker *locker, struct locker_key key)
{
    if (key.kind == LOCKER_CONNECTIONS)
        return locker->table_fd;
    if (key.kind == LOCKER_NBD_BUFFERS)
        return locker->has_buffers ? locker->buffers_fd : -1;
    for (unsigned i = 0; i < STAND_CONNECTIONS; i++)
        if (key.id && locker->socket_ids[i] == key.id)
            return locker->socket_fds[i];
    return -1;
}

void locker_drop(struct locker *locker, struct locker_key key)
{
    if (key.kind == LOCKER_NBD_BUFFERS)
        locker->has_buffers = false;
    else
        locker_put(locker, (struct locker_key){}, locker_get(locker, key));
}

size_t locker_list(struct locker *locker, enum locker_kind kind, uint64_t **ids)
{
    size_t count = 0;
    *ids = NEW_ARRAY(uint64_t, STAND_CONNECTIONS);
    for (unsigned i = 0; i < STAND_CONNECTIONS; i++)
        if (locker->socket_ids[i])
            (*ids)[count++] = locker->socket_ids[i];
    return count;
}

struct shared_memory locker_map(struct locker *locker, struct locker_key key, size_t bytes)
{
    locker->has_buffers |= key.kind == LOCKER_NBD_BUFFERS;
    int fd = locker_get(locker, key);
    if (ftruncate(fd, bytes))
        abort();
    return (struct shared_memory){ mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0),
                                   bytes };
}

void shared_memory_unmap(struct shared_memory *memory)
{
    munmap(memory->data, memory->bytes);
}

struct lun *lun_find(struct lun_table *table, const char *volume_name)
{
    return &lun;
}

struct lun *lun_find_number(struct lun_table *table, unsigned number)
{
    return &lun;
}

const struct volume_record *lun_record(const struct lun *unused)
{
    return &lun.record;
}

const char *lun_name(const struct lun *unused)
{
    return STAND_EXPORT;
}

bool lun_is_read_only(const struct lun *unused)
{
    return false;
}

int lun_join(struct lun *unused, struct lun_user *user)
{
    user->lun = &lun;
    list_append(&lun.users, &user->link);
    latch_raise(&lun.user_count);
    return 0;
}

void lun_expel(struct lun_user *user, const char *reason)
{
    user->disconnect(user);
}

void lun_leave(struct lun_user *user)
{
    list_remove(&lun.users, &user->link);
    latch_lower(&lun.user_count);
}

static void change_disk(const struct request *request)
{
    const char *data = request->data;
    for (uint64_t done = 0; done < request->length; done += SECTOR_BYTES) {
        uint64_t sector = (request->offset + done) / SECTOR_BYTES;
        uint64_t *place = &world->disk[(request->offset + done) / sizeof *place];
        if (data)
            memcpy(place, data + done, SECTOR_BYTES);
        else
            memset(place, 0, SECTOR_BYTES);
        assert(*place == stand_word(sector, world->stand.permitted[sector]));
        assert(!memcmp(place, place + 1, SECTOR_BYTES - sizeof *place));
    }
}

static int carry_out(struct request *request)
{
    if (request->operation == REQUEST_WRITE || request->operation == REQUEST_ZERO) {
        change_disk(request);
    } else if (request->operation == REQUEST_READ) {
        memcpy(request->data, (char *)world->disk + request->offset, request->length);
        return request->offset + request->length > STAND_BAD_OFFSET ? -EIO : 0;
    } else if (request->operation == REQUEST_EXTENTS) {
        request->extents[0] = (struct volume_extent){ .length = request->length, .changed = true };
        request->extent_count = 1;
    }
    return 0;
}

static void WAITS execute(void *argument)
{
    struct lun_request *request = argument;
    while (!random_below(&random_state, 3))
        fiber_yield();
    int result = request->request.cancelled ? -ECANCELED : carry_out(&request->request);
    while (!random_below(&random_state, 3))
        fiber_yield();
    list_remove(&request->user->started, &request->link);
    note_event();
    request->done(request, result);
}

void lun_submit(struct lun_user *user, struct lun_request *request)
{
    request->user = user;
    list_append(&user->started, &request->link);
    fiber_spawn(execute, request);
    note_event();
}

void lun_cancel(struct lun_user *user)
{
    list_for_each(request, &user->started, struct lun_request, link)
        request->request.cancelled = true;
}

static void list_exports(struct nbd_directory *directory, struct nbd_page *page)
{
    for (unsigned i = 0; i < STAND_LISTED_EXPORTS; i++) {
        char name[NBD_EXPORT_NAME_MAX_BYTES + 1];
        snprintf(name, sizeof name, "tank/%060u", i);
        nbd_page_offer(page, name);
    }
}

static int find_export(struct nbd_directory *directory, const struct nbd_query *query,
                       struct nbd_export *export, struct error *error)
{
    *export = (struct nbd_export){ STAND_EXPORT, .tag = VOLUME_TAG, .size_bytes = STAND_BYTES };
    return query->base_for || !strcmp(query->name, STAND_EXPORT) ? 0 : -ENOENT;
}

struct life {
    uint64_t token;
    struct nbd_registry *registry;
    struct nbd_server *server;
};

struct arrival {
    const struct life *life;
    uint64_t id;
};

static void WAITS shake_hands(void *argument)
{
    const struct arrival *arrival = argument;
    struct nbd_registry *registry = arrival->life->registry;
    struct nbd_handshake handshake = {
        .entry = nbd_registry_entry(registry, arrival->id),
        .fd = nbd_registry_socket(registry, arrival->id),
        .directory = &(struct nbd_directory){ list_exports, find_export },
        .deadline_ns = NEVER,
    };
    if (nbd_handshake_run(&handshake, &(struct nbd_export){}))
        abort();
    nbd_server_receive(arrival->life->server, arrival->id, arrival->life->token);
}

static void WAITS live(void *argument)
{
    struct life life = { .token = random_next(&random_state) };
    life.registry = nbd_registry_open(&world->locker, life.token);
    /* Most lives would otherwise end in the takeover. */
    bool dies_early = !random_below(&random_state, 8);
    if (!world->options.immortal && dies_early)
        die_after(random_span_ns());

    uint64_t *ids;
    size_t count = nbd_registry_inherit(life.registry, 0, &ids);
    struct pool_budget budget = { .export_bytes = world->options.export_bytes };
    life.server = nbd_server_create(life.registry, pool, NULL, &budget);
    if (!count && !lun.user_count.count)
        _exit(EXIT_ALL_ENDED);
    if (!world->options.immortal && (count || !random_below(&random_state, 4)))
        die_after(random_span_ns());
    else if (!world->options.immortal)
        events_to_live = random_magnitude(9 + MIN(world->stand.fruitless_lives / 4, 8));

    struct arrival arrivals[STAND_CONNECTIONS];
    struct latch handshakes = {};
    for (size_t i = 0; i < count; i++) {
        arrivals[i] = (struct arrival){ &life, ids[i] };
        latch_spawn(&handshakes, shake_hands, &arrivals[i]);
    }
    latch_wait(&handshakes);

    if (!world->options.immortal && !random_below(&random_state, 8)) {
        fiber_sleep(random_span_ns());
        nbd_server_pause(life.server);
        list_for_each(user, &lun.users, struct lun_user, link)
            user->stop(user);
        latch_wait(&lun.user_count);
        fiber_yield();
        nbd_server_destroy(life.server);
        world->stand.handovers++;
    }
    latch_wait(&lun.user_count);
    _exit(EXIT_GO_ON);
}

static void WAITS admit(void *argument)
{
    struct nbd_registry *registry = nbd_registry_open(&world->locker, 1);
    for (unsigned i = 0; i < STAND_CONNECTIONS; i++)
        nbd_registry_admit(registry, world->locker.socket_fds[i]);
    _exit(EXIT_GO_ON);
}

static pid_t fork_dependent(void)
{
    pid_t pid = fork();
    if (pid < 0)
        abort();
    if (!pid)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

static int run_process(void (*main)(void *))
{
    uint64_t seed = random_next(&random_state);
    pid_t pid = fork_dependent();
    if (!pid) {
        random_state = seed;
        /* The kernel frees the rings of the dead at its leisure, and limits their memory. */
        while (ring_run(main, NULL, &(struct error){}) == -ENOMEM)
            usleep(1000);
        abort();
    }
    int status;
    waitpid(pid, &status, 0);
    world->stand.fruitless_lives++;
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
        world->stand.kills++;
        return EXIT_GO_ON;
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

static void supervise(void)
{
    /* cmocka would catch these, and go on with the next test in this process. */
    signal(SIGSEGV, SIG_DFL);
    signal(SIGBUS, SIG_DFL);
    signal(SIGILL, SIG_DFL);
    signal(SIGFPE, SIG_DFL);
    random_state = world->options.seed;
    int result = run_process(admit);
    while (result == EXIT_GO_ON)
        result = run_process(live);
    for (unsigned i = 0; result != EXIT_ALL_ENDED && i < STAND_CONNECTIONS; i++)
        shutdown(world->locker.socket_fds[i], SHUT_RDWR);
    _exit(result);
}

static void connect_over_tcp(int fds[2])
{
    struct sockaddr_in address = { AF_INET, .sin_addr = { htobe32(INADDR_LOOPBACK) } };
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_return_code(bind(listener, &address, sizeof address), errno);
    assert_return_code(listen(listener, 1), errno);
    assert_return_code(getsockname(listener, &address, &(socklen_t){ sizeof address }), errno);
    fds[0] = socket(AF_INET, SOCK_STREAM, 0);
    assert_return_code(connect(fds[0], &address, sizeof address), errno);
    setsockopt(fds[0], IPPROTO_TCP, TCP_NODELAY, &(int){ true }, sizeof(int));
    fds[1] = accept(listener, NULL, NULL);
    close(listener);
}

struct stand *stand_start(struct stand_options options)
{
    /* The last test has failed. */
    if (world && world->supervisor) {
        kill(world->supervisor, SIGKILL);
        waitpid(world->supervisor, NULL, 0);
    }
    world = mmap(NULL, sizeof *world, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    world->options = options;
    world->locker.table_fd = memfd_create("table", 0);
    world->locker.buffers_fd = memfd_create("buffers", 0);
    for (unsigned i = 0; i < STAND_CONNECTIONS; i++) {
        int fds[2];
        if (options.tcp)
            connect_over_tcp(fds);
        else
            assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), errno);
        /* The first connection's answers leave in small parts. */
        if (!i && !options.tcp)
            setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &(int){ 1 }, sizeof(int));
        world->stand.clients[i] = fds[0];
        world->locker.socket_fds[i] = fds[1];
    }

    pid_t supervisor = fork_dependent();
    if (!supervisor)
        supervise();
    world->supervisor = supervisor;
    return &world->stand;
}

void stand_finish(struct stand *stand)
{
    int status;
    waitpid(world->supervisor, &status, 0);
    world->supervisor = 0;
    assert_int_equal(status, W_EXITCODE(EXIT_ALL_ENDED, 0));

    /* Only the pages that say who holds each entry are left. */
    struct stat table;
    assert_return_code(fstat(world->locker.table_fd, &table), errno);
    assert_in_range(table.st_blocks * SECTOR_BYTES, 0, 64 * KIB);
    for (unsigned i = 0; i < STAND_CONNECTIONS; i++) {
        assert_int_equal(world->locker.socket_ids[i], 0);
        close(stand->clients[i]);
        close(world->locker.socket_fds[i]);
    }
    close(world->locker.table_fd);
    close(world->locker.buffers_fd);
    munmap(world, sizeof *world);
    world = NULL;
}
