/* Linked into a second lund, with --wrap, as the bug that tests need. See faulty_volume.h. */
#include "tests/system/faulty_volume.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "volume/volume.h"

int WAITS real_execute(struct volume *volume,
                       struct request *request) __asm__("__real_volume_execute");
int WAITS faulty_execute(struct volume *volume,
                         struct request *request) __asm__("__wrap_volume_execute");

static volatile bool forever = true;

static void overflow_stack(void) // NOLINT(misc-no-recursion)
{
    volatile char frame[1024] = { 0 };
    if (forever)
        overflow_stack();
    frame[0]++;
}

static void WAITS go_wrong(const char *fault)
{
    FILE *reached = fopen(FAULT_REACHED_FILE, "we");
    fprintf(reached, "%d\n", gettid());
    fclose(reached);
    bool loops = !strcmp(fault, "loop");
    while (unlink(FAULT_PERMIT_FILE)) {
        /* The test of a loop has the peer watch for a thread that stays away. */
        if (loops)
            fiber_sleep(10 * MILLISECOND_NS);
        else
            usleep(10 * 1000);
    }

    if (!strcmp(fault, "bad address"))
        *(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 0;
    if (!strcmp(fault, "stack overflow"))
        overflow_stack();
    while (loops && forever)
        continue;
    abort();
}

int WAITS faulty_execute(struct volume *volume, struct request *request)
{
    const char *data = request->data;
    if (request->operation == REQUEST_WRITE && !strncmp(data, FAULT_MAGIC, strlen(FAULT_MAGIC)))
        go_wrong(data + strlen(FAULT_MAGIC));
    return real_execute(volume, request);
}
