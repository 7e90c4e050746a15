#include "drive/device.h"

#include "runtime/loop.h"

struct awaited_io {
    struct device_io io;
    struct fiber *fiber;
    int result;
};

static void wake_caller(struct device_io *io, int result)
{
    struct awaited_io *awaited = CONTAINER_OF(io, struct awaited_io, io);
    awaited->result = result;
    fiber_wake(awaited->fiber);
}

static int WAITS transfer(struct device *device, enum device_operation operation, uint64_t offset,
                          size_t length, char *data)
{
    size_t done = 0;
    do {
        struct awaited_io awaited = {
            .io = { operation, offset + done, length - done, data ? data + done : NULL,
                    wake_caller },
            .fiber = fiber_self(),
        };
        device->submit(device, &awaited.io);
        fiber_park();
        int progress = device_progress(&awaited.io, awaited.result);
        if (progress < 0)
            return progress;
        done += progress;
    } while (done < length);
    return 0;
}

int device_progress(const struct device_io *io, int result)
{
    if (result < 0)
        return result;
    if (!device_io_has_data(io))
        return (int)io->length;
    return result < BLOCK_BYTES ? -EIO : (int)round_down(result, BLOCK_BYTES);
}

int WAITS device_read(struct device *device, uint64_t offset, size_t length, void *data)
{
    return transfer(device, DEVICE_READ, offset, length, data);
}

int WAITS device_write(struct device *device, uint64_t offset, size_t length, const void *data)
{
    return transfer(device, DEVICE_WRITE, offset, length, (void *)data);
}

int WAITS device_flush(struct device *device)
{
    return transfer(device, DEVICE_FLUSH, 0, 0, NULL);
}
