#include <curl/curl.h>
#include <fcntl.h>
#include <getopt.h>
#include <malloc.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/passphrase.h"
#include "manager/alerts/alarms.h"
#include "manager/alerts/outbox.h"
#include "manager/alerts/saver.h"
#include "manager/history.h"
#include "manager/http/server.h"
#include "manager/http/tokens.h"
#include "manager/notes.h"
#include "manager/snmp/agent.h"
#include "manager/view.h"
#include "manager/watch.h"

enum { SAVE_EVERY_SECONDS = 900 };

enum { EXIT_USAGE = 2 };

static const char usage[] =
    "Usage: lund-manager [OPTION...]\n"
    "Serves lund's console, API and metrics, and sends its alerts.\n\n"
    "  --dir DIR              The --dir of lund; by default $LUND_DIR, or the system's\n"
    "  --config FILE          In place of manager.conf\n"
    "  --listen ADDRESS:PORT  By default 127.0.0.1:8099\n\n"
    "Each of these does one thing, and exits:\n"
    "  --test-alert           Send a test by mail and to the webhook\n"
    "  --new-token NAME       Print a new token for the API\n"
    "  --read-only            With --new-token: it may only look\n"
    "  --revoke-token NAME    End a token\n"
    "  --help, --version\n";

struct command_line {
    const char *dir, *config, *listen, *new_token, *old_token;
    bool tests_alert, read_only;
};

static void __attribute__((noreturn)) exit_for_usage(const char *message)
{
    fprintf(stderr, "%sTry `lund-manager --help`.\n", message);
    exit(EXIT_USAGE);
}

static struct command_line parse_arguments(int count, char **arguments)
{
    static const struct option options[] = {
        { "config", required_argument, NULL, 'c' },
        { "dir", required_argument, NULL, 'd' },
        { "help", no_argument, NULL, 'h' },
        { "listen", required_argument, NULL, 'l' },
        { "new-token", required_argument, NULL, 'n' },
        { "read-only", no_argument, NULL, 'o' },
        { "revoke-token", required_argument, NULL, 'r' },
        { "test-alert", no_argument, NULL, 't' },
        { "version", no_argument, NULL, 'V' },
        {},
    };
    struct command_line line = {};
    for (int option; (option = getopt_long(count, arguments, "h", options, NULL)) != -1;) {
        const char **text = option == 'c'   ? &line.config
                            : option == 'd' ? &line.dir
                            : option == 'l' ? &line.listen
                            : option == 'n' ? &line.new_token
                            : option == 'r' ? &line.old_token
                                            : NULL;
        if (text)
            *text = optarg;
        line.read_only |= option == 'o';
        line.tests_alert |= option == 't';
        if (option == '?')
            exit_for_usage("");
        if (option == 'h' || option == 'V') {
            fputs(option == 'h' ? usage : "lund-manager " LUND_VERSION "\n", stdout);
            exit(EXIT_SUCCESS);
        }
    }
    if (optind < count)
        exit_for_usage("lund-manager takes only options. ");
    if (!!line.new_token + !!line.old_token + line.tests_alert > 1)
        exit_for_usage("Give one of --new-token, --revoke-token and --test-alert. ");
    if (line.read_only && !line.new_token)
        exit_for_usage("--read-only goes with --new-token. ");
    return line;
}

static int prepare(struct manager *manager, const struct command_line *line, struct error *error)
{
    int err = paths_resolve(line->dir, &manager->paths, error);
    err = err ?: settings_load(line->config, &manager->paths, &manager->settings, error);
    if (!err && line->listen)
        err = tcp_address_parse(line->listen, MANAGER_PORT, &manager->settings.listen, error);
    if (err)
        return err;

    gethostname(manager->host_name, sizeof manager->host_name - 1);
    manager->state_dir = manager->paths.is_system
                             ? "/var/lib/lund-manager"
                             : alloc_printf("%s/manager", manager->paths.state_dir);
    if (!manager->paths.is_system)
        mkdir(manager->paths.state_dir, 0755);
    if (mkdir(manager->state_dir, 0700) && errno != EEXIST)
        return error_set(error, -errno, "Cannot make %s: %m. Give a --dir that you may write to.",
                         manager->state_dir);
    return 0;
}

/* Two would send each alert twice. The lock lasts as long as the process. */
static int claim_state(const struct manager *manager, struct error *error)
{
    int fd = open(manager->state_dir, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || access(manager->state_dir, W_OK))
        return error_set(error, -errno, "Cannot use %s: %m. Run lund-manager as its owner.",
                         manager->state_dir);
    if (flock(fd, LOCK_EX | LOCK_NB))
        return error_set(error, -EBUSY, "Another lund-manager runs on %s. Stop that one first.",
                         manager->state_dir);
    return 0;
}

static int serve(struct manager *manager, struct error *error)
{
    sigset_t ending;
    sigemptyset(&ending);
    sigaddset(&ending, SIGTERM);
    sigaddset(&ending, SIGINT);
    sigprocmask(SIG_BLOCK, &ending, NULL);

    int err = claim_state(manager, error);
    if (err)
        return err;
    manager->view = view_create();
    manager->history = history_open(manager);
    manager->saver = saver_start(manager);
    manager->outbox = outbox_open(manager);
    manager->alarms = alarms_open(manager);
    if ((err = server_start(manager, error)))
        return err;
    if (manager->settings.agentx)
        agent_start(manager);
    outbox_start(manager->outbox);
    watch_start(manager);
    notes_start(manager);
    sd_notify(0, "READY=1");

    /* Here, where a disk that hangs holds up no news. */
    while (sigtimedwait(&ending, NULL, &(struct timespec){ SAVE_EVERY_SECONDS }) < 0) {
        history_save(manager->history, manager);
        malloc_trim(0);
    }
    /* No thread is joined: one may be waiting for lund. */
    saver_flush(manager->saver);
    history_save(manager->history, manager);
    _exit(EXIT_SUCCESS);
}

static const char *own_user(void)
{
    static char number[32];
    snprintf(number, sizeof number, "uid %u", getuid());
    const struct passwd *account = getpwuid(getuid());
    return account ? account->pw_name : number;
}

static int print_new_token(const struct manager *manager, const struct command_line *line,
                           struct error *error)
{
    AUTO_FREE char *token = NULL;
    int err = token_create(manager, line->new_token, line->read_only ? ROLE_VIEWER : ROLE_ADMIN,
                           own_user(), &token, error);
    if (!err)
        puts(token);
    return err;
}

static int test_alert(const struct manager *manager, struct error *error)
{
    int err = outbox_send_test(manager, error);
    if (!err)
        puts(error->text);
    return err;
}

int main(int count, char **arguments)
{
    static struct manager manager;
    struct command_line line = parse_arguments(count, arguments);
    signal(SIGPIPE, SIG_IGN);
    secrets_forbid_dumps();
    mallopt(M_ARENA_MAX, 1); /* Or each thread would keep what it has freed. */
    json_object_seed(0);
    curl_global_init(CURL_GLOBAL_DEFAULT);

    struct error error = {};
    int err = prepare(&manager, &line, &error);
    if (!err)
        err = line.new_token     ? print_new_token(&manager, &line, &error)
              : line.old_token   ? token_revoke(&manager, line.old_token, own_user(), &error)
              : line.tests_alert ? test_alert(&manager, &error)
                                 : serve(&manager, &error);
    if (err)
        manager_log("%s", error.text);
    return err ? EXIT_FAILURE : EXIT_SUCCESS;
}
