from check_wheel import missing_files


def test_code_and_data_left_out_of_the_wheel_are_named(tmp_path):
    for name in (
        "harness/cli.py",
        "harness/known/cases/a.json",
        "harness/__pycache__/cli.pyc",
        "strategies/calls.py",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert missing_files(tmp_path, {"fusecheck/cli.py"}) == [
        "fusecheck/known/cases/a.json",
        "fusecheck/strategies/calls.py",
    ]
