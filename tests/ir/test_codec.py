import json
import math
import tomllib
from dataclasses import dataclass
from typing import Literal

import pytest

from fusecheck.errors import UsageError
from fusecheck.ir import codec


@dataclass(frozen=True)
class Tree:
    numbers: tuple[bool | int | float, ...] = ()
    colour: Literal["red", "blue"] | None = None
    side: Literal["left", "right"] = "left"
    count: int = 0
    child: "Tree | None" = None


def test_a_record_comes_back_with_the_type_of_each_number():
    tree = Tree((1, 1.0, True, -0.0, math.nan, -math.inf, 2**70), "blue", child=Tree())
    data = json.loads(codec.dumps(codec.encode(tree)))
    assert repr(codec.decode(Tree, data, "tree")) == repr(tree)


@pytest.mark.parametrize(
    ("child", "message"),
    [
        ({"count": True}, r"tree.child.count .*`int`, got `bool`"),
        ({"count": 1.0}, r"tree.child.count .*`int`, got `float`"),
        ({"colour": "green"}, "tree.child.colour is wrong: .*'green'. Use: red, blue."),
        ({"side": "a - at `$.b`"}, "tree.child.side is wrong: .* Use: left, right."),
        ({"side": "\udce9"}, "tree is wrong: .* surrogates"),
        ({"numbers": [1, {"float": "NaN"}]}, r"tree.child.numbers\[1\]"),
        ({"color": "red"}, "tree.child is wrong: .* unknown field `color`. Use: numbers, colour"),
        (json.loads('{"child":' * 40 + "null" + "}" * 40), "nests deeper than the limit of 16"),
    ],
)
def test_an_error_names_the_field(child, message):
    with pytest.raises(UsageError, match=message):
        codec.decode(Tree, {"child": child}, "tree")


TEXT = "name = 'café'\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_text_as_editors_save_it(tmp_path, encoding, line_end):
    (tmp_path / "file").write_text(TEXT, encoding, newline=line_end)
    assert codec.read_text(tmp_path / "file") == TEXT


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [("latin-1", "0xe9"), ("utf-16", "UTF-16"), ("utf-16-le", "UTF-16"), ("utf-16-be", "UTF-16")],
)
def test_another_encoding_is_named_and_not_guessed(tmp_path, encoding, cause):
    (tmp_path / "file").write_text(f"# coding: {encoding}\n{TEXT}", encoding)
    with pytest.raises(UsageError, match=f"{cause}.* Save it as UTF-8"):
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
