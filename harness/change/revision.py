"""A compiler's Python files as an earlier revision of its git checkout has them."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from fusecheck.errors import UsageError

# What goes into a library, or into the code that is generated when one is built.
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".yaml", ".cmake", "CMakeLists.txt")
_NOT_BUILT = ("test/", "tests/", "docs/", "benchmarks/", ".")
_OTHERWISE = "Give the other build as --baseline COMMAND."


def _git(folder: Path, *arguments: str) -> bytes | None:
    # Without optional locks, git does not refresh the index of the user's checkout.
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, check=False)
    except FileNotFoundError:
        raise UsageError(f"a revision needs git, which is not on PATH. {_OTHERWISE}") from None
    return None if done.returncode else done.stdout


def files_at(revision: str, files: Mapping[str, Path], package: str) -> dict[str, bytes]:
    """What `revision` has for each Python file of `package` that differs. Raises UsageError."""
    name = next((n for n in (f"{package}/__init__.py", f"{package}.py") if n in files), "")
    anchor = files[name].resolve() if name else None
    if not anchor or _git(anchor.parent, "ls-files", "--error-unmatch", anchor.name) is None:
        where = f" ({anchor.parent})" if anchor else ""
        raise UsageError(f"{package} is not installed from a git checkout{where}. {_OTHERWISE}")
    top = Path((_git(anchor.parent, "rev-parse", "--show-toplevel") or b"").decode().rstrip("\n"))
    found = _git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if not found:
        raise UsageError(f"{top} has no revision {revision!r}. Fetch it, or check its spelling.")
    commit = found.decode().strip()
    changed = _git(top, "diff", "--name-only", "--no-renames", "-z", commit, "--") or b""
    untracked = _git(top, "ls-files", "--others", "--exclude-standard", "-z") or b""
    paths = (changed + untracked).decode(errors="surrogateescape").split("\0")
    if compiled := [p for p in paths if p.endswith(_COMPILED) and not p.startswith(_NOT_BUILT)]:
        raise UsageError(
            f"compiled sources differ from {revision} too, such as {compiled[0]}. {_OTHERWISE}"
        )
    prefix = str(anchor.relative_to(top)).removesuffix(name)
    ours = (f"{prefix}{package}/", f"{prefix}{package}.py")
    return {
        path.removeprefix(prefix): _git(top, "cat-file", "blob", f"{commit}:{path}") or b""
        for path in paths
        if path.endswith(".py") and path.startswith(ours)
    }
