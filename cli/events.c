#include "cli/events.h"

#include <inttypes.h>
#include <poll.h>

#include "cli/output.h"
#include "common/alloc.h"
#include "common/units.h"

enum { POLL_MS = 250 };

const struct parameter events_follow = { "follow", PARAMETER_FLAG, NULL,
                                         "Go on printing events as they come" };

static void print_event(const json_t *event)
{
    struct error repeats = {};
    if (number_of(event, "count") > 1)
        error_append(&repeats, " (%" PRIu64 " times, until %s)", number_of(event, "count"),
                     units_time(number_of(event, "last_time")).text);

    /* A name with a line's end in it must not pass for another event. */
    AUTO_FREE char *message = alloc_printf("%s", text_of(event, "message"));
    for (char *end; (end = strchr(message, '\n'));)
        *end = '?';
    output_line(stdout, "%s  %-7s  %-8s  %s%s", units_time(number_of(event, "time")).text,
                text_of(event, "severity"), argument_text(event, "pool") ?: "-", message,
                repeats.text);
}

void events_print(const struct invocation *invocation, json_t *events)
{
    size_t i;
    json_t *event;
    json_array_foreach(events, i, event)
        print_event(event);
    if (!json_array_size(events))
        puts("There are no events.");
}

static int follow(const struct invocation *invocation, struct error *error)
{
    json_auto_t *arguments = json_copy(invocation->arguments);
    /* With --last 0, it still has to learn where the log ends. */
    bool skips = !argument_number(arguments, "last", 1);
    if (skips)
        json_object_set_new(arguments, "last", json_integer(1));

    struct patience patience = {};
    for (uint64_t newest = number_of(arguments, "after");; skips = false) {
        json_auto_t *events = NULL;
        int err = client_call_patiently(&invocation->paths, OPERATION_EVENTS, arguments, &patience,
                                        &events, error);
        if (err)
            return err;

        size_t i;
        json_t *event;
        json_array_foreach(events, i, event) {
            newest = MAX(newest, number_of(event, "id"));
            if (skips)
                continue;
            if (!argument_flag(invocation->options, "json"))
                print_event(event);
            else if (!json_dumpf(event, stdout, JSON_COMPACT))
                putchar('\n');
        }
        if (fflush(stdout))
            return error_set(error, -EIO, "The events could not be written: %m.");

        json_object_del(arguments, "last");
        json_object_set_new(arguments, "after", json_integer((json_int_t)newest));
        poll(NULL, 0, POLL_MS);
    }
}

int events_run(const struct invocation *invocation, json_t **result, struct error *error)
{
    if (argument_flag(invocation->options, "follow"))
        return follow(invocation, error);
    return client_call(&invocation->paths, OPERATION_EVENTS, invocation->arguments, result, error);
}
