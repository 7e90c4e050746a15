"""Each finding of `lunctl advise`, provoked by a real load."""
import shlex
from pathlib import Path

from stand import main, wait_for


def slow_drives(stand, delays_ms):
    """Stand-ins for hard disks, each of which serves one request at a time."""
    uris = []
    for i, delay in enumerate(delays_ms):
        stand.spawn("nbdkit", "-f", "-U", f"slow{i}.sock", "-P", f"slow{i}.pid",
                    "--filter=noparallel", "--filter=delay", "memory", "256M",
                    "serialize=all-requests", f"rdelay={delay}ms", f"wdelay={delay}ms")
        wait_for(Path(f"slow{i}.pid").exists)
        uris.append(f"nbd+unix:///?socket={stand.dir}/slow{i}.sock")
    return uris


def start_slow_array(stand, delays_ms=(4,) * 6, level=6):
    stand.start_array(drives=slow_drives(stand, delays_ms), level=level)
    stand.fill()


def findings(stand):
    return {each["kind"]: each for each in stand.lunctl("advise", "--seconds", 1)}


def expect(stand, kind, *options):
    load = stand.load(*options)
    finding = wait_for(lambda: findings(stand).get(kind), 180)
    load.kill()
    return finding


def follow(stand, finding):
    stand.run(*shlex.split(finding["command"]))


def test_a_domain_that_the_pool_would_not_survive(stand):
    stand.start_array(drives=["--domain", "a,a,b,b,c,c", *stand.drives("d", 6)], level=5)
    finding = findings(stand)["exposed_domain"]
    assert "failure domain a, among others" in finding["message"]
    stand.run(*shlex.split(finding["command"].removesuffix(" --dry-run")))
    stand.run("lunctl", "task", "wait")
    assert stand.lunctl("pool", "show", "tank")["survives_domain_loss"]
    assert "exposed_domain" not in findings(stand)


def test_a_healthy_array_gets_none_and_a_bare_one_two(stand):
    start_slow_array(stand)
    assert set(findings(stand)) == {"no_spare", "no_standby"}
    assert "\n  lunctl spare add --pool tank DRIVE\n" in stand.run("lunctl", "advise")
    stand.start_controller()
    stand.lunctl("spare", "add", *stand.drives("small", 1, 128))
    assert set(findings(stand)) == {"no_spare"}
    stand.lunctl("spare", "add", *stand.drives("spare", 1))
    assert findings(stand) == {}
    stand.load("-q", 16, "-w", 30)
    wait_for(lambda: stand.lunctl("volume", "show", "tank/db")["stats"]["total"]["reads"] > 100)
    assert stand.lunctl("advise") == []
    assert "1 to 20" in stand.run("lunctl", "advise", "--seconds", 21, status=1)


def test_a_slow_drive(stand):
    start_slow_array(stand, (1, 1, 1, 30, 1, 1))
    finding = expect(stand, "slow_drive", "-q", 4, "-w", 100)
    assert finding["command"] == "lunctl drive replace tank 3 NEW"


def test_a_busy_drive(stand):
    start_slow_array(stand)
    stand.lunctl("volume", "resize", "tank/db", "--size", "4K", "--shrink")
    assert "100% of the reads" in expect(stand, "busy_drive", "-q", 8)["message"]


def test_queues_too_shallow_and_too_deep(stand):
    start_slow_array(stand)
    assert expect(stand, "shallow_queue", "-q", 1)["subject"] == "tank/db"
    assert "--queue-depth 32" in expect(stand, "deep_queue", "-q", 128)["command"]


def test_a_volume_held_at_a_limit(stand):
    stand.start_array()
    stand.lunctl("volume", "set", "tank/db", "--max-iops", 100, "--burst-iops", 150,
                 "--burst-seconds", 1)
    follow(stand, expect(stand, "held_at_max"))
    assert stand.lunctl("volume", "show", "tank/db")["max_iops"] == 200
    stand.lunctl("volume", "set", "tank/db", "--max-iops", 0, "--burst-iops", 0,
                 "--burst-seconds", 0, "--max-bandwidth", "1M")
    assert expect(stand, "held_at_max")["command"].endswith("--max-bandwidth 2M")


def test_minimums_that_cannot_be_met(stand):
    start_slow_array(stand)
    stand.lunctl("volume", "set", "tank/db", "--min-iops", 5000)
    stand.lunctl("volume", "create", "tank/logs", "--size", "16M", "--min-iops", 4000)
    stand.fill("tank/logs")
    stand.load("-q", 64, volume="tank/logs")
    follow(stand, expect(stand, "minimums_unmet", "-q", 64))
    assert stand.lunctl("volume", "show", "tank/db")["min_iops"] < 5000


def test_a_hot_set_larger_than_the_cache(stand):
    stand.start_array()
    stand.lunctl("cache", "add", "tank", *stand.drives("ssd", 1, 16))
    stand.fill()
    assert expect(stand, "small_cache")["pool"] == "tank"


def test_a_pool_so_full_that_cleaning_dominates(stand):
    stand.start_array(drives=stand.drives("d", 4, 128))
    stand.lunctl("volume", "resize", "tank/db", "--size",
                 stand.lunctl("pool", "show", "tank")["usable_bytes"] * 97 // 100 >> 20 << 20)
    stand.fill()
    assert "pool grow tank" in expect(stand, "cleaning", "-w", 100)["command"]


def test_misaligned_writes(stand):
    stand.start_array()
    assert expect(stand, "misaligned", "-b", 512, "-w", 100)["message"].startswith("100% ")


def test_lone_writes_on_parity(stand):
    start_slow_array(stand)
    finding = expect(stand, "unsuited_level", "-q", 1, "-w", 100)
    assert "--level 10" in finding["command"]
    follow(stand, finding)


def test_streams_on_mirrors(stand):
    start_slow_array(stand, level=10)
    finding = expect(stand, "unsuited_level", "-b", 1 << 20, "-q", 2, "-s", "-w", 100)
    assert "--level 6" in finding["command"]
    follow(stand, finding)


main(globals())
