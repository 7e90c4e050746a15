#include "export/probation.h"

#include <string.h>

#include "runtime/log.h"

enum { MAX_DOUBLINGS = 6 };

static bool marks_match(const struct request_mark *a, const struct request_mark *b)
{
    return !memcmp(a, b, sizeof *a);
}

/* Doubles it for each unexplained crash after the first. */
static uint64_t stretch(const struct crash_evidence *evidence, uint64_t duration_ns)
{
    return duration_ns << MIN(MAX(evidence->unexplained_count, 1) - 1, MAX_DOUBLINGS);
}

static void condemn(struct crash_evidence *evidence)
{
    struct verdict *oldest = evidence->condemned;
    for (struct verdict *verdict = oldest; verdict < evidence->condemned + MAX_CONDEMNED; verdict++)
        if (verdict->until_ns < oldest->until_ns)
            oldest = verdict;
    oldest->until_ns = 0;
    IN_ORDER();
    oldest->request = evidence->suspect;
    IN_ORDER();
    oldest->until_ns = loop_now_ns() + CONDEMNED_NS;
    evidence->unexplained_count = 0;
}

static void weigh_crash(struct crash_evidence *evidence, const char *pool_name)
{
    bool recent = loop_now_ns() - evidence->crashed_ns < CONDEMNED_NS;
    bool again = recent && marks_match(&evidence->suspect, &evidence->previous_suspect);
    evidence->unexplained_count = recent ? evidence->unexplained_count + 1 : 1;
    evidence->crashed_ns = loop_now_ns();
    evidence->probation_ends_ns = NEVER;
    if (evidence->standing == SUSPECT_ALONE || (evidence->standing == SUSPECT_IN_COMPANY && again))
        condemn(evidence);
    log_warning("Pool %s: its last controller crashed, which is a bug in lund. For %ju s, requests "
                "run one at a time, in case one of them is the cause.",
                pool_name, (uintmax_t)(stretch(evidence, PROBATION_NS) / SECOND_NS));

    bool has_suspect = evidence->standing != NO_SUSPECT;
    IN_ORDER();
    evidence->standing = NO_SUSPECT;
    IN_ORDER();
    evidence->previous_suspect = has_suspect ? evidence->suspect : (struct request_mark){ 0 };
    evidence->crashed = false;
}

/* The times of an earlier boot could be far ahead. */
static void cut_times_short(struct crash_evidence *evidence)
{
    uint64_t latest_ns = loop_now_ns() + CONDEMNED_NS;
    if (evidence->probation_ends_ns != NEVER && evidence->probation_ends_ns > latest_ns)
        evidence->probation_ends_ns = 0;
    for (unsigned i = 0; i < MAX_CONDEMNED; i++)
        if (evidence->condemned[i].until_ns > latest_ns)
            evidence->condemned[i].until_ns = 0;
}

static uint64_t watch_end_ns(const struct crash_evidence *evidence)
{
    uint64_t end_ns = evidence->probation_ends_ns;
    for (unsigned i = 0; i < MAX_CONDEMNED; i++)
        end_ns = MAX(end_ns, evidence->condemned[i].until_ns);
    return end_ns;
}

bool crash_evidence_is_stale(const struct crash_evidence *evidence)
{
    return !evidence->crashed && watch_end_ns(evidence) <= loop_now_ns();
}

void probation_start(struct probation *probation, struct crash_evidence *evidence,
                     const char *pool_name)
{
    *probation = (struct probation){ evidence };
    if (!evidence)
        return;
    cut_times_short(evidence);
    if (evidence->crashed) {
        weigh_crash(evidence, pool_name);
        probation->next_turn_ns = loop_now_ns() + PROBATION_PAUSE_NS;
    }
    evidence->standing = NO_SUSPECT;
    probation->watchful_until_ns = watch_end_ns(evidence);
}

void probation_interrupt(struct probation *probation)
{
    probation->closing = true;
    condition_signal(&probation->turn_ended);
}

static int check_verdicts(struct probation *probation, const char *lun_name,
                          const struct request_mark *mark)
{
    static const char *const nouns[] = {
        [REQUEST_READ] = "read",         [REQUEST_WRITE] = "write",
        [REQUEST_FLUSH] = "flush",       [REQUEST_ZERO] = "trim or zeroing",
        [REQUEST_PREFETCH] = "prefetch", [REQUEST_EXTENTS] = "block status request",
    };
    for (unsigned i = 0; i < MAX_CONDEMNED; i++) {
        const struct verdict *verdict = &probation->evidence->condemned[i];
        if (verdict->until_ns <= loop_now_ns() || !marks_match(&verdict->request, mark))
            continue;
        if (log_limit_allows(&probation->complaints))
            log_error(
                "%s: a %s of %ju bytes at byte %ju has crashed one controller after another. "
                "It gets an I/O error, as will any like it for the next %ju s. Other requests "
                "go on. This is a bug in lund: please report it, with the core dump.",
                lun_name, nouns[mark->operation], (uintmax_t)mark->length, (uintmax_t)mark->offset,
                (uintmax_t)divide_up(verdict->until_ns - loop_now_ns(), SECOND_NS));
        return -EIO;
    }
    return 0;
}

static int WAITS await_turn(struct probation *probation, const struct request *request,
                            const struct request_mark *mark)
{
    struct crash_evidence *evidence = probation->evidence;
    WITH_MUTEX(&probation->line);
    while (!probation->closing && loop_now_ns() < probation->next_turn_ns)
        condition_wait_until(&probation->turn_ended, probation->next_turn_ns);
    if (probation->closing)
        return -ESHUTDOWN;

    if (evidence->probation_ends_ns == NEVER) {
        evidence->probation_ends_ns = loop_now_ns() + stretch(evidence, PROBATION_NS);
        probation->watchful_until_ns = watch_end_ns(evidence);
    }
    probation_end_turn(probation, probation->current);
    if (loop_now_ns() >= evidence->probation_ends_ns)
        return 0;

    probation->current = request;
    probation->next_turn_ns = loop_now_ns() + stretch(evidence, PROBATION_TURN_NS);
    IN_ORDER();
    evidence->suspect = *mark;
    IN_ORDER();
    evidence->standing = probation->running_count ? SUSPECT_IN_COMPANY : SUSPECT_ALONE;
    return 0;
}

int WAITS probation_enter(struct probation *probation, const char *lun_name, uint64_t volume_tag,
                          const struct request *request)
{
    int err = 0;
    /* Nobody may run unnoted beside a suspect, even once the time is over. */
    if (loop_now_ns() < probation->watchful_until_ns || probation->current) {
        struct request_mark mark = { volume_tag, request->operation, request->offset,
                                     request->length };
        err = check_verdicts(probation, lun_name, &mark);
        if (!err && (loop_now_ns() < probation->evidence->probation_ends_ns || probation->current))
            err = await_turn(probation, request, &mark);
    }
    probation->running_count += !err;
    return err;
}

void probation_end_turn(struct probation *probation, const struct request *request)
{
    if (!request || request != probation->current)
        return;
    probation->evidence->standing = NO_SUSPECT;
    probation->current = NULL;
    probation->next_turn_ns = 0;
    condition_signal(&probation->turn_ended);
}

void probation_leave(struct probation *probation, const struct request *request)
{
    probation->running_count--;
    probation_end_turn(probation, request);
}
