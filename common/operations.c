#include "common/operations.h"

#include <string.h>

#include "common/names.h"
#include "common/units.h"

#define PARAMETER(...) (&(const struct parameter){ __VA_ARGS__ })
#define OPERAND(...) PARAMETER(__VA_ARGS__, .positional = true, .required = true)
#define OPTIONAL_OPERAND(...) PARAMETER(__VA_ARGS__, .positional = true)
#define FLAG(name, help) PARAMETER(name, PARAMETER_FLAG, NULL, help)
#define CHOICES(...) .choices = ((const char *const[]){ __VA_ARGS__, NULL })
#define ONLY_READS .only_reads = true
#define DESTROYS .destroys = true

#define POOL OPERAND("pool", PARAMETER_POOL, "POOL", "The pool's name")
#define ANY_POOL OPTIONAL_OPERAND("pool", PARAMETER_POOL, "POOL", "Only those of this pool")
#define VOLUME OPERAND("volume", PARAMETER_VOLUME, "POOL/VOLUME", "The volume, such as tank/db")
#define LUN OPERAND("volume", PARAMETER_LUN, "POOL/VOLUME", "Such as tank/db, or tank/db@monday")
#define SNAPSHOT                                                                                   \
    OPERAND("snapshot", PARAMETER_SNAPSHOT, "POOL/VOLUME@NAME", "Such as tank/db@monday")
#define HOST OPERAND("host", PARAMETER_HOST, "HOST", "The host's name")
#define TOKEN OPERAND("name", PARAMETER_TEXT, "NAME", "The token's name")
#define ADDRESSES                                                                                  \
    PARAMETER("address", PARAMETER_ADDRESSES, "ADDRESS",                                           \
              "An IP address or range; repeat it, or use commas", .required = true)
#define NAMESAKES FLAG("namesakes", "Also the hosts of that name that imported pools brought")
#define SECRET(name, ...) PARAMETER(name, PARAMETER_SECRET, __VA_ARGS__)
#define DRIVES                                                                                     \
    OPERAND("drives", PARAMETER_DRIVES, "DRIVE", "A block device, an existing file or an NBD URI")
#define DOMAINS                                                                                    \
    PARAMETER("domain", PARAMETER_DOMAINS, "NAME",                                                 \
              "The shelf or host of the drives that follow; or one for each, with commas")
#define FORCE FLAG("force", "Erase drives that hold a file system or an exported pool")

#define MEMBER(name, placeholder)                                                                  \
    OPERAND(name, PARAMETER_MEMBER, placeholder, "The drive's path, id or serial number")

#define LAYOUT                                                                                     \
    PARAMETER("strip", PARAMETER_SIZE, "SIZE", "What goes to one drive at a time: 4K to 1M"),      \
        PARAMETER("width", PARAMETER_COUNT, "N", "Drives in a stripe; by default all, up to 16"),  \
        PARAMETER("spans", PARAMETER_COUNT, "N", "Groups of drives, for 00, 10, 50 and 60")
#define LEVEL(...)                                                                                 \
    PARAMETER("level", PARAMETER_LEVEL, "LEVEL", "RAID 0, 1, 5, 6, 7, 00, 10, 50 or 60",           \
              __VA_ARGS__)

#define TASK_KIND                                                                                  \
    OPTIONAL_OPERAND("kind", PARAMETER_CHOICE, "KIND", "rebuild, replace, reshape or scrub",       \
                     CHOICES("rebuild", "replace", "reshape", "scrub"))

#define CACHE_MODE(...)                                                                            \
    PARAMETER("mode", PARAMETER_CHOICE, "MODE", "write-through or write-back",                     \
              CHOICES("write-through", "write-back"), __VA_ARGS__)
#define RISK_DATA_LOSS                                                                             \
    FLAG("risk_data_loss", "Write back on a single SSD, whose failure loses data")

#define VOLUME_SETTINGS                                                                            \
    FLAG("thick", "Reserve the whole size; --thick=no is thin, the default"),                      \
        FLAG("uncached", "Keep its data out of the SSD cache"),                                    \
        PARAMETER("min_iops", PARAMETER_COUNT, "N", "Requests a second guaranteed; 0 is none"),    \
        PARAMETER("max_iops", PARAMETER_COUNT, "N", "Requests a second; 0 is no limit"),           \
        PARAMETER("burst_iops", PARAMETER_COUNT, "N", "Requests a second during a burst"),         \
        PARAMETER("burst_seconds", PARAMETER_COUNT, "N", "How long a burst may last"),             \
        PARAMETER("max_bandwidth", PARAMETER_RATE, "SIZE", "Bytes a second; 0 is no limit"),       \
        PARAMETER("when_full", PARAMETER_CHOICE, "wait|error",                                     \
                  "Whether a write to a full pool waits 60 s for room", CHOICES("wait", "error")), \
        FLAG("shared", "Let several hosts write to it at once"),                                   \
        PARAMETER("keep_hourly", PARAMETER_KEEP, "N",                                              \
                  "Take a snapshot each hour, and keep N; 0 is none"),                             \
        PARAMETER("keep_daily", PARAMETER_KEEP, "N", "The same for each day"),                     \
        PARAMETER("keep_weekly", PARAMETER_KEEP, "N", "The same for each week")

// clang-format off
const struct operation operations[OPERATION_COUNT] = {
    [OPERATION_STATUS] = { "status", "Show the controllers, pools and volumes", {}, ONLY_READS },
    [OPERATION_STATS] = { "stats", "Show what volumes and drives have done so far", {
        ANY_POOL,
        FLAG("brief", "Of each volume only its size, limits and counters"),
    }, ONLY_READS },
    [OPERATION_CONTROLLER_LIST] = { "controller.list", "List the controllers", {}, ONLY_READS },

    [OPERATION_POOL_CREATE] = { "pool.create", "Make a pool out of drives", {
        POOL,
        DRIVES,
        LEVEL(.required = true),
        LAYOUT,
        DOMAINS,
        FORCE,
        FLAG("dry_run", "Show the layout, and write nothing"),
        SECRET("key"),
    } },
    [OPERATION_POOL_LIST] = { "pool.list", "List the pools", {}, ONLY_READS },
    [OPERATION_POOL_SHOW] = { "pool.show", "Show all about a pool", { POOL }, ONLY_READS },
    [OPERATION_POOL_LOST] = { "pool.lost", "List a pool's lost blocks, by volume", { POOL } },
    [OPERATION_POOL_IMPORT] = { "pool.import", "Open a pool, or list those that could be opened", {
        OPTIONAL_OPERAND("pool", PARAMETER_POOL, "POOL", "The pool's name or id"),
        OPTIONAL_OPERAND("drives", PARAMETER_DRIVES, "DRIVE", "Use these drives, and do not scan"),
        PARAMETER("as", PARAMETER_POOL, "NEW", "Give the pool this name from now on"),
        FLAG("read_only", "Write nothing, and open it even beyond its redundancy"),
        FLAG("takeover", "Open it though another host owns it. That host must be off"),
        FLAG("once", "Do not open it again when lund next starts"),
        FLAG("accept_damaged_log", "Open it though flushed writes, or pages of its map, are lost"),
        FLAG("discard_cache", "Open it without its write-back cache, and lose what that held"),
        FLAG("skip_absent", "Do without the drives that do not answer, until they do"),
        FLAG("dry_run", "Check that this host reaches its drives and cache, and write nothing"),
        SECRET("key"),
    } },
    [OPERATION_POOL_EXPORT] = { "pool.export", "Close a pool and release its drives", {
        POOL,
        FLAG("force", "Give up a suspended pool: the requests that wait for it fail"),
        FLAG("disconnect", "End the connections of its NBD clients"),
    } },
    [OPERATION_POOL_DESTROY] = { "pool.destroy", "Erase a pool and all its volumes", { POOL },
                                 DESTROYS },
    [OPERATION_POOL_UNLOCK] = { "pool.unlock", "Give a locked pool its key", {
        POOL,
        SECRET("key", .required = true),
    } },
    [OPERATION_POOL_REKEY] = { "pool.rekey", "Change an encrypted pool's passphrase", {
        POOL,
        SECRET("key", .required = true),
        SECRET("new_key", .required = true),
    } },
    [OPERATION_POOL_ERASE] = { "pool.erase", "Destroy an encrypted pool's keys, and so its data",
                               { POOL }, DESTROYS },
    [OPERATION_POOL_HANDOVER] = { "pool.handover", "Move a pool to the other controller", {
        POOL,
        OPTIONAL_OPERAND("controller", PARAMETER_TEXT, "CONTROLLER", "Move it only if not there yet"),
    } },
    [OPERATION_POOL_KILL_OWNER] = { "pool.kill_owner", "Kill a pool's owner, if its peer is ready", {
        POOL,
        OPERAND("pid", PARAMETER_COUNT, "PID", "The owner's process"),
    } },
    [OPERATION_POOL_GROW] = { "pool.grow", "Add drives, or take in the space of those that grew", {
        POOL,
        OPTIONAL_OPERAND("drives", PARAMETER_DRIVES, "DRIVE", "A new drive, or a member that grew"),
        DOMAINS,
        FORCE,
    } },
    [OPERATION_POOL_MIGRATE] = { "pool.migrate", "Change a pool's level, width or strip size", {
        POOL,
        LEVEL(),
        LAYOUT,
        FLAG("dry_run", "Show the new layout, and change nothing"),
    } },
    [OPERATION_POOL_SCRUB] = { "pool.scrub", "Verify and repair all that a pool holds", {
        POOL,
        FLAG("pause", "Pause the scrub that is under way"),
        FLAG("resume", "Resume it"),
        FLAG("cancel", "End it"),
    } },
    [OPERATION_POOL_SET] = { "pool.set", "Change how a pool rebuilds, scrubs and discards", {
        POOL,
        PARAMETER("rebuild_share", PARAMETER_PERCENT, "PERCENT",
                  "Of a busy drive's time, what tasks get: 1 to 100"),
        PARAMETER("scrub_days", PARAMETER_DAYS, "N", "Days between scrubs; 0 is never"),
        PARAMETER("discard", PARAMETER_CHOICE, "off|on",
                  "Whether the drives are told of space that comes free", CHOICES("off", "on")),
    } },
    [OPERATION_POOL_CHECK] = { "pool.check", "Verify an exported pool, and write nothing", {
        DRIVES,
    } },

    [OPERATION_DRIVE_LIST] = { "drive.list", "List the drives", { ANY_POOL }, ONLY_READS },
    [OPERATION_DRIVE_SET] = { "drive.set", "Say which drives can fail together", {
        POOL,
        OPERAND("members", PARAMETER_MEMBERS, "DRIVE", "Its path, id or serial number"),
        PARAMETER("domain", PARAMETER_DOMAIN, "NAME", "Their shelf or host, or \"default\"",
                  .required = true),
    } },
    [OPERATION_DRIVE_FAIL] = { "drive.fail", "Take a drive out of service", {
        POOL,
        MEMBER("member", "DRIVE"),
    } },
    [OPERATION_DRIVE_ONLINE] = { "drive.online", "Put a drive back in service", {
        POOL,
        MEMBER("member", "DRIVE"),
    } },
    [OPERATION_DRIVE_REPLACE] = { "drive.replace", "Move a drive's data to another drive", {
        POOL,
        MEMBER("old", "OLD"),
        OPTIONAL_OPERAND("new", PARAMETER_MEMBER, "NEW", "A new drive, or a spare; by default any"),
        PARAMETER("domain", PARAMETER_DOMAIN, "NAME", "The shelf or host of the new drive"),
        FORCE,
    } },
    [OPERATION_DRIVE_REMOVE] = { "drive.remove", "Move drives' data to the rest, and release them", {
        POOL,
        OPERAND("members", PARAMETER_MEMBERS, "DRIVE", "Its path, id or serial number"),
    } },

    [OPERATION_SPARE_ADD] = { "spare.add", "Keep drives ready to take over from one that fails", {
        DRIVES,
        PARAMETER("pool", PARAMETER_POOL, "POOL", "For this pool alone; by default for any"),
        DOMAINS,
        FORCE,
        FLAG("dry_run", "Check the drives, and write nothing"),
    } },
    [OPERATION_SPARE_LIST] = { "spare.list", "List the spares", {}, ONLY_READS },
    [OPERATION_SPARE_REMOVE] = { "spare.remove", "Release a spare", {
        OPERAND("member", PARAMETER_MEMBER, "DRIVE", "The spare's path or serial number"),
    } },

    [OPERATION_TASK_LIST] = { "task.list", "List rebuilds, scrubs and other long work",
                              { ANY_POOL }, ONLY_READS },
    [OPERATION_TASK_PAUSE] = { "task.pause", "Pause a pool's tasks, or one", { POOL, TASK_KIND } },
    [OPERATION_TASK_RESUME] = { "task.resume", "Resume paused tasks", { POOL, TASK_KIND } },
    [OPERATION_TASK_CANCEL] = { "task.cancel", "End a scrub, or turn a change round",
                                { POOL, TASK_KIND } },

    [OPERATION_EVENTS] = { "events", "Show what has happened, oldest first", {
        ANY_POOL,
        PARAMETER("last", PARAMETER_COUNT, "N", "Only the newest N"),
        PARAMETER("after", PARAMETER_COUNT, "ID", "Only those after the one with this id"),
    }, ONLY_READS },

    [OPERATION_VOLUME_CREATE] = { "volume.create", "Make a volume", {
        VOLUME,
        PARAMETER("size", PARAMETER_SIZE, "SIZE", "Such as 10G or 1.5T", .required = true),
        VOLUME_SETTINGS,
    } },
    [OPERATION_VOLUME_LIST] = { "volume.list", "List the volumes", { ANY_POOL }, ONLY_READS },
    [OPERATION_VOLUME_SHOW] = { "volume.show", "Show all about a volume", { VOLUME }, ONLY_READS },
    [OPERATION_VOLUME_LOST] = { "volume.lost", "List a volume's lost blocks", {
        LUN,
        PARAMETER("from", PARAMETER_SIZE, "SIZE", "Start at this offset"),
    } },
    [OPERATION_VOLUME_SET] = { "volume.set", "Change a volume's settings", {
        VOLUME,
        VOLUME_SETTINGS,
    } },
    [OPERATION_VOLUME_RESIZE] = { "volume.resize", "Change a volume's size", {
        VOLUME,
        PARAMETER("size", PARAMETER_NEW_SIZE, "SIZE", "The new size, or a step such as +5G",
                  .required = true),
        FLAG("shrink", "Allow a smaller size, which loses the data past it"),
    } },
    [OPERATION_VOLUME_RENAME] = { "volume.rename", "Rename a volume within its pool", {
        VOLUME,
        OPERAND("new_name", PARAMETER_VOLUME, "POOL/NEW", "Its new name, such as tank/pg"),
    } },
    [OPERATION_VOLUME_DESTROY] = { "volume.destroy", "Erase a volume and its snapshots",
                                   { VOLUME }, DESTROYS },
    [OPERATION_VOLUME_CLONE] = { "volume.clone", "Make a volume that starts as a snapshot", {
        SNAPSHOT,
        OPERAND("volume", PARAMETER_VOLUME, "POOL/NEW", "The new volume, such as tank/test"),
        VOLUME_SETTINGS,
    } },
    [OPERATION_VOLUME_GRANT] = { "volume.grant", "Let a host use a volume over TCP", {
        VOLUME,
        HOST,
        FLAG("read_only", "It may not write"),
    } },
    [OPERATION_VOLUME_REVOKE] = { "volume.revoke", "End a host's grant, and its connections",
                                  { VOLUME, HOST } },
    [OPERATION_VOLUME_DISCONNECT] = { "volume.disconnect", "End connections to a volume", {
        LUN,
        OPTIONAL_OPERAND("user", PARAMETER_TEXT, "USER", "An id or a host from volume show, or an address"),
        FLAG("all", "End every connection"),
    } },

    [OPERATION_SNAPSHOT_CREATE] = { "snapshot.create", "Take snapshots, all at one instant", {
        OPERAND("snapshots", PARAMETER_SNAPSHOTS, "POOL/VOLUME@NAME", "Such as tank/db@monday"),
    } },
    [OPERATION_SNAPSHOT_LIST] = { "snapshot.list", "List snapshots, and what destroying each frees", {
        OPTIONAL_OPERAND("of", PARAMETER_SCOPE, "POOL[/VOLUME]", "Only those of this pool or volume"),
    }, ONLY_READS },
    [OPERATION_SNAPSHOT_SHOW] = { "snapshot.show", "Show all about a snapshot", { SNAPSHOT },
                                  ONLY_READS },
    [OPERATION_SNAPSHOT_ROLLBACK] = { "snapshot.rollback", "Give a volume a snapshot's data again",
                                      { SNAPSHOT }, DESTROYS },
    [OPERATION_SNAPSHOT_DESTROY] = { "snapshot.destroy", "Erase a snapshot", { SNAPSHOT },
                                     DESTROYS },

    [OPERATION_HOST_CREATE] = { "host.create", "Name a machine that volumes can be granted to",
                                { HOST, ADDRESSES } },
    [OPERATION_HOST_LIST] = { "host.list", "List the hosts and their grants", {}, ONLY_READS },
    [OPERATION_HOST_SHOW] = { "host.show", "Show all about a host", { HOST }, ONLY_READS },
    [OPERATION_HOST_SET] = { "host.set", "Replace a host's addresses",
                             { HOST, ADDRESSES, NAMESAKES } },
    [OPERATION_HOST_DESTROY] = { "host.destroy", "Forget a host", {
        HOST,
        FLAG("revoke", "End its grants and their connections too"),
        NAMESAKES,
    } },

    [OPERATION_CACHE_ADD] = { "cache.add", "Give a pool SSDs as its cache", {
        POOL,
        DRIVES,
        CACHE_MODE(),
        RISK_DATA_LOSS,
        DOMAINS,
        FORCE,
        FLAG("dry_run", "Check the drives, and write nothing"),
    } },
    [OPERATION_CACHE_SHOW] = { "cache.show", "Show a pool's cache", { POOL }, ONLY_READS },
    [OPERATION_CACHE_SET] = { "cache.set", "Change a cache's mode", {
        POOL,
        CACHE_MODE(.required = true),
        RISK_DATA_LOSS,
        FLAG("dry_run", "Check the change, and do not make it"),
    } },
    [OPERATION_CACHE_REPLACE] = { "cache.replace", "Put another SSD in the place of a cache drive", {
        POOL,
        OPERAND("old", PARAMETER_MEMBER, "OLD", "The cache drive's path, id or serial number"),
        OPERAND("drives", PARAMETER_DRIVES, "NEW", "A block device, an existing file or an NBD URI"),
        DOMAINS,
        FORCE,
    } },
    [OPERATION_CACHE_REMOVE] = { "cache.remove", "Release some or all of a pool's cache drives", {
        POOL,
        OPTIONAL_OPERAND("members", PARAMETER_MEMBERS, "DRIVE", "Its path, id or serial number"),
    } },

    [OPERATION_ATTACH] = { "attach", "Make a volume a block device, and print its path", {
        LUN,
        PARAMETER("via", PARAMETER_CHOICE, "ublk|nbd", "The driver; by default what the kernel has",
                  CHOICES("ublk", "nbd")),
        PARAMETER("queue_depth", PARAMETER_COUNT, "N", "Requests that may be under way at once"),
        FLAG("raw", "Keep the host from activating LVM or md volumes inside"),
        FLAG("persistent", "Attach it at every boot, until it is detached"),
    } },
    [OPERATION_DETACH] = { "detach", "Remove a volume's block device", { LUN } },

    [OPERATION_ADVISE] = { "advise", "Watch the load, and say what holds the array back", {
        ANY_POOL,
        PARAMETER("seconds", PARAMETER_COUNT, "N", "How long to watch: up to 20, by default 3"),
    }, ONLY_READS },

    [OPERATION_TOKEN_CREATE] = { "token.create", "Make a token for a script", {
        TOKEN,
        FLAG("read_only", "It may only look"),
    } },
    [OPERATION_TOKEN_REVOKE] = { "token.revoke", "End a token", { TOKEN } },
};
// clang-format on

bool operation_changes(enum operation_id id, const json_t *arguments)
{
    if (id == OPERATION_POOL_IMPORT && !json_object_get(arguments, "pool") &&
        !json_object_get(arguments, "drives"))
        return false;
    return !operations[id].only_reads && !argument_flag(arguments, "dry_run") &&
           id != OPERATION_POOL_LOST && id != OPERATION_VOLUME_LOST && id != OPERATION_POOL_CHECK;
}

bool operation_has_noun(const struct operation *operation, const char *noun)
{
    const char *name = operation->name;
    return strcspn(name, ".") == strlen(noun) && !strncmp(name, noun, strlen(noun));
}

const char *operation_subject(const json_t *arguments)
{
    const json_t *first = json_array_get(json_object_get(arguments, "snapshots"), 0);
    return json_string_value(first) ?: argument_text(arguments, "snapshot") ?: argument_text(arguments, "volume");
}

/* The snapshots past a count go at once. A count of 0 leaves them all. */
static bool limits_snapshots(enum operation_id id, const json_t *arguments)
{
    return id == OPERATION_VOLUME_SET && (argument_number(arguments, "keep_hourly", 0) ||
                                          argument_number(arguments, "keep_daily", 0) ||
                                          argument_number(arguments, "keep_weekly", 0));
}

const char *operation_victim(enum operation_id id, const json_t *arguments)
{
    bool erases_drives = argument_flag(arguments, "force") && id != OPERATION_POOL_EXPORT;
    if (!operation_changes(id, arguments) ||
        !(operations[id].destroys || erases_drives || limits_snapshots(id, arguments) ||
          argument_flag(arguments, "shrink") || argument_flag(arguments, "discard_cache") ||
          argument_flag(arguments, "takeover") || argument_flag(arguments, "accept_damaged_log")))
        return NULL;
    return operation_subject(arguments) ?: argument_text(arguments, "pool") ?: json_string_value(json_array_get(json_object_get(arguments, "drives"), 0));
}

void operation_append_doubt(enum operation_id id, const json_t *arguments, struct error *error)
{
    const char *volume = operation_subject(arguments);
    const char *pool = argument_text(arguments, "pool");
    if (id == OPERATION_SNAPSHOT_ROLLBACK || id == OPERATION_HOST_SET ||
        id == OPERATION_HOST_DESTROY) {
        error_append(error, " The change may not have been made: give the command again.");
        return;
    }
    if (id == OPERATION_POOL_REKEY) {
        error_append(error, " Keep both passphrases, and give the command again: if the old one is "
                            "refused, the new one is in force.");
        return;
    }

    error_append(error, " The change was made either in full or not at all: look with `lunctl ");
    if (id == OPERATION_VOLUME_SET || id == OPERATION_VOLUME_GRANT || id == OPERATION_VOLUME_REVOKE)
        error_append(error, "volume show %s`.", volume);
    else if (operation_has_noun(&operations[id], "host"))
        error_append(error, "host list`.");
    else if (volume && name_of_snapshot(volume) && id != OPERATION_VOLUME_CLONE)
        error_append(error, "snapshot list %.*s`.", (int)strcspn(volume, "@"), volume);
    else if (volume)
        error_append(error, "volume list %.*s`.", (int)strcspn(volume, "/"), volume);
    else if (operation_has_noun(&operations[id], "cache"))
        error_append(error, "cache show %s`.", pool);
    else if (operation_has_noun(&operations[id], "spare"))
        error_append(error, "spare list`.");
    else if (operation_has_noun(&operations[id], "drive") || id == OPERATION_POOL_GROW)
        error_append(error, "drive list %s`.", pool);
    else if (operation_has_noun(&operations[id], "task") || id == OPERATION_POOL_SCRUB)
        error_append(error, "task list %s`.", pool);
    else if (id == OPERATION_POOL_MIGRATE || id == OPERATION_POOL_SET)
        error_append(error, "pool show %s`.", pool);
    else
        error_append(error, "pool list`.");
}

static void append_name(const char *name, char from, char to, struct error *text)
{
    for (; *name; name++)
        error_append(text, "%c", *name == from ? to : *name);
}

static void append_value(const struct parameter *parameter, const json_t *value, struct error *text)
{
    bool is_size = parameter->type == PARAMETER_SIZE || parameter->type == PARAMETER_RATE;
    const char *word = json_string_value(value);
    if (word)
        error_append(text, strchr(word, ' ') ? " \"%s\"" : " %s", word);
    else if (is_size)
        error_append(text, " %s", units_exact_size(json_integer_value(value)).text);
    else if (json_is_integer(value))
        error_append(text, " %" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_false(value))
        error_append(text, "=no");
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (i && !parameter->positional)
            error_append(text, ",%s", json_string_value(json_array_get(value, i)));
        else
            append_value(parameter, json_array_get(value, i), text);
    }
}

void operation_append_command(enum operation_id id, const json_t *arguments, struct error *text)
{
    append_name(operations[id].name, '.', ' ', text);
    parameters_for_each(parameter, operations[id].parameters) {
        const json_t *value = json_object_get(arguments, parameter->name);
        if (!value || parameter->type == PARAMETER_SECRET)
            continue;
        if (!parameter->positional) {
            error_append(text, " --");
            append_name(parameter->name, '_', '-', text);
        }
        append_value(parameter, value, text);
    }
}
