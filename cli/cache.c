#include "cli/cache.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/array_file.h"
#include "common/units.h"

enum { BAR_COLUMNS = 30 };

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

    char bar[BAR_COLUMNS + 1] = {};
    memset(bar, '#', BAR_COLUMNS - divide_up(bytes * BAR_COLUMNS, MAX(progress->most_bytes, 1)));
    bool redraws = isatty(STDERR_FILENO);
    fprintf(stderr, "%sDestaging [%-*s] %s left%s", redraws ? "\r" : "", BAR_COLUMNS, bar,
            units_size(bytes).text, redraws ? "\033[K" : "\n");
}

/* lund knows a member by one path. The user may give another, or a relative one. */
static void respell_member(json_t *name, const json_t *cache)
{
    json_auto_t *absolute = json_array(), *paths = json_array();
    json_array_extend(paths, json_object_get(cache, "drives"));
    json_array_extend(paths, json_object_get(cache, "leaving"));
    if (!name || drives_append(absolute, json_string_value(name), &(struct error){}))
        return;
    int index = drives_find(paths, json_string_value(json_array_get(absolute, 0)));
    if (index >= 0)
        json_string_set(name, json_string_value(json_array_get(paths, index)));
}

int cache_change_run(const struct invocation *invocation, json_t **result, struct error *error)
{
    json_auto_t *cache = fetch_cache(invocation);
    respell_member(json_object_get(invocation->arguments, "old"), cache);
    size_t i;
    json_t *name;
    json_array_foreach(json_object_get(invocation->arguments, "members"), i, name)
        respell_member(name, cache);

    struct progress progress = { { show_progress }, invocation };
    int err = client_call_watched(&invocation->paths, invocation->command->operation - operations,
                                  invocation->arguments, &progress.watcher, result, error);
    if (progress.shown && isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
    if (progress.shown && err == -ECONNRESET)
        error_append(error, " Destaging goes on under the next controller.");
    return err;
}
