"""The two endpoints of the Hugging Face Hub that a download uses, on the loopback interface."""

import hashlib
import http.server
import json
import re

REPOSITORY = "owner/model"


class MockHub(http.server.HTTPServer):
    """Serves `REPOSITORY`.

    Attributes:
        commits: The directory of each commit.
        branches: The commit of each branch.
        failure: The status and error code of every response, if set.
        downloads: The names of the files that were sent.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.branches, self.failure, self.downloads = {}, {}, None, []

    def add_commit(self, directory, branch="main"):
        commit = self.branches[branch] = hashlib.sha1(str(directory).encode()).hexdigest()
        self.commits[commit] = directory
        return commit


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        match = re.fullmatch(f"/api/models/{REPOSITORY}(?:/revision/(.+))?()", path)
        match = match or re.fullmatch(f"/{REPOSITORY}/resolve/(.+?)/(.+)", path)
        if hub.failure or not match:
            return self.send_failure(*hub.failure or (401, "RepoNotFound"))
        revision, file_name = match.groups("main")
        if (commit := hub.branches.get(revision, revision)) not in hub.commits:
            return self.send_failure(404, "RevisionNotFound")
        if not file_name:
            return self.send_content(200, json.dumps({"id": REPOSITORY, "sha": commit}).encode())
        if not (file := hub.commits[commit] / file_name).exists():
            return self.send_failure(404, "EntryNotFound")
        if self.command == "GET":
            hub.downloads.append(file_name)
        etag = hashlib.sha1(content := file.read_bytes()).hexdigest()
        return self.send_content(200, content, {"X-Repo-Commit": commit, "ETag": f'"{etag}"'})

    do_HEAD = do_GET

    def send_failure(self, status, error_code):
        self.send_content(status, b"", {"X-Error-Code": error_code})

    def send_content(self, status, content, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass
