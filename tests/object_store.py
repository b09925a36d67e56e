"""A stand-in for Cloud Storage on loopback: the part of its JSON API that our clients speak."""

import contextlib
import http.server
import itertools
import json
import re
import threading
import urllib.parse

_OBJECT = re.compile(r"/storage/v1/b/[^/]+/o/([^/]+)(?:/rewriteTo/b/[^/]+/o/([^/]+))?$")


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        """Answers any request. The methods below return its status, content and headers."""
        url = urllib.parse.urlsplit(self.path)
        self.query = dict(urllib.parse.parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            if url.path.startswith("/upload/"):
                status, content, headers = self.upload(body)
            elif match := _OBJECT.search(url.path):
                names = [name and urllib.parse.unquote(name) for name in match.groups()]
                status, content, headers = self.one_object(*names)
            elif url.path.rstrip("/").endswith("/o"):
                status, content, headers = 200, self.listing(), {}
            else:
                status, content, headers = 200, {"kind": "storage#bucket", "name": "bucket"}, {}
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, *_):
        pass

    def describe(self, name):
        content, generation = self.server.objects[name]
        times = dict.fromkeys(["timeCreated", "updated"], "2026-01-01T00:00:00.000Z")
        fields = {"size": str(len(content)), "generation": str(generation), "metageneration": "1"}
        return {"kind": "storage#object", "bucket": "bucket", "name": name, **fields, **times}

    def precondition_fails(self, name):
        generation = str(self.server.objects.get(name, (b"", 0))[1])
        return self.query.get("ifGenerationMatch", generation) != generation

    def put(self, name, content):
        if self.precondition_fails(name):
            return 412, b"", {}
        self.server.objects[name] = content, next(self.server.numbers)
        return 200, self.describe(name), {}

    def upload(self, body):
        if upload := self.query.get("upload_id"):
            if self.command == "DELETE":
                return 204, b"", {}
            name, content = self.server.uploads[upload]
            content += body
            if self.headers["Content-Range"].endswith(f"/{len(content)}"):
                return self.put(name, bytes(content))
            return 308, b"", {"Range": f"bytes=0-{len(content) - 1}"}
        if self.query["uploadType"] == "media":
            return self.put(self.query["name"], body)
        if self.query["uploadType"] == "resumable":
            upload = str(next(self.server.numbers))
            self.server.uploads[upload] = json.loads(body)["name"], bytearray()
            return 200, b"", {"Location": f"{self.server.url}{self.path}&upload_id={upload}"}
        boundary = re.search('boundary="?([^";]+)', self.headers["Content-Type"])[1].encode()
        parts = body.split(b"--" + boundary)[1:3]
        fields, content = (part.partition(b"\n\n")[2][:-1] for part in parts)
        return self.put(json.loads(fields)["name"], content)

    def one_object(self, name, copy_name):
        """Copies, deletes, describes or reads an object, whole or in part."""
        if name not in self.server.objects:
            return 404, {"error": {"code": 404, "message": "No such object"}}, {}
        content, generation = self.server.objects[name]
        if copy_name:
            return 200, {"done": True, "resource": self.put(copy_name, content)[1]}, {}
        if self.precondition_fails(name):
            return 412, b"", {}
        if self.query.get("ifGenerationNotMatch") == str(generation):
            return 304, b"", {}
        if self.command == "DELETE":
            del self.server.objects[name]
            return 204, b"", {}
        if self.query.get("alt") != "media":
            return 200, self.describe(name), {}
        headers = {"x-goog-generation": generation, "x-goog-metageneration": 1}
        if not (wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            return 200, content, headers
        start = int(wanted[1]) if wanted[1] else max(len(content) - int(wanted[2]), 0)
        part = content[start : int(wanted[2]) + 1 if wanted[1] and wanted[2] else None]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return 206 if part else 416, part, headers

    def listing(self):
        prefix = self.query.get("prefix", "")
        first = self.query.get("startOffset", "")
        stop = self.query.get("endOffset", "\U0010ffff")
        items = []
        folders = set()
        for name in sorted(self.server.objects):
            if name.startswith(prefix) and first <= name < stop:
                folder, slash, _ = name[len(prefix) :].partition("/")
                if slash and self.query.get("delimiter"):
                    folders.add(f"{prefix}{folder}/")
                else:
                    items.append(self.describe(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}


@contextlib.contextmanager
def object_store():
    """Yields the objects by name, and the environment that sends every client here alone."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.objects = {}  # Each name's content and generation.
        server.uploads = {}
        server.numbers = itertools.count(1)
        server.lock = threading.Lock()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "STORAGE_EMULATOR_HOST": server.url,
            "TENSORSTORE_GCS_HTTP_URL": server.url,
            "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "GCE_METADATA_ROOT": server.url.removeprefix("http://"),
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            # A developer's own credentials would let Orbax ask Google about the bucket.
            "GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "FSSPEC_GCS": '{"token": "anon"}',
        }
        try:
            yield server.objects, environment
        finally:
            server.shutdown()
