"""Each sender's SDK accepts what `send` signs, and `serve` accepts what the SDK signs.

Both refuse a changed body.
"""

import json
import subprocess
import threading
import time
import unittest
from http.server import BaseHTTPRequestHandler, HTTPServer

from slack_sdk.signature import SignatureVerifier

from support import ENVIRONMENT, PROGRAM, SECRET, post, serve

BODY = '{"id":"evt_1", "event_id":"evt_1","object":"event","type":"custom","text":"é 😀"}'
SDKS = {
    "github": "octokit",
    "stripe": "stripe",
    "standard-webhooks": "standardwebhooks",
    "gitlab": "standardwebhooks",
    "slack": "slack_sdk",
}


def node(sdk, action, body, headers=None):
    request = json.dumps({"secret": SECRET, "body": body, "headers": headers})
    return json.loads(
        subprocess.check_output(["node", "sdk.js", sdk, action], input=request, text=True)
    )


def sdk_signs(sdk, body):
    if sdk != "slack_sdk":
        return node(sdk, "sign", body)
    now = str(int(time.time()))
    signature = SignatureVerifier(SECRET).generate_signature(timestamp=now, body=body)
    return {"x-slack-request-timestamp": now, "x-slack-signature": signature}


def sdk_accepts(sdk, body, headers):
    if sdk == "slack_sdk":
        return SignatureVerifier(SECRET).is_valid_request(body, headers)
    return node(sdk, "verify", body, headers)


def sent_by_the_program(provider, *arguments):
    captured = []

    class Capture(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"])).decode()
            captured.append((body, {name.lower(): value for name, value in self.headers.items()}))
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Capture) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        command = [PROGRAM, "send", url, "--provider", provider, "--event", "push", *arguments]
        subprocess.run(
            command, env=ENVIRONMENT, input=BODY.encode(), check=True, capture_output=True
        )
    return captured[0]


class Sdks(unittest.TestCase):
    def test_they_accept_what_send_signs(self):
        for provider, sdk in SDKS.items():
            for arguments in ([], ["--file", "-"]):
                with self.subTest(provider=provider, arguments=arguments):
                    body, headers = sent_by_the_program(provider, *arguments)
                    self.assertTrue(sdk_accepts(sdk, body, headers))
                    self.assertFalse(sdk_accepts(sdk, body + " ", headers))

    def test_serve_accepts_what_they_sign(self):
        for provider, sdk in (SDKS | {"svix": "standardwebhooks"}).items():
            with (
                self.subTest(provider=provider),
                serve("--provider", provider, "--dedupe", "memory") as receiver,
            ):
                headers = sdk_signs(sdk, BODY) | {"x-gitlab-event": "Custom Hook"}
                bodies = (BODY + " ", BODY, BODY)
                statuses = [post(receiver.url, body, headers)[0] for body in bodies]
                self.assertEqual(statuses, [401, 200, 200])
                handled = [(line["id"], line["event"]) for line in receiver.handled()]
                self.assertEqual(handled, [("evt_1", "custom")])
