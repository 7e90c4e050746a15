"""The API, its description, and the metrics."""
import fcntl
import json
import os
import re
import select
import signal
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import jsonschema

from stand import HOSTILE, MANAGER_ID, PASSWORD, SOURCE, main, wait_for


def test_a_change_is_made_and_logged_under_its_maker(stand):
    stand.start_array(controllers=2)
    stand.start_manager()
    made = stand.post("volume/create", {"volume": "tank/new", "size": "1 GB", "max_iops": "5k"})
    assert (made["size_bytes"], made["max_iops"]) == (1 << 30, 5000)
    assert stand.get("volume/show?volume=tank/new") == stand.lunctl("volume", "show", "tank/new")
    assert any(re.match(r"token test, through .* ran: volume create tank/new", event["message"])
               for event in stand.lunctl("events"))
    stand.refused(409, "already", "POST", "volume/create", {"volume": "tank/new", "size": "1G"})


def test_tokens_are_logged_under_their_makers_also_while_lund_is_down(stand):
    def logged():
        return [" ".join(found.groups()) for event in stand.lunctl("events")
                if (found := re.match(r"(\w+), through .* ran: (token .*)", event["message"]))]

    stand.start_manager()
    alice = stand.post("login", {"user": "alice", "password": PASSWORD})["token"]
    secret = stand.post("token/create", {"name": "a", "read_only": True}, token=alice)["token"]
    stand.refused(409, "no token", "POST", "token/revoke", {"name": "b"}, token=alice)
    stand.stop_manager(signal.SIGKILL)
    Path("manager/note-0.json").write_text('{"operation": "status"')
    stand.run("lund-manager", "--revoke-token", "a", umask=0o077)
    stand.start_manager()
    stand.start_controller()
    alice = stand.post("login", {"user": "alice", "password": PASSWORD})["token"]
    stand.post("token/revoke", {"name": "test"}, token=alice)

    wait_for(lambda: not list(Path("manager").glob("note-*")))
    assert logged() == ["root token create test", "alice token create a --read-only",
                        "root token revoke a", "alice token revoke test"]
    assert secret.split(".")[-1] not in stand.run("lunctl", "events")


def test_no_report_starts_a_checkpoint(stand):
    def checkpoints():
        return stand.lunctl("stats")[0]["checkpoints"]

    stand.start_array(controllers=2)
    stand.lunctl("snapshot", "create", "tank/db@one")
    stand.start_manager()
    reports = ["status", "pool/list", "pool/show?pool=tank", "volume/list", "snapshot/list",
               "volume/show?volume=tank/db", "snapshot/list?of=tank/db",
               "snapshot/show?snapshot=tank/db@one"]

    # A pool also takes checkpoints of its own accord, but not in every round.
    def looks_without_one():
        stand.run("nbdload", "-e", "tank/db", "-w", 100, "-n", 1, "nbd.sock")
        before = checkpoints()
        for report in reports * 4:
            stand.get(report)
        return checkpoints() == before and (stand.lunctl("status"), checkpoints() > before)[1]

    for _ in "ab":
        assert any(looks_without_one() for _ in range(5))
        stand.lunctl("pool", "handover", "tank")


def test_a_slow_disk_under_the_history_holds_up_no_graph(stand):
    stand.start_array()
    stand.start_manager()
    wait_for(lambda: stand.get("overview")["pools"])
    os.mkfifo("manager/history.new")
    os.chown("manager/history.new", MANAGER_ID, MANAGER_ID)
    pipe = os.open("manager/history.new", os.O_RDONLY | os.O_NONBLOCK)
    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
    stand.manager.terminate()
    wait_for(lambda: select.select([pipe], [], [], 0)[0])
    assert len(stand.get("history?of=tank")["iops"]) == 120
    os.close(pipe)
    stand.stop_manager()


def test_fields_of_the_wrong_type_give_no_metric_and_no_crash(stand):
    pool = {"name": "odd", "id": "1", "state": 5, "used_bytes": "many", "usable_bytes": 7,
            "drives": [{"id": 0, "size_bytes": "big", "stats": {"total": "none"}}], "volumes": 3}

    class Lund(socketserver.StreamRequestHandler):
        def handle(self):
            operation = json.loads(self.rfile.readline())["operation"]
            self.wfile.write(json.dumps({"result": [pool] * (operation == "stats")}).encode())

    server = socketserver.UnixStreamServer("control.sock", Lund)
    os.chmod("control.sock", 0o666)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stand.cleanups.append(server.shutdown)
    stand.start_manager()
    wait_for(lambda: stand.get("overview")["pools"])
    text = stand.request("GET", "/metrics")[1]
    assert re.findall(".*odd.*", text) == ['lund_pool_usable_bytes{pool="odd"} 7']


def test_what_loses_data_needs_its_name(stand):
    stand.start_array()
    stand.start_manager()
    for path, body in [("volume/destroy", {}), ("volume/destroy", {"confirm": "tank"}),
                       ("volume/resize", {"size": "1M", "shrink": True}),
                       ("volume/set", {"keep_daily": 3})]:
        refusal = stand.refused(428, "lose data", "POST", path, {"volume": "tank/db"} | body)
        assert refusal["confirm"] == "tank/db"
    assert stand.lunctl("volume", "show", "tank/db")["size_bytes"] == 64 << 20
    stand.post("volume/set", {"volume": "tank/db", "keep_daily": 0})
    stand.post("volume/destroy", {"volume": "tank/db", "confirm": "tank/db"})
    assert stand.get("volume/list") == []


def test_every_operation_is_described_and_guarded(stand):
    stand.start_array()
    stand.start_manager()
    viewer = stand.post("token/create", {"name": "looker", "read_only": True})["token"]
    paths = stand.get("openapi")["paths"]
    commands = re.findall(r"^  ([a-z][a-z-]+(?: [a-z]+)?)  ", stand.run("lunctl", "--help"), re.M)
    missing = {each for each in commands if "/api/v1/" + each.replace(" ", "/") not in paths}
    assert missing == {"top", "task wait", "volume backup", "failover-test", "dump", "apply"}

    for path, methods in paths.items():
        if path != "/api/v1/login":
            stand.refused(401, "token", next(iter(methods)).upper(), path, token=None)
        if "post" not in methods:
            continue
        jsonschema.Draft202012Validator.check_schema(
            methods["post"]["requestBody"]["content"]["application/json"]["schema"])
        stand.refused(405, "POST", "GET", path)
        if not path.endswith(("/login", "/logout")):
            stand.refused(403, "may only look", "POST", path, token=viewer)
    stand.refused(403, "may only look", "GET", "token/list", token=viewer)
    assert stand.get("status", token=viewer)["pools"][0]["name"] == "tank"


def test_a_bad_request_gets_its_cause(stand):
    stand.start_array()
    stand.start_manager()
    create = ("POST", "volume/create")
    stand.refused(400, "not JSON", *create, b'{"volume": ')
    stand.refused(400, "not JSON", *create, '{"volume": "x"}'.encode("utf-16"))
    stand.refused(400, "not JSON", *create, b"[" * 50000)
    stand.refused(400, "duplicate", *create, b'{"size": 1, "size": 2}')
    stand.refused(400, "must be an object", *create, b"[]")
    stand.refused(400, 'Did you mean "size"', *create, {"volume": "tank/a", "szie": "1G"})
    stand.refused(400, "needs the argument", *create, {"volume": "tank/a"})
    stand.refused(400, "in its body", "POST", "volume/create?volume=tank/a")
    stand.refused(415, "application/json", *create, b"{}", headers={"Content-Type": "text/plain"})
    stand.refused(413, "96 KiB", *create, b" " * (4 << 20))
    stand.refused(413, "96 KiB", *create, iter([b" " * 65536] * 4))
    stand.refused(413, "96 KiB", *create, headers={"Content-Length": str(1 << 40)})
    for query in ["pool=%ff", "pool=tank%00x", "pool=tank&pool=tank"]:
        stand.refused(400, "The query", "GET", f"pool/show?{query}")
    stand.refused(404, "nothing at", "GET", "pool/kill_owner")
    stand.refused(404, "nothing at", "GET", "/../../etc/passwd")
    stand.refused(405, "GET and POST", "DELETE", "status")
    assert stand.request("GET", "/", headers={"X-Long": "x" * 40000})[0] == 431
    with socket.create_connection(("127.0.0.1", stand.port)) as raw:
        raw.sendall(b"GET / HTTP/1.1\r\nno colon\r\n\r\n")
        assert raw.recv(12) == b"HTTP/1.1 400"
    stand.post("volume/create", b'\xef\xbb\xbf{\r\n"volume": "tank/a",\r\n"size": "1g"}\r\n')


def test_viewers_cannot_take_all_of_lunds_attention(stand):
    stand.start_array()
    stand.start_manager()
    viewer = stand.post("token/create", {"name": "looker", "read_only": True})["token"]
    stand.controllers[0].send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(13) as clients:
        calls = [clients.submit(stand.request, "GET", "/api/v1/status", token=viewer)
                 for _ in range(13)]
        assert next(as_completed(calls)).result()[0] == 429
        stand.controllers[0].send_signal(signal.SIGCONT)
    assert sum(call.result()[0] == 200 for call in calls) == 12


def test_it_outlasts_lund(stand):
    stand.start_manager()
    stand.refused(503, "not running", "GET", "status")
    assert stand.request("GET", "/api/v1/overview/volumes")[0] == 503
    assert "lund_up 0\n" in stand.request("GET", "/metrics")[1]
    stand.start_array(controllers=2)
    wait_for(lambda: len(stand.get("overview")["controllers"]) == 2)
    stand.run("kill", "-KILL", stand.owner())
    assert stand.get("volume/list")[0]["name"] == "tank/db"
    wait_for(lambda: len(stand.get("overview")["controllers"]) == 1)


def test_history_follows_the_load_and_outlasts_a_restart(stand):
    stand.start_array()
    stand.fill()
    stand.lunctl("volume", "set", "tank/db", "--max-iops", 200)
    stand.start_manager()
    load = stand.load()
    wait_for(lambda: stand.get("overview")["pools"])
    for subject in ["of=tank/db", "of=tank"]:
        wait_for(lambda: sum(150 < (rate or 0) < 250
                             for rate in stand.get(f"history?{subject}")["iops"]) >= 2)
    assert any(stand.get("history?of=tank&drive=2")["latency_us"])
    stand.refused(404, "no such drive", "GET", "history?of=tank&drive=9")

    load.kill()
    stand.stop_manager()
    stand.lunctl("volume", "rename", "tank/db", "tank/pg")
    stand.start_manager()
    wait_for(lambda: stand.get("overview")["pools"])
    day = stand.get("history?of=tank/pg&span=day")
    assert len(day["iops"]) * day["step_seconds"] == 86400 and any(day["iops"])


def test_damaged_state_costs_only_itself(stand):
    stand.start_array()
    stand.start_manager('webhook = { url = "http://127.0.0.1:1/"; };')
    stand.stop_manager(signal.SIGKILL)
    for junk in [b"", b'{"raised": 1, "webhook": {"alerts": [1]}}',
                 b"lund history 1\n" + b"\xff" * 99999]:
        for name in ["history", "alarms.json", "outbox.json"]:
            Path("manager", name).write_bytes(junk)
        stand.run("chown", "-R", "--reference=manager", "manager")
        stand.start_manager()
        wait_for(lambda: stand.get("overview")["pools"])
        stand.stop_manager()


def test_metrics_are_clean_and_names_stay_text(stand):
    stand.start_array(drives=stand.drives(HOSTILE, 6))
    stand.lunctl("cache", "add", "tank", *stand.drives("ssd", 1, 32))
    stand.lunctl("pool", "scrub", "tank")
    stand.fill()
    stand.start_manager()
    wanted = f'lund_volume_written_bytes_total{{pool="tank",volume="tank/db"}} {64 << 20}\n'
    wait_for(lambda: wanted in stand.request("GET", "/metrics", token=None)[1])
    text = stand.request("GET", "/metrics", token=None)[1]
    assert 'alert(1)>\\"\'\\\\&0",role="data",state="online"} 1\n' in text
    assert stand.run("promtool", "check", "metrics", input=text) == ""

    rules = SOURCE / "conf/prometheus-rules.yml"
    stand.run("promtool", "check", "rules", rules)
    for name in re.findall(r"lund_[a-z_]+", rules.read_text()):
        assert f"# TYPE {name} " in text, name


def test_a_closed_pool_has_states_and_no_figures(stand):
    stand.start_array()
    stand.controllers[0].terminate()
    stand.controllers[0].wait()
    for name in "d0", "d1", "d2":
        os.unlink(name)
    stand.start_controller()
    stand.start_manager()
    wait_for(lambda: stand.get("overview")["pools"])
    lines = re.findall('.*pool="tank".*', stand.request("GET", "/metrics")[1])
    assert lines and all('state="' in line for line in lines), lines


def test_mistakes_at_the_start_are_explained(stand):
    for config, cause in [
            ('listen = "0.0.0.0";', "in the clear"),
            ('listen = "localhost:80";', "numeric address"),
            ('lisen = "::1";', 'Did you mean "listen"'),
            ('key = "k";', "both certificate and key"),
            ('key = "lund.conf"; certificate = "lund.conf";', "not PEM"),
            ('webhook = { url = "file:///etc/passwd"; };', "starts with http://"),
            ('mail = { server = "smtp://a"; from = "a@b\\nX: y"; to = ["a@b"]; };', "bare mail")]:
        Path("manager.conf").write_text(config)
        assert cause in stand.run("lund-manager", status=1)
    Path("manager.conf").unlink()
    Path("manager").rmdir()

    example = (SOURCE / "conf/manager.conf").read_text()
    Path("all.conf").write_text(re.sub(r"(?m)^#(?=[a-z}]|    )", "", example))
    stand.start_manager()
    stand.run("lund-manager", "--config", "all.conf", "--new-token", "other")
    assert "Another lund-manager" in stand.run("lund-manager", status=1)


main(globals())
