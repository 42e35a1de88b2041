"""A stand-in for the Hugging Face Hub on this machine, with the few routes that the real client needs."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN, USER = "hf_made_up", "someone"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, content, status=200, headers=()):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for header in [("Content-Length", len(body)), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        route = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/[^/]+/?(.*))?", path)
        if not route or route[1] not in self.server.repos:
            return self.reply({"error": "Repository not found"}, 404, [("X-Error-Code", "RepoNotFound")])
        repo, kind, name = route.groups()
        files = self.server.repos[repo]
        hashes = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        commit = hashlib.sha1(repr(hashes).encode()).hexdigest()
        if kind == "resolve":
            return self.reply(files[name], headers=[("ETag", hashes[name]), ("X-Repo-Commit", commit)])
        if kind == "tree":
            return self.reply([{"type": "file", "path": n, "size": len(files[n]), "oid": hashes[n]} for n in files])
        siblings = [{"rfilename": name} for name in files]
        return self.reply({"id": repo, "sha": commit, "private": repo in self.server.private, "siblings": siblings})

    do_HEAD = do_GET

    def do_POST(self):
        body, repos = self.rfile.read(int(self.headers["Content-Length"])), self.server.repos
        if self.path == "/api/validate-yaml":
            return self.reply({})
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid credentials"}, 401)
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            repo = f"{asked.get('organization') or USER}/{asked['name']}"
            status = 409 if repo in repos else 200
            if repo not in repos and (asked.get("private") or asked.get("visibility") == "private"):
                self.server.private.add(repo)
            repos.setdefault(repo, {})
            return self.reply({"url": f"{self.server.address}/{repo}"}, status)
        repo, kind = re.match(r"/api/models/([^/]+/[^/]+)/(preupload|commit)/", self.path).groups()
        if kind == "preupload":
            asked = json.loads(body)["files"]
            return self.reply({"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in asked]})
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                repos[repo][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        return self.reply({"commitUrl": f"{self.server.address}/{repo}/commit/0", "commitOid": "0" * 40})


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos, server.private, server.address = {}, set(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
