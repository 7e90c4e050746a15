/* Prints the figures of tests/support/costs.h. They do not depend on the machine. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/limits.h"
#include "common/units.h"
#include "tests/support/costs.h"
#include "tests/support/virtual_time.h"

static const char usage[] = "usage: simulated aged DRIVE_SIZE | map VOLUME_SIZE | fragmented "
                            "VOLUME_SIZE | wide VOLUME_SIZE";

static void print_cost(struct write_cost cost)
{
    printf("Each write costs %.2f requests, %.1f KiB read, %.1f KiB written, %.2f moved blocks and "
           "%.3f seeks.\n",
           cost.requests, cost.read_kib, cost.written_kib, cost.moved_blocks, cost.seeks);
}

static void print_rates(struct reading_rates rates)
{
    printf("A sequential read gives %.0f MiB/s when fresh, %.1f when scattered, and %.0f (%.0f%%) "
           "after %" PRIu64 " s of idle work. The next hour has %" PRIu64 " requests.\n",
           rates.fresh, rates.scattered, rates.rested, 100 * rates.rested / rates.fresh,
           rates.busy_seconds, rates.later_requests);
}

static void print_wide(struct wide_rates rates)
{
    printf("128 disks do %.0f random reads or %.0f random writes a second, and read %.0f or write "
           "%.0f MiB/s. A lost one is rebuilt at %.0f MiB/s onto a spare, and at %.0f into free "
           "space.\n",
           rates.read_iops, rates.write_iops, rates.read_mib, rates.write_mib,
           rates.rebuild_to_spare_mib, rates.rebuild_to_free_space_mib);
}

static void WAITS run(void *argument)
{
    char **words = argument;
    uint64_t bytes;
    struct error error;
    if (units_parse_size(words[1], &bytes, &error))
        errx(2, "%s", error.text);
    if (bytes < DRIVE_MIN_BYTES || bytes > TIB)
        errx(2, "Give a size from 128M to 1T.");

    if (!strcmp(words[0], "aged"))
        print_cost(cost_of_aged_writes(bytes));
    else if (!strcmp(words[0], "map") && bytes >= 4 * GIB)
        print_cost(cost_of_a_large_map(bytes));
    else if (!strcmp(words[0], "fragmented"))
        print_rates(rates_of_sequential_reads(bytes));
    else if (!strcmp(words[0], "wide") && bytes >= 4 * GIB)
        print_wide(rates_of_a_wide_pool(bytes));
    else
        errx(2, "%s\nA volume has at least 4G.", usage);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "%s", usage);
    virtual_time_run(1, run, &argv[1]);
    return 0;
}
