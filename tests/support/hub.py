"""As much of the Hugging Face Hub as pushing and downloading models and Spaces needs, on loopback."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

PARQUET_BRANCH = "refs/convert/parquet"
REPO = r"((?:spaces/)?[^/]+/[^/]+)"
STARTER_CARD = (
    b"---\ntitle: New\nsdk: gradio\n---\n\nCheck out the configuration reference at https://hub.invalid/docs\n"
)


class LoopbackHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # id, spaces/id, or id@refs/convert/parquet -> {path: bytes}
        self.private = set()
        self.lock = threading.Lock()
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.downloads = []
        self.requests = []
        self.refuse_commits = False
        self.role = "write"  # of the user "me", in the organisation "lab"
        self.token = {"role": "write"}  # None if it is not valid
        self.outage = None  # a status for every request, "hang up", or "silence"
        self.before_commit = lambda: None

    def commit_of(self, repo):
        return hashlib.sha1(repr(sorted((k, digest(v)) for k, v in self.repos[repo].items())).encode()).hexdigest()


def digest(content):
    return hashlib.sha1(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def parse_request(self):
        if not super().parse_request():
            return False
        hub = self.server
        hub.requests.append(self.path)
        outage = hub.outage
        if outage == "silence":
            self.rfile.read()  # until the client gives up
        elif isinstance(outage, int):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.reply({"error": "try later"}, outage)
        return outage is None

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
            is_space = request.get("type") == "space"
            repo = f"spaces/{repo}" if is_space else repo
            if request.get("visibility") == "private" or request.get("private"):
                hub.private.add(repo)
            hub.repos.setdefault(repo, {"README.md": STARTER_CARD} if is_space else {})
            return self.reply({"url": f"{hub.url}/{repo}"})
        if path == "/api/validate-yaml":
            return self.reply({})
        repo, action = re.match(rf"/api(?:/models)?/{REPO}/(\w+)", path).groups()
        if action == "preupload":
            files = json.loads(body)["files"]
            return self.reply({"files": [{**file, "uploadMode": "regular", "shouldIgnore": False} for file in files]})
        if hub.refuse_commits:
            return self.reply({"error": "read-only token"}, 403)
        hub.before_commit()
        header, *lines = map(json.loads, body.splitlines())
        added = [line["value"] for line in lines if line["key"] == "file"]
        with hub.lock:
            if header["value"].get("parentCommit") not in (None, hub.commit_of(repo)):
                return self.reply({"error": "A commit has happened since. Please refresh and try again."}, 412)
            deleted = {line["value"]["path"] for line in lines if line["key"] == "deletedFile"}
            kept = {name: content for name, content in hub.repos[repo].items() if name not in deleted}
            hub.repos[repo] = kept | {file["path"]: base64.b64decode(file["content"]) for file in added}
            commit = hub.commit_of(repo)
        return self.reply({"commitOid": commit, "commitUrl": f"{hub.url}/{repo}/commit/{commit}"})

    def do_GET(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        if path == "/api/whoami-v2":
            user = {"name": "me", "orgs": [{"name": "lab", "roleInOrg": hub.role}], "auth": {"accessToken": hub.token}}
            return self.reply(user) if hub.token else self.reply({"error": "Invalid credentials"}, 401)
        is_converted = PARQUET_BRANCH in path
        path = path.replace(PARQUET_BRANCH, "converted")
        match = re.match(
            rf"(?:/api/models|/api/datasets|/api(?=/spaces/)|/datasets)?/{REPO}(?:/(\w+)(?:/[^/]+(?:/(.+))?)?)?$", path
        )
        if not match or match[1] not in hub.repos:
            return self.reply({"error": "not found"}, 404, X_Error_Code="RepoNotFound")
        repo, action, name = match.groups()
        if is_converted:
            repo = f"{repo}@{PARQUET_BRANCH}"
            if repo not in hub.repos:
                return self.reply({"error": "not found"}, 404, X_Error_Code="RevisionNotFound")
        with hub.lock:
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
