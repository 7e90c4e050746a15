"""Real answers, against the OpenAPI description that the manager gives."""
import os
from urllib.parse import urlencode

import jsonschema

from stand import PASSWORD, free_port, main, wait_for

KEY, NEW_KEY = "1" * 64, "2" * 64


def closed(schema):
    """The description leaves room for later fields, but must have all of today's."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    extra = {"additionalProperties": False} if schema.get("type") == "object" else {}
    return {key: closed(value) for key, value in schema.items()} | extra


class Api:
    def __init__(self, stand):
        self.stand, self.description = stand, closed(stand.get("openapi"))
        self.untried = set(self.description["paths"])

    def __call__(self, operation, status=200, token="", **arguments):
        path = "/api/v1/" + operation.replace(".", "/")
        (method, item), = self.description["paths"][path].items()
        if method == "get":
            got, answer = self.stand.request("GET", f"{path}?{urlencode(arguments)}", token=token)
        else:
            got, answer = self.stand.request("POST", path, arguments, token=token)
        assert got == status, (operation, got, answer)

        components = self.description["components"]
        response = item["responses"]["200"] if status == 200 else components["responses"]["error"]
        schema = response["content"]["application/json"]["schema"] | {"components": components}
        problem = jsonschema.exceptions.best_match(
            jsonschema.Draft202012Validator(schema).iter_errors(answer))
        assert not problem, (f"{operation}, at {list(problem.absolute_path)}: "
                             f"{problem.message[-300:]}. See manager/http/results.c.")
        self.untried -= {path} if status == 200 else set()
        return answer.get("result")

    def await_tasks(self):
        self.stand.run("lunctl", "task", "wait")


def try_volumes(api):
    api("volume.create", volume="tank/a", size="8M", max_iops=100, burst_iops=200)
    api("volume.set", volume="tank/a", keep_daily=2, confirm="tank/a")
    api("volume.resize", volume="tank/a", size="16M")
    api("volume.rename", volume="tank/a", new_name="tank/b")
    api("volume.lost", volume="tank/b")
    api("host.create", host="kvm1", address="192.0.2.7")
    api("volume.grant", volume="tank/db", host="kvm1")
    api("host.set", host="kvm1", address="192.0.2.8")
    api("host.show", host="kvm1")
    api("snapshot.create", snapshots=["tank/b@one"])
    api("volume.clone", snapshot="tank/b@one", volume="tank/c")
    api("snapshot.show", snapshot="tank/b@one")
    api("snapshot.rollback", snapshot="tank/b@one", confirm="tank/b@one")


def try_reports(api):
    for operation in ["status", "stats", "events", "controller.list", "pool.list", "drive.list",
                      "spare.list", "task.list", "volume.list", "snapshot.list", "host.list",
                      "overview", "overview.volumes", "token.list"]:
        assert api(operation), operation
    api("stats", brief="true")
    api("pool.show", pool="tank")
    api("cache.show", pool="tank")
    api("volume.show", volume="tank/db")
    api("history", of="tank/db")
    assert api("advise", seconds=1)


def try_drives(api, blanks):
    api("drive.online", pool="tank", member="1")
    api.await_tasks()
    api("drive.set", pool="tank", members=["0"], domain="left")
    api("drive.replace", pool="tank", old="0", new=blanks[0])
    api.await_tasks()
    api("pool.grow", pool="tank", drives=[blanks[1]])
    api.await_tasks()
    api("pool.migrate", pool="tank", level="1", dry_run=True)
    api("drive.remove", pool="tank", members=[blanks[1]])
    api.await_tasks()


def try_a_pools_life(api, drives):
    api("pool.create", pool="pond", level="1", drives=drives, dry_run=True)
    api("pool.create", pool="pond", level="1", drives=drives, key=KEY)
    api("pool.rekey", pool="pond", key=KEY, new_key=NEW_KEY)
    api("pool.export", pool="pond")
    assert api("pool.import")
    api("pool.check", drives=drives)
    api("pool.import", drives=drives, dry_run=True)
    api("pool.import", drives=drives)
    api("pool.unlock", pool="pond", key=NEW_KEY)
    api("pool.erase", pool="pond", confirm="pond")


def test_each_answer_is_as_described(stand):
    stand.start_array(controllers=2, drives=stand.drives("d", 4, 160), level=5)
    stand.start_manager(f'webhook = {{ url = "http://127.0.0.1:{free_port()}/"; }};')
    api = Api(stand)
    for schema in api.description["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)
    blanks, ssds = stand.drives("blank", 5, 160), stand.drives("ssd", 2, 32)

    try_volumes(api)
    api("cache.add", pool="tank", drives=ssds[:1], dry_run=True)
    api("cache.add", pool="tank", drives=ssds[:1])
    api("cache.set", pool="tank", mode="write-through", dry_run=True)
    api("cache.replace", pool="tank", old=ssds[0], drives=ssds[1:])
    api("pool.set", pool="tank", scrub_days=7)
    api("pool.scrub", pool="tank")
    api.await_tasks()
    os.truncate(blanks[2], 128 << 20)  # Too small to take over.
    api("spare.add", drives=blanks[2:3], dry_run=True)
    api("spare.add", drives=blanks[2:3])
    api("drive.fail", pool="tank", member="1")
    api("volume.set", volume="tank/db", max_iops=50)
    load = stand.load("-w", 50)
    wait_for(lambda: stand.get("overview")["alerts"])
    try_reports(api)
    api("volume.disconnect", volume="tank/db", all=True)
    load.wait()

    api("spare.remove", member=blanks[2])
    api("cache.remove", pool="tank")
    try_drives(api, blanks)
    try_a_pools_life(api, blanks[3:])
    api("pool.lost", pool="tank")
    api("pool.handover", pool="tank")
    api("volume.revoke", volume="tank/db", host="kvm1")
    api("host.destroy", host="kvm1")
    api("volume.destroy", status=428, volume="tank/c")
    api("volume.destroy", volume="tank/c", confirm="tank/c")
    api("snapshot.destroy", snapshot="tank/b@one", confirm="tank/b@one")
    api("pool.destroy", pool="tank", confirm="tank")

    api("pool.show", status=409, pool="tank")
    api("status", status=401, token=None)
    api("token.create", name="other")
    api("token.revoke", name="other")
    api("logout", token=api("login", user="bob", password=PASSWORD)["token"])
    # These need a kernel driver, a task that lasts, or a receiver. The last is the description.
    assert {path.removeprefix("/api/v1/") for path in api.untried} == {
        "attach", "detach", "task/pause", "task/resume", "task/cancel", "alert/test", "openapi"}
    for path, methods in api.description["paths"].items():
        for item in methods.values():
            assert item["responses"]["200"]["content"]["application/json"]["schema"], path


main(globals())
