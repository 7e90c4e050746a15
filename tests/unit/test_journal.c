/* The simulator kills an owner only at an I/O. This stops one at every instruction of a commit. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pool/digest.h"
#include "tests/support/check.h"

enum { FIRST_SEQUENCE = 7, COMMITS = 3, BLOCKS_PER_COMMIT = 2 };

static const struct freeze_note checkpoint = { .epoch_tag = 1, .sequence = FIRST_SEQUENCE };

static _Noreturn void run_owner(struct journal *journal)
{
    struct journal_writer writer;
    journal_open(&writer, journal, FIRST_SEQUENCE);
    writer.wanted = true;
    journal_note_freeze(&writer, checkpoint);
    journal_note_checkpoint(&writer);
    if (ptrace(PTRACE_TRACEME, 0, NULL, NULL))
        _exit(1);
    raise(SIGSTOP);

    for (uint64_t commit = 0; commit < COMMITS; commit++) {
        for (uint64_t i = 0; i < BLOCKS_PER_COMMIT; i++)
            journal_note_block(&writer, (struct map_entry){ map_key(commit, i), ADDRESS_RESERVED });
        uint64_t next_sequence = FIRST_SEQUENCE + commit + 1;
        journal_end_commit(&writer, next_sequence, next_sequence);
    }
    _exit(0);
}

/* What a standby that has been there from the start would take over, were the owner killed now. */
static struct digest *take_over(struct journal *journal)
{
    uint64_t published = atomic_exchange(&journal->published, 0);
    struct follower *follower = follower_create(journal);
    journal->published = published;
    struct digest *digest = follower_take_digest(follower, checkpoint);
    follower_destroy(follower);
    return digest;
}

static void a_kill_at_any_instruction_leaves_whole_commits_and_no_false_loss(void **state)
{
    struct journal *journal =
        mmap(NULL, sizeof *journal, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(journal, MAP_FAILED);
    pid_t owner = fork();
    assert_true(owner >= 0);
    if (!owner)
        run_owner(journal);

    int status;
    assert_int_equal(waitpid(owner, &status, 0), owner);
    if (!WIFSTOPPED(status))
        skip();
    assert_int_equal(ptrace(PTRACE_SETOPTIONS, owner, NULL, PTRACE_O_EXITKILL), 0);

    while (WIFSTOPPED(status)) {
        struct digest *digest = take_over(journal);
        assert_non_null(digest);
        assert_int_equal(digest->changes.entries.entry_count,
                         (digest->end_sequence - FIRST_SEQUENCE) * BLOCKS_PER_COMMIT);
        /* Or the next flush of every volume would fail. */
        assert_in_range(journal->answered_below, FIRST_SEQUENCE, digest->end_sequence);
        digest_free(digest);

        assert_int_equal(ptrace(PTRACE_SINGLESTEP, owner, NULL, NULL), 0);
        assert_int_equal(waitpid(owner, &status, 0), owner);
    }
    assert_int_equal(journal->answered_below, FIRST_SEQUENCE + COMMITS);
    munmap(journal, sizeof *journal);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kill_at_any_instruction_leaves_whole_commits_and_no_false_loss),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
