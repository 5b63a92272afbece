"""A real Gitea, offline on loopback, delivers to `serve`."""

import base64
import json
import os
import shutil
import socket
import subprocess
import tempfile
import unittest
from contextlib import contextmanager
from pathlib import Path

from support import SECRET, post, serve, wait_until

SETTINGS = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def gitea():
    """Starts Gitea, and yields a function that posts to its API as the user `acme`."""
    with tempfile.TemporaryDirectory() as folder:
        port = free_port()
        Path(folder, "app.ini").write_text(SETTINGS.format(port=port))
        program = shutil.which("gitea")
        environment = {
            "HOME": folder,
            "USER": "test",
            "PATH": f"{Path(program).parent}:/usr/bin:/bin",
        }
        options = {"cwd": folder, "env": environment, "stdout": subprocess.DEVNULL}
        # Gitea refuses to run as root.
        if os.geteuid() == 0:
            options["user"] = "nobody"
            for path in (folder, f"{folder}/app.ini"):
                shutil.chown(path, "nobody")

        command = [program, "--work-path", folder, "--config", f"{folder}/app.ini"]
        subprocess.run([*command, "migrate"], check=True, **options)
        account = [
            "--username",
            "acme",
            "--password",
            "throwaway-1",
            "--email",
            "acme@example.invalid",
            "--must-change-password=false",
        ]
        subprocess.run([*command, "admin", "user", "create", *account], check=True, **options)
        server = subprocess.Popen([*command, "web"], **options)

        def is_listening():
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        def api(path, body):
            login = base64.b64encode(b"acme:throwaway-1").decode()
            headers = {"content-type": "application/json", "authorization": f"Basic {login}"}
            status, text = post(f"http://127.0.0.1:{port}/api/v1{path}", json.dumps(body), headers)
            assert status < 300, (path, status, text)

        try:
            wait_until(is_listening)
            yield api
        finally:
            server.terminate()
            server.wait()


class Gitea(unittest.TestCase):
    def test_json_and_form_hooks_each_run_once(self):
        rules = [
            "--provider",
            "gitea",
            "--events",
            "push,create,issues.opened",
            "--repos",
            "acme/json,acme/form",
        ]
        with gitea() as api, serve(*rules) as receiver:
            for repository, encoding in [("json", "json"), ("form", "form"), ("denied", "json")]:
                path = f"/repos/acme/{repository}"
                api("/user/repos", {"name": repository, "auto_init": True})
                hook = {"url": receiver.url, "content_type": encoding, "secret": SECRET}
                api(
                    f"{path}/hooks",
                    {
                        "type": "gitea",
                        "active": True,
                        "events": ["push", "create", "issues", "issue_comment"],
                        "config": hook,
                    },
                )
                api(
                    f"{path}/contents/file.txt",
                    {"content": "aGk=", "message": "a+b &payload= é 😀", "new_branch": "feature"},
                )
                api(f"{path}/issues", {"title": "100% é"})
                api(f"{path}/issues/1/comments", {"body": "not listed"})

            wait_until(
                lambda: receiver.log().count(": answered") >= 12 and len(receiver.handled()) >= 6
            )
            handled = sorted((line["repository"], line["event"]) for line in receiver.handled())
            self.assertEqual(
                handled,
                [
                    (f"acme/{name}", event)
                    for name in ("form", "json")
                    for event in ("create", "issues", "push")
                ],
            )
            outcomes = [
                receiver.log().count(f'outcome="{outcome}"')
                for outcome in ("accepted", "forbidden", "ignored")
            ]
            self.assertEqual(outcomes, [6, 3, 3], receiver.log())
