"""Writing files so that a reader, or a kill, never meets half of one."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from fusecheck.errors import UsageError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"cannot write {path}: {error.strerror}. Free some space there, or choose a folder "
            "that you can write to."
        ) from None


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")


def _write(path: Path, text: str) -> None:
    with path.open("x", encoding="utf-8", errors="replace") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def replace_text(path: Path, text: str) -> None:
    draft = _beside(path)
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _write(draft, text)
            draft.replace(path)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


def create_folder(path: Path, files: Mapping[str, str]) -> None:
    """Makes a folder that appears with all its files, or not at all."""
    draft = _beside(path)
    with writing(path):
        try:
            draft.mkdir(parents=True)
            for name, text in files.items():
                (draft / name).parent.mkdir(exist_ok=True)
                _write(draft / name, text)
            draft.rename(path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def remove_folder(path: Path) -> None:
    hidden = _beside(path)
    with writing(path):
        path.rename(hidden)
        shutil.rmtree(hidden)


def point_link(link: Path, target: str) -> None:
    """Points `link` at `target`, unless something other than a link is there."""
    if link.is_symlink() or not link.exists():
        draft = _beside(link)
        # Some file systems have no links; the run is worth more than the shortcut.
        with contextlib.suppress(OSError):
            draft.symlink_to(target, target_is_directory=True)
            draft.replace(link)
