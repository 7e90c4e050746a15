"""A cluster on one machine: two nodes with lund, Corosync and Pacemaker, three shelves with two
drives each, and a client. Each has its own network and processes, and so has the lab itself, which
holds the switches. Nothing of it shows on the host, or outlasts the program.

    front  10.0.0.0/24  the nodes, the shelves, the client and the service address
    ring   10.0.1.0/24  Corosync, and the way to the power switch

LUND_TEST_LOG=1 prints the ends of the nodes' logs at exit.
"""
import itertools
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ["LUND_BUILD"])
SERVICE_ADDRESS, PLUGIN_PORT = "10.0.0.100", 10810
PATIENCE_SECONDS = 120
UNSHARE = ["unshare", "--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
# Whatever Pacemaker and Corosync decide, they can neither end this host nor take its processors.
HARMLESS = ["setpriv", "--bounding-set=-sys_boot,-sys_nice,-sys_admin,-sys_module,-sys_rawio",
            "prlimit", "--rtprio=0", "--core=0"]

COROSYNC_CONF = """totem {{
    version: 2
    cluster_name: lab
    token: {token_ms}
    consensus: {consensus_ms}
}}
quorum {{
    provider: corosync_votequorum
    two_node: 1
}}
nodelist {{
    node {{
        name: node1
        nodeid: 1
        ring0_addr: 10.0.1.1
    }}
    node {{
        name: node2
        nodeid: 2
        ring0_addr: 10.0.1.2
    }}
}}
system {{
    sched_rr: no
    move_to_root_cgroup: no
    allow_knet_handle_fallback: yes
}}
resources {{
    watchdog_device: off
}}
logging {{
    to_syslog: no
    timestamp: hires
}}
"""

CIB = """<cib validate-with="pacemaker-3.9" admin_epoch="0" epoch="1" num_updates="0">
<configuration>
  <crm_config><cluster_property_set id="cib-bootstrap-options">
    <nvpair id="stonith-action" name="stonith-action" value="off"/>
    <nvpair id="fence-reaction" name="fence-reaction" value="stop"/>
    <nvpair id="dc-deadtime" name="dc-deadtime" value="2s"/>
    <nvpair id="load-threshold" name="load-threshold" value="10000%"/>
  </cluster_property_set></crm_config>
  <nodes/>
  <resources>
    <primitive id="power" class="stonith" type="fence_lab"><instance_attributes id="power-set">
      <nvpair id="power-switch" name="switch" value="{switch}"/>
      <nvpair id="power-hosts" name="pcmk_host_list" value="node1 node2"/>
    </instance_attributes></primitive>
    <group id="storage">
      <primitive id="tank" class="ocf" provider="lund" type="pool">
        <instance_attributes id="tank-set">
          <nvpair id="tank-pool" name="pool" value="tank"/>
          <nvpair id="tank-drives" name="drives" value="{drives}"/>
        </instance_attributes>
        <operations>
          <op id="tank-start" name="start" interval="0" timeout="300s"/>
          <op id="tank-stop" name="stop" interval="0" timeout="120s"/>
          <op id="tank-monitor" name="monitor" interval="5s" timeout="30s"/>
        </operations>
      </primitive>
      <primitive id="address" class="ocf" provider="heartbeat" type="IPaddr2">
        <instance_attributes id="address-set">
          <nvpair id="address-ip" name="ip" value="{address}"/>
          <nvpair id="address-netmask" name="cidr_netmask" value="24"/>
        </instance_attributes>
      </primitive>
      <primitive id="clients" class="ocf" provider="lund" type="clients">
        <instance_attributes id="clients-set">
          <nvpair id="clients-ip" name="ip" value="{address}"/>
        </instance_attributes>
        <operations>
          <op id="clients-monitor" name="monitor" interval="2s" timeout="20s"/>
        </operations>
      </primitive>
    </group>
  </resources>
  <constraints/>
  <rsc_defaults><meta_attributes id="defaults">
    <nvpair id="stickiness" name="resource-stickiness" value="100"/>
  </meta_attributes></rsc_defaults>
</configuration>
<status/>
</cib>
"""

LUND_CONF = """memory = "64M";
max_log = "64M";
scan = [];
smartctl = "";
nbd_listen = [ "0.0.0.0:10809" ];
frozen_timeout_seconds = 20;
rebuild_delay_seconds = 600;
"""


def isolate():
    """Runs this program anew in namespaces of its own, and returns there, in an empty folder."""
    if "LUND_LAB" not in os.environ:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        with tempfile.TemporaryDirectory("", "lund-lab-", os.getenv("TMPDIR", "/var/tmp")) as home:
            os.environ["LUND_LAB"] = home
            sys.exit(subprocess.call(["setpriv", "--pdeathsig=KILL", *UNSHARE, sys.executable, "-B",
                                      *sys.argv]))
    os.environ.pop("LUND_DIR", None)
    run("mount", "-t", "tmpfs", "-o", "mode=755", "lab", os.environ["LUND_LAB"])
    os.chdir(os.environ["LUND_LAB"])


def run(*command):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          timeout=PATIENCE_SECONDS)
    assert done.returncode == 0, f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def wait_for(condition):
    """Polls until the condition gives something, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.2)
    return value


def read_line(process):
    """Byte by byte, so that what has come but is unread is still seen to be there."""
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([process.stdout], [], [], PATIENCE_SECONDS)[0], "a client hangs"
        line += (byte := os.read(process.stdout.fileno(), 1))
        assert byte, f"a client has failed: {line}"
    return line.decode()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class Machine:
    networks = ["front"]

    def __init__(self, name, number):
        self.name, self.number, self.address = name, number, f"10.0.0.{number}"
        self.home = Path(name).resolve()
        self.home.mkdir()
        self.init, self.processes = None, []

    def power_on(self):
        # Process 1 only sleeps. With SIGCHLD ignored, the kernel reaps its orphans.
        self.init = subprocess.Popen(
            [*UNSHARE, "sh", "-c",
             f"hostname {self.name} && echo && exec env --ignore-signal=CHLD sleep infinity"],
            stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert self.init.stdout.readline()
        self.pid = int(run("pgrep", "--parent", self.init.pid))
        wait_for(lambda: Path(f"/proc/{self.pid}/comm").read_text() == "sleep\n")
        self.run("ip", "link", "set", "lo", "up")
        for index, network in enumerate(self.networks):
            port = f"{self.name}-{network}"
            run("ip", "link", "add", port, "up", "master", network, "type", "veth", "peer", network,
                "address", f"02:00:00:00:{index:02x}:{self.number:02x}", "netns", self.pid)
            self.run("ip", "address", "add", f"10.0.{index}.{self.number}/24", "dev", network)
            self.run("ip", "link", "set", network, "up")

    def power_off(self):
        """The cables go first: a machine that loses its power closes no connection."""
        if not self.init:
            return
        for network in self.networks:
            self.unplug(network)
        os.kill(self.pid, signal.SIGKILL)
        for process in [*self.processes, self.init]:
            process.send_signal(signal.SIGCONT)  # nsenter stops when its child does.
            process.wait(PATIENCE_SECONDS)
        for network in self.networks:
            subprocess.call(["ip", "link", "delete", f"{self.name}-{network}"],
                            stderr=subprocess.DEVNULL)
        self.init, self.processes = None, []

    def unplug(self, network):
        run("ip", "link", "set", f"{self.name}-{network}", "nomaster")

    def inside(self, *command):
        return ["nsenter", f"--target={self.pid}", "--all", *map(str, command)]

    def run(self, *command):
        return run(*self.inside(*command))

    def attempt(self, *command):
        return subprocess.run(self.inside(*command), capture_output=True, text=True,
                              timeout=PATIENCE_SECONDS)

    def spawn(self, log_name, *command, **options):
        with open(self.home / f"{log_name}.log", "a") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options}
            self.processes.append(subprocess.Popen(self.inside(*command), **options))
        return self.processes[-1]

    def listens(self, port):
        return self.run("ss", "--no-header", "--listening", "--tcp", "sport", f":{port}")


class Shelf(Machine):
    """Its drives keep what was not flushed apart from their files, and lose it with the power."""
    PORTS = 10809, 10810

    def power_on(self):
        super().power_on()
        for port in self.PORTS:
            run("truncate", "--size=256M", self.home / str(port))
            # With more threads, nbdkit 1.32 may abort when a client leaves with requests under way.
            self.spawn("nbdkit", "env", f"TMPDIR={self.home}", "nbdkit", "--foreground",
                       "--threads=1", f"--ipaddr={self.address}", f"--port={port}",
                       f"--filter={BUILD}/tests/cluster/nbdkit-writers-filter.so", "--filter=cache",
                       "file", self.home / str(port), "cache=writeback",
                       f"writers={self.home.parent}/writers")
        wait_for(lambda: all(map(self.listens, self.PORTS)))

    def drives(self):
        return [f"nbd://{self.address}:{port}" for port in self.PORTS]


class Node(Machine):
    networks = ["front", "ring"]

    def install(self, corosync_conf, cib):
        write(self.home / "etc/machine-id", uuid.uuid4().hex + "\n")
        write(self.home / "etc/corosync/corosync.conf", corosync_conf)
        write(self.home / "etc/lund/lund.conf", LUND_CONF)
        write(self.home / "var/lib/pacemaker/cib/cib.xml", cib)
        for folder in "var/log", "usr/sbin":
            (self.home / folder).mkdir(parents=True)
        shutil.copy(HERE / "fence_lab", self.home / "usr/sbin")
        shutil.copytree(HERE / "../../ocf", self.home / "usr/lib/ocf/resource.d/lund")

    def power_on(self):
        super().power_on()
        self.run(HERE / "boot-node", self.home)
        self.controllers = [self.spawn("lund", "lund", "--name", name) for name in "ab"]
        wait_for(lambda: self.attempt("lunctl", "controller", "list").stdout.count("ready") == 2)
        self.spawn("nbdkit", "nbdkit", "--foreground", f"--port={PLUGIN_PORT}",
                   BUILD / "plugins/nbdkit-lund-plugin.so", "hangup=true")

    def join(self):
        self.spawn("corosync", *HARMLESS, "corosync", "-f")
        wait_for(lambda: self.attempt("corosync-cfgtool", "-s").returncode == 0)
        self.spawn("pacemakerd", *HARMLESS, "env", "PCMK_logfacility=none", "pacemakerd")

    def signal_controllers(self, number):
        """nsenter has each as its only child."""
        for process in self.controllers:
            os.kill(int(run("pgrep", "--parent", process.pid)), number)

    def lunctl(self, line):
        return json.loads(self.run("lunctl", "--json", *line.split()))

    def pools(self):
        return {pool["name"]: pool for pool in self.lunctl("stats")}


class Workload:
    """client.py, on the client."""

    def __init__(self, machine, uri):
        self.process = machine.spawn("client", sys.executable, HERE / "client.py", uri, text=True,
                                     stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=None)

    def ask(self, command):
        print(command, file=self.process.stdin, flush=True)
        return float(read_line(self.process))

    def stop(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE_SECONDS) == 0


class Lab:
    def __init__(self, token_ms, consensus_ms):
        for network in Node.networks:
            run("ip", "link", "add", network, "up", "type", "bridge")
        self.nodes = [Node(f"node{i}", i) for i in (1, 2)]
        self.shelves = [Shelf(f"shelf{i}", 10 + i) for i in (1, 2, 3)]
        self.client = Machine("client", 50)
        self.drives = [drive for shelf in self.shelves for drive in shelf.drives()]
        self.fenced, self.cut_off, self.power = [], None, threading.Lock()

        switch = Path("switch").resolve()
        os.mkfifo(switch)
        threading.Thread(target=self.serve_fencing, args=[switch], daemon=True).start()
        for node in self.nodes:
            node.install(COROSYNC_CONF.format(token_ms=token_ms, consensus_ms=consensus_ms),
                         CIB.format(switch=switch, drives=" ".join(self.drives),
                                    address=SERVICE_ADDRESS))
        for machine in *self.shelves, *self.nodes, self.client:
            machine.power_on()

    def serve_fencing(self, switch):
        for line in open(os.open(switch, os.O_RDWR)):
            asker, victim, answer = line.split()
            if asker == self.cut_off:
                continue
            self.kill(next(node for node in self.nodes if node.name == victim))
            self.fenced.append(victim)
            Path(answer).write_text("off\n")

    def kill(self, node):
        with self.power:
            node.power_off()

    def cut(self, node):
        """It still reaches the drives and the client, and goes on serving until it is fenced."""
        self.cut_off = node.name
        node.unplug("ring")

    def revive(self, node):
        self.cut_off = None
        node.power_on()
        node.join()
        self.settle()

    def create_pool(self, *commands):
        """On the first node, and leaves it exported."""
        for line in (f"pool create tank --level 6 {' '.join(self.drives)}",
                     f"host create client --address {self.client.address}", *commands,
                     "pool export tank"):
            self.nodes[0].lunctl(line)

    def start_cluster(self):
        for node in self.nodes:
            node.join()
        self.settle()

    def other(self, node):
        return self.nodes[node is self.nodes[0]]

    def status(self):
        node = next(node for node in self.nodes if node.init and node.name != self.cut_off)
        report = node.attempt("crm_mon", "--output-as=xml").stdout
        return ElementTree.fromstring(report or "<none/>")

    def owner(self):
        """The node on which the whole group runs, or None."""
        places = [place.get("name") for place in self.status().iterfind(
            "resources/group/resource[@role='Started'][@failed='false']/node")]
        return next((node for node in self.nodes if places == [node.name] * 3), None)

    def is_idle(self):
        return any("S_IDLE" in node.attempt("crmadmin", "--status", node.name).stdout
                   for node in self.nodes)

    def settle(self):
        """Waits until both nodes are members, and the cluster has nothing left to do."""
        wait_for(lambda: len(self.status().findall("nodes/node[@online='true']")) == 2)
        wait_for(self.owner)
        wait_for(self.is_idle)

    def await_listed_clients(self, count):
        """Until then, a client has only its own timers to tell it that its server has gone."""
        def are_listed():
            owner = wait_for(self.owner)
            peers = owner.run("ss", "-Htn", "state", "established", "src", SERVICE_ADDRESS)
            listed = self.other(owner).run("cibadmin", "--query", "--scope=crm_config")
            peers = [line.split()[3] for line in peers.splitlines()]
            return len(peers) == count and all(peer in listed for peer in peers)
        wait_for(are_listed)

    def writers(self):
        """Who has written to the drives, in order, with each unbroken run of requests once."""
        names = {machine.address: machine.name for machine in [*self.nodes, self.client]}
        with open("writers") as log:
            return [names[line.strip()] for line, _ in itertools.groupby(log)]

    def print_logs(self):
        for node in self.nodes:
            for name in "lund.log", "corosync.log", "var/log/pacemaker/pacemaker.log":
                lines = (node.home / name).read_text(errors="replace").splitlines() \
                    if (node.home / name).exists() else []
                lines = [line for line in lines if "\tinfo: " not in line]
                print(f"== {node.name}: {name}", *lines[-120:], sep="\n", file=sys.stderr)
