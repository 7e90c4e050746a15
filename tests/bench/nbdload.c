/* A load generator light enough that the NBD server, not the client, sets the pace: it sends all
 * waiting requests in one call, and receives all waiting replies in another. It does not verify
 * data. Offsets differ from run to run, since repeated ones would flatter a cache or a cleaner. */
#include <err.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "tests/bench/wire.h"
#include "tests/bench/zipf.h"
#include "tests/support/check.h"

static const char usage[] =
    "usage: nbdload [OPTION...] SOCKET\n"
    "  -e EXPORT   the export's name\n"
    "  -c COUNT    this many connections, each for 256 requests in turn; a # at\n"
    "              the end of the export's name stands for their numbers\n"
    "  -b BYTES    the size of a request (4096)\n"
    "  -q DEPTH    requests under way at once (32)\n"
    "  -w PERCENT  the share of writes (0)\n"
    "  -s          sequential, and not random\n"
    "  -z BLOCKS   Zipf's law, and not uniform; report how often a warm LRU\n"
    "              cache with room for this many requests would hit\n"
    "  -f          writes carry FUA\n"
    "  -F          flush at the end, and also report the IOPS with that time\n"
    "  -i MS       report the IOPS of each whole interval too\n"
    "  -g          after each SIGUSR1, print the longest gap between answers\n"
    "              since the line before, in microseconds; the first is unasked\n"
    "  -t SECONDS  how long (3); 0 sends as many bytes as the export has\n"
    "  -n COUNT    this many requests, however long they take\n"
    "  -p PID      report this process's CPU time per request\n"
    "Prints one JSON object.";

enum { MAX_DEPTH = 256, MAX_REQUEST_BYTES = 32 * MIB, MAX_LATENCY_US = 1000 * 1000 };
enum { MAX_INTERVALS = 100 * 1000, MAX_CONNECTIONS = 1000, TURN_REQUESTS = 256 };

struct options {
    const char *socket_path, *export_name;
    unsigned request_bytes, depth, write_percent, seconds, interval_ms, lru_size, count;
    unsigned connections;
    bool sequential, fua, flushes, reports_gaps;
    pid_t server_pid;
};

struct load {
    struct options options;
    int fd, fds[MAX_CONNECTIONS];
    uint64_t turn_end; /* Of the connection in use, in requests issued. */
    uint64_t random_state, positions, issued, answered;
    uint64_t started_ns, now_ns, flushed_ns, longest_gap_ns;
    struct zipf zipf;

    struct {
        struct wire_request request;
        uint64_t sent_ns;
    } slots[MAX_DEPTH];
    struct iovec outbox[2 * MAX_DEPTH];
    size_t outbox_count;

    char inbox[2 * MIB];
    size_t inbox_bytes;
    struct wire_reply reply; /* The one whose data is still coming. */
    size_t data_bytes_due;

    uint64_t latencies[MAX_LATENCY_US + 1];
    uint64_t answered_in[MAX_INTERVALS + 1];
    uint64_t noise[2 * MAX_REQUEST_BYTES / sizeof(uint64_t)];
};

static uint64_t time_ns(clockid_t clock)
{
    struct timespec now;
    if (clock_gettime(clock, &now))
        err(1, "clock_gettime");
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

static unsigned parse_number(int option, unsigned least, unsigned most)
{
    char *end;
    unsigned long number = strtoul(optarg, &end, 10);
    if (end == optarg || *end || number < least || number > most)
        errx(2, "-%c takes a number from %u to %u.", option, least, most);
    return number;
}

static struct options parse_options(int argc, char **argv)
{
    struct options options = {
        .export_name = "", .request_bytes = 4096, .depth = 32, .seconds = 3, .connections = 1
    };
    for (int option; (option = getopt(argc, argv, "e:c:b:q:w:sz:fFgi:t:n:p:")) != -1;) {
        if (option == 'e')
            options.export_name = optarg;
        else if (option == 'c')
            options.connections = parse_number(option, 1, MAX_CONNECTIONS);
        else if (option == 'b')
            options.request_bytes = parse_number(option, 1, MAX_REQUEST_BYTES);
        else if (option == 'q')
            options.depth = parse_number(option, 1, MAX_DEPTH);
        else if (option == 'w')
            options.write_percent = parse_number(option, 0, 100);
        else if (option == 's')
            options.sequential = true;
        else if (option == 'z')
            options.lru_size = parse_number(option, 1, INT32_MAX);
        else if (option == 'f')
            options.fua = true;
        else if (option == 'F')
            options.flushes = true;
        else if (option == 'g')
            options.reports_gaps = true;
        else if (option == 'i')
            options.interval_ms = parse_number(option, 1, INT32_MAX);
        else if (option == 't')
            options.seconds = parse_number(option, 0, INT32_MAX);
        else if (option == 'n')
            options.count = parse_number(option, 1, INT32_MAX);
        else if (option == 'p')
            options.server_pid = parse_number(option, 1, INT32_MAX);
        else
            errx(2, "%s", usage);
    }
    if (optind + 1 != argc)
        errx(2, "%s", usage);
    options.socket_path = argv[optind];
    return options;
}

static void connect_to_export(struct load *load, unsigned number)
{
    char name[256];
    snprintf(name, sizeof name - 8, "%s", load->options.export_name);
    if (strchr(name, '#'))
        snprintf(strchr(name, '#'), 8, "%u", number);
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "%s", load->options.socket_path);
    load->fd = load->fds[number] = socket(AF_UNIX, SOCK_STREAM, 0);
    setsockopt(load->fd, SOL_SOCKET, SO_SNDBUF, &(int){ 4 * MIB }, sizeof(int));
    if (connect(load->fd, (struct sockaddr *)&address, sizeof address))
        err(1, "%s", load->options.socket_path);

    struct wire_option option = { htobe32(FIXED_NEWSTYLE | NO_ZEROES), "IHAVEOPT",
                                  htobe32(OPTION_EXPORT_NAME), htobe32(strlen(name)) };
    struct iovec parts[] = { { &option, sizeof option }, { name, strlen(name) } };
    struct wire_export export;
    if (recv(load->fd, load->inbox, GREETING_BYTES, MSG_WAITALL) != GREETING_BYTES ||
        sendmsg(load->fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, 0) < 0 ||
        recv(load->fd, &export, sizeof export, MSG_WAITALL) != sizeof export)
        errx(1, "The server refused the export \"%s\".", name);

    load->positions = be64toh(export.size_bytes) / load->options.request_bytes;
    if (!load->positions)
        errx(1, "The export is smaller than a request.");
}

static void issue_unless_done(struct load *load, uint64_t slot)
{
    const struct options *options = &load->options;
    if (options->seconds && !options->count
            ? load->now_ns - load->started_ns >= options->seconds * SECOND_NS
            : load->issued == (options->count ?: load->positions))
        return;
    if (options->connections > 1 && load->issued == load->turn_end)
        return;

    bool is_write = random_below(&load->random_state, 100) < options->write_percent;
    uint64_t position = options->sequential ? load->issued
                        : options->lru_size ? zipf_next(&load->zipf, &load->random_state)
                                            : random_next(&load->random_state);
    load->issued++;
    load->slots[slot].sent_ns = load->now_ns;
    struct wire_request *request = &load->slots[slot].request;
    *request = (struct wire_request){
        .magic = htobe32(REQUEST_MAGIC),
        .fua = htobe16(is_write && options->fua),
        .type = htobe16(is_write ? TYPE_WRITE : TYPE_READ),
        .cookie = slot,
        .offset = htobe64(position % load->positions * options->request_bytes),
        .length = htobe32(options->request_bytes),
    };
    load->outbox[load->outbox_count++] = (struct iovec){ request, sizeof *request };
    if (is_write) {
        uint64_t *data = load->noise + 8 * random_below(&load->random_state, 4096);
        load->outbox[load->outbox_count++] = (struct iovec){ data, options->request_bytes };
    }
}

static void send_requests(struct load *load)
{
    struct iovec *part = load->outbox, *end = part + load->outbox_count;
    struct msghdr message = { .msg_iov = part, .msg_iovlen = load->outbox_count };
    ssize_t sent = sendmsg(load->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN)
        err(1, "send");
    for (; sent > 0 && (size_t)sent >= part->iov_len; part++)
        sent -= part->iov_len;
    if (sent > 0)
        *part = (struct iovec){ (char *)part->iov_base + sent, part->iov_len - sent };
    load->outbox_count = end - part;
    memmove(load->outbox, part, load->outbox_count * sizeof *part);
}

static void begin_reply(struct load *load, const char *header)
{
    struct wire_reply *reply = memcpy(&load->reply, header, sizeof *reply);
    if (be32toh(reply->magic) != REPLY_MAGIC || reply->cookie >= load->options.depth)
        errx(1, "The server broke the protocol.");
    if (reply->error)
        errx(1, "A request failed with NBD error %u.", be32toh(reply->error));
    if (be16toh(load->slots[reply->cookie].request.type) == TYPE_READ)
        load->data_bytes_due = load->options.request_bytes;
}

static uint64_t current_interval(const struct load *load)
{
    uint64_t interval_ns = load->options.interval_ms * MILLISECOND_NS;
    return interval_ns ? MIN((load->now_ns - load->started_ns) / interval_ns, MAX_INTERVALS) : 0;
}

static void end_reply(struct load *load)
{
    uint64_t slot = load->reply.cookie;
    uint64_t latency_us = (load->now_ns - load->slots[slot].sent_ns) / MICROSECOND_NS;
    load->latencies[MIN(latency_us, MAX_LATENCY_US)]++;
    load->answered++;
    load->answered_in[current_interval(load)]++;
    issue_unless_done(load, slot);
}

static volatile sig_atomic_t gap_is_due;

static void ask_for_gap(int signal)
{
    gap_is_due = true;
}

static void note_answers(struct load *load)
{
    uint64_t before_ns = load->now_ns;
    load->now_ns = time_ns(CLOCK_MONOTONIC);
    load->longest_gap_ns = MAX(load->longest_gap_ns, load->now_ns - before_ns);
    if (!gap_is_due)
        return;
    gap_is_due = false;
    dprintf(STDOUT_FILENO, "%" PRIu64 "\n", (uint64_t)(load->longest_gap_ns / MICROSECOND_NS));
    load->longest_gap_ns = 0;
}

static void receive_replies(struct load *load)
{
    if (load->outbox_count)
        poll(&(struct pollfd){ load->fd, POLLIN | POLLOUT }, 1, -1);
    ssize_t received =
        recv(load->fd, load->inbox + load->inbox_bytes, sizeof load->inbox - load->inbox_bytes,
             load->outbox_count ? MSG_DONTWAIT : 0);
    if (received < 0 && errno == EAGAIN)
        return;
    if (received <= 0)
        errx(1, "The server closed the connection.");
    note_answers(load);

    const char *at = load->inbox;
    size_t left = load->inbox_bytes + received;
    while (left >= (load->data_bytes_due ? 1 : sizeof load->reply)) {
        size_t taken = load->data_bytes_due ? MIN(left, load->data_bytes_due) : sizeof load->reply;
        if (load->data_bytes_due)
            load->data_bytes_due -= taken;
        else
            begin_reply(load, at);
        at += taken;
        left -= taken;
        if (!load->data_bytes_due)
            end_reply(load);
    }
    memmove(load->inbox, at, load->inbox_bytes = left);
}

static unsigned percentile_us(const struct load *load, double share)
{
    unsigned us = 0;
    for (uint64_t seen = load->latencies[0]; seen < share * load->answered;)
        seen += load->latencies[++us];
    return us;
}

static uint64_t server_cpu_ns(const struct load *load)
{
    clockid_t clock;
    if (!load->options.server_pid)
        return 0;
    if (clock_getcpuclockid(load->options.server_pid, &clock))
        errx(1, "There is no process %d.", load->options.server_pid);
    return time_ns(clock);
}

static void report(const struct load *load, uint64_t cpu_ns)
{
    double iops = (double)load->answered * SECOND_NS / (load->now_ns - load->started_ns);
    printf("{\"requests\": %" PRIu64 ", \"iops\": %.1f, \"mib_s\": %.1f, \"p50_us\": %u, "
           "\"p99_us\": %u, \"p999_us\": %u",
           load->answered, iops, iops * load->options.request_bytes / MIB, percentile_us(load, 0.5),
           percentile_us(load, 0.99), percentile_us(load, 0.999));
    if (load->options.server_pid)
        printf(", \"server_cpu_us\": %.2f", (double)cpu_ns / MICROSECOND_NS / load->answered);
    if (load->options.flushes)
        printf(", \"durable_iops\": %.1f",
               (double)load->answered * SECOND_NS / (load->flushed_ns - load->started_ns));
    if (load->options.lru_size)
        printf(", \"lru_hit_rate\": %.4f", (double)load->zipf.lru_hits / load->issued);
    for (uint64_t i = 0; i < current_interval(load); i++)
        printf("%s%.0f", i ? ", " : ", \"rates\": [",
               load->answered_in[i] * 1e3 / load->options.interval_ms);
    puts(current_interval(load) ? "]}" : "}");
}

static void take_turn(struct load *load, int fd)
{
    load->fd = fd;
    load->turn_end += TURN_REQUESTS;
    for (unsigned slot = 0; slot < load->options.depth; slot++)
        issue_unless_done(load, slot);
    while (load->answered < load->issued) {
        if (load->outbox_count)
            send_requests(load);
        receive_replies(load);
    }
}

static void flush_export(struct load *load)
{
    struct wire_request request = { htobe32(REQUEST_MAGIC), .type = htobe16(TYPE_FLUSH) };
    struct wire_reply reply;
    if (send(load->fd, &request, sizeof request, MSG_NOSIGNAL) != sizeof request ||
        recv(load->fd, &reply, sizeof reply, MSG_WAITALL) != sizeof reply || reply.error)
        errx(1, "The flush failed.");
    load->flushed_ns = time_ns(CLOCK_MONOTONIC);
}

int main(int argc, char **argv)
{
    static struct load load;
    load.options = parse_options(argc, argv);
    load.random_state = time_ns(CLOCK_MONOTONIC);
    for (size_t i = 0; i < ARRAY_COUNT(load.noise); i++)
        load.noise[i] = random_next(&load.random_state);
    for (unsigned i = 0; i < load.options.connections; i++)
        connect_to_export(&load, i);
    if (load.options.lru_size)
        zipf_create(&load.zipf, load.positions, load.options.lru_size, &load.random_state);

    if (load.options.reports_gaps) {
        signal(SIGUSR1, ask_for_gap);
        gap_is_due = true;
    }

    uint64_t cpu_before_ns = server_cpu_ns(&load);
    load.started_ns = load.now_ns = time_ns(CLOCK_MONOTONIC);
    for (unsigned turn = 0; load.issued == load.turn_end; turn++)
        take_turn(&load, load.fds[turn % load.options.connections]);
    uint64_t cpu_ns = server_cpu_ns(&load) - cpu_before_ns;
    if (load.options.flushes)
        flush_export(&load);
    report(&load, cpu_ns);
    return 0;
}
