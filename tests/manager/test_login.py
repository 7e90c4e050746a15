"""Who may do what: PAM, tokens, TLS, and requests from elsewhere."""
import ssl
from pathlib import Path

from stand import PASSWORD, main


def log_in(stand, user, **options):
    return stand.post("login", {"user": user, "password": PASSWORD}, token=None, **options)


def fail_login(stand, user, password, status=401, source="127.0.0.1"):
    stand.refused(status, "wrong", "POST", "login", {"user": user, "password": password},
                  token=None, source=source)


def test_groups_decide_who_looks_and_who_changes(stand):
    stand.start_array()
    stand.start_manager()
    alice, bob = log_in(stand, "alice")["token"], log_in(stand, "bob")["token"]
    change = ("volume/set", {"volume": "tank/db", "max_iops": 5})
    stand.refused(403, "bob may only look", "POST", *change, token=bob)
    assert stand.get("overview", token=bob)["role"] == "viewer"
    stand.post(*change, token=alice)
    assert stand.lunctl("events", "--last", 1)[0]["message"].startswith("alice, through ")

    stand.write_groups(admins="")
    stand.refused(401, "Log in", "POST", *change, token=alice)
    stand.post("logout", token=bob)
    stand.refused(401, "Log in", "GET", "status", token=bob)


def test_only_a_member_with_a_valid_account_and_password_gets_in(stand):
    stand.start_manager()
    for i, (user, password) in enumerate([("alice", "wrong"), ("alice", ""), ("carol", PASSWORD),
                                          ("dave", PASSWORD), ("root\nforged", PASSWORD)]):
        fail_login(stand, user, password, source=f"127.0.1.{i + 1}")
    assert "forged" not in Path("manager.log").read_text()
    stand.refused(413, "4 KiB", "POST", "login", {"user": "a" * 5000, "password": ""}, token=None)
    refusal = stand.refused(400, "not JSON", "POST", "login", b'{"password": hunter2}', token=None)
    assert "hunter" not in refusal["message"]


def test_guessing_is_slowed_by_address_and_by_user(stand):
    stand.start_manager()
    for i in range(5):
        fail_login(stand, f"user{i}", "guess")
    fail_login(stand, "alice", PASSWORD, status=429)
    assert 0 < int(stand.headers["Retry-After"]) <= 60
    log_in(stand, "alice", source="127.0.0.2")

    body = {"user": "alice", "password": "guess"}
    statuses = [stand.request("POST", "/api/v1/login", body, source=f"127.0.2.{i}")[0]
                for i in range(1, 60)]
    assert statuses[:20] == [401] * 20 and 429 in statuses


def test_one_user_cannot_push_out_the_sessions_of_others(stand):
    stand.start_manager()
    alice, first = log_in(stand, "alice")["token"], log_in(stand, "bob")["token"]
    for _ in range(16):
        log_in(stand, "bob")
    stand.refused(401, "Log in", "GET", "overview", token=first)
    stand.get("overview", token=alice)


def test_tokens_are_made_and_revoked(stand):
    stand.start_manager()
    token = stand.run("lund-manager", "--new-token", "a.b", "--read-only").strip()
    assert stand.get("overview", token=token)["user"] == "token a.b"
    assert token.split(".")[-1] not in Path("manager/token-a.b").read_text()
    assert [sorted(each) for each in stand.get("token/list")] == [
        ["created_at", "created_by", "name", "role"]] * 2
    for forged in [token[:-1], token.replace("a.b", "test"), "lund.", "lund.../lund.conf.x"]:
        stand.refused(401, "token", "GET", "overview", token=forged)
    stand.refused(409, "There is a token", "POST", "token/create", {"name": "a.b"})
    stand.refused(409, "name", "POST", "token/create", {"name": "../x"})
    stand.run("lund-manager", "--revoke-token", "a.b")
    stand.refused(401, "token", "GET", "overview", token=token)


def test_other_sites_and_forged_hosts_are_refused(stand):
    stand.start_manager('names = [ "array.example.org" ];')
    for host in ["evil.example.org", "localhost.example.org", "192.0.2.1", "127.0.0.0/8", ""]:
        for path in ["/", "/metrics", "overview"]:
            stand.refused(421, "Host header", "GET", path, headers={"Host": host})
    for host in ["LOCALHOST:9", "[::1]:9", "Array.example.org"]:
        stand.get("overview", headers={"Host": host})
    for headers in [{"Origin": "http://evil.example.org"}, {"Origin": "null"},
                    {"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}]:
        stand.refused(403, "other sites", "POST", "token/create", {"name": "x"}, headers=headers)
        stand.refused(403, "other sites", "GET", "/metrics", headers=headers)
    assert "frame-ancestors 'none'" in stand.headers["Content-Security-Policy"]

    for proxied in [{"X-Forwarded-For": "192.0.2.1"}, {"Host": "array.example.org"}]:
        stand.refused(401, "needs a token", "GET", "/metrics", headers=proxied, token=None)
        assert stand.request("GET", "/metrics", headers=proxied)[0] == 200


def test_https_serves_the_names_of_its_certificate(stand):
    stand.run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=lund",
              "-addext", "subjectAltName=IP:127.0.0.1,DNS:array.example.org",
              "-keyout", "key.pem", "-out", "cert.pem")
    Path("key.pem").chmod(0o644)
    stand.tls = ssl.create_default_context(cafile="cert.pem")
    for name in ["key.pem", "cert.pem"]:
        Path(name).write_bytes(b"\xef\xbb\xbf" + Path(name).read_bytes().replace(b"\n", b"\r\n"))
    stand.start_manager('certificate = "cert.pem"; key = "key.pem";')
    assert log_in(stand, "alice", headers={"Host": "array.example.org"})["role"] == "admin"
    stand.refused(421, "Host header", "GET", "/", headers={"Host": "other.example.org"})


main(globals())
