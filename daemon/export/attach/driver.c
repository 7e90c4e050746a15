#include "export/attach/driver.h"

#include "runtime/loop.h"

const struct attach_driver *attach_driver_of(enum attach_via via)
{
    return via == ATTACH_VIA_UBLK ? &ublk_driver : &kernel_nbd_driver;
}

struct submission {
    struct lun_request request;
    struct fiber *fiber;
    int result;
};

static void finish_submission(struct lun_request *request, int result)
{
    struct submission *submission = CONTAINER_OF(request, struct submission, request);
    submission->result = result;
    fiber_wake(submission->fiber);
}

int WAITS attach_execute(struct lun_user *user, const struct request *request)
{
    struct submission submission = { { *request, finish_submission }, fiber_self() };
    lun_submit(user, &submission.request);
    fiber_park();
    return submission.result;
}

void attach_ignore_stop(struct lun_user *user)
{
}
