"""Failover between hosts, under Pacemaker, while verifying clients run. The steps share one lab,
so the first that fails ends the program. They report as cmocka does."""
import json
import os
import signal
import subprocess
import sys
import traceback

import lab as labs
from lab import PLUGIN_PORT, SERVICE_ADDRESS, Lab, Workload, wait_for

AGENTS = "/usr/lib/ocf/resource.d/lund"
QEMU_OPTIONS = (f"driver=nbd,server.type=inet,server.host={SERVICE_ADDRESS},server.port=10809,"
                "server.keep-alive=on,export=tank/vm,reconnect-delay=300")


class Qemu:
    def __init__(self, machine):
        self.process = machine.spawn("qemu", "qemu-io", "--image-opts", QEMU_OPTIONS, text=True,
                                     stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.writes = 0

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def expect(self, outcome):
        line = labs.read_line(self.process)
        assert outcome in line, line
        labs.read_line(self.process)

    def begin_write(self):
        self.writes += 1
        self.send(f"write -P {self.writes} {self.writes}M 4k")

    def finish_write(self):
        self.expect("wrote 4096/4096")
        for number in range(1, self.writes + 1):
            self.send(f"read -P {number} {number}M 4k")
            self.expect("read 4096/4096")

    def write(self):
        self.begin_write()
        self.finish_write()


class Trial:
    def __init__(self):
        self.lab = Lab(token_ms=6000, consensus_ms=1000)
        self.workloads, self.qemu, self.owners = [], None, ["node1"]

    def ask(self, command):
        for workload in self.workloads:
            workload.ask(command)

    def await_owner(self, node):
        """The clients go on there and have lost nothing, and the owners have taken turns."""
        wait_for(lambda: self.lab.owner() is node)
        self.ask("progress")
        self.ask("sweep")
        if self.owners[-1] != node.name:
            self.owners.append(node.name)
        assert self.lab.writers() == self.owners, self.lab.writers()[:20]

    def bring_back(self, node):
        owner = self.lab.other(node)
        self.lab.revive(node)
        assert not node.pools()
        self.await_owner(owner)

    def await_pool(self, state):
        wait_for(lambda: self.lab.owner().pools()["tank"]["state"] == state)


def ocf_tester(node, agent, *parameters):
    output = node.run("ocf-tester", "-n", "trial", *(word for parameter in parameters
                                                     for word in ("-o", parameter)),
                      f"{AGENTS}/{agent}")
    assert "passed all tests" in output, output


def agents_pass_ocf_tester(trial):
    lab = trial.lab
    lab.create_pool(*(line for name in ("db", "relayed", "vm", "archive", "private") for line in (
        f"volume create tank/{name} --size 8M --max-iops 400", f"volume grant tank/{name} client")))
    ocf_tester(lab.nodes[0], "pool", "pool=tank", f"drives={' '.join(lab.drives)}")
    ocf_tester(lab.nodes[0], "clients", f"ip={SERVICE_ADDRESS}")


def cluster_serves_the_pool_and_its_standby_is_found_fit(trial):
    lab = trial.lab
    lab.start_cluster()
    trial.workloads = [Workload(lab.client, f"nbd://{SERVICE_ADDRESS}/tank/db"),
                       Workload(lab.client, f"nbd://{SERVICE_ADDRESS}:{PLUGIN_PORT}/tank/relayed")]
    trial.qemu = Qemu(lab.client)
    trial.qemu.write()
    owner = lab.owner()
    for node in lab.nodes:
        node.run("crm_resource", "--resource", "tank", "--validate")
    trial.await_owner(owner)

    archive = f"nbd://{SERVICE_ADDRESS}/tank/archive"
    lab.client.run("qemu-io", "-f", "raw", "-c", "write -P 1 0 64k", archive)
    owner.lunctl("snapshot create tank/archive@monday")
    lab.client.run("qemu-io", "-f", "raw", "-c", "write -P 2 0 64k", archive)
    owner.lunctl("volume grant tank/archive client --read-only")
    owner.lunctl("volume revoke tank/private client")
    owner.lunctl("volume set tank/archive --max-iops 20")


def answered_writes_survive_the_death_of_the_owner(trial):
    lab = trial.lab
    victim = lab.owner()
    lab.await_listed_clients(3)
    # Its kernel acknowledges QEMU's request, so QEMU has nothing to repeat, and must be told.
    victim.signal_controllers(signal.SIGSTOP)
    trial.qemu.begin_write()
    wait_for(lambda: any(int(line.split()[0]) > 4096 for line in victim.run(
        "ss", "-Htn", "state", "established", "src", f"{SERVICE_ADDRESS}:10809").splitlines()))
    lab.kill(victim)
    trial.qemu.finish_write()
    trial.await_owner(lab.other(victim))
    assert lab.fenced == [victim.name]
    trial.bring_back(victim)


def grants_limits_and_snapshots_have_moved_with_the_pool(trial):
    lab, uri = trial.lab, f"nbd://{SERVICE_ADDRESS}/tank"
    exports = json.loads(lab.client.run("nbdinfo", "--list", "--json", "--no-content",
                                        f"nbd://{SERVICE_ADDRESS}"))["exports"]
    assert {export["export-name"]: export["is_read_only"] for export in exports} == {
        "tank/db": False, "tank/relayed": False, "tank/vm": False, "tank/archive": True,
        "tank/archive@monday": True}, exports
    assert lab.client.attempt("nbdinfo", "--size", f"{uri}/private").returncode
    for pattern, name in (1, "archive@monday"), (2, "archive"):
        lab.client.run("qemu-io", "-r", "-f", "raw", "-c", f"read -P {pattern} 0 64k",
                       f"{uri}/{name}")

    assert lab.owner().lunctl("volume show tank/archive")["max_iops"] == 20
    # A busy machine can only make this slower.
    report = lab.client.run("qemu-img", "bench", "-f", "raw", "-c", 40, f"{uri}/archive")
    assert float(report.split()[-2]) > 1, report


def answered_writes_survive_when_the_owner_is_cut_off_from_its_peer(trial):
    lab = trial.lab
    victim = lab.owner()
    lab.await_listed_clients(3)
    lab.fenced.clear()
    lab.cut(victim)
    trial.await_owner(lab.other(victim))
    assert lab.fenced == [victim.name]
    trial.qemu.write()
    trial.bring_back(victim)


def writes_survive_the_loss_of_a_shelf_and_a_planned_move_without_it(trial):
    lab = trial.lab
    lab.fenced.clear()
    trial.ask("flush")
    trial.ask("progress")
    lab.shelves[0].power_off()
    trial.await_pool("degraded")
    trial.await_owner(lab.owner())

    heir = lab.other(lab.owner())
    heir.run("crm_resource", "--resource", "storage", "--move", "--node", heir.name)
    trial.await_owner(heir)
    heir.run("crm_resource", "--resource", "storage", "--clear")
    trial.qemu.write()
    lab.shelves[0].power_on()
    trial.await_pool("healthy")


def shelf_that_has_returned_can_stand_in_for_another(trial):
    lab = trial.lab
    lab.shelves[1].power_off()
    trial.await_pool("degraded")
    trial.await_owner(lab.owner())
    trial.qemu.write()
    lab.shelves[1].power_on()
    trial.await_pool("healthy")


def pool_moves_without_fencing_when_both_controllers_die(trial):
    lab = trial.lab
    victim = lab.owner()
    lab.await_listed_clients(3)
    victim.signal_controllers(signal.SIGKILL)
    trial.await_owner(lab.other(victim))
    trial.qemu.write()
    assert not lab.fenced


def drives_are_sound_at_the_end(trial):
    lab = trial.lab
    for workload in trial.workloads:
        workload.stop()
    owner = lab.owner()
    owner.run("crm_resource", "--resource", "storage", "--meta", "--set-parameter", "target-role",
              "--parameter-value", "Stopped")
    wait_for(lambda: not owner.pools())
    assert owner.lunctl(f"pool check {' '.join(lab.drives)}")["sound"]
    assert lab.writers() == trial.owners


def shelves_show_a_second_writer_and_lose_what_it_does_not_flush(trial):
    lab = trial.lab
    shell = sys.executable, "-m", "nbd", "--uri", lab.drives[0], "--command"
    is_there = *shell, "print(h.pread(5, 0) == b'stray')"
    lab.client.run(*shell, "h.pwrite(b'stray', 0)")
    assert lab.writers() == [*trial.owners, "client"]
    assert lab.client.run(*is_there) == "True\n"
    lab.shelves[0].power_off()
    lab.shelves[0].power_on()
    assert lab.client.run(*is_there) == "False\n"


def main():
    labs.isolate()
    trial = Trial()
    for step in (agents_pass_ocf_tester,
                 cluster_serves_the_pool_and_its_standby_is_found_fit,
                 answered_writes_survive_the_death_of_the_owner,
                 grants_limits_and_snapshots_have_moved_with_the_pool,
                 answered_writes_survive_when_the_owner_is_cut_off_from_its_peer,
                 writes_survive_the_loss_of_a_shelf_and_a_planned_move_without_it,
                 shelf_that_has_returned_can_stand_in_for_another,
                 pool_moves_without_fencing_when_both_controllers_die,
                 drives_are_sound_at_the_end,
                 shelves_show_a_second_writer_and_lose_what_it_does_not_flush):
        try:
            step(trial)
        except Exception:
            trial.lab.print_logs()
            traceback.print_exc()
            print(f"[  FAILED  ] {step.__name__}", flush=True)
            sys.exit(1)
        print(f"[       OK ] {step.__name__}", flush=True)
    if os.getenv("LUND_TEST_LOG"):
        trial.lab.print_logs()


main()
