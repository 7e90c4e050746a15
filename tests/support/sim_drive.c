#include "tests/support/sim_drive.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "runtime/loop.h"

enum { PAGES_PER_TABLE = 4096 };

struct page {
    uint8_t bytes[BLOCK_BYTES];
    bool unreadable;
};

/* A block's write that a power cut can still undo. */
struct cached_write {
    struct link link;
    uint64_t number, block;
    struct page *replaced;
};

struct sim_medium {
    struct page ***tables; /* What reads see. A missing table or page is zeros. */
    uint64_t *written;     /* Every block that has a page. */
    size_t written_count, written_capacity;
    struct list cache; /* Oldest first. */
    uint64_t next_write_number;
    struct list late;
};

struct late_write {
    struct link link;
    struct timer timer;
    struct sim_drive *drive;
    uint64_t offset, length;
    bool discards;
    uint8_t data[];
};

struct sim_handle {
    struct device device;
    struct sim_drive *drive;
    struct list pending;
    bool is_beside;
};

struct pending {
    struct link link;
    struct timer timer;
    struct sim_handle *handle;
    struct device_io *io;
    uint64_t first_uncovered_write;
};

/* Shared by all blocks that were written as zeros. Formatting writes little else. */
static struct page zeros;

static bool one_in(unsigned rate)
{
    return rate && loop_random() % rate == 0;
}

static void free_page(struct page *page)
{
    if (page != &zeros)
        free(page);
}

static struct page *copy_page(const void *bytes)
{
    struct page *page = alloc_resize(NULL, 1, sizeof *page);
    memcpy(page->bytes, bytes, BLOCK_BYTES);
    page->unreadable = false;
    return page;
}

/* NULL if the block was never written. */
static const struct page *find_page(const struct sim_medium *medium, uint64_t block)
{
    struct page **table = medium->tables[block / PAGES_PER_TABLE];
    return table ? table[block % PAGES_PER_TABLE] : NULL;
}

/* Where the block's page is kept. It has one from now on. */
static struct page **allocate(struct sim_medium *medium, uint64_t block)
{
    struct page ***table = &medium->tables[block / PAGES_PER_TABLE];
    if (!*table)
        *table = NEW_ARRAY(struct page *, PAGES_PER_TABLE);
    struct page **slot = &(*table)[block % PAGES_PER_TABLE];
    if (*slot)
        return slot;

    if (medium->written_count == medium->written_capacity) {
        medium->written_capacity = 2 * medium->written_capacity + 256;
        medium->written = alloc_resize(medium->written, medium->written_capacity, sizeof block);
    }
    medium->written[medium->written_count++] = block;
    *slot = &zeros;
    return slot;
}

static struct page *page_to_change(struct sim_medium *medium, uint64_t block)
{
    struct page **slot = allocate(medium, block);
    if (*slot == &zeros)
        *slot = copy_page(zeros.bytes);
    return *slot;
}

static void cache_block(struct sim_medium *medium, uint64_t block, const void *bytes)
{
    struct page **slot = allocate(medium, block);
    if (*slot == &zeros && !memcmp(bytes, zeros.bytes, BLOCK_BYTES))
        return;
    struct cached_write *write = NEW(struct cached_write);
    write->number = medium->next_write_number++;
    write->block = block;
    write->replaced = *slot;
    list_append(&medium->cache, &write->link);
    *slot = copy_page(bytes);
}

static void make_stable(struct sim_medium *medium, uint64_t first_uncovered_write)
{
    list_for_each(write, &medium->cache, struct cached_write, link) {
        if (write->number >= first_uncovered_write)
            break;
        list_remove(&medium->cache, &write->link);
        free_page(write->replaced);
        free(write);
    }
}

/* A discard has no `data`, and leaves zeros. */
static void change_block(struct sim_medium *medium, uint64_t offset, const void *data, size_t at)
{
    uint64_t block = (offset + at) / BLOCK_BYTES;
    if (data || find_page(medium, block))
        cache_block(medium, block, data ? (const uint8_t *)data + at : zeros.bytes);
}

static void write_in_part(struct sim_medium *medium, const struct device_io *io)
{
    unsigned outcome = loop_random() % 3;
    for (size_t at = 0; at < io->length; at += BLOCK_BYTES)
        if (one_in(outcome))
            change_block(medium, io->offset, io->data, at);
}

static int do_discard(struct sim_drive *drive, const struct device_io *io)
{
    if (one_in(drive->faults.write_errors))
        return -EIO;
    for (size_t at = 0; at < io->length; at += BLOCK_BYTES)
        change_block(drive->medium, io->offset, NULL, at);
    drive->discards++;
    return 0;
}

static int do_read(struct sim_drive *drive, const struct device_io *io, size_t length)
{
    if (one_in(drive->faults.read_errors))
        return -EIO;
    for (size_t at = 0; at < length; at += BLOCK_BYTES) {
        const struct page *page =
            find_page(drive->medium, (io->offset + at) / BLOCK_BYTES) ?: &zeros;
        if (page->unreadable)
            return -EIO;
        memcpy((char *)io->data + at, page->bytes, BLOCK_BYTES);
    }
    drive->reads++;
    return length;
}

/* How much of a write fits, from its start. */
static size_t room_for(const struct sim_drive *drive, uint64_t offset, size_t length)
{
    if (drive->faults.room == SIM_ROOM_PLENTY)
        return length;
    size_t room = 0;
    while (drive->faults.room == SIM_ROOM_FOR_OVERWRITES && room < length &&
           find_page(drive->medium, (offset + room) / BLOCK_BYTES))
        room += BLOCK_BYTES;
    return room;
}

static int do_write(struct sim_drive *drive, const struct device_io *io, size_t length)
{
    length = room_for(drive, io->offset, length);
    if (!length) {
        drive->refusals++;
        return -ENOSPC;
    }
    if (one_in(drive->faults.write_errors)) {
        write_in_part(drive->medium, io);
        return -EIO;
    }
    drive->writes++;
    if (one_in(drive->faults.lost_writes))
        return length;

    uint64_t offset = io->offset;
    if (one_in(drive->faults.misdirected_writes) && drive->medium->written_count) {
        offset = sim_drive_pick_written(drive);
        offset = MIN(offset, round_down(drive->size_bytes, BLOCK_BYTES) - length);
    }
    for (size_t at = 0; at < length; at += BLOCK_BYTES)
        cache_block(drive->medium, (offset + at) / BLOCK_BYTES, (char *)io->data + at);
    return length;
}

static int do_flush(struct sim_drive *drive, uint64_t first_uncovered_write)
{
    if (drive->faults.room == SIM_ROOM_NONE && !list_is_empty(&drive->medium->cache)) {
        drive->refusals++;
        return -ENOSPC;
    }
    if (one_in(drive->faults.flush_errors))
        return -EIO;
    make_stable(drive->medium, first_uncovered_write);
    drive->flushes++;
    return 0;
}

static int perform(struct sim_drive *drive, const struct pending *pending)
{
    const struct device_io *io = pending->io;
    if (io->operation == DEVICE_FLUSH)
        return do_flush(drive, pending->first_uncovered_write);
    if (io->operation == DEVICE_DISCARD)
        return do_discard(drive, io);

    if (io->offset < drive->faults.bad_until && drive->faults.bad_from < io->offset + io->length)
        return -EIO;
    size_t blocks = io->length / BLOCK_BYTES;
    if (one_in(drive->faults.short_transfers))
        blocks = 1 + loop_random() % blocks;
    return (io->operation == DEVICE_READ ? do_read : do_write)(drive, io, blocks * BLOCK_BYTES);
}

static bool is_live(const struct sim_handle *handle)
{
    return handle->is_beside || handle->drive->handle == handle;
}

static void complete(struct timer *timer)
{
    struct pending *pending = CONTAINER_OF(timer, struct pending, timer);
    struct sim_handle *handle = pending->handle;
    struct sim_drive *drive = handle->drive;
    struct device_io *io = pending->io;
    if (is_live(handle) && loop_now_ns() < drive->faults.hung_until_ns) {
        timer_start(timer, drive->faults.hung_until_ns + loop_random() % MILLISECOND_NS, complete);
        return;
    }
    if (is_live(handle) && drive->observe)
        drive->observe(drive, io);

    int result = is_live(handle) ? perform(drive, pending) : -ENODEV;
    if (result < 0 && io->operation == DEVICE_READ)
        memset(io->data, 0xee, io->length);
    timer_stop(timer);
    list_remove(&handle->pending, &pending->link);
    free(pending);
    io->done(io, result);
}

static void submit(struct device *device, struct device_io *io)
{
    struct sim_handle *handle = CONTAINER_OF(device, struct sim_handle, device);
    struct sim_drive *drive = handle->drive;
    if (io->operation != DEVICE_FLUSH) {
        assert((io->offset | io->length | (uintptr_t)io->data) % BLOCK_BYTES == 0);
        assert(io->length && io->length <= (io->data ? 2 * MIB : DEVICE_MAX_DISCARD_BYTES));
        assert(io->offset + io->length <= drive->size_bytes);
    }
    struct pending *pending = NEW(struct pending);
    pending->handle = handle;
    pending->io = io;
    pending->first_uncovered_write = drive->medium->next_write_number;
    list_append(&handle->pending, &pending->link);

    uint64_t longest_ns = drive->latency_ns * (io->operation == DEVICE_FLUSH ? 8 : 2);
    if (one_in(50))
        longest_ns *= 20;
    timer_start(&pending->timer,
                loop_now_ns() + drive->distance_ns + 1 + loop_random() % (longest_ns + 1),
                complete);
}

static void close_handle(struct device *device)
{
    struct sim_handle *handle = CONTAINER_OF(device, struct sim_handle, device);
    assert(list_is_empty(&handle->pending));
    if (handle->drive->handle == handle)
        handle->drive->handle = NULL;
    handle->drive->open_handles -= !handle->is_beside;
    free(handle);
}

static void abort_requests(struct device *device)
{
    struct sim_handle *handle = CONTAINER_OF(device, struct sim_handle, device);
    if (is_live(handle))
        sim_drive_disconnect(handle->drive);
}

static bool is_cut_off(struct device *device)
{
    const struct sim_faults *faults =
        &CONTAINER_OF(device, struct sim_handle, device)->drive->faults;
    return faults->is_link_down && loop_now_ns() < faults->hung_until_ns;
}

static void measure(struct device *device)
{
    device->size_bytes = CONTAINER_OF(device, struct sim_handle, device)->drive->size_bytes;
}

static struct sim_handle *create_handle(struct sim_drive *drive)
{
    struct sim_handle *handle = NEW(struct sim_handle);
    handle->drive = drive;
    handle->device.submit = submit;
    handle->device.close = close_handle;
    handle->device.abort = drive->faults.cannot_abort ? NULL : abort_requests;
    handle->device.measure = measure;
    handle->device.is_cut_off = is_cut_off;
    handle->device.size_bytes = drive->size_bytes;
    handle->device.unfenced = drive->faults.late_by_ns;
    handle->device.shared = drive->shared;
    handle->device.never_hangs = drive->in_memory;
    snprintf(handle->device.path, sizeof handle->device.path, "%s", drive->path);
    return handle;
}

struct device *sim_drive_open(struct sim_drive *drive)
{
    assert(!drive->handle);
    drive->handle = create_handle(drive);
    drive->open_handles++;
    return &drive->handle->device;
}

struct device *sim_drive_open_beside(struct sim_drive *drive)
{
    struct sim_handle *handle = create_handle(drive);
    handle->is_beside = true;
    handle->device.abort = NULL;
    return &handle->device;
}

static void land(struct timer *timer)
{
    AUTO_FREE struct late_write *write = CONTAINER_OF(timer, struct late_write, timer);
    struct sim_medium *medium = write->drive->medium;
    for (size_t at = 0; at < write->length; at += BLOCK_BYTES)
        change_block(medium, write->offset, write->discards ? NULL : write->data, at);
    write->drive->late_writes++;
    timer_stop(timer);
    list_remove(&medium->late, &write->link);
}

static void delay(struct sim_drive *drive, const struct device_io *io)
{
    struct late_write *write = alloc_array(1, sizeof *write + (io->data ? io->length : 0));
    *write = (struct late_write){ .drive = drive, io->offset, io->length, !io->data };
    if (io->data)
        memcpy(write->data, io->data, io->length);
    list_append(&drive->medium->late, &write->link);
    timer_start(&write->timer, loop_now_ns() + drive->faults.late_by_ns, land);
}

void sim_drive_land_late_writes(struct sim_drive *drive)
{
    list_for_each(write, &drive->medium->late, struct late_write, link)
        land(&write->timer);
}

void sim_drive_disconnect(struct sim_drive *drive)
{
    if (!drive->handle)
        return;
    list_for_each(pending, &drive->handle->pending, struct pending, link) {
        const struct device_io *io = pending->io;
        bool changes = io->operation == DEVICE_WRITE || io->operation == DEVICE_DISCARD;
        if (changes && room_for(drive, io->offset, io->length) == io->length)
            write_in_part(drive->medium, io);
        if (changes && drive->handle->device.unfenced)
            delay(drive, io);
        timer_start(&pending->timer, loop_now_ns() + loop_random() % MILLISECOND_NS, complete);
    }
    drive->handle = NULL;
}

static void tear(struct page *page, const struct page *written)
{
    for (size_t at = 0; at < BLOCK_BYTES; at += SECTOR_BYTES) {
        unsigned fate = loop_random() % 5;
        if (fate < 3)
            memcpy(page->bytes + at, written->bytes + at, SECTOR_BYTES);
        if (fate == 0)
            page->bytes[at + loop_random() % SECTOR_BYTES] ^= 1 + loop_random() % 255;
    }
}

void sim_drive_cut_power(struct sim_drive *drive)
{
    struct sim_medium *medium = drive->medium;
    sim_drive_disconnect(drive);

    /* Go back to what was stable. Each cached write then holds its own data. */
    for (struct link *link = medium->cache.last; link; link = link->previous) {
        struct cached_write *write = list_item(link, struct cached_write, link);
        struct page **slot = allocate(medium, write->block), *written = *slot;
        *slot = write->replaced;
        write->replaced = written;
    }

    /* One hole in a long tail tests recovery harder than losing all of it, so the odds vary. */
    static const unsigned mishap_rates[] = { 0, 1, 1, 2, 8, 64 };
    unsigned mishaps = mishap_rates[loop_random() % ARRAY_COUNT(mishap_rates)];
    unsigned tears = loop_random() % 3;
    list_for_each(write, &medium->cache, struct cached_write, link) {
        struct page *page = page_to_change(medium, write->block);
        if (!one_in(mishaps))
            *page = *write->replaced;
        else if (one_in(tears))
            tear(page, write->replaced);
    }
    make_stable(medium, UINT64_MAX);
}

struct sim_drive *sim_drive_create(const char *path, uint64_t size_bytes)
{
    struct sim_drive *drive = NEW(struct sim_drive);
    snprintf(drive->path, sizeof drive->path, "%s", path);
    drive->size_bytes = size_bytes;
    drive->latency_ns = 100 * MICROSECOND_NS;
    drive->medium = NEW(struct sim_medium);
    drive->medium->tables =
        NEW_ARRAY(struct page **, divide_up(size_bytes, PAGES_PER_TABLE * BLOCK_BYTES));
    return drive;
}

struct sim_drive *sim_drive_clone(const struct sim_drive *drive, const char *path)
{
    struct sim_drive *clone = sim_drive_create(path, drive->size_bytes);
    for (size_t i = 0; i < drive->medium->written_count; i++) {
        uint64_t block = drive->medium->written[i];
        *page_to_change(clone->medium, block) = *find_page(drive->medium, block);
    }
    return clone;
}

void sim_drive_grow(struct sim_drive *drive, uint64_t size_bytes)
{
    struct sim_medium *medium = drive->medium;
    size_t had = divide_up(drive->size_bytes, PAGES_PER_TABLE * BLOCK_BYTES);
    size_t count = divide_up(size_bytes, PAGES_PER_TABLE * BLOCK_BYTES);
    medium->tables = alloc_resize(medium->tables, count, sizeof *medium->tables);
    while (had < count)
        medium->tables[had++] = NULL;
    drive->size_bytes = size_bytes;
}

void sim_drive_destroy(struct sim_drive *drive)
{
    struct sim_medium *medium = drive->medium;
    assert(!drive->open_handles);
    sim_drive_land_late_writes(drive);
    make_stable(medium, UINT64_MAX);
    for (size_t i = 0; i < medium->written_count; i++)
        free_page(*allocate(medium, medium->written[i]));
    for (size_t i = 0; i < divide_up(drive->size_bytes, PAGES_PER_TABLE * BLOCK_BYTES); i++)
        free(medium->tables[i]);
    free(medium->tables);
    free(medium->written);
    free(medium);
    free(drive);
}

uint64_t sim_drive_written_blocks(const struct sim_drive *drive)
{
    return drive->medium->written_count;
}

uint64_t sim_drive_written_offset(const struct sim_drive *drive, uint64_t index)
{
    assert(index < drive->medium->written_count);
    return drive->medium->written[index] * BLOCK_BYTES;
}

uint64_t sim_drive_pick_written(const struct sim_drive *drive)
{
    return sim_drive_written_offset(drive, loop_random() % MAX(drive->medium->written_count, 1));
}

void sim_drive_rot(struct sim_drive *drive, uint64_t offset)
{
    uint64_t bit = loop_random() % (8 * BLOCK_BYTES);
    page_to_change(drive->medium, offset / BLOCK_BYTES)->bytes[bit / 8] ^= 1 << bit % 8;
}

void sim_drive_spoil(struct sim_drive *drive, uint64_t offset)
{
    page_to_change(drive->medium, offset / BLOCK_BYTES)->unreadable = true;
}

const void *sim_drive_peek(const struct sim_drive *drive, uint64_t offset)
{
    return (find_page(drive->medium, offset / BLOCK_BYTES) ?: &zeros)->bytes;
}
