import re
from pathlib import Path

WORKFLOW = (Path(__file__).parents[2] / ".github/workflows/nightly.yml").read_text()


def test_the_timeouts_leave_room_for_the_run_and_for_the_upload():
    job, *steps = map(int, re.findall(r"timeout-minutes: (\d+)", WORKFLOW))
    fuzz_step = int(re.search(r"name: Fuzz.*\s+timeout-minutes: (\d+)", WORKFLOW)[1])
    budget = int(re.search(r"FUZZ_SECONDS: (\d+)", WORKFLOW)[1]) / 60
    # The rest is for the copy of the build and for the saved cases.
    assert budget * 1.1 + 60 < fuzz_step
    assert sum(steps) < job
