"""`tiderec serve` as a real process on a free loopback port."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from resource import RLIMIT_NOFILE, setrlimit
from urllib.parse import quote

import httpx

PATIENCE_SECONDS = 300  # a cold kernel cache makes the first answer slow


def tiderec(*arguments):
    return subprocess.run([sys.executable, "-m", "tiderec", *map(str, arguments)], capture_output=True, text=True)


def eventually(check):
    deadline = time.monotonic() + PATIENCE_SECONDS / 5
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class Served:
    def __init__(self, state, *settings, token=None, port=0, most_files=None, options=()):
        self.state, self._log = state, tempfile.TemporaryFile()  # noqa: SIM115
        options = [*options, *(part for setting in settings for part in ("--set", setting))]
        command = [sys.executable, "-m", "tiderec", "serve", "--state", str(state), "--port", str(port), *options]
        limit = most_files and (lambda: setrlimit(RLIMIT_NOFILE, (most_files, most_files)))
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._log, text=True, preexec_fn=limit)
        self.url = self.process.stdout.readline().rpartition(" ")[2].strip()
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE_SECONDS, trust_env=False)
        while self.process.poll() is None and self.http.get("health").status_code != 200:
            time.sleep(0.05)
        assert self.process.poll() is None, self.log()

    def log(self):
        self._log.seek(0)
        return self._log.read().decode()

    def post(self, *events):
        reply = self.http.post("events", json=events)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def get(self, *path, **query):
        reply = self.http.get("/".join(quote(part, safe="") for part in path), params=query)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def ids(self, user, feed="products", **query):
        return [entry["id"] for entry in self.get("users", user, feed, **query)["items"]]

    def metrics(self):
        lines = self.http.get("metrics").text.splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}

    @contextmanager
    def stream(self, after=None, **query):
        """Yields an iterator of server-sent events, once the subscription stands."""
        with self.http.stream(
            "GET", "stream", params=query, headers={"last-event-id": after} if after else {}
        ) as reply:
            assert reply.status_code == 200
            yield _events(reply.iter_lines())

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        for resource in (self.http, self.process.stdout, self._log):
            resource.close()


def _events(lines):
    """Each as its fields, with the data decoded. Those that only mark a place have no `data`."""
    fields, deadline = {}, time.monotonic() + PATIENCE_SECONDS / 5
    for line in lines:
        assert time.monotonic() < deadline, "the awaited event never came"
        if line:
            name, _, value = line.partition(": ")
            fields[name] = json.loads(value) if name == "data" else value
        else:
            yield fields
            fields = {}


def first_list(events, wanted=lambda one: True):
    return next(event["data"] for event in events if event.get("data") and wanted(event["data"]))
