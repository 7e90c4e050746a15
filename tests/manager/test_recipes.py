"""The blocks of docs/recipes.md, as they stand there.

It runs with a network and a /run of its own, so it reaches none of the host's services.
"""
import os
import re
import subprocess
import sys
from pathlib import Path

from stand import SOURCE, main, wait_for

VOLUME_BYTES = 16 << 20


def recipe(heading):
    text = (SOURCE / "docs/recipes.md").read_text()
    return re.search(f"^## {heading}.*?^```\\w*\n(.*?)^```", text, re.M | re.S)[1]


def start(stand):
    stand.start_array(drives=stand.drives("d", 3), level=5)
    Path("/run/lund").unlink(missing_ok=True)
    Path("/run/lund").symlink_to(stand.dir)


def uri(volume):
    return f"nbd+unix:///{volume}?socket=nbd.sock"


def test_an_image_moves_into_a_lun_and_stays_thin(stand):
    start(stand)
    stand.run("qemu-img", "create", "-f", "qcow2", "old.qcow2", "1G")
    stand.run("qemu-io", "-c", "write -P 7 900M 1M", "-c", "write -P 8 512 512", "old.qcow2")
    assert "identical" in stand.run("bash", "-ec", recipe("Moving a disk image"))
    stand.run("qemu-io", "-f", "raw", "-c", "read -P 7 900M 1M", uri("tank/vm"))
    volume = stand.lunctl("volume", "show", "tank/vm")
    assert volume["size_bytes"] == 1 << 30 and volume["used_bytes"] < 2 << 20


def long_test_a_libvirt_guest_boots_from_a_lun_and_writes_to_it(stand):
    start(stand)
    stand.lunctl("volume", "create", "tank/vm", "--size", VOLUME_BYTES)
    # It has the BIOS copy it to the next sector, and halts.
    boot_sector = bytes.fromhex("31c0 8ec0 bb007c b80103 b90200 30f6 cd13 f4 ebfd")
    boot_sector = boot_sector.ljust(510, b"\0") + b"\x55\xaa"
    Path("boot").write_bytes(boot_sector)
    stand.run("nbdcopy", "boot", uri("tank/vm"))
    Path("vm.xml").write_text(f"""
        <domain type='qemu'>
          <name>vm</name><memory unit='MiB'>32</memory><os><type arch='x86_64'>hvm</type></os>
          <devices>{recipe("A disk for libvirt")}</devices>
        </domain>""")
    Path("libvirt/etc").mkdir(parents=True)
    Path("libvirt/etc/qemu.conf").write_text("""
        user = "root"
        group = "root"
        security_driver = "none"
        stdio_handler = "file"
        cgroup_controllers = []
        namespaces = []
        """)

    # The driver runs inside virsh, so there is no daemon. Only that one's package makes this user.
    for file, entry in [("passwd", "61010:61010::/:"), ("group", "61010:")]:
        Path(file).write_text(Path("/etc", file).read_text() + f"libvirt-qemu:x:{entry}\n")
        stand.run("mount", "--bind", file, f"/etc/{file}")
    with subprocess.Popen(["virsh", "--connect", f"qemu:///embed?root={stand.dir}/libvirt"],
                          stdin=subprocess.PIPE, text=True) as virsh:
        print("create vm.xml", file=virsh.stdin, flush=True)
        try:
            wait_for(lambda: stand.lunctl("stats")[0]["volumes"][1]["stats"]["total"]["writes"] > 1)
        finally:
            print("destroy vm", file=virsh.stdin, flush=True)
    stand.run("nbdcopy", uri("tank/vm"), "disk")
    assert Path("disk").read_bytes()[:1024] == boot_sector * 2


def long_test_an_iscsi_write_is_in_the_lun_when_it_is_answered(stand):
    start(stand)
    stand.lunctl("volume", "create", "tank/esx", "--size", VOLUME_BYTES)
    # This kernel may have no driver for `lunctl attach`.
    os.mkdir("fuse")
    stand.spawn("nbdfuse", "--connections", 1, "fuse", uri("tank/esx"))
    wait_for(Path("fuse/nbd").exists)
    stand.cleanups.append(lambda: stand.run("umount", "--lazy", "fuse"))
    device = stand.run("losetup", "--find", "--show", "--direct-io", "fuse/nbd").strip()
    stand.cleanups.append(lambda: stand.run("losetup", "--detach", device))

    settings = recipe("iSCSI").replace("/dev/lund/tank/esx", device)
    Path("esx.conf").write_text(settings.replace("192.0.2.7", "127.0.0.1"))
    tgtd = stand.spawn("tgtd", "--foreground", "--iscsi", "portal=127.0.0.1:3260")
    stand.cleanups += [tgtd.wait, tgtd.kill]
    wait_for(lambda: os.system("tgtadm --mode target --op show 2>/dev/null") == 0)
    stand.run("tgt-admin", "--execute", "--conf", "esx.conf")

    lun = f"iscsi://127.0.0.1/{re.search('<target (.*)>', settings)[1]}/1"
    stand.run("qemu-io", "-f", "raw", "--cache=unsafe", "-c", "write -P 9 1M 64k", lun)
    stand.run("qemu-io", "-f", "raw", "-r", "-c", "read -P 9 1M 64k", uri("tank/esx"))
    stand.run("qemu-io", "-f", "raw", "-c", "read -P 9 1M 64k", "-c", "read -P 0 0 1M", lun)


if not os.environ.get("LUND_TEST_APART"):
    os.environ["LUND_TEST_APART"] = "1"
    os.execvp("unshare", ["unshare", "--mount", "--net", "sh", "-ec",
                          'mount -t tmpfs none /run; busybox ip link set lo up; exec "$@"',
                          "sh", sys.executable, *sys.argv])
main(globals())
