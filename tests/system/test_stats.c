/* The statistics of a real lund, in its reports and in `lunctl top`. Counts are exact; rates depend
 * on the machine, and are checked in the unit tests. */
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/exports.h"
#include "tests/support/host.h"
#include "tests/support/scatter.h"

enum { BACKLOG = 120 };

static json_t *volume_stats(struct daemon *daemon, const char *volume)
{
    return json_at(lunctl_json(daemon, "volume show %s", volume), "stats");
}

static double real_at(json_t *root, const char *path)
{
    assert_true(json_is_real(json_at(root, path)));
    return json_real_value(json_at(root, path));
}

static uint64_t sum_histogram(json_t *histogram)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < json_array_size(histogram); i++)
        sum += json_number_at(json_array_get(histogram, i), "1");
    return sum;
}

/* Keeps two minutes of work waiting on tank/db. */
static void load_throttled_volume(struct daemon *daemon)
{
    static char discarded[BLOCK_BYTES];
    run_ok(daemon, "lunctl volume set tank/db --max-iops 1");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    for (int i = 0; i < BACKLOG; i++)
        assert_true(nbd_aio_pread(nbd, discarded, BLOCK_BYTES, 0, NBD_NULL_COMPLETION, 0) > 0);
}

static void reports_count_what_each_volume_did(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "lunctl volume create tank/idle --size 1G --max-iops 10 --burst-iops 30");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    static char data[MIB];
    scatter_write(nbd, 0, 300, 1);
    scatter_read(nbd, 0, 200, 1);
    assert_nbd_ok(nbd_pread(nbd, data, MIB, 0, 0));
    assert_nbd_ok(nbd_flush(nbd, 0));
    daemon_disconnect(daemon, nbd);

    json_t *volumes = json_at(lunctl_json(daemon, "status"), "pools.0.volumes");
    json_t *total = json_at(volumes, "0.stats.total");
    assert_int_equal(json_number_at(total, "writes"), 300);
    assert_int_equal(json_number_at(total, "reads"), 201);
    assert_int_equal(json_number_at(total, "others"), 1);
    assert_int_equal(json_number_at(total, "operations"), 300 + 200 + 16 + 1);
    assert_int_equal(json_number_at(total, "read_bytes"), 200 * BLOCK_BYTES + MIB);
    assert_int_equal(json_number_at(total, "throttled_ns"), 0);
    assert_in_range(json_number_at(total, "latency_us.p50"), 1,
                    json_number_at(total, "latency_us.p999"));
    assert_null(json_object_get(total, "read_histogram"));
    assert_true(json_is_null(json_at(volumes, "0.burst_credit")));
    assert_true(json_is_null(json_at(volumes, "1.stats")));
    assert_int_equal(json_number_at(volumes, "1.burst_credit"), 60 * (30 - 10));

    total = json_at(lunctl_json(daemon, "stats tank"), "0.volumes.0.stats.total");
    assert_int_equal(sum_histogram(json_at(total, "read_histogram")), 201);
    assert_int_equal(sum_histogram(json_at(total, "write_histogram")), 300);
    run_ok(daemon, "lunctl stats | grep -E '^tank/db .* 201 +1.78 MiB +300 +1.17 MiB +0 '");

    run_ok(daemon, "lunctl volume rename tank/db tank/pg");
    assert_int_equal(json_number_at(volume_stats(daemon, "tank/pg"), "total.writes"), 300);
    await_true(real_at(volume_stats(daemon, "tank/pg"), "recent.iops") == 0);
    run_ok(daemon, "lunctl volume destroy tank/pg --yes && lunctl volume create tank/pg --size 1G");
    assert_true(json_is_null(volume_stats(daemon, "tank/pg")));
}

static void drive_reports_the_time_that_its_device_took(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    struct nbdkit slow = host_nbdkit(daemon, "slow.sock", "--filter=delay memory 128M wdelay=20ms");
    run_ok(daemon, "lunctl pool create tank --level 0 '%s'", slow.uri);

    json_t *stats = json_at(lunctl_json(daemon, "drive list"), "0.stats");
    uint64_t writes = json_number_at(stats, "total.writes");
    assert_in_range(json_number_at(stats, "total.write_us"), MAX(writes, 1) * 20000, UINT64_MAX);
    assert_in_range(json_number_at(stats, "total.latency_us.p99"), 20000 - 20000 / 16, UINT64_MAX);
    assert_in_range(json_number_at(stats, "total.busy_ns"), 20 * MILLISECOND_NS,
                    json_number_at(stats, "total.elapsed_ns"));
    daemon_stop(daemon);
}

static void cache_hits_and_misses_go_to_the_volume_that_read(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "lunctl volume create tank/other --size 1G");
    struct nbd_handle *db = daemon_connect(daemon, "tank/db");
    scatter_write(daemon_connect(daemon, "tank/other"), 0, 10, 1);
    scatter_write(db, 0, 100, 1);
    run_ok(daemon, "lunctl cache add tank --mode write-through %s",
           make_drives(daemon, "ssd", 1, 16 * MIB));

    uint64_t passes = 0;
    await_true((scatter_read(db, 0, 100, 1), passes++,
                json_number_at(volume_stats(daemon, "tank/db"), "total.cache_hits") >= 100));
    json_t *pool = lunctl_json(daemon, "pool show tank");
    uint64_t hits = json_number_at(pool, "volumes.0.stats.total.cache_hits");
    assert_int_equal(hits, json_number_at(pool, "cache.hits"));
    assert_int_equal(json_number_at(pool, "volumes.0.stats.total.cache_misses"),
                     100 * passes - hits);
    assert_int_equal(json_number_at(pool, "volumes.1.stats.total.cache_misses"), 0);
    assert_true(json_is_null(json_at(pool, "volumes.1.stats.recent.cache_hit_rate")));
}

static void one_status_shows_a_volume_held_at_its_max(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    load_throttled_volume(daemon);
    json_t *stats;
    await_true(real_at(stats = json_at(lunctl_json(daemon, "status"), "pools.0.volumes.0.stats"),
                       "recent.throttled") > 0.9 &&
               real_at(stats, "recent.iops") > 0);
    assert_true(real_at(stats, "recent.queue_depth") > 1);
    assert_in_range(json_number_at(stats, "in_flight"), 2, BACKLOG);
}

/* The whole lines of a file, as an array. */
static json_t *read_frames(struct daemon *daemon, const char *path)
{
    json_t *frames = json_array();
    for (const char *line = read_file(daemon, path), *end; (end = strchr(line, '\n'));
         line = end + 1)
        assert_int_equal(json_array_append_new(frames, json_loadb(line, end - line, 0, NULL)), 0);
    return frames;
}

/* What the rates of tank/db add up to, over all frames so far. */
static uint64_t count_in_frames(struct daemon *daemon, const char *rate)
{
    json_auto_t *frames = read_frames(daemon, "frames");
    double sum = 0;
    for (size_t i = 0; i < json_array_size(frames); i++) {
        json_t *row = json_array_get(json_at(json_array_get(frames, i), "volumes"), 0);
        sum += row ? real_at(row, rate) * real_at(row, "seconds") : 0;
    }
    return (uint64_t)(sum + 0.5);
}

/* Until top has shown a frame that it began after this call. */
static void await_frame(struct daemon *daemon)
{
    json_auto_t *before = read_frames(daemon, "frames");
    await_true(strtoul(run_ok(daemon, "wc -l <frames"), NULL, 10) >= json_array_size(before) + 2);
}

static void top_accounts_for_each_request_once_across_a_restart(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    write_file("frames", "");
    pid_t top = spawn(daemon, "lunctl top --json --interval 0.2 >frames");
    await_frame(daemon);
    scatter_write(nbd, 0, 50, 1);
    await_frame(daemon);
    await_frame(daemon);
    assert_int_equal(count_in_frames(daemon, "writes_per_second"), 50);

    daemon_kill(daemon);
    await_true(strstr(read_file(daemon, "frames"), "\"error\":\"lund is not running"));
    daemon_start(daemon, NULL);
    nbd = daemon_connect(daemon, "tank/db");
    await_frame(daemon);
    scatter_read(nbd, 0, 30, 1);
    await_frame(daemon);
    await_frame(daemon);
    assert_int_equal(reap(daemon, top, SIGTERM), 128 + SIGTERM);
    assert_int_equal(count_in_frames(daemon, "iops"), 80);

    json_auto_t *frames = read_frames(daemon, "frames");
    json_t *last = json_array_get(frames, json_array_size(frames) - 1);
    assert_true(json_is_null(json_at(last, "error")));
    assert_true(real_at(last, "volumes.0.iops") == 0 && real_at(last, "volumes.0.peak_iops") > 0);
    assert_int_equal(json_array_size(json_at(last, "drives")), 3);
}

static void top_prints_plain_frames_to_a_pipe(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "lunctl pool create other --level 0 %s", make_drives(daemon, "e", 1, GIB));
    run_ok(daemon, "lunctl volume set tank/db --max-iops 1234 --max-bandwidth 200M");
    const char *out = run_ok(daemon, "lunctl top tank --count 3 --interval 100ms | tee out");
    assert_null(strchr(out, '\033'));
    assert_null(strstr(out, "other"));
    assert_contains(out, format_text(daemon, "\n%s/d2 ", daemon->dir));
    assert_string_equal(run_ok(daemon, "grep -cE '^tank/db +0 .* 1234 .* 200 MiB/s ' out"), "3\n");
    assert_string_equal(run_ok(daemon, "lunctl top --json --interval ' 0.1 S' | head -2 | wc -l"),
                        "2\n");
    run_refused(daemon, "could not be written", "lunctl top >/dev/full");
}

static void top_refuses_to_start_on_a_mistake(void **state)
{
    struct daemon *daemon = *state;
    run_refused(daemon, "lund is not running", "lunctl top");
    daemon_start(daemon, NULL);
    assert_contains(run_ok(daemon, "lunctl top --count 1"), "There are no pools.");
    run_refused(daemon, "no pool named tnak", "lunctl top tnak");
    run_refused(daemon, "--count", "lunctl top --count -1");
    const char *intervals[] = { "", "0", "-1", "0,5", "50ms", "3601", "nan", "1m", "1 s s", "s" };
    for (size_t i = 0; i < ARRAY_COUNT(intervals); i++)
        run_refused(daemon, "from 0.1 to 3600 seconds", "lunctl top --interval '%s'", intervals[i]);
}

#define CURSOR_HOME "\033[H"
#define ERASE_LINE "\033[2K"
#define ERASE_BELOW "\033[J"

struct terminal {
    int master, slave;
    struct winsize size;
    pid_t top;
};

static struct terminal start_top_on_terminal(struct daemon *daemon, const char *options)
{
    struct terminal terminal = { .size = { 24, 80 } };
    assert_int_equal(openpty(&terminal.master, &terminal.slave, NULL, NULL, &terminal.size), 0);
    fcntl(terminal.master, F_SETFD, FD_CLOEXEC);
    /* The leader of a process group cannot start a session, so setsid runs lunctl as its child. */
    terminal.top = spawn(daemon, "env TERM=xterm setsid --ctty --wait lunctl top %s <>%s >&0",
                         options, ttyname(terminal.slave));
    return terminal;
}

/* The next frame, without its control sequences. It must fit the window without scrolling. */
static const char *read_screen(struct daemon *daemon, const struct terminal *terminal)
{
    char bytes[16 * KIB] = "";
    for (size_t length = 0; !strstr(bytes, ERASE_BELOW); length++) {
        assert_int_equal(poll(&(struct pollfd){ terminal->master, POLLIN }, 1, 60000), 1);
        assert_true(length < sizeof bytes - 1);
        assert_int_equal(read(terminal->master, bytes + length, 1), 1);
    }
    assert_memory_equal(bytes, CURSOR_HOME, strlen(CURSOR_HOME));

    const char *screen = "";
    unsigned rows = 0;
    for (const char *line = bytes; (line = strstr(line, ERASE_LINE)); rows++) {
        line += strlen(ERASE_LINE);
        int length = (int)strcspn(line, "\r");
        assert_in_range(length, 0, terminal->size.ws_col);
        screen = format_text(daemon, "%s%.*s\n", screen, length, line);
    }
    assert_in_range(rows, 1, terminal->size.ws_row - 1);
    return screen;
}

static const char *resize(struct daemon *daemon, struct terminal *terminal, int rows, int columns)
{
    terminal->size = (struct winsize){ rows, columns };
    assert_int_equal(ioctl(terminal->master, TIOCSWINSZ, &terminal->size), 0);
    return read_screen(daemon, terminal);
}

static bool echoes(const struct terminal *terminal)
{
    struct termios modes;
    assert_int_equal(tcgetattr(terminal->slave, &modes), 0);
    return modes.c_lflag & ECHO;
}

/* Gives the exit status. */
static int end_with_key(struct daemon *daemon, struct terminal *terminal, char key)
{
    assert_false(echoes(terminal));
    assert_int_equal(write(terminal->master, &key, 1), 1);
    int status = reap(daemon, terminal->top, 0);
    assert_true(echoes(terminal));
    close(terminal->master);
    close(terminal->slave);
    return status;
}

static void top_fits_any_window_and_keeps_the_busiest_in_view(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(
        daemon,
        "for n in $(seq 10 39); do lunctl volume create tank/$(printf %%063d $n) --size 1G; done");
    load_throttled_volume(daemon);
    await_true(real_at(volume_stats(daemon, "tank/db"), "recent.throttled") > 0);

    /* With so long an interval, only a new size makes a new screen. */
    struct terminal terminal = start_top_on_terminal(daemon, "--interval 3600");
    const char *screen = read_screen(daemon, &terminal);
    const char *parts[] = {
        " IOPS ", " MAX ", " THROTTLED ", " P99", "\ntank/db ", "0011 ", "\nand 17 more volumes\n",
        "/d2 "
    };
    for (size_t i = 0; i < ARRAY_COUNT(parts); i++)
        assert_contains(screen, parts[i]);

    screen = resize(daemon, &terminal, 50, 300);
    assert_contains(screen, " P99.9 ");
    assert_contains(screen, format_text(daemon, "\ntank/%063d ", 39));
    assert_null(strstr(screen, " more "));
    assert_contains(resize(daemon, &terminal, 10, 40), "\ntank/db ");
    resize(daemon, &terminal, 3, 5);
    assert_int_equal(end_with_key(daemon, &terminal, 'q'), 0);
}

static void top_on_a_terminal_outlives_lund_and_cleans_up_after_an_interrupt(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    struct terminal terminal = start_top_on_terminal(daemon, "--interval 0.1");
    assert_contains(read_screen(daemon, &terminal), "tank is healthy");
    daemon_stop(daemon);
    await_true(strstr(read_screen(daemon, &terminal), "lund is not running"));
    daemon_start(daemon, NULL);
    await_true(strstr(read_screen(daemon, &terminal), "\ntank/db "));
    assert_int_not_equal(end_with_key(daemon, &terminal, CTRL('c')), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(reports_count_what_each_volume_did),
        host_test(drive_reports_the_time_that_its_device_took),
        daemon_test(cache_hits_and_misses_go_to_the_volume_that_read),
        daemon_test(one_status_shows_a_volume_held_at_its_max),
        daemon_test(top_accounts_for_each_request_once_across_a_restart),
        daemon_test(top_prints_plain_frames_to_a_pipe),
        daemon_test(top_refuses_to_start_on_a_mistake),
        daemon_test(top_fits_any_window_and_keeps_the_busiest_in_view),
        daemon_test(top_on_a_terminal_outlives_lund_and_cleans_up_after_an_interrupt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
