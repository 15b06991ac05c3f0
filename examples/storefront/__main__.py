"""Starts tiderec on a generated history, and the example shop beside it: `python -m examples.storefront`."""

import argparse
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import uvicorn

from examples.storefront.catalogue import PRODUCTS, write_history
from examples.storefront.lists import Lists
from examples.storefront.site import Site

TIDEREC = (sys.executable, "-m", "tiderec")
OFFER_SECONDS = 60


def is_wanted() -> bool:
    """Asks the person at the terminal, if there is one."""
    print("\n`make shop` opens an example shop in your browser, with lists that react to what you do.")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    print("Open it now? [y/N] ", end="", flush=True)
    has_answered, _, _ = select.select([sys.stdin], [], [], OFFER_SECONDS)
    return bool(has_answered) and sys.stdin.readline().strip().lower() in ("y", "yes")


@contextmanager
def tiderec(settings: dict[str, str], options: list[str]) -> Iterator[str]:
    """Serves a new state that holds the shop's past, and yields its address. The state is deleted afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        history = Path(folder, "history.csv")
        write_history(history)
        state = ("--state", f"{folder}/state")
        subprocess.run([*TIDEREC, "replay", history, *state], check=True, stdout=subprocess.DEVNULL)
        command = [*TIDEREC, "serve", *state, "--port", "0", *options]
        apart = {"start_new_session": True}  # Ctrl-C reaches this process alone, which then stops the server
        with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True, **apart) as server:
            try:
                url = server.stdout.readline().rpartition(" ")[2].strip()
                while not url or httpx.get(f"{url}health", timeout=300, trust_env=False).is_error:
                    if server.poll() is not None:
                        sys.exit("tiderec did not start")
                    time.sleep(0.1)
                yield url
            finally:
                server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `tiderec serve`.")
    parser.add_argument("--offer", action="store_true", help="ask first")
    parser.add_argument("--no-browser", action="store_true", help="only print the addresses")
    given, options = parser.parse_known_args()
    if given.offer and not is_wanted():
        return

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that tiderec is stopped too
    listener = socket.create_server(("127.0.0.1", 0))
    origin = f"http://localhost:{listener.getsockname()[1]}"
    token = os.environ.get("TIDEREC_HTTP_TOKEN") or secrets.token_hex()
    read_token = secrets.token_hex(8)
    secret = secrets.token_hex()
    settings = {
        "TIDEREC_HTTP_TOKEN": token,
        "TIDEREC_HTTP_READ_TOKEN": read_token,
        "TIDEREC_STOREFRONT_SECRET": secret,
        "TIDEREC_STOREFRONT_ORIGINS": origin,
    }
    with tiderec(settings, options) as url:
        lists = Lists(url, token, secret)
        lists.send_catalogue(PRODUCTS.values())
        print(f"The shop is at {origin}/\nThe dashboard is at {url} and its token is {read_token}")
        print("Ctrl-C stops both, and forgets everything.", flush=True)
        if not given.no_browser:
            webbrowser.open(origin)
        uvicorn.Server(uvicorn.Config(Site(lists).app, log_level="warning")).run([listener])


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
