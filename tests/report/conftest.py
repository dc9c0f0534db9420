"""Records for the report's tests: a run with a new, a known and a fixed finding."""

from dataclasses import replace

import pytest
from hypothesis import strategies as st

from fusecheck.ir.case import Call, Case, Input, Options, Program, Storage, Values, View, make_node
from fusecheck.ir.finding import Finding, FixedIssue, Summary, Totals
from fusecheck.ir.layout import Layout
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Failure, WrongElement


@pytest.fixture(scope="session")
def sample_case():
    """A gapped view and an expanded one share a storage, and the second call writes the first."""
    program = Program(
        (Input("x", "float32"), Input("y", "float32"), Input("s", "float64", "number")),
        (
            make_node("a", "mul", "y", "s"),
            make_node("", "add_", "x", "a"),
            make_node("b", "neg", "x"),
        ),
        ("b",),
    )
    views = (View(0, Layout((2, 3), (4, 1), 1)), View(0, Layout((2, 3), (0, 1), 9)))
    call = Call((*views, 2.5), (Storage("float32", 12, Values("ramp")),))
    return Case(program, (call, call), Options(symbolic_sizes=True))


@pytest.fixture(scope="session")
def sample_finding():
    failure = Failure(
        "value",
        "output 0: 2 of 6 elements are wrong",
        call=1,
        value="b",
        output=0,
        shape=(2, 3),
        wrong=2,
        elements=(
            WrongElement((0, 1), "7.0", "3.0", "3.0", "3.0"),
            WrongElement((1, 2), "9.0", "0.5", "0.49", "0.51"),
        ),
        positions=(1, 5),
    )
    return Finding(
        id="value-0123456789",
        backend="nvfuser",
        kind="value",
        status="new",
        hits=3,
        ops=("mul", "add_", "neg"),
        path="findings/value-0123456789",
        title="Wrong values after a write to a gapped input",
        device="cuda",
        signature=Signature("nvfuser", "value", features=("op:add_", "layout:gapped")),
        failure=failure,
        confirmed=True,
        repro_fails=True,
        shrunk=True,
        location="In segment 0, of the reduction scheduler.",
        environment={"torch": "2.10.0", "GPU": "NVIDIA H100"},
    )


@pytest.fixture(scope="session")
def sample_summary(sample_finding):
    known = replace(
        sample_finding,
        id="mutation-9876543210",
        path="findings/mutation-9876543210",
        kind="mutation",
        status="known",
        hits=40,
        title="A write lands in a gap",
        failure=Failure("mutation", "1 wrong", value="x", storage=0, wrong=1, positions=(4,)),
        upstream="https://tracker.example/issues/7",
    )
    lane = Totals(
        "nvfuser",
        "cuda",
        programs=1200,
        calls=6000,
        unsupported=300,
        failed=43,
        float_elements=1000,
        decided_elements=987,
        seconds=120.0,
        environment={"torch": "2.10.0"},
        coverage={"op": {"add": 700, "neg": 70}, "scheduler": {"pointwise": 900}},
    )
    fixed = FixedIssue("error-5555555555", "nvfuser", "An empty reduction asserts")
    return Summary(17, (lane,), (known, sample_finding), (fixed,))


@pytest.fixture(scope="session")
def summary_saying(sample_summary):
    """Makes a summary in which every free-text field holds the given text."""

    def build(text):
        findings = tuple(
            replace(
                finding,
                **dict.fromkeys(("backend", "device", "title", "location", "upstream"), text),
                path=text,
                notes=(text,),
                environment={text: text},
                signature=Signature(text, finding.kind, text, (text,)),
                failure=replace(
                    finding.failure,
                    message=text,
                    value=text,
                    elements=(WrongElement((0,), text, text, text, text + "0"),),
                ),
            )
            for finding in sample_summary.findings
        )
        lane = Totals(text, text, faults=1, environment={text: text}, coverage={text: {text: 1}})
        return Summary(1, (lane,), findings, (FixedIssue(text, text, text, text),), started=text)

    return build


@pytest.fixture(scope="session")
def awkward_text():
    """A strategy for text that means something to HTML, Markdown, GitHub or a terminal."""
    markup = ["<script>", "</pre>", "<!--", "&lt;", '"', "'", "{{ 7 }}", "javascript:x", "//host"]
    markdown = [
        "`",
        "```",
        "~~~",
        "|",
        "\\",
        "*",
        "_",
        "# ",
        "- ",
        "1. ",
        "![a](b)",
        "$",
        "@me",
        "#1",
    ]
    controls = ["\n", "\r", "\t", " ", "\x00", "\x1b[31m", "\x1b", "\x85", "\u202e", "\ud800"]
    pieces = st.sampled_from([*markup, *markdown, *controls]) | st.text(max_size=3)
    return st.lists(pieces, max_size=8).map("".join)
