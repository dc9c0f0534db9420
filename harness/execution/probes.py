"""Rewriting a function's bytecode, so that it records both outcomes of each of its conditions.

Python 3.11 has no sys.monitoring, and where there is one, it calls Python for every branch. A probe
is four instructions. Source is never read, so this sees a compiler as it was really loaded.
"""

import bisect
import dis
import functools
import itertools
import opcode
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType

_OP = dis.opmap
_JUMPS = bytes(op for op in dis.hasjrel if op < 256)
_JUMP = re.compile(b"%s*[%s]" % (bytes([dis.EXTENDED_ARG]), re.escape(_JUMPS)))
_ENDS = {_OP.get(name) for name in ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")}
# Every argument gets one prefix, so that no size depends on another.
_MAX_ARGUMENT = 2**16
_PROBE_UNITS = 6


class Reached(set[str]):
    """Where probes put their names. It is a constant of code, which must stay hashable."""

    __hash__ = object.__hash__  # type: ignore[assignment]


@dataclass(frozen=True)
class _Jump:
    """Offsets are in code units. The names are of the outcomes that have a probe."""

    start: int
    end: int
    op: str
    target: int
    passed: str = ""
    taken: str = ""


def function_name(code: CodeType, file: str) -> str:
    """Also the name of its entry. An outcome adds its line within the function, so it can move."""
    return f"{file}:{code.co_qualname}"


def function_of(name: str) -> str:
    return name.partition(" ")[0]


def file_of(name: str) -> str:
    return name.partition(":")[0]


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from nested(constant) if isinstance(constant, CodeType) else ()


@functools.cache
def _caches(op: str) -> int:
    entries = opcode._inline_cache_entries  # type: ignore[attr-defined]
    return int(entries.get(op, 0) if isinstance(entries, dict) else entries[_OP[op]])


def _is_backward(op: str) -> bool:
    return "BACKWARD" in op or op == "END_ASYNC_FOR"


def _lines(code: CodeType) -> list[int | None]:
    return [line for start, end, line in code.co_lines() for _ in range(start, end, 2)]


def _jumps(code: CodeType, function: str) -> list[_Jump]:
    data, lines, on_line, jumps = code.co_code, _lines(code), Counter[int](), []
    for match in _JUMP.finditer(data[::2]):
        start, op = match.start(), dis.opname[match[0][-1]]
        distance = int.from_bytes(data[2 * start + 1 : 2 * match.end() : 2])
        end = match.end() + _caches(op)
        passed = taken = ""
        if "_IF_" in op or op == "FOR_ITER":
            line = (lines[start] or code.co_firstlineno) - code.co_firstlineno
            on_line[line] += 1
            true, false = (f"{function} {line}.{on_line[line]}{sign}" for sign in "+-")
            if op == "FOR_ITER":
                passed = true
            else:
                passed, taken = (false, true) if "TRUE" in op or "NOT" in op else (true, false)
        target = end - distance if _is_backward(op) else end + distance
        jumps.append(_Jump(start, end, op, target, passed, taken))
    return jumps


def lines_by_name(code: CodeType, file: str) -> dict[str, set[int]]:
    """For each probe of this code alone, the lines that run from it to the next condition."""
    function, lines, ops = function_name(code, file), _lines(code), code.co_code[::2]
    jumps = {jump.start: jump for jump in _jumps(code, function)}

    def following(unit: int) -> set[int]:
        seen = set[int]()
        while unit < len(ops) and unit not in seen:
            seen.add(unit)
            jump = jumps.get(unit)
            if ops[unit] in _ENDS or (jump and jump.taken):
                break
            unit = jump.target if jump else unit + 1
        return {line for unit in seen if (line := lines[unit])}

    found = {function: following(0)}
    for jump in jumps.values():
        for name, unit in ((jump.passed, jump.end), (jump.taken, jump.target)):
            if name:
                found[name] = following(unit) | {lines[jump.start] or code.co_firstlineno}
    return found


def probed(code: CodeType, file: str, reached: Reached, names: set[str]) -> CodeType:
    """The code, and that nested in it, with probes. Their names are added to `names`."""
    function, old = function_name(code, file), code.co_code
    constants = [
        probed(c, file, reached, names) if type(c) is CodeType else c for c in code.co_consts
    ]
    jumps, place = _jumps(code, function), len(constants)
    if len(old) // 2 + 20 * (len(jumps) + 1) + place >= _MAX_ARGUMENT:
        return code
    constants.append(reached)

    def probe(name: str) -> bytes:
        names.add(name)
        constants.append(name)
        loads = _wide("LOAD_CONST", place) + _wide("LOAD_CONST", len(constants) - 1)
        return loads + bytes([_OP["SET_ADD"], 1, _OP["POP_TOP"], 0])

    # What lies before the first RESUME sets up the frame.
    entry = old[::2].index(_OP["RESUME"]) + 1
    starts = [entry - 1, *(jump.start for jump in jumps)]
    growth = (2 + _caches(j.op) + _PROBE_UNITS * bool(j.passed) - (j.end - j.start) for j in jumps)
    shifts = [0, *itertools.accumulate(growth, initial=_PROBE_UNITS)]

    def moved(unit: int) -> int:
        return unit + shifts[bisect.bisect_left(starts, unit)]

    new, detours, done = bytearray(old[: 2 * entry] + probe(function)), bytearray(), entry
    for jump in jumps:
        new += old[2 * done : 2 * jump.start]
        op, target, done = jump.op, moved(jump.target), jump.end
        if jump.taken:
            # The taken side has no room of its own, so it goes by way of the code's end.
            detour = moved(len(old) // 2) + len(detours) // 2
            back = detour + _PROBE_UNITS + 2 + _caches("JUMP_BACKWARD") - target
            detours += probe(jump.taken) + _wide("JUMP_BACKWARD", back)
            op, target = op.replace("BACKWARD", "FORWARD"), detour
        new += _wide(op, abs(target - (len(new) // 2 + 2 + _caches(op))))
        new += probe(jump.passed) if jump.passed else b""
    new += old[2 * done :] + detours
    runs = (list(run) for _, run in itertools.groupby(code.co_lines(), key=lambda span: span[2]))
    spans = [(moved(run[-1][1] // 2) - moved(run[0][0] // 2), run[0][2]) for run in runs]
    handlers = bytearray()
    entries = dis.Bytecode(code).exception_entries if code.co_exceptiontable else ()  # type: ignore[attr-defined]
    for each in entries:
        start, end, target = (moved(offset // 2) for offset in each[:3])
        first = len(handlers)
        for number in (start, end - start, target, each.depth << 1 | each.lasti):
            handlers += _varint(number, big_endian=True)
        handlers[first] |= 0x80
    return code.replace(
        co_code=bytes(new),
        co_consts=tuple(constants),
        co_stacksize=code.co_stacksize + 2,
        co_linetable=_line_table([*spans, (len(detours) // 2, None)], code.co_firstlineno),
        co_exceptiontable=bytes(handlers),
    )


def _wide(op: str, argument: int) -> bytes:
    return bytes([dis.EXTENDED_ARG, argument >> 8, _OP[op], argument & 255, *b"\0\0" * _caches(op)])


def _varint(number: int, big_endian: bool = False) -> bytes:
    """Six bits to a byte, and a seventh on all but the last."""
    parts = [number >> shift & 63 for shift in range(0, max(number.bit_length(), 1), 6)]
    *leading, last = reversed(parts) if big_endian else parts
    return bytes([*(part | 64 for part in leading), last])


def _line_table(spans: list[tuple[int, int | None]], previous: int) -> bytes:
    """CPython's table of locations, from lengths and lines. It has no columns."""
    table = bytearray()
    for length, line in spans:
        for units in (min(left, 8) for left in range(length, 0, -8)):
            table.append((0xF8 if line is None else 0xE8) | units - 1)
            if line is not None:
                table += _varint(abs(line - previous) << 1 | (line < previous))
                previous = line
    return bytes(table)
