"""Repositories of policies on the Hugging Face Hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors
from huggingface_hub.utils import disable_progress_bars, validate_repo_id

from axiomrl.errors import RunError, SettingsError

ADDRESS = re.compile(
    r"(hf:/+)?(?P<name>[\w.-]+(/[\w.-]+)??)(@(?P<revision>\w[\w./+-]*?))?"
    r"(/(?P<file>config\.yaml|checkpoints/[\w-]+\.pt))?/?"
)
# A mistyped name may be that of a large model, so only what a run can hold is fetched.
DOWNLOADED = ["config.yaml", "metrics.jsonl", "evaluations.jsonl", "changes.jsonl"]
DOWNLOADED += ["checkpoints/step-*.pt", "checkpoints/milestone-*.pt", "checkpoints/best*.pt", "code/*.py"]
CHECKPOINT = r"checkpoints/(step-\d+|best)\.pt"
REPLACED_BY_A_PUSH = rf"{CHECKPOINT}|code/[0-9a-f]{{8}}/.*\.py|(metrics|evaluations|changes)\.jsonl"
OF_A_NEW_REPOSITORY = {".gitattributes", "README.md"}
LOG_IN = "Log in with `hf auth login`, or set HF_TOKEN."


class Repository:
    """What hf://OWNER/NAME@REVISION/FILE names. All but NAME may be left out."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._api = HfApi(library_name="axiomrl")
        parts = ADDRESS.fullmatch(address)
        if not parts or ".." in address:
            raise SettingsError(
                f"{address!r} names no repository; write hf://OWNER/NAME, or hf://OWNER/NAME@REVISION"
            )
        self.name, self.revision, self.file = parts.group("name", "revision", "file")
        with self._explaining_failures():
            validate_repo_id(self.name)

    def full_name(self) -> str:
        """OWNER/NAME. A name with no owner is that of the user who is logged in."""
        if "/" not in self.name:
            with self._explaining_failures():
                self.name = f"{self._api.whoami()['name']}/{self.name}"
        return self.name

    def download(self) -> Path:
        """Returns the folder or the file in the cache. If the Hub does not answer, an earlier copy serves."""
        name = self.full_name()
        with self._explaining_failures(), disable_progress_bars():
            # By itself, snapshot_download would answer a refusal with an old copy, and say nothing.
            commit = self._api.resolve_revision(name, revision=self.revision or "main")
            folder = self._api.snapshot_download(name, revision=commit, allow_patterns=DOWNLOADED)
        if not Path(folder, "config.yaml").is_file():
            raise SettingsError(f"{self._address} holds no policy that `axiomrl push` has published")
        if not (path := Path(folder, self.file or "")).exists():
            raise SettingsError(f"{self._address}: the repository has no {self.file}")
        return path

    def upload(self, files: dict[str, bytes], message: str, public: bool) -> tuple[str, bool]:
        """Replaces the repository's policy in one commit. Returns the commit, and whether it is private."""
        name = self.full_name()
        with self._explaining_failures():
            self._api.create_repo(name, private=not public, exist_ok=True)
            state = self._api.model_info(name, revision="main")
            if public and state.private:
                raise SettingsError(
                    f"{name} exists, and is private. Making it public also shows all that was pushed "
                    "before, so do that in its settings on the Hub, or push to another name."
                )
            present = [file.rfilename for file in state.siblings or ()]
            has_policy = any(re.fullmatch(CHECKPOINT, file) for file in present)
            if not has_policy and (others := sorted({*present} - OF_A_NEW_REPOSITORY)):
                raise SettingsError(f"{name} holds {others[0]} and no policy of AxiomRL; choose another name")
            if self.revision:
                self._api.create_branch(name, branch=self.revision, exist_ok=True)
                state = self._api.model_info(name, revision=self.revision)
                present = [file.rfilename for file in state.siblings or ()]
            # An earlier checkpoint with more steps would pass for the latest.
            stale = [file for file in present if file not in files and re.fullmatch(REPLACED_BY_A_PUSH, file)]
            commit = self._api.create_commit(
                name,
                [*map(CommitOperationDelete, stale), *(CommitOperationAdd(*file) for file in files.items())],
                commit_message=message,
                revision=self.revision,
                parent_commit=state.sha,  # or a push at the same time could leave its files among these
            )
        return commit.oid, bool(state.private)

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (SettingsError, RunError):
            raise
        except Exception as error:
            raise self._explained(error) from error

    def _explained(self, error: Exception) -> Exception:
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if isinstance(error, errors.HFValidationError):
            problem = str(error)
        elif isinstance(error, errors.RevisionNotFoundError):
            problem = f"the repository has no revision {self.revision or 'main'}"
        elif isinstance(error, errors.RepositoryNotFoundError):
            problem = f"there is no such repository, or it is closed to you. {LOG_IN}"
        elif isinstance(error, errors.LocalTokenNotFoundError) or status == 401:
            problem = f"the Hub needs a valid token for this. {LOG_IN}"
        elif status == 403:
            problem = "your token may not do this. Check the owner's name, and the token's permissions."
        elif isinstance(error, errors.RevisionResolutionError | errors.LocalEntryNotFoundError):
            cause = error.__cause__ or error
            return RunError(f"{self._address}: the Hub cannot be reached, and no copy is cached ({cause})")
        else:
            return RunError(f"{self._address}: the request to the Hub failed ({error})")
        return SettingsError(f"{self._address}: {problem}")
