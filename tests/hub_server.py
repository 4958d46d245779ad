"""A stand-in for the Hugging Face Hub on loopback, which answers the real huggingface_hub."""

import hashlib
import json
import re
import threading
from base64 import b64decode
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

USERS = {"token-of-me": "me", "token-of-other": "other"}
REPOSITORY = r"(?P<name>[^/]+/[^/]+)"


class RefusedError(Exception):
    """The arguments are the status, and the code by which the Hub tells errors apart."""


@dataclass
class Repository:
    private: bool
    commits: dict = field(default_factory=dict)  # the files of each
    branches: dict = field(default_factory=dict)

    def commit(self, files, branch="main"):
        self.branches[branch] = sha = hashlib.sha1(repr((len(self.commits), files)).encode()).hexdigest()
        self.commits[sha] = files
        return sha

    def at(self, revision="main"):
        """The commit of that revision, and its files."""
        if (sha := self.branches.get(revision, revision)) not in self.commits:
            raise RefusedError(404, "RevisionNotFound")
        return sha, self.commits[sha]


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.large_files = {}
        self.received = []  # every request, whole
        self.is_down = False

    def files(self, name, revision="main"):
        return self.repositories[name].at(revision)[1]

    def put(self, name, files):
        """Makes a public repository, as another tool would."""
        self.repositories[name] = Repository(private=False)
        self.repositories[name].commit(files)


class Request(BaseHTTPRequestHandler):
    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received.append(f"{self.requestline}\n{self.headers}".encode() + self.body)
        if self.server.is_down:
            return
        self.user = USERS.get(self.headers.get("Authorization", "").removeprefix("Bearer "))
        status, self.extra, content = 200, {}, b"{}"
        try:
            content = self.route()
        except RefusedError as refusal:
            status, self.extra["X-Error-Code"] = refusal.args
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(self.extra.pop("status", status))
        for name, value in (self.extra | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass

    def route(self):
        routes = {
            "/api/whoami-v2": lambda: {"name": self.logged_in()},
            "/api/validate-yaml": dict,
            "/api/repos/create": self.create,
            f"/api/models/{REPOSITORY}/revision/(?P<revision>[^/]+)": self.info,
            f"/api/models/{REPOSITORY}/tree/(?P<revision>[^/]+)": self.tree,
            f"/api/models/{REPOSITORY}/branch/(?P<revision>[^/]+)": self.branch,
            f"/api/models/{REPOSITORY}/preupload/(?P<revision>[^/]+)": self.preupload,
            f"/api/models/{REPOSITORY}/commit/(?P<revision>[^/]+)": self.commit,
            f"/{REPOSITORY}.git/info/lfs/objects/batch": self.large_batch,
            "/large/(?P<oid>[0-9a-f]+)": lambda oid: self.server.large_files.update({oid: self.body}),
            f"/{REPOSITORY}/resolve/(?P<revision>[^/]+)/(?P<path>.+)": self.file,
        }
        for pattern, handle in routes.items():
            if found := re.fullmatch(pattern, urlsplit(self.path).path):
                return handle(**{name: unquote(part) for name, part in found.groupdict().items()})
        raise RefusedError(404, "")

    def logged_in(self, name=None):
        if not self.user:
            raise RefusedError(401, "")
        if name and name.partition("/")[0] != self.user:
            raise RefusedError(403, "")
        return self.user

    def repository(self, name):
        found = self.server.repositories.get(name)
        if not found or (found.private and name.partition("/")[0] != self.user):
            raise RefusedError(404 if self.user else 401, "RepoNotFound")
        return found

    def create(self):
        asked = json.loads(self.body)
        self.logged_in(name := f"{asked['organization']}/{asked['name']}")
        if name in self.server.repositories:
            self.extra["status"] = 409
        else:
            self.server.repositories[name] = Repository(asked.get("visibility") == "private")
            self.server.repositories[name].commit({".gitattributes": b"*.pt filter=lfs\n"})
        return {"url": f"{self.server.url}/{name}"}

    def info(self, name, revision):
        sha, files = self.repository(name).at(revision)
        siblings = [{"rfilename": path} for path in files]
        return {"id": name, "sha": sha, "private": self.repository(name).private, "siblings": siblings}

    def tree(self, name, revision):
        files = self.repository(name).at(revision)[1].items()
        return [{"type": "file", "path": path, "size": len(data), "oid": _oid(data)} for path, data in files]

    def branch(self, name, revision):
        self.logged_in(name)
        branches = self.repository(name).branches
        if revision in branches:
            raise RefusedError(409, "")
        branches[revision] = branches["main"]

    def preupload(self, name, revision):
        self.logged_in(name)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".pt") else "regular" for path in paths}
        return {"files": [{"path": path, "uploadMode": modes[path], "shouldIgnore": False} for path in paths]}

    def large_batch(self, name):
        self.logged_in(name)
        objects = json.loads(self.body)["objects"]
        for one in objects:
            one["actions"] = {"upload": {"href": f"{self.server.url}/large/{one['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def commit(self, name, revision):
        self.logged_in(name)
        parent, files = self.repository(name).at(revision)
        files = dict(files)
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            match line["key"]:
                case "header" if value.get("parentCommit", parent) != parent:
                    raise RefusedError(412, "")
                case "file":
                    files[value["path"]] = b64decode(value["content"])
                case "lfsFile":
                    files[value["path"]] = self.server.large_files[value["oid"]]
                case "deletedFile":
                    del files[value["path"]]
        sha = self.repository(name).commit(files, revision)
        return {"commitOid": sha, "commitUrl": f"{self.server.url}/{name}/commit/{sha}"}

    def file(self, name, revision, path):
        sha, files = self.repository(name).at(revision)
        if path not in files:
            raise RefusedError(404, "EntryNotFound")
        self.extra |= {"X-Repo-Commit": sha, "ETag": f'"{_oid(files[path])}"'}
        return files[path]


def _oid(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def stand_in_hub(home):
    """Points huggingface_hub at a new stand-in, here and in child processes, with `home` for its files."""
    with Hub() as server, pytest.MonkeyPatch.context() as patch:
        switches = {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_DISABLE_XET": True}
        places = {"HF_HOME": home, "HF_HUB_CACHE": home / "hub", "HF_TOKEN_PATH": home / "token"}
        variables = {"HF_ENDPOINT": server.url, "HF_TOKEN": "token-of-me", "no_proxy": "127.0.0.1"}
        for name in ("HUGGINGFACE_CO_STAGING", "HF_PROFILE", "HF_OIDC_RESOURCE", "HUGGING_FACE_HUB_TOKEN"):
            patch.delenv(name, raising=False)
        _confine_client(patch, server.url, switches | {name: str(place) for name, place in places.items()})
        for name, value in (variables | switches | places).items():
            patch.setenv(name, str(value))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def _confine_client(patch, url, settings):
    """huggingface_hub reads its variables once, as it is imported. It is offline again after the test."""
    import httpx2
    from huggingface_hub import constants, set_client_factory
    from huggingface_hub.utils._http import hf_request_event_hook

    def only_stand_in(request):
        assert str(request.url).startswith(f"{url}/"), f"{request.url} is not the stand-in"

    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    for name, value in (settings | {"ENDPOINT": url, "HUGGINGFACE_CO_URL_TEMPLATE": template}).items():
        patch.setattr(constants, name, value)
    hooks = {"request": [hf_request_event_hook, only_stand_in]}
    set_client_factory(lambda: httpx2.Client(event_hooks=hooks, trust_env=False))
