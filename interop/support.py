"""The program as a receiver, and small HTTP helpers."""

import json
import os
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PROGRAM: str = os.environ["PROGRAM"]
SECRET: str = "whsec_aW50ZXJvcGVyYWJpbGl0eSB0ZXN0IGtleQ=="
ENVIRONMENT: dict[str, str] = {"WEBHOOK_SECRET": SECRET}


@dataclass
class Receiver:
    url: str
    folder: Path

    def handled(self) -> list[dict[str, object]]:
        return [json.loads(line) for line in (self.folder / "out").read_text().splitlines()]

    def log(self) -> str:
        return (self.folder / "log").read_text()


@contextmanager
def serve(*arguments: str) -> Iterator[Receiver]:
    with tempfile.TemporaryDirectory() as name:
        receiver = Receiver("", Path(name))
        with (receiver.folder / "out").open("w") as out, (receiver.folder / "log").open("w") as log:
            command = [PROGRAM, "serve", "--addr", "127.0.0.1:0", *arguments]
            process = subprocess.Popen(
                command, cwd=name, env=ENVIRONMENT | {"RUST_LOG": "info"}, stdout=out, stderr=log
            )
        try:
            wait_until(lambda: "/webhook\n" in receiver.log())
            receiver.url = receiver.log().split()[2]
            yield receiver
        finally:
            process.terminate()
            process.wait()


def wait_until(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never came true")
        time.sleep(0.05)


def post(url: str, body: str, headers: dict[str, str]) -> tuple[int, str]:
    try:
        with urllib.request.urlopen(
            urllib.request.Request(url, body.encode(), headers)
        ) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()
