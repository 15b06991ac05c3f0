"""Stand-ins on loopback for a token endpoint and a Schema Registry."""

import base64
import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

from tests.kafka.apache import HOST


class Service:
    """It answers only the user `me` with the password `secret`, and nobody while `status` is set."""

    status, url = None, ""

    @contextmanager
    def running(self):
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                address = urlsplit(self.path)
                fields = parse_qs(address.query or self.rfile.read(int(self.headers["content-length"] or 0)).decode())
                is_known = self.headers["authorization"] == "Basic " + base64.b64encode(b"me:secret").decode()
                refusal = service.status or (None if is_known else 401)
                status, reply = (refusal, {}) if refusal else service.answer(address.path, fields)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            def do_POST(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer((HOST, 0), Handler) as server:
            self.url = f"http://{HOST}:{server.server_port}"
            Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield self
            finally:
                server.shutdown()


class TokenEndpoint(Service):
    """Its tokens are unsigned, which is what a broker takes by default."""

    def __init__(self, seconds):
        self.seconds, self.asked = seconds, []

    def answer(self, _, fields):
        self.asked.append(fields)
        parts = {"alg": "none"}, {"sub": "me", "iat": time.time() - 1, "exp": time.time() + self.seconds}
        token = "".join(base64.urlsafe_b64encode(json.dumps(one).encode()).decode().rstrip("=") + "." for one in parts)
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.seconds}


class SchemaRegistry(Service):
    def __init__(self, schemas):
        """By id, a type and a schema. Protobuf's is compiled, and as from a real registry, is given so on request."""
        self.schemas = schemas

    def answer(self, path, fields):
        if not path.startswith("/schemas/ids/"):
            return 404, {"error_code": 404}
        if (number := int(path.rpartition("/")[2])) not in self.schemas:
            return 404, {"error_code": 40403, "message": "Schema not found"}
        kind, schema = self.schemas[number]
        if kind != "PROTOBUF":
            return 200, {"schema": json.dumps(schema)} | ({} if kind == "AVRO" else {"schemaType": kind})
        text = base64.b64encode(schema).decode() if fields.get("format") == ["serialized"] else 'syntax = "proto3";'
        return 200, {"schema": text, "schemaType": kind}
