/* The parts of the NBD server that need no pool. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "export/nbd/entry.h"
#include "runtime/ring.h"
#include "tests/support/check.h"

struct shared {
    struct nbd_stream in, out;
};

static void exchange_until_killed(struct shared *shared, const int fds[2])
{
    char bytes[100] = "";
    for (;;) {
        nbd_stream_send(&shared->out, fds[0], &(struct iovec){ bytes, sizeof bytes }, 1);
        nbd_stream_receive(&shared->in, fds[1], &(struct iovec){ bytes, sizeof bytes }, 1);
    }
}

static void positions_are_exact_after_a_kill_at_any_moment(void **state)
{
    struct shared *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int fds[2];
    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), errno);

    for (unsigned kills = 0; kills < 100; kills++) {
        uint64_t before = nbd_stream_position(&shared->out);
        pid_t pid = fork();
        assert_return_code(pid, errno);
        if (!pid)
            exchange_until_killed(shared, fds);
        while (nbd_stream_position(&shared->out) == before)
            usleep(100);
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);

        char left[1000];
        uint64_t in_socket = nbd_stream_position(&shared->out) - nbd_stream_position(&shared->in);
        assert_int_equal(
            nbd_stream_receive(&shared->in, fds[1], &(struct iovec){ left, sizeof left }, 1),
            in_socket);
    }
    close(fds[0]);
    close(fds[1]);
    munmap(shared, sizeof *shared);
}

struct attempt {
    int fd, result;
};

static void WAITS shake_hands(void *argument)
{
    struct attempt *attempt = argument;
    static struct nbd_entry entry;
    struct nbd_handshake handshake = { .entry = &entry,
                                       .fd = attempt->fd,
                                       .deadline_ns = loop_now_ns() + 20 * MILLISECOND_NS };
    attempt->result = nbd_handshake_run(&handshake, &(struct nbd_export){});
}

static void handshake_with_a_silent_client_ends_at_its_deadline(void **state)
{
    int fds[2];
    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), errno);
    struct attempt attempt = { .fd = fds[0] };
    assert_int_equal(ring_run(shake_hands, &attempt, &(struct error){}), 0);
    assert_int_equal(attempt.result, -ETIMEDOUT);
    close(fds[0]);
    close(fds[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(positions_are_exact_after_a_kill_at_any_moment),
        cmocka_unit_test(handshake_with_a_silent_client_ends_at_its_deadline),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
