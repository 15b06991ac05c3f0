"""A real nginx, set up as the manual says."""

import shutil
import subprocess
from contextlib import contextmanager
from socket import create_server, socket

import pytest

from tests import manual
from tests.servers import eventually

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
CONFIG = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{ listen 127.0.0.1:{port}; {location} }}
}}
"""


@contextmanager
def in_front_of(url, folder, is_guarded=True):
    """Yields the address, with its prefix."""
    if NGINX is None:
        pytest.skip("there is no nginx")
    lines = dict(manual.blocks("docs/tasks/deploying.md"))["nginx"].replace("http://127.0.0.1:8000/", url).splitlines()
    with create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    location = "\n".join(line for line in lines if is_guarded or "return 400" not in line)
    (folder / "nginx.conf").write_text(CONFIG.format(port=port, location=location))
    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            eventually(lambda: process.poll() is not None or _listens(port))
            yield f"http://127.0.0.1:{port}/tiderec/"
        finally:
            process.kill()


def _listens(port):
    with socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
