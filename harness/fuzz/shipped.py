"""The corpora that come with fusecheck, so that a first run starts warm."""

import lzma
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

FOLDER = Path(__file__).parents[1] / "corpora"


@dataclass(frozen=True)
class Shipped:
    # Each program's kind of batch, and its case.json, which is parsed when its turn comes.
    programs: tuple[tuple[str, msgspec.Raw], ...] = ()
    # For each piece of signal, some of the programs that reach it, by number. The first holds it.
    reachers: dict[str, tuple[int, ...]] = field(default_factory=dict)


def shipped_path(backend: str, device: str) -> Path:
    return FOLDER / f"{backend}-{device}.json.xz"


def read_shipped(path: Path) -> Shipped:
    if not path.exists():
        return Shipped()
    return msgspec.json.decode(lzma.decompress(path.read_bytes()), type=Shipped)


def write_shipped(path: Path, shipped: Shipped) -> None:
    path.write_bytes(lzma.compress(msgspec.json.encode(shipped)))
