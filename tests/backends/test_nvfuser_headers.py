from fusecheck.backends.nvfuser.headers import header_refusal

ERROR = RuntimeError('catastrophic error: could not open source file "cuda_bf16.h"')


def test_a_missing_header_is_excused_only_on_a_machine_that_lacks_the_headers(tmp_path):
    assert str(tmp_path) in header_refusal(ERROR, tmp_path)
    assert header_refusal(RuntimeError("error: expected a ;"), tmp_path) is None
    for name in ("cccl/cub/block/block_scan.cuh", "cccl/cuda/std/type_traits", "cuda_fp16.h"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert header_refusal(ERROR, tmp_path)
    (tmp_path / "cuda_bf16.h").touch()
    assert header_refusal(ERROR, tmp_path) is None
