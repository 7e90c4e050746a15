"""usage: bench.py KILLS TOKEN_MS

The lab's side of scripts/bench-cluster."""
import re
import statistics
import sys
import time
from datetime import datetime

import lab as labs
from lab import SERVICE_ADDRESS, Lab, Workload, wait_for

# Each part of a pause ends with such a line in the survivor's Pacemaker log.
PARTS = {"detect": r"Node \S+ state is now lost", "fence": r"Peer \S+ was terminated",
         "pool": r"Result of start operation for tank",
         "address": r"Result of start operation for address"}
ROW = "{:<14}" + "{:>9}" * (len(PARTS) + 2)


def parts_of_pause(log, killed_at):
    ends = [killed_at]
    for pattern in PARTS.values():
        clock = re.search(rf"^(\w+ \d+ [\d:.]+) .*{pattern}", log, re.MULTILINE)[1]
        year = datetime.fromtimestamp(killed_at).year
        ends.append(datetime.strptime(f"{year} {clock}", "%Y %b %d %H:%M:%S.%f").timestamp())
    return [later - earlier for earlier, later in zip(ends, ends[1:])]


def measure_kill(lab, workload):
    victim = lab.owner()
    heir = lab.other(victim)
    lab.await_listed_clients(1)
    workload.ask("progress")
    log = heir.home / "var/log/pacemaker/pacemaker.log"
    log_start, killed_at = log.stat().st_size, time.time()
    lab.kill(victim)
    # Polling the cluster now would take the processors from it.
    pause = workload.ask("progress")
    wait_for(lambda: lab.owner() is heir)
    workload.ask("sweep")
    parts = parts_of_pause(log.read_bytes()[log_start:].decode(errors="replace"), killed_at)
    return victim, [*parts, pause - sum(parts), pause]


def print_row(title, seconds):
    print(ROW.format(title, *(f"{value:.2f}" for value in seconds)), flush=True)


def main():
    labs.isolate()
    kills, token_ms = map(int, sys.argv[1:])
    lab = Lab(token_ms, consensus_ms=max(token_ms // 5, 100))
    lab.create_pool("volume create tank/db --size 64M", "volume grant tank/db client")
    lab.start_cluster()
    workload = Workload(lab.client, f"nbd://{SERVICE_ADDRESS}/tank/db")

    print(ROW.format("Seconds", *PARTS, "client", "pause"))
    rows = []
    for number in range(1, kills + 1):
        victim, row = measure_kill(lab, workload)
        rows.append(row)
        print_row(f"{number}: {victim.name}", row)
        if number < kills:
            lab.revive(victim)
    for title, figure in ("Median", statistics.median), ("Worst", max):
        print_row(title, map(figure, zip(*rows)))
    assert len(lab.fenced) == kills, f"The machine is too busy: {lab.fenced} were fenced."


main()
