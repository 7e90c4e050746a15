#include "controller/watch/smartctl.h"

#include <ctype.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/alloc.h"
#include "drive/topology.h"
#include "runtime/ring.h"
#include "runtime/worker.h"

#define MAX_OUTPUT_BYTES (256 * KIB)
#define CANCEL_POLL_NS (100 * MILLISECOND_NS)
#define REAP_WAIT_NS SECOND_NS

enum { MAX_TEXT_BYTES = 80 };

struct child {
    const struct smartctl_call *call;
    int output_fd;
    pid_t pid;
};

/* The child gets none of lund's descriptors: a drive's lock must end with the controller. */
static int spawn_child(void *argument)
{
    struct child *child = argument;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int err = posix_spawn_file_actions_adddup2(&actions, child->output_fd, STDOUT_FILENO);
    err = err ?: posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    err = err ?: posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
    err = err ?: posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDERR_FILENO);

    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);

    const char *const words[] = {
        child->call->program, "--json",    "--nocheck=standby", "--info", "--health",
        "--attributes",       "--log=ssd", child->call->path,   NULL,
    };
    if (!err)
        err = posix_spawnp(&child->pid, words[0], &actions, &attributes, (char *const *)words,
                           environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return -err;
}

/* Returns the length. */
static int WAITS read_output(const struct smartctl_call *call, int fd, char *output)
{
    for (size_t length = 0; length < MAX_OUTPUT_BYTES;) {
        if (*call->cancelled || loop_now_ns() >= call->deadline_ns)
            return -ETIMEDOUT;
        if (ring_poll(fd, POLLIN, loop_now_ns() + CANCEL_POLL_NS) <= 0)
            continue;
        ssize_t got = read(fd, output + length, MAX_OUTPUT_BYTES - length);
        if (!got)
            return length;
        length += MAX(got, 0);
    }
    return -EFBIG;
}

/* With its group, since the program may be a script around smartctl. */
static void WAITS end_child(struct smartctl_call *call, pid_t pid)
{
    kill(-pid, SIGKILL);
    uint64_t deadline_ns = loop_now_ns() + REAP_WAIT_NS;
    while (!waitpid(pid, NULL, WNOHANG)) {
        if (loop_now_ns() >= deadline_ns) {
            call->straggler = pid;
            return;
        }
        fiber_sleep(2 * MILLISECOND_NS);
    }
}

static json_t *field(const json_t *report, const char *outer, const char *inner)
{
    return json_object_get(json_object_get(report, outer), inner);
}

static json_t *row_named(const json_t *table, const char *name)
{
    for (size_t i = 0; i < json_array_size(table); i++) {
        json_t *row = json_array_get(table, i);
        if (!strcmp(json_string_value(json_object_get(row, "name")) ?: "", name))
            return row;
    }
    return NULL;
}

/* A fact that is already there stays, so the best source goes first. */
static void add_number(json_t *facts, const char *key, const json_t *value, double least,
                       double most)
{
    double number = json_number_value(value);
    if (json_is_number(value) && number >= least && number <= most && !json_object_get(facts, key))
        json_object_set_new(facts, key, json_integer((json_int_t)number));
}

/* A drive's firmware chooses these bytes, and they end up on terminals. */
static void add_text(json_t *facts, const char *key, const json_t *value)
{
    char text[MAX_TEXT_BYTES + 1];
    size_t length = 0;
    for (const char *at = json_string_value(value); at && *at && length < MAX_TEXT_BYTES; at++)
        if (isascii(*at) && isprint(*at) && (length || *at != ' '))
            text[length++] = *at;
    while (length && text[length - 1] == ' ')
        length--;
    if (length && !json_object_get(facts, key))
        json_object_set_new(facts, key, json_stringn(text, length));
}

static void add_wear(json_t *facts, const json_t *report)
{
    const char *key = "wear_percent";
    add_number(facts, key, field(report, "nvme_smart_health_information_log", "percentage_used"), 0,
               255);
    add_number(facts, key, json_object_get(report, "scsi_percentage_used_endurance_indicator"), 0,
               255);
    const json_t *pages = field(report, "ata_device_statistics", "pages");
    for (size_t i = 0; i < json_array_size(pages); i++) {
        const json_t *row = row_named(json_object_get(json_array_get(pages, i), "table"),
                                      "Percentage Used Endurance Indicator");
        add_number(facts, key, json_object_get(row, "value"), 0, 255);
    }
    add_number(facts, key, field(report, "endurance_used", "current_percent"), 0, 255);

    /* Older SATA drives have only an attribute of their maker's, which counts down from 100. */
    static const char *const lives[] = { "Percent_Lifetime_Remain", "SSD_Life_Left",
                                         "Media_Wearout_Indicator", "Wear_Leveling_Count" };
    for (size_t i = 0; i < ARRAY_COUNT(lives); i++) {
        const json_t *row = row_named(field(report, "ata_smart_attributes", "table"), lives[i]);
        double left = json_number_value(json_object_get(row, "value"));
        json_auto_t *used = left >= 1 ? json_real(100 - left) : NULL;
        add_number(facts, key, used, 0, 100);
    }
}

/* smartctl fails a drive for its temperature too, which no spare in the same box would cure. */
static bool is_only_hot(const json_t *status)
{
    enum { NVME_TEMPERATURE = 0x02, SCSI_WARNING = 0x0b, SCSI_TEMPERATURE = 0x01 };
    return json_number_value(field(status, "nvme", "value")) == NVME_TEMPERATURE ||
           (json_number_value(field(status, "scsi", "asc")) == SCSI_WARNING &&
            json_number_value(field(status, "scsi", "ascq")) == SCSI_TEMPERATURE);
}

static json_t *facts_of(const json_t *report)
{
    json_t *facts = json_object();
    add_text(facts, "model", json_object_get(report, "model_name"));
    add_text(facts, "model", json_object_get(report, "scsi_model_name"));
    add_text(facts, "serial", json_object_get(report, "serial_number"));
    add_wear(facts, report);
    add_number(facts, "temperature_celsius", field(report, "temperature", "current"), -60, 200);
    add_number(facts, "power_on_hours", field(report, "power_on_time", "hours"), 0, UINT32_MAX);

    const json_t *status = json_object_get(report, "smart_status");
    const json_t *passed = json_object_get(status, "passed");
    if (json_is_boolean(passed))
        json_object_set_new(
            facts, "health",
            json_string(json_is_true(passed) || is_only_hot(status) ? "ok" : "failing"));
    return facts;
}

/* The exit status is no guide: it has bits for old errors, and for a drive that sleeps. */
int WAITS smartctl_ask(struct smartctl_call *call, json_t **facts, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return error_set(error, -errno, "there is no pipe for it: %m");
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    struct child child = { call, ends[1] };
    int err = run_blocking(spawn_child, &child);
    close(ends[1]);
    AUTO_FREE char *output = NEW_ARRAY(char, MAX_OUTPUT_BYTES);
    int length = err ?: read_output(call, ends[0], output);
    close(ends[0]);
    if (err)
        return error_set(error, err, "it cannot be run: %s", strerror(-err));
    end_child(call, child.pid);
    if (length < 0)
        return error_set(error, length, "%s",
                         length == -EFBIG ? "it prints too much" : "it did not answer in time");

    /* NVMe has counters of 128 bits. */
    json_auto_t *report = json_loadb(output, length, JSON_DECODE_INT_AS_REAL, NULL);
    if (!json_is_object(report))
        return error_set(error, -EBADMSG,
                         "it did not print JSON, which takes smartmontools 7.0 or later");
    *facts = facts_of(report);
    return 0;
}

static int look_in_sysfs(void *argument)
{
    struct sysfs_look *look = argument;
    struct stat status;
    if (stat(look->path, &status))
        return -ENOENT;
    if (!S_ISBLK(status.st_mode))
        return -ENOTBLK;
    AUTO_FREE char *directory = topology_disk_directory(status.st_rdev);
    topology_read_serial(directory, look->serial);

    AUTO_FREE char *path = alloc_printf("%s/device/model", directory);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    size_t length = fscanf(file, " %79[ -~]", look->model) == 1 ? strlen(look->model) : 0;
    while (length && look->model[length - 1] == ' ')
        length--;
    look->model[length] = '\0';
    fclose(file);
    return 0;
}

int WAITS sysfs_ask(struct sysfs_look *look)
{
    return run_blocking(look_in_sysfs, look);
}
