"""As much of the Hugging Face Hub as pushing and downloading models needs, on loopback."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse


class LoopbackHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # id -> {path: bytes}
        self.downloads = []
        self.refuse_commits = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def commit_of(self, repo):
        return hashlib.sha1(repr(sorted((k, digest(v)) for k, v in self.repos[repo].items())).encode()).hexdigest()


def digest(content):
    return hashlib.sha1(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        hub, path = self.server, urlparse(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path == "/api/repos/create":
            request = json.loads(body)
            repo = f"{request['organization'] or 'me'}/{request['name']}"
            hub.repos.setdefault(repo, {})
            return self.reply({"url": f"{hub.url}/{repo}"})
        if path == "/api/validate-yaml":
            return self.reply({})
        repo, action = re.match(r"/api/models/([^/]+/[^/]+)/(\w+)", path).groups()
        if action == "preupload":
            files = json.loads(body)["files"]
            return self.reply({"files": [{**file, "uploadMode": "regular", "shouldIgnore": False} for file in files]})
        if hub.refuse_commits:
            return self.reply({"error": "read-only token"}, 403)
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                hub.repos[repo][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        commit = hub.commit_of(repo)
        return self.reply({"commitOid": commit, "commitUrl": f"{hub.url}/{repo}/commit/{commit}"})

    def do_GET(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        match = re.match(
            r"(?:/api/models|/api/datasets|/datasets)?/([^/]+/[^/]+)(?:/(\w+)(?:/[^/]+(?:/(.+))?)?)?$", path
        )
        if not match or match[1] not in hub.repos:
            return self.reply({"error": "not found"}, 404, X_Error_Code="RepoNotFound")
        repo, action, name = match.groups()
        files, commit = hub.repos[repo], hub.commit_of(repo)
        if name and name not in files:
            return self.reply({"error": "not found"}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        if action == "resolve":
            if self.command == "GET":
                hub.downloads.append(name)
            return self.reply(files[name], ETag=f'"{digest(files[name])}"', X_Repo_Commit=commit)
        if action == "tree":
            return self.reply([{"type": "file", "path": k, "size": len(v), "oid": digest(v)} for k, v in files.items()])
        return self.reply({"id": repo, "sha": commit, "siblings": [{"rfilename": name} for name in files]})

    do_HEAD = do_GET
