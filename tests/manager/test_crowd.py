"""A pool with all the volumes that it can have, and many clients at once."""
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from browser import Browser
from stand import main, wait_for


def test_1024_volumes_fit_in_64_mib(stand):
    stand.start_array()
    with socket.socket(socket.AF_UNIX) as control:
        control.connect("control.sock")
        lines = control.makefile("rw")
        for i in range(1023):
            print(json.dumps({"operation": "volume.create",
                              "arguments": {"volume": f"tank/v{i}", "size": "1G"}}),
                  file=lines, flush=True)
            assert "result" in json.loads(lines.readline())
    stand.run("nbdload", "-e", "tank/v#", "-c", 1000, "-n", 1, "nbd.sock")
    stand.start_manager(f'agentx = "{stand.dir}/agentx";')

    browser = Browser(stand)
    browser.press("Volumes")
    browser.see("1 to 50 of 1,024")
    browser.press("Next")
    browser.see("51 to 100 of 1,024")
    browser.find("//input[@name='match']").send_keys("V1022")
    wait_for(lambda: browser.evaluate("document.querySelectorAll('tbody tr').length") == 1)
    browser.see("tank/v1022")

    requests = [("GET", "/metrics"), ("GET", "/api/v1/stats"),
                ("GET", "/api/v1/overview/volumes?count=1024"),
                ("POST", "/api/v1/volume/create", b"[" + b"{}," * 30000 + b"{}]")]
    # From several addresses, since each has only so many connections, closing ones included.
    with ThreadPoolExecutor(24) as clients:
        statuses = list(clients.map(
            lambda i: stand.request(*requests[i % 4], source=f"127.0.0.{2 + i % 3}")[0], range(72)))
    assert set(statuses) <= {200, 400, 429} and 200 in statuses
    status = Path(f"/proc/{stand.manager.pid}/status").read_text()
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
    print(f"lund-manager's peak was {peak_kib >> 10} MiB")
    assert peak_kib < 64 << 10


main(globals())
