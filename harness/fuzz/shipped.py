"""The corpora that come with fusecheck, so that a first run starts warm."""

import lzma
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

FOLDER = Path(__file__).parents[1] / "corpora"


@dataclass(frozen=True)
class Shipped:
    """One line of a corpus file."""

    signal: tuple[str, ...]
    kind: str
    # As in case.json. It is parsed when its turn comes.
    case: msgspec.Raw


def shipped_path(backend: str, device: str) -> Path:
    return FOLDER / f"{backend}-{device}.jsonl.xz"


def read_shipped(path: Path) -> Iterator[Shipped]:
    if path.exists():
        with lzma.open(path) as lines:
            yield from map(msgspec.json.Decoder(Shipped).decode, lines)


def write_shipped(path: Path, entries: Iterable[Shipped]) -> None:
    path.write_bytes(lzma.compress(msgspec.json.Encoder().encode_lines(entries), preset=9))
