/* The pair and its locker, between real processes. Each child plays a part, and checks with assert:
 * its exit status is the verdict. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"
#include "controller/estate.h"
#include "export/nbd/entry.h"
#include "peer/channel.h"
#include "peer/greeting.h"
#include "peer/pair.h"
#include "pool/journal.h"
#include "runtime/ring.h"
#include "runtime/sync.h"
#include "runtime/worker.h"
#include "tests/support/daemon.h"

/* More than the link's socket has room for. */
enum { ITEMS = 500, MESSAGES = 2000 };

/* Seen by the test and all of its children. */
static struct board {
    atomic_int opened; /* The last child to get a seat. */
    atomic_int churning;
    atomic_uint_fast64_t put, doomed; /* Every id above `doomed`, up to `put`, is in the locker. */
} * board;

struct child {
    void (*play)(struct child *child);
    struct pair *pair;
    struct locker *locker;
    struct pair_watcher watcher;
    struct latch peer_stays;
    unsigned messages;
};

static void note_departure(struct pair_watcher *watcher)
{
    struct child *child = CONTAINER_OF(watcher, struct child, watcher);
    assert(!pair_peer(child->pair));
    if (child->peer_stays.count)
        latch_lower(&child->peer_stays);
}

static void WAITS run_child(void *argument)
{
    struct child *child = argument;
    struct paths paths;
    struct error error;
    if (paths_resolve(NULL, &paths, &error) || pair_open(&paths, NULL, &child->pair, &error))
        abort();
    pair_set_frozen_seconds(child->pair, 60);
    child->locker = pair_locker(child->pair);
    child->watcher.left = note_departure;
    latch_raise(&child->peer_stays);
    pair_watch(child->pair, &child->watcher);
    board->opened = getpid();
    child->play(child);
    pair_close(child->pair);
}

static void be_child(void *child)
{
    if (!freopen("children.log", "a", stderr))
        abort();
    setbuf(stderr, NULL);
    if (ring_run(run_child, child, &(struct error){}))
        abort();
}

static pid_t launch(struct daemon *daemon, void (*play)(struct child *child))
{
    return spawn_function(daemon, be_child, &(struct child){ .play = play });
}

static pid_t start(struct daemon *daemon, void (*play)(struct child *child))
{
    pid_t pid = launch(daemon, play);
    await_true(board->opened == pid);
    return pid;
}

static void assert_ends(struct daemon *daemon, pid_t pid, int expected)
{
    int status = reap(daemon, pid, 0);
    if (status != expected)
        fail_msg("A child ended with %d, not %d:\n%s", status, expected,
                 read_file(daemon, "children.log"));
}

static void WAITS outlive_peer(struct child *child)
{
    pair_start(child->pair);
    latch_wait(&child->peer_stays);
}

static json_t *echo(void *context, const json_t *request)
{
    return json_deep_copy(request);
}

static json_t *count_in_order(void *context, const json_t *request)
{
    struct child *child = context;
    unsigned expected = child->messages++;
    assert(json_integer_value(request) == expected);
    return NULL;
}

static void WAITS answer(struct child *child)
{
    pair_handle(child->pair, "echo", echo, child);
    pair_handle(child->pair, "count", count_in_order, child);
    outlive_peer(child);
    assert(child->messages == 2 * MESSAGES);
}

static void assert_echoed(struct child *child, const char *topic, json_t *request, json_t *expected)
{
    json_t *answer = pair_ask(child->pair, topic, json_incref(request));
    assert(json_equal(answer, expected));
    json_decref(answer);
    json_decref(request);
}

static void WAITS ask_and_leave(struct child *child)
{
    for (unsigned i = 0; i < MESSAGES; i++)
        pair_tell(child->pair, "count", json_integer(i));
    pair_start(child->pair);

    /* Three of these end around the edge of a packet. */
    static const size_t sizes[] = { 0, 32760, 32761, 32762, 5 * MIB };
    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++) {
        AUTO_FREE char *text = alloc_printf("%*s", (int)sizes[i], "");
        json_t *request = json_string(text);
        assert_echoed(child, "echo", request, request);
    }
    assert_echoed(child, "unheard of", json_true(), json_null());

    for (unsigned i = MESSAGES; i < 2 * MESSAGES; i++)
        pair_tell(child->pair, "count", json_integer(i));
}

static void messages_of_any_size_arrive_in_order_even_from_one_that_leaves(void **state)
{
    pid_t answerer = start(*state, answer);
    assert_ends(*state, start(*state, ask_and_leave), 0);
    assert_ends(*state, answerer, 0);
}

static struct locker_key socket_key(uint64_t id)
{
    return (struct locker_key){ LOCKER_SOCKET, id };
}

/* An item's size is its id. */
static void WAITS put_item(struct locker *locker, uint64_t id)
{
    int fd = memfd_create("item", 0);
    if (ftruncate(fd, id))
        abort();
    locker_put(locker, socket_key(id), fd);
}

static void assert_item(struct locker *locker, uint64_t id)
{
    off_t size = lseek(locker_get(locker, socket_key(id)), 0, SEEK_END);
    assert(size == (off_t)id);
}

static json_t *WAITS put_and_die(void *context, const json_t *request)
{
    struct child *child = context;
    put_item(child->locker, 7);
    raise(SIGKILL);
    return NULL;
}

static void WAITS die_when_asked(struct child *child)
{
    pair_handle(child->pair, "die", put_and_die, child);
    outlive_peer(child);
}

static void WAITS ask_to_die(struct child *child)
{
    pair_start(child->pair);
    /* What it leaves unread makes the link report a reset before the item. */
    pair_tell(child->pair, "die", json_null());
    AUTO_FREE char *text = alloc_printf("%*s", (int)(8 * MIB), "");
    json_t *answer = pair_ask(child->pair, "never read", json_string(text));
    assert(!answer && !child->peer_stays.count);
    assert_item(child->locker, 7);
}

static void death_answers_every_question_and_loses_no_item(void **state)
{
    pid_t victim = start(*state, die_when_asked);
    assert_ends(*state, start(*state, ask_to_die), 0);
    assert_ends(*state, victim, 128 + SIGKILL);
}

static const struct locker_key memory_key = { LOCKER_COUNTERS, 1 };

static int WAITS churn(void *locker)
{
    for (;; fiber_yield()) {
        put_item(locker, board->put + 1);
        if (++board->put > ITEMS)
            locker_drop(locker, socket_key(++board->doomed));
        if (board->put - board->doomed >= ITEMS)
            board->churning = getpid();
    }
    return 0;
}

static void WAITS take_over_the_churn(struct child *child)
{
    bool is_first = !pair_peer(child->pair);
    struct shared_memory memory = locker_map(child->locker, memory_key, is_first ? GIB : 0);
    assert(memory.inherited != is_first && memory.bytes == GIB);
    pair_start(child->pair);
    if (!is_first)
        latch_wait(&child->peer_stays);

    pid_t *last_churner = memory.data;
    assert(*last_churner == board->churning);
    *last_churner = getpid();
    for (uint64_t id = board->doomed + 1; id <= board->put; id++)
        assert_item(child->locker, id);

    /* Only drops that were still queued can have been missed. */
    AUTO_FREE uint64_t *ids = NULL;
    size_t count = locker_list(child->locker, LOCKER_SOCKET, &ids);
    assert(count <= ITEMS + 2);
    for (size_t i = 0; i < count; i++)
        if (ids[i] <= board->doomed)
            locker_drop(child->locker, socket_key(ids[i]));

    struct worker *worker;
    if (!worker_start("churn", &worker, &(struct error){}))
        worker_call(worker, churn, child->locker);
    abort();
}

static void kill_child(struct daemon *daemon, pid_t pid)
{
    kill(pid, SIGKILL);
    assert_ends(daemon, pid, 128 + SIGKILL);
}

static void locker_survives_kills_and_joins_while_a_worker_changes_it(void **state)
{
    uint64_t seed = 1;
    pid_t owner = start(*state, take_over_the_churn);
    for (unsigned round = 0; round < (getenv("LUND_TEST_FULL") ? 200 : 15); round++) {
        await_true(board->churning == owner);
        pid_t doomed = launch(*state, take_over_the_churn);
        usleep(random_below(&seed, 5000));
        kill_child(*state, doomed);

        pid_t heir = start(*state, take_over_the_churn);
        usleep(random_below(&seed, 5000));
        kill_child(*state, owner);
        owner = heir;
    }
    await_true(board->churning == owner);
    kill_child(*state, owner);
}

static void die(struct pair_watcher *watcher)
{
    raise(SIGKILL);
}

static void WAITS die_in_the_join(struct child *child)
{
    for (uint64_t id = 1; id <= ITEMS; id++)
        put_item(child->locker, id);
    locker_map(child->locker, memory_key, KIB);
    child->watcher.joined = die;
    outlive_peer(child);
}

static void WAITS go_on_alone(struct child *child)
{
    assert_item(child->locker, 1);
    assert(locker_get(child->locker, memory_key) >= 0);
    put_item(child->locker, ITEMS + 1);
    outlive_peer(child);
}

static void newcomer_goes_on_if_its_peer_dies_in_the_join(void **state)
{
    pid_t victim = start(*state, die_in_the_join);
    assert_ends(*state, start(*state, go_on_alone), 0);
    assert_ends(*state, victim, 128 + SIGKILL);
}

static json_t *WAITS fill_locker(void *context, const json_t *request)
{
    struct child *child = context;
    for (uint64_t id = 1; id <= ITEMS; id++)
        put_item(child->locker, id);
    return NULL;
}

static void WAITS fill_when_asked(struct child *child)
{
    pair_handle(child->pair, "fill", fill_locker, child);
    outlive_peer(child);
}

static void WAITS hold_few_descriptors(struct child *child)
{
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 50, 50 });
    pair_start(child->pair);
    pair_ask(child->pair, "fill", json_null());
}

static void controller_that_cannot_hold_a_descriptor_says_so_and_exits(void **state)
{
    pid_t owner = start(*state, fill_when_asked);
    assert_ends(*state, start(*state, hold_few_descriptors), 1);
    assert_ends(*state, owner, 0);
    assert_contains(read_file(*state, "children.log"), "limit on open files");
}

static int loop_for_ever(void *argument)
{
    while (board->opened)
        ;
    return 0;
}

static int block_for_ever(void *argument)
{
    return pause();
}

static void WAITS freeze_worker(struct child *child, int (*freeze)(void *))
{
    struct worker *worker;
    pair_set_frozen_seconds(child->pair, 1);
    pair_start(child->pair);
    if (!worker_start("frozen", &worker, &(struct error){}))
        worker_call(worker, freeze, NULL);
}

static void WAITS loop_on_worker(struct child *child)
{
    freeze_worker(child, loop_for_ever);
}

static void WAITS block_on_worker(struct child *child)
{
    freeze_worker(child, block_for_ever);
}

static void loop_on_main_thread(struct child *child)
{
    loop_for_ever(NULL);
}

static void WAITS watch_impatiently(struct child *child)
{
    pair_set_frozen_seconds(child->pair, 1);
    outlive_peer(child);
}

static void break_the_link(struct child *child)
{
    for (int fd = 0, type; fd < 100; fd++)
        if (!getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof type }) &&
            type == SOCK_SEQPACKET)
            shutdown(fd, SHUT_RDWR);
    pause();
}

static void stuck_controller_ends_and_only_a_loop_is_blamed(void **state)
{
    static const struct {
        void (*watch)(struct child *), (*stick)(struct child *);
        int signal;
    } cases[] = {
        { outlive_peer, loop_on_worker, SIGABRT },
        { outlive_peer, block_on_worker, SIGKILL },
        { watch_impatiently, loop_on_main_thread, SIGABRT },
        { outlive_peer, break_the_link, SIGKILL },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        pid_t watcher = start(*state, cases[i].watch);
        assert_ends(*state, start(*state, cases[i].stick), 128 + cases[i].signal);
        assert_ends(*state, watcher, 0);
    }
}

/* Two programs of one version read each other's memory. If this fails, raise PAIR_VERSION, and only
 * then the figures here. A change of meaning that keeps the sizes must raise it too. */
static void shared_layouts_change_only_with_the_version(void **state)
{
    assert_int_equal(PAIR_VERSION, 6);
    assert_int_equal(sizeof(struct packet_header), 24);
    assert_int_equal(sizeof(struct introduction), 120);
    assert_int_equal(LOCKER_KINDS, 7);
    assert_int_equal(sizeof(struct nbd_entry), 53248);
    assert_int_equal(sizeof(struct estate_counters), 62463120);
    assert_int_equal(sizeof(struct journal), 6292104);
    assert_int_equal(sizeof(struct note_head), 8);
    assert_int_equal(sizeof(struct segment_note), 288);
    assert_int_equal(sizeof(struct freeze_note), 16);
}

int main(void)
{
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const struct CMUnitTest tests[] = {
        daemon_test(messages_of_any_size_arrive_in_order_even_from_one_that_leaves),
        daemon_test(death_answers_every_question_and_loses_no_item),
        daemon_test(locker_survives_kills_and_joins_while_a_worker_changes_it),
        daemon_test(newcomer_goes_on_if_its_peer_dies_in_the_join),
        daemon_test(controller_that_cannot_hold_a_descriptor_says_so_and_exits),
        daemon_test(stuck_controller_ends_and_only_a_loop_is_blamed),
        cmocka_unit_test(shared_layouts_change_only_with_the_version),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
