import pytest

from fusecheck.execution import machine

GIB = 2**30


@pytest.mark.parametrize(
    ("cores", "host", "gpus", "slow", "workers"),
    [
        (16, 128, [80], False, 16),
        (16, 8, [80], False, 4),
        (16, 128, [11], True, 2),
        (64, 512, [11, 80], True, 4),
        (2, 1, [], False, 1),
    ],
)
def test_workers_fit_cores_and_memory(cores, host, gpus, slow, workers):
    assert machine.workers_for(cores, host * GIB, [g * GIB for g in gpus], slow) == workers


def test_a_containers_limits_count(tmp_path):
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert (machine.usable_cores(tmp_path), machine.free_host_bytes(tmp_path)) == (1, 1000)


def test_workers_take_the_visible_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(machine, "gpu_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert [machine.gpu_environment(n)["CUDA_VISIBLE_DEVICES"] for n in range(3)] == ["3", "5", "3"]
