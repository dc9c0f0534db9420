"""One night: a campaign against the last good build, the saved cases, and then the promotion.

Run it in a checkout, with the Python of the venv that holds tonight's build. It exits 0 for a green
night, 1 for a regression or a saved case that fails, and 2 if it cannot tell.
"""

import argparse
import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from nightly_copy import BuildCopy, NightError

# The module that is each built-in backend's compiler. A custom backend's name has its own.
_MODULES = {"nvfuser": "nvfuser_direct", "inductor": "torch", "aot_eager": "torch"}


class State:
    """What lasts from night to night: a history, and a link to the copy of the last good build."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.history = folder, folder / "history"
        self._builds, self._link = folder / "builds", folder / "last-good"

    @property
    def last_good(self) -> BuildCopy | None:
        copy = BuildCopy(self._link.resolve())
        return copy if copy.python.is_file() else None

    def require_whole(self) -> None:
        lost = ["the last good build"] * (self.last_good is None)
        lost += ["the history"] * (not any(f.stat().st_size for f in self.history.glob("*")))
        if lost:
            raise NightError(
                f"{self.folder} lacks {' and '.join(lost)}, so a regression could pass for an old "
                "defect. Restore the folder, or ask for a first night (--first-night)."
            )

    def lock(self) -> None:
        """Until this process ends."""
        self._builds.mkdir(parents=True, exist_ok=True)
        try:
            fcntl.flock(os.open(self._builds, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NightError(f"another night is using {self.folder}. Wait for it.") from None

    def new_copy(self) -> BuildCopy:
        return BuildCopy(Path(tempfile.mkdtemp(prefix="build-", dir=self._builds)))

    def promote(self, copy: BuildCopy) -> None:
        draft = copy.folder / "link"
        draft.symlink_to(copy.folder.relative_to(self.folder))
        # Or a power cut could leave the link to a copy that is not on the disk yet.
        os.sync()
        draft.replace(self._link)

    def remove_other_copies(self) -> None:
        for folder in set(self._builds.glob("build-*")) - {self._link.resolve()}:
            shutil.rmtree(folder, ignore_errors=True)


def _pytest(*arguments: str) -> int:
    """0, 1, or 2 for any other end. A cancel reaches pytest, which then writes its report."""
    with subprocess.Popen([sys.executable, "-m", "pytest", *arguments]) as process:
        try:
            status = process.wait()
        except KeyboardInterrupt:
            process.send_signal(signal.SIGTERM)
            process.wait()
            raise
    return status if status in (0, 1) else 2


def night(options: argparse.Namespace) -> int:
    state, out = State(options.state.resolve()), options.out.resolve()
    if not options.first_night:
        state.require_whole()
    state.lock()
    state.remove_other_copies()
    try:
        # Before the tests, so that the build that is promoted is the one that they began with.
        tonight, backend = state.new_copy(), options.backend
        module = _MODULES.get(backend.lower(), backend.partition(":")[0])
        tonight.make(module, [path.resolve() for path in options.share], {state.folder, out})
        campaign = _pytest(
            *("tests/fuzz", f"--fuzz-backend={backend}", "--fuzz-fail-on=regression"),
            f"--fuzz-baseline={shlex.quote(str((state.last_good or tonight).python))}",
            f"--fuzz-history={state.history}",
            *(f"--fuzz-out={out / 'run'}", f"--junitxml={out / 'junit.xml'}"),
            *options.campaign_options,
        )
        cases = _pytest(
            "tests/regressions", f"--junitxml={out / 'cases.xml'}", *options.case_options
        )
        if campaign or cases:
            print(f"nightly: not promoted. Exit status: campaign {campaign}, saved cases {cases}.")
        else:
            state.promote(tonight)
            print("nightly: green. Tonight's build is the next baseline.")
        return campaign or cases
    finally:
        state.remove_other_copies()


def _folder(text: str) -> Path:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty. Name a folder.")
    return Path(text).expanduser()


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--backend", required=True, help="a built-in backend's name, or module:attribute")
    add("--state", required=True, type=_folder, help="a folder that lasts from night to night")
    add("--out", required=True, type=_folder, help="a new folder for tonight's results")
    add("--first-night", action="store_true", help="start whatever the state folder lacks afresh")
    add(
        "--share",
        action="append",
        default=[],
        type=_folder,
        help="a folder of packages that never change, and so need no copy; may be repeated",
    )
    for name, tests in (("campaign", "the campaign"), ("case", "the saved cases")):
        more = f"for pytest, in {tests}; default: '-n auto --slow'"
        add(f"--{name}-options", type=shlex.split, default="-n auto --slow", help=more)
    try:
        return night(parser.parse_args(arguments))
    except (NightError, OSError) as error:
        print(f"nightly: error: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("nightly: interrupted.", file=sys.stderr)
    return 2


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main(sys.argv[1:]))
