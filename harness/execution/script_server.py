"""A fork server for repro scripts, which saves each the seconds that importing torch takes.

It is copied to a folder and run by another build, so it uses only the standard library. It talks
through files in that folder, since a command such as `docker run` may pass on no pipe.
"""

import contextlib
import gc
import os
import random
import runpy
import signal
import sys
import time
from pathlib import Path

# The server ends by itself after this long without a script, in case nothing can kill it.
_IDLE_SECONDS = 900
_POLL_SECONDS = 0.005
_kept: "list[bytearray]" = []


def scramble_heap() -> None:
    """Move later allocations. Forks share addresses, and some defects depend on those."""
    draw = random.SystemRandom()
    _kept.extend(bytearray(draw.randrange(600, 6000)) for _ in range(draw.randrange(500)))


def run_as_main(path: str) -> None:
    """End this process as `python PATH` would end."""
    scramble_heap()
    sys.argv, status = [path], 0
    try:
        try:
            runpy.run_path(path, run_name="__main__")
        except Exception as error:
            # A script that is itself broken shows no defect. A repro's own hook knows better.
            status = 125 if isinstance(error, (ImportError, NameError, SyntaxError)) else 1
            sys.excepthook(type(error), error, error.__traceback__)
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def serve(folder: Path) -> None:
    """Run repro.py whenever `request` appears, holding a time limit. Answer in `status`."""
    with contextlib.suppress(Exception):
        runpy.run_path(str(folder / "preload.py"))
    # Or each script's collections would walk, and so copy, all of torch.
    gc.freeze()
    (folder / "ready").touch()
    request, last = folder / "request", time.monotonic()
    while folder.exists() and time.monotonic() - last < _IDLE_SECONDS:
        if not request.exists():
            time.sleep(_POLL_SECONDS)
            continue
        seconds = int(request.read_text())
        request.unlink()
        child = os.fork()
        if not child:
            signal.alarm(seconds)
            run_as_main(str(folder / "repro.py"))
        (folder / "draft").write_text(str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
        (folder / "draft").rename(folder / "status")
        last = time.monotonic()


# A command that pipes or copies the script leaves the folder behind, and so cannot serve.
if __name__ == "__main__" and Path(__file__).with_name("preload.py").exists():
    serve(Path(__file__).absolute().parent)
