#include "tests/support/devices.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "runtime/ring.h"
#include "runtime/sync.h"

int device_test_setup(void **state)
{
    struct device_test *test = *state;
    return daemon_setup((void **)&test->daemon);
}

static void WAITS call_test(void *argument)
{
    struct device_test *test = argument;
    test->function(test->daemon);
}

void device_test_run(void **state)
{
    struct error error;
    assert_int_equal(ring_run(call_test, *state, &error), 0);
}

int device_test_teardown(void **state)
{
    struct device_test *test = *state;
    return host_teardown((void **)&test->daemon);
}

struct device *WAITS open_device(const char *name, enum device_access access)
{
    struct device *device = NULL;
    struct error error;
    if (device_open(name, access, &device, &error))
        fail_msg("%s", error.text);
    return device;
}

void WAITS assert_open_fails(const char *name, int code, const char *cause)
{
    struct device *device;
    struct error error = { "It opened." };
    int err = device_open(name, DEVICE_EXCLUSIVE, &device, &error);
    assert_contains(error.text, cause);
    assert_contains(error.text, name);
    assert_int_equal(-err, -code);
}

struct request {
    struct device_io io;
    struct fiber *fiber;
    int result;
};

/* fiber_wake insists on a parked fiber, so this also catches a `done` from within `submit`. */
static void finish_request(struct device_io *io, int result)
{
    struct request *request = CONTAINER_OF(io, struct request, io);
    request->result = result;
    fiber_wake(request->fiber);
}

static int WAITS submit(struct device *device, struct device_io io)
{
    struct request request = { io, fiber_self() };
    request.io.done = finish_request;
    device->submit(device, &request.io);
    fiber_park();
    return request.result;
}

int WAITS submit_once(struct device *device, enum device_operation operation, uint64_t offset,
                      size_t length)
{
    AUTO_FREE void *data = alloc_blocks(length / BLOCK_BYTES + 1);
    memset(data, 0x5a, length);
    return submit(device, (struct device_io){ operation, offset, length, data });
}

static off_t allocated_bytes(const char *file)
{
    struct stat status;
    assert_int_equal(stat(file, &status), 0);
    return status.st_blocks * SECTOR_BYTES;
}

void WAITS assert_discards(struct device *device, const char *file)
{
    for (uint64_t offset = 32 * MIB; offset < 36 * MIB; offset += MIB)
        assert_int_equal(submit_once(device, DEVICE_WRITE, offset, MIB), MIB);
    assert_int_equal(device_flush(device), 0);
    off_t before = allocated_bytes(file);
    assert_int_equal(submit(device, (struct device_io){ DEVICE_DISCARD, 33 * MIB, 2 * MIB }), 0);
    assert_in_range(before - allocated_bytes(file), 2 * MIB - 64 * KIB, 2 * MIB);
}

struct range {
    struct device *device;
    uint64_t offset;
    size_t length;
    uint64_t *words;
};

static void WAITS write_and_read_back(void *argument)
{
    struct range *range = argument;
    AUTO_FREE void *copy = alloc_blocks(range->length / BLOCK_BYTES);
    struct device_io write = { DEVICE_WRITE, range->offset, range->length, range->words };
    struct device_io read = { DEVICE_READ, range->offset, range->length, copy };
    assert_int_equal(submit(range->device, write), range->length);
    assert_int_equal(submit(range->device, read), range->length);
    assert_false(memcmp(copy, range->words, range->length));
}

void WAITS assert_keeps_data(struct device *device, const char *file)
{
    struct range ranges[16];
    struct latch latch = { 0 };
    uint64_t seed = 1;
    for (size_t i = 0; i < ARRAY_COUNT(ranges); i++) {
        size_t length = BLOCK_BYTES << i % 10;
        ranges[i] = (struct range){ device, i * 2 * MIB, length, alloc_blocks(1 << i % 10) };
        for (size_t word = 0; word < length / sizeof(uint64_t); word++)
            ranges[i].words[word] = random_next(&seed);
        latch_spawn(&latch, write_and_read_back, &ranges[i]);
    }
    latch_wait(&latch);
    assert_int_equal(submit_once(device, DEVICE_FLUSH, 0, 0), 0);

    int fd = open(file, O_RDONLY | O_CLOEXEC);
    AUTO_FREE void *copy = alloc_blocks(2 * MIB / BLOCK_BYTES);
    for (struct range *range = ranges; range < ranges + ARRAY_COUNT(ranges); range++) {
        assert_int_equal(pread(fd, copy, range->length, range->offset), range->length);
        assert_false(memcmp(copy, range->words, range->length));
        free(range->words);
    }
    close(fd);
}
