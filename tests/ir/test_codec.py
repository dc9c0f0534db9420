import codecs
import enum
import json
import math
import tomllib
from dataclasses import dataclass
from typing import Literal

import pytest

from fusecheck.errors import UsageError
from fusecheck.ir import codec


class Colour(enum.StrEnum):
    RED = "red"
    BLUE = "blue"


@dataclass(frozen=True)
class Tree:
    numbers: tuple[bool | int | float, ...] = ()
    colour: Colour | None = None
    side: Literal["left", "right"] = "left"
    count: int = 0
    child: "Tree | None" = None


def test_a_record_comes_back_with_the_type_of_each_number():
    tree = Tree((1, 1.0, True, -0.0, math.nan, -math.inf, 2**70), Colour.BLUE, child=Tree())
    data = json.loads(codec.dumps(codec.encode(tree)))
    assert repr(codec.decode(Tree, data, "tree")) == repr(tree)


@pytest.mark.parametrize(
    ("child", "message"),
    [
        ({"count": True}, r"tree.child.count .*`int`, got `bool`"),
        ({"count": 1.0}, r"tree.child.count .*`int`, got `float`"),
        ({"colour": "green"}, "tree.child.colour must be one of red, blue, not 'green'"),
        ({"side": "\udce9"}, "tree.child.side must be one of left, right"),
        ({"numbers": [1, {"float": "NaN"}]}, r"tree.child.numbers\[1\]"),
        ({"color": "red"}, "tree.child has an unknown field 'color'. Use: numbers, colour"),
        (json.loads('{"child":' * 40 + "null" + "}" * 40), "nests deeper than the limit of 32"),
    ],
)
def test_an_error_names_the_field(child, message):
    with pytest.raises(UsageError, match=message):
        codec.decode(Tree, {"child": child}, "tree")


TEXT = "# coding: latin-1\nname = 'café'\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_text_as_editors_save_it(tmp_path, mark, encoding, line_end):
    (tmp_path / "file").write_bytes(mark + TEXT.replace("\n", line_end).encode(encoding))
    assert codec.read_text(tmp_path / "file") == TEXT


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_declared_encoding_is_honoured(tmp_path, line_end):
    (tmp_path / "file").write_text(TEXT, "latin-1", newline=line_end)
    assert codec.read_text(tmp_path / "file") == TEXT


@pytest.mark.parametrize(
    "raw",
    [b"caf\xe9", b"\n\ncaf\xe9", b"# coding: none\n\xe9", b"# coding: hex\n\xe9", b"\xff\xfea"],
)
def test_an_undeclared_encoding_is_not_guessed(tmp_path, raw):
    (tmp_path / "file").write_bytes(raw)
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        codec.read_text(tmp_path / "file")


@pytest.mark.parametrize(
    ("text", "parse", "cause"),
    [
        ('```json\n{"format": 1}\n```\n', json.loads, "code fence"),
        ("See:\n~~~\nformat = 1\n~~~", tomllib.loads, "code fence"),
        ('// mine\n{"format": 1}', json.loads, "line 1 .* no comment"),
        ("\n", tomllib.loads, "is empty"),
        ("format =\xa01", tomllib.loads, "no-break spaces"),
    ],
)
def test_the_cause_of_a_syntax_error_is_named(tmp_path, text, parse, cause):
    (tmp_path / "file").write_text(text)
    with pytest.raises(UsageError, match=cause):
        codec.read_document(tmp_path / "file", 1, parse)
