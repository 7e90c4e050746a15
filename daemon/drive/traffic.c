#include "drive/traffic.h"

#include "drive/set.h"

/* After this long without the hosts' I/O, the drives are the pool's: the hosts may be waiting for
 * the very work that is held. */
#define HOSTS_ABSENT_NS (20 * MILLISECOND_NS)

#define BUSY_WINDOW_NS (250 * MILLISECOND_NS)
enum { BUSY_PERCENT = 20 };
/* How much of its share upkeep can save up while its requests queue. */
#define UPKEEP_CREDIT_NS (250 * MILLISECOND_NS)

#define SEEK_NS MILLISECOND_NS
/* Flash is slow behind a flush more often than a disk is quick from its cache. */
enum { MAX_SEEK_VOTES = 32, QUICK_READ_VOTES = 4 };

static bool has_room(const struct drive *drive)
{
    const struct traffic *traffic = &drive->set->traffic;
    return !traffic->background_depth || drive->lane.background_count < traffic->background_depth ||
           loop_now_ns() - traffic->hosts_seen_ns > HOSTS_ABSENT_NS;
}

bool traffic_admit(struct drive_io *io)
{
    struct drive *drive = io->drive;
    io->background = fiber_is_background() && io->request.operation != DEVICE_FLUSH;
    io->upkeep = fiber_is_upkeep();
    if (!fiber_is_background())
        drive->set->traffic.hosts_seen_ns = loop_now_ns();

    if (io->background && !has_room(drive)) {
        /* Reads come by the hundred, and neither a checkpoint's writes nor a page of the map
         * should wait behind them. */
        struct list *held = &drive->lane.held;
        bool goes_first = io->urgent || io->request.operation == DEVICE_WRITE;
        list_insert(held, goes_first ? held->first : NULL, &io->link);
        return false;
    }
    drive->lane.background_count += io->background;
    return true;
}

struct drive_io *traffic_next(struct drive *drive)
{
    if (list_is_empty(&drive->lane.held) || !has_room(drive))
        return NULL;
    drive->lane.background_count++;
    return list_pop(&drive->lane.held, struct drive_io, link);
}

static uint64_t keep_best(uint64_t *best_ns, uint64_t took_ns)
{
    return *best_ns = MIN(*best_ns ?: NEVER, took_ns);
}

/* Whether the hosts spend a good part of their time waiting for the drives. */
static bool judge_hosts_busy(struct traffic *traffic)
{
    uint64_t window_ns = loop_now_ns() - traffic->busy_since_ns;
    bool busy = 100 * traffic->hosts_waited_ns >= BUSY_PERCENT * MAX(window_ns, BUSY_WINDOW_NS);
    traffic->hosts_are_busy |= busy;
    if (window_ns >= BUSY_WINDOW_NS) {
        traffic->hosts_are_busy = busy;
        traffic->busy_since_ns = loop_now_ns();
        traffic->hosts_waited_ns = 0;
    }
    return traffic->hosts_are_busy;
}

uint64_t traffic_upkeep_due_ns(struct traffic *traffic)
{
    return judge_hosts_busy(traffic) ? traffic->upkeep_due_ns : 0;
}

/* Drives are judged by their short reads from afar, since a file or a URI tells nothing of what is
 * behind it. */
static void vote_on_seeks(const struct drive_io *io, uint64_t cost_ns)
{
    const struct device_io *request = &io->request;
    uint64_t from = io->drive->lane.last_offset, to = request->offset;
    io->drive->lane.last_offset = to + request->length;
    if (request->operation != DEVICE_READ || request->length > 64 * KIB ||
        MAX(from, to) - MIN(from, to) < MIB || io->drive->role != DRIVE_DATA)
        return;
    int *votes = &io->drive->set->traffic.seek_votes;
    *votes = cost_ns >= SEEK_NS ? MIN(*votes + 1, MAX_SEEK_VOTES)
                                : MAX(*votes - QUICK_READ_VOTES, -MAX_SEEK_VOTES);
}

/* A request is charged the drive's time since the last one ended. However many the drive serves at
 * once, that adds up to the time for which it was busy, and leaves out the wait in its queue. */
static void charge_time(const struct drive_io *io)
{
    struct traffic *traffic = &io->drive->set->traffic;
    struct traffic_lane *lane = &io->drive->lane;
    uint64_t now_ns = loop_now_ns(), cost_ns = now_ns - MAX(io->sent_ns, lane->last_end_ns);
    lane->last_end_ns = now_ns;
    vote_on_seeks(io, cost_ns);
    if (!io->upkeep || !traffic->upkeep_percent || !traffic->hosts_are_busy)
        return;
    lane->upkeep_due_ns =
        MAX(lane->upkeep_due_ns, now_ns - MIN(now_ns, cost_ns + UPKEEP_CREDIT_NS)) +
        cost_ns * 100 / traffic->upkeep_percent;
    traffic->upkeep_due_ns = MAX(traffic->upkeep_due_ns, lane->upkeep_due_ns);
}

void traffic_note_end(const struct drive_io *io)
{
    struct drive *drive = io->drive;
    drive->lane.background_count -= io->background;
    if (!io->result)
        charge_time(io);
    if (io->background || io->result || !device_io_has_data(&io->request))
        return;

    struct traffic_sample *sample = &drive->set->traffic.sample;
    uint64_t took_ns = loop_now_ns() - io->begun_ns;
    drive->set->traffic.hosts_seen_ns = loop_now_ns();
    drive->set->traffic.hosts_waited_ns += took_ns;
    if (io->request.operation == DEVICE_READ) {
        sample->reads++;
        sample->read_ns += took_ns;
        sample->best_read_ns += keep_best(&drive->lane.best_read_ns, took_ns);
        sample->cache_reads += drive->role == DRIVE_CACHE;
    } else {
        sample->writes++;
        sample->cache_writes += drive->role == DRIVE_CACHE;
        sample->best_write_ns += keep_best(&drive->lane.best_write_ns, took_ns);
    }
    if (drive->role == DRIVE_DATA) {
        sample->data_transfers++;
        sample->data_ns += took_ns;
    }
}
