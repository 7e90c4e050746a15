#include "drive/traffic.h"

#include "drive/set.h"

/* After this long without the hosts' I/O, the drives are the pool's: the hosts may be waiting for
 * the very work that is held. */
#define HOSTS_ABSENT_NS (20 * MILLISECOND_NS)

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

void traffic_note_end(const struct drive_io *io)
{
    struct drive *drive = io->drive;
    drive->lane.background_count -= io->background;
    if (io->background || io->result || io->request.operation == DEVICE_FLUSH)
        return;

    struct traffic_sample *sample = &drive->set->traffic.sample;
    uint64_t took_ns = loop_now_ns() - io->begun_ns;
    drive->set->traffic.hosts_seen_ns = loop_now_ns();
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
