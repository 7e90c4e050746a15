/* What the event log keeps, and what it merges, with more events than a test can make lund note. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/alloc.h"
#include "controller/watch/event_file.h"
#include "tests/support/daemon.h"

static void store(const struct event *events, size_t count)
{
    size_t stored;
    assert_int_equal(event_file_store(&(struct event_file){ "events" }, events, count, &stored), 0);
    assert_int_equal(stored, count);
}

static void store_at(uint64_t time, enum event_type type, const char *subject, const char *message)
{
    struct event event;
    event_make(&event, type, "a", "tank", subject, message);
    event.time = event.last_time = time;
    store(&event, 1);
}

static json_t *read_all(struct daemon *daemon)
{
    json_t *events = parse_json(daemon, "[]");
    assert_int_equal(event_file_read(&(struct event_file){ "events" },
                                     &(struct event_query){ .last = UINT64_MAX }, events),
                     0);
    return events;
}

static void floods_push_out_only_the_oldest_of_their_own_class(void **state)
{
    enum { FLOOD = EVENTS_PER_CLASS + 7 };
    store_at(1, EVENT_DRIVE_FAILED, "d0", "It has failed.");
    AUTO_FREE struct event *flood = NEW_ARRAY(struct event, 2 * FLOOD);
    for (unsigned i = 0; i < 2 * FLOOD; i++)
        event_make(&flood[i], i % 2 ? EVENT_CHANGE : EVENT_DRIVE_ERROR, "a", "tank",
                   format_text(*state, "%u", i / 2), "");
    store(flood, 2 * FLOOD);

    json_t *events = read_all(*state);
    assert_int_equal(json_array_size(events), 1 + 2 * EVENTS_PER_CLASS);
    assert_string_equal(json_text_at(events, "0.type"), "drive.failed");
    assert_string_equal(json_text_at(events, "1.subject"), "7");
    assert_string_equal(json_text_at(events, "2.subject"), "7");
    struct stat status;
    assert_int_equal(stat("events", &status), 0);
    assert_int_equal(status.st_size, 6 * MIB);
}

static void storm_is_one_event_for_each_drive_until_a_lull(void **state)
{
    store_at(1000, EVENT_DRIVE_ERROR, "d0", "first");
    store_at(1001, EVENT_DRIVE_ERROR, "d1", "other");
    store_at(1300, EVENT_DRIVE_ERROR, "d0", "second");
    store_at(1600, EVENT_DRIVE_ERROR, "d0", "third");
    store_at(1901, EVENT_DRIVE_ERROR, "d0", "late");
    json_t *events = read_all(*state);
    assert_int_equal(json_array_size(events), 3);
    assert_int_equal(json_number_at(events, "0.count"), 3);
    assert_int_equal(json_number_at(events, "0.time"), 1000);
    assert_int_equal(json_number_at(events, "0.last_time"), 1600);
    assert_string_equal(json_text_at(events, "0.message"), "third");
}

static void flapping_drive_is_told_five_times_and_then_counted(void **state)
{
    for (uint64_t time = 1; time <= 20; time++) {
        store_at(time, EVENT_DRIVE_ABSENT, "d0", "It is absent.");
        store_at(time, EVENT_DRIVE_RETURNED, "d0", "It is back.");
    }
    json_t *events = read_all(*state);
    assert_int_equal(json_array_size(events), 10);
    assert_int_equal(json_number_at(events, "7.count"), 1);
    assert_int_equal(json_number_at(events, "9.count"), 16);
}

static void long_message_is_cut_between_characters(void **state)
{
    char message[2 * EVENT_BYTES + 1] = {};
    for (size_t i = 0; i < EVENT_BYTES; i++)
        memcpy(message + 2 * i, "\303\251", 3);
    store_at(1, EVENT_CHANGE, "x", message);
    store_at(1, EVENT_CHANGE, "xx", message);
    json_t *events = read_all(*state);
    for (size_t i = 0; i < 2; i++) {
        const char *kept = json_text_at(json_array_get(events, i), "message");
        assert_in_range(strlen(kept), 900, EVENT_BYTES);
        assert_memory_equal(kept, message, strlen(kept));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(floods_push_out_only_the_oldest_of_their_own_class),
        daemon_test(storm_is_one_event_for_each_drive_until_a_lull),
        daemon_test(flapping_drive_is_told_five_times_and_then_counted),
        daemon_test(long_message_is_cut_between_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
