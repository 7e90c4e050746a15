"""Alerts, to a real SMTP server and a webhook on loopback."""
import email
import email.policy
import json
import os
import signal
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from stand import HOSTILE, MANAGER_ID, free_port, main, wait_for


class Receivers:
    """Both ends. While `up` is false they refuse, as a server in trouble does."""

    def __init__(self, stand):
        self.mails, self.posts, self.up, self.refusals = [], [], True, 0
        self.unknown_address = None
        receivers = self

        class Hook(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                up = receivers.up and self.headers["Authorization"] == "Bearer sesame"
                if up:
                    receivers.posts.append(body)
                self.send_response(204 if up else 503)
                self.end_headers()

            def log_message(self, *ignored):
                pass

        smtp = Controller(self, hostname="127.0.0.1", port=free_port(), ready_timeout=60)
        smtp.start()
        hook = ThreadingHTTPServer(("127.0.0.1", 0), Hook)
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        stand.cleanups += [smtp.stop, hook.shutdown]
        stand.start_manager(f"""
            mail = {{ server = "smtp://127.0.0.1:{smtp.port}"; from = "lund@example.org";
                      to = [ "ops@example.org", "boss@example.org" ]; }};
            webhook = {{ url = "http://127.0.0.1:{hook.server_port}/"; token = "sesame"; }};""")
        wait_for(lambda: Path("manager/alarms.json").exists()
                 and "last_event" in Path("manager/alarms.json").read_text())

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address == self.unknown_address:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if not self.up:
            self.refusals += 1
            return "451 Not now"
        assert envelope.rcpt_tos == ["ops@example.org", "boss@example.org"]
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def types(self):
        return [alert["type"] for post in self.posts for alert in post["alerts"]]

    def text(self):
        return "".join(mail.get_body().get_content() for mail in self.mails)

    def expect(self, kind, words):
        began = time.monotonic()
        wait_for(lambda: kind in self.types() and words in self.text())
        print(f"{kind} came after {time.monotonic() - began:.1f} s")


def test_a_failed_drive_is_told_and_so_is_its_return(stand):
    drives = stand.drives(HOSTILE, 6)
    stand.start_array(drives=drives)
    receivers = Receivers(stand)
    stand.lunctl("drive", "fail", "tank", 1)
    receivers.expect("drive.failed", drives[1])
    receivers.expect("state.degraded", "Pool tank is degraded.")
    assert receivers.mails[0].get_body().get_content_type() == "text/plain"
    assert drives[1] in [alert["subject"] for post in receivers.posts for alert in post["alerts"]]
    stand.lunctl("drive", "online", "tank", 1)
    receivers.expect("state.healthy", "Pool tank is healthy.")


def test_the_loss_of_one_controller_and_of_both_is_told(stand):
    stand.start_array(controllers=2)
    receivers = Receivers(stand)
    stand.controllers[0].kill()
    receivers.expect("controller.died", "Only one controller runs.")
    stand.controllers[1].kill()
    receivers.expect("array.down", "No controller answers")
    stand.start_controller()
    receivers.expect("array.up", "lund answers again.")
    stand.start_controller()
    receivers.expect("standby.ready", "Both controllers are ready again.")


def test_planned_work_raises_no_alert(stand):
    stand.start_array(controllers=2)
    receivers = Receivers(stand)
    for _ in range(10):
        stand.lunctl("pool", "handover", "tank")
        stand.lunctl("pool", "export", "tank")
        stand.lunctl("pool", "import", *stand.dir.glob("d[0-5]"))
        time.sleep(0.2)
    stand.lunctl("drive", "fail", "tank", 1)
    receivers.expect("state.degraded", "has failed")
    assert set(receivers.types()) <= {"drive.failed", "state.degraded"}


def test_a_pool_that_resumes_is_told(stand):
    stand.start_array(controllers=2)
    receivers = Receivers(stand)
    os.mkdir("away")
    for name in "d0", "d1", "d2":
        os.rename(name, f"away/{name}")
    os.kill(stand.owner(), signal.SIGKILL)
    wait_for(lambda: "pool.suspended" in receivers.types())
    for name in "d0", "d1", "d2":
        os.rename(f"away/{name}", name)
    receivers.expect("pool.resumed", "Pool tank")


def test_an_alarm_is_told_once_and_shows_the_present_figure(stand):
    def grow_to(percent):
        stand.lunctl("volume", "resize", "tank/big", "--size", f"{mib * percent // 100 - 64}M")
        wait_for(lambda: [alert["message"] for alert in stand.get("overview")["alerts"]]
                 == [f"Pool tank is {percent}% full."])

    stand.start_array()
    stand.fill()
    mib = stand.lunctl("pool", "show", "tank")["usable_bytes"] >> 20
    stand.lunctl("volume", "create", "tank/big", "--size", "1M", "--thick")
    receivers = Receivers(stand)
    grow_to(92)
    grow_to(98)
    stand.lunctl("drive", "fail", "tank", 1)
    receivers.expect("state.degraded", "92% full")
    assert receivers.types().count("space.low") == 1


def test_a_frozen_lund_is_told(stand):
    stand.start_array()
    receivers = Receivers(stand)
    stand.controllers[0].send_signal(signal.SIGSTOP)
    receivers.expect("array.down", "did not answer")


def test_alerts_are_retried_and_outlast_kills_of_the_manager(stand):
    stand.start_array()
    receivers = Receivers(stand)
    receivers.up = False
    stand.lunctl("drive", "fail", "tank", 0)
    wait_for(lambda: receivers.refusals >= 2)
    assert all(each["waiting"] and each["trouble"] for each in stand.get("overview")["channels"])

    stand.stop_manager(signal.SIGKILL)
    stand.lunctl("drive", "fail", "tank", 1)
    receivers.up = True
    stand.start_manager()
    receivers.expect("drive.failed", "/d0")
    receivers.expect("drive.failed", "/d1")
    wait_for(lambda: not any(each["waiting"] for each in stand.get("overview")["channels"]))
    assert receivers.types().count("drive.failed") == 2


def test_an_alert_that_could_not_be_saved_comes_after_a_restart(stand):
    stand.start_array()
    receivers = Receivers(stand)
    receivers.up = False
    os.mkdir("manager/outbox.json.new")
    stand.lunctl("drive", "fail", "tank", 1)
    wait_for(lambda: receivers.refusals)
    stand.stop_manager(signal.SIGKILL)
    os.rmdir("manager/outbox.json.new")
    receivers.up = True
    stand.start_manager()
    receivers.expect("state.degraded", "Pool tank is degraded.")


def test_a_storm_is_gathered(stand):
    stand.start_array(drives=stand.drives("d", 24, 128), level=1)
    receivers = Receivers(stand)
    stand.manager.send_signal(signal.SIGSTOP)
    for drive in range(20):
        stand.lunctl("drive", "fail", "tank", drive)
    stand.manager.send_signal(signal.SIGCONT)
    wait_for(lambda: receivers.text().count("has failed") == 20)
    assert sum("has failed" in mail.get_body().get_content() for mail in receivers.mails) == 1
    assert any(" more)" in mail["Subject"] for mail in receivers.mails)


def long_test_a_lasting_storm_holds_up_no_alert(stand):
    stand.start_array(drives=stand.drives("d", 16, 128), level=1)
    receivers = Receivers(stand)
    longest = 0
    for drive in range(12):
        began = time.monotonic()
        stand.lunctl("drive", "fail", "tank", drive)
        wait_for(lambda: receivers.types().count("drive.failed") > drive
                 and receivers.text().count("has failed") > drive, seconds=30)
        longest = max(longest, time.monotonic() - began)
    print(f"the slowest came after {longest:.1f} s")


def test_a_hung_disk_under_the_outbox_holds_up_no_alert(stand):
    stand.start_array()
    receivers = Receivers(stand)
    os.mkfifo("manager/outbox.json.new")
    os.chown("manager/outbox.json.new", MANAGER_ID, MANAGER_ID)
    stand.lunctl("drive", "fail", "tank", 1)
    receivers.expect("state.degraded", "Pool tank is degraded.")
    assert stand.get("overview")["alerts"]


def test_mail_goes_by_tls_and_its_password_by_nothing_else(stand):
    stand.run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
              "-nodes", "-keyout", "key.pem", "-out", "cert.pem", "-subj", "/CN=mail",
              "-addext", "subjectAltName=IP:127.0.0.1")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain("cert.pem", "key.pem")
    seen = []

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            seen.append("encrypted" if server.transport.get_extra_info("ssl_object") else "clear")
            return "250 OK"

    def authenticate(server, session, envelope, mechanism, login):
        seen.append(login.password.decode())
        return AuthResult(success=login.password == b"sesame", handled=False)

    def send(scheme, options, trusted=True, password="sesame", status=0):
        smtp = Controller(Mailbox(), hostname="127.0.0.1", port=free_port(), ready_timeout=60,
                          authenticator=authenticate, auth_require_tls=False, **options)
        smtp.start()
        Path("manager.conf").write_text(f"""
            mail = {{ server = "{scheme}://127.0.0.1:{smtp.port}"; from = "lund@example.org";
                      to = [ "ops@example.org" ]; user = "lund"; password = "{password}"; }};""")
        trust = "mount --bind cert.pem /etc/ssl/certs/ca-certificates.crt; " * trusted
        seen.clear()
        try:
            return stand.run("unshare", "--mount", "sh", "-ec", trust + "lund-manager --test-alert",
                             status=status)
        finally:
            smtp.stop()

    for way in [("smtp", {"tls_context": tls}), ("smtps", {"ssl_context": tls})]:
        assert "by mail" in send(*way) and seen == ["sesame", "encrypted"]
        assert "certificate" in send(*way, trusted=False, status=1) and not seen
        assert "Login denied" in send(*way, password="wrong", status=1) and seen == ["wrong"]
    assert "STARTTLS" in send("smtp", {}, status=1) and not seen


def test_line_ends_in_a_message_begin_no_header_and_no_alert(stand):
    stand.start_array()
    receivers = Receivers(stand)
    stand.stop_manager()
    alert = {"time": 0, "type": "x", "severity": "error",
             "message": "é =?utf-8?q?a?=\r\nBcc: spy@example.org\r\n.\r\nforged"}
    Path("manager/outbox.json").write_text(json.dumps({"mail": {"alerts": [alert]}}))
    stand.start_manager()
    mail, = wait_for(lambda: receivers.mails)
    assert mail["Bcc"] is None and "utf-8?q?a" in mail["Subject"]
    first_line = receivers.text().splitlines()[0]
    assert first_line.endswith("é =?utf-8?q?a?=  Bcc: spy@example.org  .  forged")


def test_a_test_is_sent_on_command(stand):
    assert "go nowhere" in stand.run("lund-manager", "--test-alert", status=1)
    Path("manager").rmdir()
    stand.start_array()
    receivers = Receivers(stand)
    assert "by mail" in stand.run("lund-manager", "--test-alert")
    assert "by webhook" in stand.post("alert/test")["message"]
    assert receivers.types() == ["test", "test"] and receivers.text().count("This is a test") == 2
    receivers.unknown_address = "boss@example.org"
    assert "550" in stand.run("lund-manager", "--test-alert", status=1)
    receivers.up = False
    assert "answered with 503" in stand.run("lund-manager", "--test-alert", status=1)


main(globals())
