"""LUND-MIB through a real snmpd, and its traps through snmptrapd."""
import os
import re
import socket
import subprocess
from pathlib import Path

from stand import SOURCE, free_port, main, wait_for

MIB = SOURCE / "manager/snmp/LUND-MIB.txt"
ROOT = ".1.3.6.1.4.1.8072.9999.9999.76"


def oids_of_mib():
    """Debian has no free copy of the MIBs that this one imports, so it is read here."""
    oids = {"lundMIB": ROOT}
    for name, parent, number in re.findall(
            r"(?ms)^(lund\w+) +(?:OBJECT|NOTIFICATION-TYPE).*?::= \{ (\w+) (\d+) \}",
            MIB.read_text()):
        oids[name] = f"{oids[parent]}.{number}"
    return oids


class Snmp:
    def __init__(self, stand):
        self.stand, self.oids = stand, oids_of_mib()
        self.port, trap_port = free_port(socket.SOCK_DGRAM), free_port(socket.SOCK_DGRAM)
        os.environ.update(MIBS="", SNMP_PERSISTENT_DIR=str(stand.dir / "snmp"))
        Path("snmpd.conf").write_text(
            f"master agentx\nagentXSocket {stand.dir}/agentx\nagentXPerms 0666 0755\n"
            f"rocommunity public 127.0.0.1\ntrap2sink 127.0.0.1:{trap_port} public\n")
        Path("snmptrapd.conf").write_text("authCommunity log public\n")
        stand.spawn("snmptrapd", "-f", "-Lo", "-On", "-C", "-c", "snmptrapd.conf", "-X",
                    f"udp:127.0.0.1:{trap_port}", log="traps.log")
        stand.start_manager(f'agentx = "{stand.dir}/agentx";')

    def start_master(self):
        return self.stand.spawn("snmpd", "-f", "-Lo", "-C", "-c", "snmpd.conf", "-I", "-smux",
                                f"udp:127.0.0.1:{self.port}")

    def ask(self, program, oid):
        return subprocess.run([program, "-v2c", "-cpublic", "-On", "-t5", f"127.0.0.1:{self.port}",
                               oid], capture_output=True, text=True).stdout.splitlines()

    def values(self, name):
        return [line.split(" = ")[1] for line in self.ask("snmpwalk", self.oids[name])]


def test_a_walk_gives_every_object_of_the_mib(stand):
    stand.start_array()
    stand.lunctl("volume", "create", "tank/logs", "--size", "10T", "--max-iops", 300)
    stand.fill()
    snmp = Snmp(stand)
    snmp.start_master()
    wait_for(lambda: snmp.values("lundHealth") == ["INTEGER: 1"])

    walked = snmp.ask("snmpwalk", ROOT)
    syntaxes = {"INTEGER": "INTEGER|", "SnmpAdminString": 'STRING|""'}
    objects = re.findall(r"(lund\w+) OBJECT-TYPE\s+SYNTAX +(\w+)[^:]*?read-only", MIB.read_text())
    count = 0
    for name, syntax in objects:
        lines = [line for line in walked if line.startswith(snmp.oids[name] + ".")]
        kinds = syntaxes.get(syntax, syntax).rstrip("|")
        assert lines and all(re.search(f" = ({kinds})", line) for line in lines), (name, lines)
        count += len(lines)
    assert count == len(walked) == 3 + 10 + 13 * 6 + 13 * 2

    volumes = zip(*map(snmp.values, ["lundVolumeName", "lundVolumeSize", "lundVolumeMaxIops",
                                     "lundVolumeWrittenBytes"]))
    assert sorted(volumes) == [
        ('STRING: "tank/db"', "Gauge32: 64", "Gauge32: 0", f"Counter64: {64 << 20}"),
        ('STRING: "tank/logs"', f"Gauge32: {10 << 20}", "Gauge32: 300", "Counter64: 0")]
    assert snmp.ask("snmpget", walked[20].split()[0]) == [walked[20]]
    assert "No Such" in snmp.ask("snmpget", snmp.oids["lundPoolName"] + ".0")[0]


def test_trouble_is_a_trap_also_across_a_restart_of_snmpd(stand):
    stand.start_array()
    snmp = Snmp(stand)
    master = snmp.start_master()
    wait_for(lambda: snmp.values("lundHealth") == ["INTEGER: 1"])
    master.kill()
    wait_for(lambda: "Lost the connection" in Path("manager.log").read_text())

    stand.lunctl("drive", "fail", "tank", 2)
    snmp.start_master()
    wanted = f'{snmp.oids["lundAlertType"]}.0 = STRING: "drive.failed"'
    wait_for(lambda: wanted in Path("traps.log").read_text())
    assert f'OID: {snmp.oids["lundAlert"]}\t' in Path("traps.log").read_text()
    wait_for(lambda: snmp.values("lundHealth") == ["INTEGER: 2"])
    assert snmp.values("lundDriveState")[1:3] == ["INTEGER: 1", "INTEGER: 3"]
    stand.controllers[0].kill()
    wait_for(lambda: snmp.values("lundHealth") == ["INTEGER: 3"])


def test_the_death_of_one_controller_is_a_warning(stand):
    stand.start_array(controllers=2)
    snmp = Snmp(stand)
    snmp.start_master()
    wait_for(lambda: snmp.values("lundHealth") == ["INTEGER: 1"])
    stand.controllers[1].kill()
    wait_for(lambda: snmp.values("lundControllers") == ["Gauge32: 1"])
    wait_for(lambda: snmp.values("lundHealth") == ["INTEGER: 2"])


main(globals())
