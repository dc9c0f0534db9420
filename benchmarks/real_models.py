"""Checks tiny models from transformers: on a right compiler, and with one lowering 2% wrong.

    python benchmarks/real_models.py --backend inductor [--wrong] [MODEL ...]

Each must pass. With --wrong, each must be shrunk to at most 3 ops, with their lines in the model.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS = Path(__file__).parent / "models"
# For each model, an op that it needs and that Inductor lowers.
WRONG = {"gpt2": "tanh", "llama_cache": "rsqrt", "bert_training": "erf", "vit": "erf"}
MOST_OPS = 3


def check(name, backend, device, wrong, out):
    command = [sys.executable, "-m", "fusecheck", "check", MODELS / f"{name}.py", "--out", out]
    command += ["--backend", backend, "--device", device, "--known", "none", "--timeout", "300"]
    command += ["--import", "wrong_lowering"] * wrong
    path = os.pathsep.join(filter(None, [str(MODELS), os.getenv("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": path, "WRONG_LOWERING": WRONG[name]}
    return subprocess.run(command, env=variables, stdout=sys.stderr).returncode


def is_placed(finding):
    sources = finding["sources"]
    in_model = all("transformers" in Path(each["file"]).parts for each in sources)
    return 0 < len(sources) == len(finding["ops"]) <= MOST_OPS and in_model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(WRONG))
    parser.add_argument("--backend", default="inductor")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--wrong", action="store_true")
    options, missed = parser.parse_args(), 0
    for name in options.models:
        with tempfile.TemporaryDirectory() as out:
            began = time.monotonic()
            status = check(name, options.backend, options.device, options.wrong, out)
            summary = Path(out, "summary.json")
            findings = json.loads(summary.read_text())["findings"] if summary.exists() else []
        is_right = status == options.wrong and all(map(is_placed, findings))
        missed += not is_right
        places = [
            f"{op} at {Path(each['file']).name}:{each['line']} in {each['module']}"
            for finding in findings
            for op, each in zip(finding["ops"], finding["sources"], strict=False)
        ]
        seconds = time.monotonic() - began
        print(
            f"{name}: {'right' if is_right else 'WRONG'}, exit {status}, {seconds:.0f} s",
            *places[:9],
            sep="; ",
            flush=True,
        )
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
