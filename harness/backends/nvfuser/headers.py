"""The CUDA headers that nvFuser's fused scans and sorts include when they are compiled."""

from pathlib import Path

# nvFuser looks here and in its cccl folder, and nowhere else.
CUDA_HEADERS = Path("/usr/local/cuda/include")
_NEEDED = ("cub/block/block_scan.cuh", "cuda/std/type_traits", "cuda_bf16.h", "cuda_fp16.h")
NO_HEADER = "could not open source file"


def lacks_headers(folder: Path = CUDA_HEADERS) -> bool:
    return not all(any((folder / sub / name).exists() for sub in ("", "cccl")) for name in _NEEDED)


def header_refusal(error: BaseException, folder: Path = CUDA_HEADERS) -> str | None:
    """The reason, if `error` comes of missing headers. With them installed, it is a defect."""
    if NO_HEADER in str(error) and lacks_headers(folder):
        return f"fused scans need CUDA's headers in {folder}"
    return None
