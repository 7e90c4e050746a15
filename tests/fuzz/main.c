/* usage: fuzz --list
 *        fuzz --target=NAME [--seeds=FOLDER] [LIBFUZZER ARGUMENT...]
 *
 * --seeds first writes the target's seeds there. libFuzzer ignores what starts with two dashes. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "common/alloc.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static const struct fuzz_target *chosen;
static const char *seed_folder;

void fuzz_add_seed(const void *data, size_t size)
{
    static unsigned count;
    AUTO_FREE char *path = alloc_printf("%s/seed-%u", seed_folder, count++);
    FILE *file = fopen(path, "we");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file))
        err(EXIT_FAILURE, "%s", path);
}

static const char *find_option(char **arguments, const char *prefix)
{
    for (; *arguments; arguments++)
        if (!strncmp(*arguments, prefix, strlen(prefix)))
            return *arguments + strlen(prefix);
    return NULL;
}

/* LeakSanitizer has to trace the process, which one that has held a key forbids. */
static void allow_tracing(void)
{
    prctl(PR_SET_DUMPABLE, 1);
}

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    const struct fuzz_target *const lists[] = { text_targets, socket_targets, stored_targets };
    const char *name = find_option(*arguments, "--target=") ?: "";
    bool lists_them = find_option(*arguments, "--list");
    for (size_t i = 0; i < ARRAY_COUNT(lists); i++)
        for (const struct fuzz_target *target = lists[i]; target->name; target++) {
            if (lists_them)
                puts(target->name);
            if (!strcmp(target->name, name))
                chosen = target;
        }
    if (lists_them)
        exit(EXIT_SUCCESS);
    if (!chosen)
        errx(EXIT_FAILURE, "Give --target=NAME, with a name from --list.");

    atexit(allow_tracing);
    if (chosen->prepare)
        chosen->prepare(chosen);
    if ((seed_folder = find_option(*arguments, "--seeds=")))
        chosen->make_seeds(chosen);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    return chosen->mutate && seed / 2 % 4 ? chosen->mutate(data, size, room, seed)
                                          : LLVMFuzzerMutate(data, size, room);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    chosen->run(chosen, data, size);
    return 0;
}
