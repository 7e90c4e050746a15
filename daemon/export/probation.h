/* Finds a request that crashes one controller after another, and ends it with an error.
 *
 * After a crash a pool is on probation: its requests take turns, and each is noted before it
 * starts. One whose turn it is at a further crash is condemned. A turn is cut short if others have
 * waited too long for it; whoever then crashes in company has to do so twice. */
#pragma once

#include "runtime/log.h"
#include "runtime/sync.h"
#include "volume/request.h"

/* Before the first turn: time for the crashed controller to be restarted, so that the clients'
 * connections outlive a second crash. It must exceed the unit's RestartSec by a whole start. */
#define PROBATION_PAUSE_NS (3 * SECOND_NS)
/* These two double with each recent crash that has not been explained. */
#define PROBATION_NS (5 * SECOND_NS)
#define PROBATION_TURN_NS (250 * MILLISECOND_NS)
#define CONDEMNED_NS (600 * SECOND_NS)
enum { MAX_CONDEMNED = 32 };

struct request_mark {
    uint64_t volume_tag, operation, offset, length;
};

/* One pool's, in memory that outlives its owner, who may be killed at any instruction.
 * Ready when zeroed. */
struct crash_evidence {
    uint32_t
        crashed; /* For the caller to set at a real fault, once probation_start has returned. */
    enum { NO_SUSPECT, SUSPECT_ALONE, SUSPECT_IN_COMPANY } standing;
    struct request_mark suspect, previous_suspect;
    uint64_t unexplained_count, crashed_ns;
    uint64_t probation_ends_ns; /* NEVER until the first turn. */
    struct verdict {
        struct request_mark request;
        uint64_t until_ns;
    } condemned[MAX_CONDEMNED];
};

/* True if a new owner would do the same without it. */
bool crash_evidence_is_stale(const struct crash_evidence *evidence);

struct probation {
    struct crash_evidence *evidence;
    uint64_t watchful_until_ns; /* From then on, every request passes unexamined. */
    unsigned running_count;
    const struct request *current; /* Whose turn it is. */
    uint64_t next_turn_ns;
    struct mutex line;
    struct condition turn_ended;
    bool closing;
    struct log_limit complaints;
};

/* For a new owner. Weighs the evidence, which may be NULL, and logs what it finds. */
void probation_start(struct probation *probation, struct crash_evidence *evidence,
                     const char *pool_name);
/* Requests that would wait for a turn give -ESHUTDOWN, now and from now on. */
void probation_interrupt(struct probation *probation);

/* Waits until the request may run, after which it must leave; or gives -EIO if it is condemned. */
int WAITS probation_enter(struct probation *probation, const char *lun_name, uint64_t volume_tag,
                          const struct request *request);
void probation_leave(struct probation *probation, const struct request *request);

/* If it is this request's turn, the next may begin. */
void probation_end_turn(struct probation *probation, const struct request *request);
