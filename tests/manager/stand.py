"""The fixture: a folder with a real lund, and a lund-manager that runs as nobody in particular.

The manager sees users and groups of the test's own, through a mount namespace, so logins go through
the host's real PAM stack. LUND_TEST_LOG=1 prints the logs after each test.
"""
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

SOURCE = Path(os.environ["LUND_SOURCE"])
MANAGER_ID, CONTROL_GID, SHADOW_GID, ADMIN_GID, VIEWER_GID = range(61000, 61005)
PASSWORD = "correct horse ü"
# Markup, quotes and an escape, in a name that a file can have.
HOSTILE = "<img src=x onerror=alert(1)>\"'\\&"


def wait_for(condition, seconds=60):
    """Polls until the condition gives something, and returns that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return value


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(socket.AF_INET, kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Stand:
    def __init__(self):
        self.dir = Path(tempfile.mkdtemp("", "lund-test-", os.getenv("TMPDIR", "/var/tmp")))
        self.dir.chmod(0o755)
        os.chdir(self.dir)
        os.environ.update(LUND_DIR=str(self.dir), no_proxy="*")
        self.processes, self.cleanups = [], []
        self.manager = self.token = self.port = self.tls = None
        Path("lund.conf").write_text(f"control_group = {CONTROL_GID};\nscan = [];\n")

    def close(self, failed):
        alive = not self.manager or self.manager.poll() is None
        for cleanup in reversed(self.cleanups):
            cleanup()
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.wait()
        logs = "".join(path.read_text(errors="replace") for path in self.dir.glob("*.log"))
        broken = not alive or re.search("Sanitizer|runtime error", logs)
        if failed or broken or os.environ.get("LUND_TEST_LOG"):
            print(logs[-6000:], file=sys.stderr)
        os.chdir("/")
        shutil.rmtree(self.dir)
        assert not broken, "a program crashed"

    def spawn(self, *command, log="other.log"):
        with open(log, "ab") as out:
            self.processes.append(subprocess.Popen(map(str, command), stdout=out, stderr=out))
        return self.processes[-1]

    def run(self, *command, status=0, **options):
        done = subprocess.run(map(str, command), capture_output=True, text=True, **options)
        assert done.returncode == status, (command, done.returncode, done.stdout, done.stderr)
        return done.stderr if status else done.stdout

    def lunctl(self, *words):
        return json.loads(self.run("lunctl", "--json", *words))

    def start_controller(self):
        lund = self.spawn("lund", log="lund.log")
        wait_for(lambda: f"(pid {lund.pid}) is ready" in Path("lund.log").read_text())
        return lund

    def drives(self, prefix, count, mib=256):
        paths = [self.dir / f"{prefix}{i}" for i in range(count)]
        for path in paths:
            path.touch()
            os.truncate(path, mib << 20)
        return [str(path) for path in paths]

    def start_array(self, controllers=1, drives=None, level=6):
        """With the pool tank, and its volume db."""
        self.controllers = [self.start_controller() for _ in range(controllers)]
        self.lunctl("pool", "create", "tank", "--level", level, *(drives or self.drives("d", 6)))
        self.lunctl("volume", "create", "tank/db", "--size", "64M")

    def owner(self):
        status = self.lunctl("status")
        name = status["pools"][0]["controller"]
        return next(each["pid"] for each in status["controllers"] if each["name"] == name)

    def load(self, *options, volume="tank/db"):
        return self.spawn("nbdload", "-e", volume, "-t", 600, *options, "nbd.sock")

    def fill(self, volume="tank/db"):
        self.run("nbdload", "-e", volume, "-b", 1 << 20, "-w", 100, "-s", "-t", 0, "nbd.sock")

    def write_groups(self, admins="alice"):
        Path("group").write_text(f"root:x:0:\nlund-admin:x:{ADMIN_GID}:{admins}\n"
                                 f"lund-viewer:x:{VIEWER_GID}:bob\n")

    def prepare_manager(self):
        users = {"alice": "", "bob": "", "carol": "", "dave": "1"}  # The last has expired.
        hashed = self.run("openssl", "passwd", "-6", PASSWORD).strip()
        Path("passwd").write_text(f"lund-manager:x:{MANAGER_ID}:{MANAGER_ID}::/:\n" + "".join(
            f"{name}:x:{62000 + i}:{ADMIN_GID if users[name] else 100}::/:\n"
            for i, name in enumerate(users)))
        Path("shadow").write_text("".join(
            f"{name}:{hashed}:19000:0:99999:7::{expiry}:\n" for name, expiry in users.items()))
        os.chown("shadow", 0, SHADOW_GID)
        os.chmod("shadow", 0o640)
        self.write_groups()
        shutil.copy(shutil.which("lund-manager"), "lund-manager")
        os.mkdir("manager", 0o700)
        os.chown("manager", MANAGER_ID, MANAGER_ID)
        self.token = self.run("lund-manager", "--new-token", "test").strip()

    def start_manager(self, config=None):
        if not self.token:
            self.prepare_manager()
        if config is not None:
            Path("manager.conf").write_text(config)
        Path("manager.log").write_text("")
        self.manager = self.spawn("unshare", "--mount", "sh", "-ec", f"""
            for file in passwd shadow group; do mount --bind $file /etc/$file; done
            exec setpriv --reuid {MANAGER_ID} --regid {MANAGER_ID} \\
                --groups {CONTROL_GID},{SHADOW_GID} \\
                ./lund-manager --listen 127.0.0.1:{self.port or 0}
            """, log="manager.log")
        ready = wait_for(lambda: re.search(r"Ready at .*:(\d+)/", Path("manager.log").read_text()))
        self.port = int(ready[1])

    def stop_manager(self, how=signal.SIGTERM):
        self.manager.send_signal(how)
        assert self.manager.wait() == (0 if how == signal.SIGTERM else -how)
        self.manager = None

    def request(self, method, path, body=None, headers=None, token="", source="127.0.0.1"):
        """Gives the status and the body. A token of "" is the stand's own, and None is none."""
        options = {"port": self.port, "source_address": (source, 0), "timeout": 60}
        connection = (http.client.HTTPSConnection("127.0.0.1", context=self.tls, **options)
                      if self.tls else http.client.HTTPConnection("127.0.0.1", **options))
        usual = {"Content-Type": "application/json"}
        if token is not None:
            usual["Authorization"] = f"Bearer {token or self.token}"
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body,
                           usual | (headers or {}))
        response = connection.getresponse()
        self.headers, text = response.headers, response.read().decode()
        connection.close()
        return response.status, json.loads(text) if text.startswith("{") else text

    def get(self, path, **options):
        status, body = self.request("GET", f"/api/v1/{path}", **options)
        assert status == 200, (status, body)
        return body.get("result", body)

    def post(self, path, body=None, **options):
        status, body = self.request("POST", f"/api/v1/{path}", body, **options)
        assert status == 200, (status, body)
        return body["result"]

    def refused(self, status, cause, method, path, body=None, **options):
        got, answer = self.request(method, path if path[0] == "/" else f"/api/v1/{path}", body,
                                   **options)
        assert got == status and cause in answer["error"]["message"], (got, answer)
        return answer["error"]


def main(namespace):
    """Runs the functions named test_*, or those among the arguments, and reports as cmocka does.

    The long form also runs those named long_test_*.
    """
    prefixes = ("test_", "long_test_") if os.environ.get("LUND_TEST_FULL") else "test_"
    names = [name for name in namespace if name.startswith(prefixes)]
    failures = 0
    for name in sys.argv[1:] or names:
        stand = Stand()
        try:
            try:
                namespace[name](stand)
            finally:
                stand.close(sys.exc_info()[0])
            print(f"[       OK ] {name}", flush=True)
        except Exception:
            traceback.print_exc()
            print(f"[  FAILED  ] {name}", flush=True)
            failures += 1
    sys.exit(failures > 0)
