"""The command that publishes a policy."""

from typing import Annotated

from tyro.conf import arg

from axiomrl.config.extras import load_feature
from axiomrl.errors import SettingsError, printable

Best = Annotated[bool, arg(help="Push the best checkpoint alone, instead of the latest and the best.")]
Member = Annotated[int | None, arg(help="Push one member of a population, instead of all.")]


def push_run(
    run: str,
    name: str,
    /,
    public: bool = False,
    best: Best = False,
    member: Member = None,
    with_code: bool = False,
    reveal: tuple[str, ...] = (),
    dry_run: bool = False,
) -> None:
    """Publishes a run's weights, settings, scores and a model card on the Hugging Face Hub, as hf://NAME.

    Args:
        run: A run's folder, or a checkpoint file.
        name: The repository, as OWNER/NAME, or as OWNER/NAME@BRANCH.
        public: Make a new repository public, instead of private.
        with_code: Also publish the run's copy of your code. Check first that it holds no secret.
        reveal: Settings whose texts are no secrets, such as env_kwargs, and are published as they are.
        dry_run: Print the model card and the list of files, and send nothing.
    """
    repository = load_feature("hub")(name)
    if repository.file:
        raise SettingsError(f"{name} names a file; push to the repository, as OWNER/NAME")
    from axiomrl.experiment.pushing import Push

    push = Push(run, best, member, with_code, reveal)
    where = f"hf://{repository.name if dry_run else repository.full_name()}"
    address = f"{where}@{repository.revision}" if repository.revision else where
    files = push.files(address)
    listing = [f"{len(content):>13,} bytes  {path}" for path, content in files.items()]
    if dry_run:
        print(*map(printable, [files["README.md"].decode(), *listing, "Nothing was sent."]), sep="\n")
        return
    commit, is_private = repository.upload(files, f"Push the policy of step {push.steps:,}", public)
    outcome = f"Pushed {address}, which is {'private' if is_private else 'public'}."
    print(*map(printable, [*listing, *push.needs, outcome]), sep="\n")
    print(f"{where}@{commit} names this version for good.")
