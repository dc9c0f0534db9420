import ast
import textwrap

import pytest

from fusecheck.errors import UsageError
from fusecheck.readers.source_file import read_source

CODE = 'import torch\n\n\ndef f(x):\n    return x.to("cpu") + 1\n'

SAVED_AS = {
    "crlf": CODE.replace("\n", "\r\n").encode(),
    "byte-order mark": CODE.encode("utf-8-sig"),
    "declared latin-1": f"# coding: latin-1\n# é\n{CODE}".encode("latin-1"),
    "fence": f"```python\n{CODE}```\n".encode(),
    "unclosed fence": f"```\n{CODE}".encode(),
    "prose": f"It's wrong:\n\n~~~py\n{CODE}~~~\nRun:\n```sh\npython a.py\n```\n".encode(),
    "fenced output": f"```\n{CODE}```\ngives\n```\ntensor([1.]) but not 2\n```\n".encode(),
    "two fences": f"```\n{CODE[:13]}```\nand then\n```\n{CODE[13:]}```".encode(),
    "indented": textwrap.indent(CODE, "    ").encode(),
    "fence in a list": ("1. Run\n" + textwrap.indent(f"```\n{CODE}```\n", "   ")).encode(),
    "non-breaking spaces": CODE.replace(" ", "\u00a0").encode(),
    "curly quotes": CODE.replace('"cpu"', "\u201ccpu\u201d").encode(),
}


@pytest.fixture
def read(tmp_path):
    def saved_and_read(content):
        path = tmp_path / "mon cas é.py"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_source(path)

    return saved_and_read


@pytest.mark.parametrize("form", SAVED_AS)
def test_each_way_of_saving_gives_the_same_code(read, form):
    assert ast.dump(ast.parse(read(SAVED_AS[form]))) == ast.dump(ast.parse(CODE))


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (CODE.encode("utf-16"), "is UTF-16"),
        (b"\n\ncaf\xe9", "0xe9"),
        (b"# coding: none\n", "unknown encoding"),
        (b"# coding: hex\n", "not a text encoding"),
    ],
)
def test_what_python_cannot_read_is_refused_with_the_cause(read, raw, cause):
    with pytest.raises(UsageError, match=f"{cause}.* Save it as UTF-8"):
        read(raw)


def test_valid_code_is_left_alone(read):
    text = '"""Use:\n```\nf(1)\n```\n"""\nspace = "\u00a0"\n'
    assert read(text) == text


def test_a_syntax_error_names_the_line_of_the_file(read):
    with pytest.raises(UsageError, match=r"é\.py, line 5, is not valid Python"):
        read("Look:\n\n```python\nimport torch\ndef f(x:\n```\n")


def test_pasted_nvfuser_text_is_passed_on(read):
    text = "It fails!\nwith FusionDefinition() as fd:\n    build(fd)\n"
    assert read(text) == text
