"""How many edits to the installed torch does fusecheck detect, and how soon?

python benchmarks/regressions/score.py EDITS --out DIR -- run --slow --seconds 900
python benchmarks/regressions/score.py EDITS --out DIR --each -- diff --seconds 600

An edit replaces `old` by `new` in `module`, in a tree of links to the installed torch. `new` holds
the right code beside the wrong, so that one tree serves with any edits on:

    DROP(c) is False, PASS(c) is True, SWAP(right, wrong) is wrong, and ON(matters) is True.

An edit is detected if a finding's repro.py fails with it alone, and passes with none.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

WORDS = """
import builtins, os

builtins.EDITS_ON, builtins.EDITS_MET = set(os.environ.get("EDITS_ON", "").split()), set()


def _choose(name, right, wrong, matters):
    if name in EDITS_ON and matters:
        EDITS_MET.add(name)
    return wrong if name in EDITS_ON else right


builtins.DROP = lambda name, c: _choose(name, c, False, c)
builtins.PASS = lambda name, c: _choose(name, c, True, not c)
builtins.SWAP = lambda name, right, wrong: _choose(name, right, wrong, right != wrong)
builtins.ON = lambda name, matters=True: _choose(name, False, True, matters)
"""


def edited_tree(folder, edits):
    """Returns the environment of a Python with them all on."""
    installed, texts = Path(importlib.util.find_spec("torch").origin).parent, {}
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(installed, folder / "torch", copy_function=os.symlink)
    (folder / "sitecustomize.py").write_text(WORDS)
    for edit in edits:
        stem = folder.joinpath(*edit["module"].split("."))
        path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        text = texts.get(path) or path.read_text()
        if text.count(edit["old"]) != 1:
            sys.exit(f"{edit['name']} does not fit this torch.")
        new = re.sub(r"\b(DROP|PASS|SWAP|ON)\(", rf"\1({edit['name']!r}, ", edit["new"])
        texts[path] = text.replace(edit["old"], new)
    for path, text in texts.items():
        path.unlink()
        path.write_text(text)
    names = " ".join(edit["name"] for edit in edits)
    return os.environ | {"PYTHONPATH": str(folder), "EDITS_ON": names}


def fusecheck(words, environment, out, stops_at_blame):
    """Returns its exit status, the seconds to its first regression, and its summary."""
    words = [*words, *["--backend", "inductor"] * ("--backend" not in words), "--out", str(out)]
    words += ["--baseline", f"env PYTHONPATH= {sys.executable}"] * (words[0] == "diff")
    began, first, pipes = time.monotonic(), None, {"stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", "fusecheck", *words]
    with subprocess.Popen(command, env=environment, stderr=subprocess.STDOUT, **pipes) as run:
        for line in run.stdout:
            if first is None and line.startswith("found (regression)"):
                first = round(time.monotonic() - began)
            if stops_at_blame and first and "It passes without the change" in line:
                run.send_signal(signal.SIGINT)
    return run.returncode, first, json.loads((out / "summary.json").read_text())


def fails(script, names):
    """Whether the script fails with these edits on, and which of them made a difference."""

    def run(pipe):
        import builtins

        signal.alarm(90)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        builtins.EDITS_ON = set(names)
        try:
            runpy.run_path(script, run_name="__main__")
        finally:
            pipe.send(builtins.EDITS_MET)

    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=run, args=(theirs,))
    child.start()
    child.join()
    return child.exitcode not in (0, -signal.SIGALRM), ours.recv() if ours.poll() else set(names)


def trace(out, summary):
    """Runs in the edited tree."""
    import torch._inductor.compile_fx  # noqa: F401

    found = {name: [] for name in os.environ["EDITS_ON"].split()}
    for finding in (each for each in summary["findings"] if each["hits"]):
        script = str(out / finding["path"] / "repro.py")
        failed, met = fails(script, found)
        for name in met if failed and met and not fails(script, ())[0] else ():
            found[name] += [finding] * (len(met) == 1 or fails(script, [name])[0])
    for name, findings in found.items():
        causes = {each.get("cause") or each["id"] for each in findings}
        hunks = {"{file}:{line}".format(**c) for f in findings if (c := change_of(f))}
        print(f"{name:32} {len(findings)} findings, {len(causes)} causes", *sorted(hunks))
    programs = sum(lane["programs"] for lane in summary["lanes"])
    print(f"{sum(map(bool, found.values()))} of {len(found)} detected in {programs} programs")


def change_of(finding):
    return (finding.get("blame") or {}).get("change")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("edits", type=Path)
    parser.add_argument("--out", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--names", type=lambda text: text.split(","))
    parser.add_argument("--each", action="store_true", help="one run for each edit, to its blame")
    parser.add_argument("--trace", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("words", nargs="+")
    options = parser.parse_args()
    out, edits = options.out, tomllib.loads(options.edits.read_text())["edit"]
    edits = [edit for edit in edits if edit["name"] in (options.names or [edit["name"]])]
    if options.trace:
        return trace(out / "run", json.loads((out / "run/summary.json").read_text()))
    for edit in edits * options.each:
        environment = edited_tree(out / "tree", [edit])
        status, first, summary = fusecheck(options.words, environment, out / edit["name"], True)
        regressions = [each for each in summary["findings"] if each["change"] == "regression"]
        hunks = {"{file}:{line}".format(**c) for f in regressions if (c := change_of(f))}
        programs = sum(lane["programs"] for lane in summary["lanes"])
        said = f"regression after {first} s" if first else f"exit {status}"
        print(f"{edit['name']:32} {said}, {programs} programs", *sorted(hunks), flush=True)
    if not options.each:
        environment = edited_tree(out / "tree", edits)
        fusecheck(options.words, environment, out / "run", stops_at_blame=False)
        subprocess.run([sys.executable, sys.argv[0], "--trace", *sys.argv[1:]], env=environment)
    return None


if __name__ == "__main__":
    main()
