#include "tests/support/paced_device.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "runtime/loop.h"

struct paced_device {
    struct device device, *inner;
    struct pace pace;
    size_t depth;
    uint64_t head_offset, seeks;
    uint64_t *free_at_ns; /* For each channel. */
};

struct paced_io {
    struct timer timer;
    struct paced_device *device;
    struct device_io *io;
};

static void pass_on(struct timer *timer)
{
    AUTO_FREE struct paced_io *paced = CONTAINER_OF(timer, struct paced_io, timer);
    paced->device->depth--;
    paced->device->inner->submit(paced->device->inner, paced->io);
}

/* A short way ahead, a disk only has to let the gap pass by. */
static uint64_t move_head(struct paced_device *self, const struct device_io *io)
{
    const struct pace *pace = &self->pace;
    if (!pace->seek_ns || !device_io_has_data(io))
        return 0;
    uint64_t gap_bytes = io->offset - self->head_offset;
    self->head_offset = io->offset + io->length;
    if (gap_bytes <= 256 * KIB)
        return gap_bytes * SECOND_NS / pace->bytes_per_second;
    self->seeks++;
    return pace->seek_ns / 2 + loop_random() % pace->seek_ns;
}

static void submit(struct device *device, struct device_io *io)
{
    struct paced_device *self = CONTAINER_OF(device, struct paced_device, device);
    const struct pace *pace = &self->pace;
    uint64_t *free_at_ns = self->free_at_ns;
    for (unsigned channel = 1; channel < pace->channels; channel++)
        if (self->free_at_ns[channel] < *free_at_ns)
            free_at_ns = &self->free_at_ns[channel];
    *free_at_ns = MAX(*free_at_ns, loop_now_ns()) + pace->request_ns / 2 +
                  loop_random() % pace->request_ns +
                  (io->data ? io->length : 0) * SECOND_NS / pace->bytes_per_second;
    *free_at_ns += move_head(self, io);

    struct paced_io *paced = NEW(struct paced_io);
    *paced = (struct paced_io){ .device = self, .io = io };
    self->depth++;
    timer_start(&paced->timer, *free_at_ns, pass_on);
}

static void close_device(struct device *device)
{
    struct paced_device *self = CONTAINER_OF(device, struct paced_device, device);
    self->inner->close(self->inner);
    free(self->free_at_ns);
    free(self);
}

struct device *paced_device_open(struct device *inner, struct pace pace)
{
    struct paced_device *self = NEW(struct paced_device);
    *self = (struct paced_device){ *inner, inner, pace,
                                   .free_at_ns = NEW_ARRAY(uint64_t, pace.channels) };
    self->device.submit = submit;
    self->device.close = close_device;
    self->device.abort = self->device.measure = NULL;
    return &self->device;
}

size_t paced_device_depth(const struct device *device)
{
    return CONTAINER_OF(device, struct paced_device, device)->depth;
}

uint64_t paced_device_seeks(const struct device *device)
{
    return CONTAINER_OF(device, struct paced_device, device)->seeks;
}
