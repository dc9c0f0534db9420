"""Seeds are drawn in a process of their own, which is slow to start, so one test looks at all."""

import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from fusecheck import trace_case
from fusecheck.backends import driver_for, driver_named
from fusecheck.eager.arguments import make_arguments
from fusecheck.execution.judge import judge
from fusecheck.ir.case import Options
from fusecheck.ops import OPS
from fusecheck.ops.casefile import case_json, parse_case
from fusecheck.ops.generic import base_name
from fusecheck.ops.source import function_source
from fusecheck.ops.vocabulary import settings_of
from fusecheck.readers.seeds import KINDS, lone_case, named_ops, seed_case
from fusecheck.readers.seeds.seed import Seed, Turn, case_of_call
from fusecheck.strategies.choices import Details

INDUCTOR = driver_named("inductor").vocabulary()
# With samples of its own, called only by a backward pass, and in no sample at all.
NAMED = ("aten.kthvalue", "aten.hardswish_backward", "aten._add_relu")


def harvest():
    from torch._inductor import config
    from torch._inductor.fx_passes import group_batch_fusion, split_cat

    seeds = {seed.name: seed for kind in KINDS for seed in kind()}

    def samples(name, count):
        chosen = next(seed for key, seed in seeds.items() if key.startswith(name))
        turns = (Turn(Details(str(i)), ["float32"], 0, i) for i in range(count))
        return [function_source(case.program) for turn in turns if (case := chosen.make(turn))]

    found = {
        "mixed": [seed_case(0, turn, INDUCTOR) for turn in range(64)],
        "again": [seed_case(0, turn, INDUCTOR) for turn in reversed(range(16))][::-1],
        "other seed": [seed_case(1, turn, INDUCTOR) for turn in range(16)],
        "nvfuser": [seed_case(0, turn, driver_named("nvfuser").vocabulary()) for turn in range(32)],
        "embedding": samples("nn.Embedding", 4) + samples("nn.functional.embedding", 12),
        "pool": samples("nn.functional.max_pool2d", 12),
        "attention": samples("_sfdp_pattern_1 ", 1),
        "split": samples("merge_getitem_cat", 3),
        "wanted switches": {seed.switch for seed in seeds.values()},
        "passes": {
            *(*split_cat.PRE_GRAD_PATTERNS, *split_cat.POST_GRAD_PATTERNS),
            *(*group_batch_fusion.PRE_GRAD_FUSIONS, *group_batch_fusion.POST_GRAD_FUSIONS),
        },
        "settings": set(config.get_config_copy()),
    }
    for op in NAMED:
        found[op] = [lone_case(0, turn, INDUCTOR.restricted([op])) for turn in range(3)]
    drawing = trace_case(lambda x: x * torch.randn_like(x), torch.ones(3))
    named_ops.seeds = lambda op: [Seed(op, lambda turn: replace(drawing, options=Options()))]
    found["drawing"] = lone_case(0, 0, INDUCTOR.restricted(NAMED))
    named_ops.seeds = lambda op: [Seed(op, lambda turn: 1 / 0)]
    return found | {"broken": seed_case(0, 0, INDUCTOR.restricted(NAMED))}


@pytest.mark.lengthy
def test_seeds(tmp_path):
    path = tmp_path / "drawn"
    subprocess.run([sys.executable, __file__, path], check=True)
    drawn = pickle.loads(path.read_bytes())
    most_turns_give_a_case_that_eager_passes(drawn)
    a_case_depends_on_its_seed_and_turn_alone(drawn)
    seeds_keep_their_spelling_and_options(drawn)
    a_backend_without_generic_nodes_gets_records(drawn)
    any_aten_op_can_be_named(drawn)
    a_seed_that_raises_costs_its_turn_alone(drawn)
    a_seed_that_draws_gets_eagers_stream(drawn)
    the_switches_are_those_of_the_installed_torch(drawn)


def most_turns_give_a_case_that_eager_passes(drawn):
    cases = list(filter(None, drawn["mixed"]))
    assert len(cases) >= 48
    eager = driver_for(lambda function: function)
    eager.random_settings = {}
    for case in cases:
        assert parse_case(case_json(case), "case.json") == case
        verdict = judge(case, eager, "cpu")
        assert verdict.status == "passed", f"{verdict.reason}\n{case_json(case)}"


def a_case_depends_on_its_seed_and_turn_alone(drawn):
    assert drawn["again"] == drawn["mixed"][:16] != drawn["other seed"]


def seeds_keep_their_spelling_and_options(drawn):
    assert any("padding_idx=" in text for text in drawn["embedding"])
    assert any("ceil_mode=True" in text for text in drawn["pool"])
    assert "softmax(dim=-1)" in drawn["attention"][0]
    assert drawn["split"]
    assert all("torch.split(" in text and "torch.cat(" in text for text in drawn["split"])


def a_backend_without_generic_nodes_gets_records(drawn):
    ops = {node.op for case in filter(None, drawn["nvfuser"]) for node in case.program.nodes}
    assert ops
    assert not any(OPS[op].generic for op in ops)


def any_aten_op_can_be_named(drawn):
    for op in NAMED:
        called = {base_name(n.op) for case in filter(None, drawn[op]) for n in case.program.nodes}
        assert op.removeprefix("aten.") in called


def a_seed_that_raises_costs_its_turn_alone(drawn):
    assert drawn["broken"] is None


def a_seed_that_draws_gets_eagers_stream(drawn):
    assert drawn["drawing"].options.switches == ("fallback_random",)


def the_switches_are_those_of_the_installed_torch(drawn):
    names = {switch.name for switch in INDUCTOR.switches} - {"autocast"}
    settings = settings_of(INDUCTOR.switches, names)
    assert settings.keys() <= drawn["settings"]
    assert {*settings["pre_grad_fusion_options"], *settings["post_grad_fusion_options"]} <= drawn[
        "passes"
    ]
    assert drawn["wanted switches"] & drawn["passes"] <= names


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(harvest()))


def test_long_operands_of_one_range_get_different_data():
    case = case_of_call(torch.sub, *(torch.linspace(-1, 1, 100) for _ in range(2)))
    assert not torch.equal(*make_arguments(case.program, case.calls[0]))


def test_a_product_of_batches_stays_one_op():
    case = case_of_call(lambda a, b: a @ b, torch.rand(2, 3, 4, 5), torch.rand(2, 3, 5, 2))
    assert [base_name(node.op) for node in case.program.nodes] == ["matmul"]
