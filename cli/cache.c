#include "cli/cache.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/output.h"
#include "common/units.h"

struct progress {
    struct watcher watcher;
    const struct invocation *invocation;
    bool shown;
    uint64_t most_bytes, shown_bytes;
};

/* NULL if lund does not give it. */
static json_t *fetch_cache(const struct invocation *invocation)
{
    json_auto_t *arguments = json_pack("{ss}", "pool", text_of(invocation->arguments, "pool"));
    json_t *report = NULL;
    client_call(&invocation->paths, OPERATION_CACHE_SHOW, arguments, &report, &(struct error){});
    return report;
}

static void show_progress(struct watcher *watcher)
{
    struct progress *progress = CONTAINER_OF(watcher, struct progress, watcher);
    json_auto_t *cache = fetch_cache(progress->invocation);
    uint64_t bytes = number_of(cache, "dirty_bytes");
    if (strcmp(text_of(cache, "state"), "draining") != 0 ||
        (progress->shown && bytes == progress->shown_bytes))
        return;
    progress->shown = true;
    progress->shown_bytes = bytes;
    progress->most_bytes = MAX(progress->most_bytes, bytes);

    struct bar bar = output_bar(progress->most_bytes - bytes, progress->most_bytes);
    bool redraws = isatty(STDERR_FILENO);
    fprintf(stderr, "%sDestaging [%s] %s left%s", redraws ? "\r" : "", bar.text,
            units_size(bytes).text, redraws ? "\033[K" : "\n");
}

int cache_change_run(const struct invocation *invocation, json_t **result, struct error *error)
{
    struct progress progress = { { show_progress }, invocation };
    struct client_request request = { invocation->command->operation - operations,
                                      invocation->arguments, &progress.watcher };
    int err = client_make(&invocation->paths, &request, result, error);
    if (progress.shown && isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
    if (progress.shown && err == -ECONNRESET)
        error_append(error, " Destaging goes on under the next controller.");
    return err;
}
