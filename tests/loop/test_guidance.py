"""Signal from real Inductor, and the corpus that keeps it."""

import random
from dataclasses import replace

import pytest

from fusecheck.change.aim import aim_of, observed_target
from fusecheck.execution.batching import combined
from fusecheck.execution.executor import Executor
from fusecheck.fuzz import shipped, tasks
from fusecheck.fuzz.aiming import Aiming
from fusecheck.fuzz.corpus import Corpus
from fusecheck.fuzz.feedback import Feedback, Program
from fusecheck.fuzz.mix import Mix
from fusecheck.ir.finding import Totals
from fusecheck.ops.casefile import parse_case
from fusecheck.settings import settle
from fusecheck.store.database import Database
from fusecheck.store.defects import Stamp

REV = "torch/_inductor/lowering.py:rev"


@pytest.fixture
def corpus(tmp_path):
    return Corpus(Database(tmp_path), "", Stamp("now", ""), 16)


@pytest.mark.usefixtures("_own_process")
def test_a_batchs_signal_goes_to_the_program_that_reached_it(case_of):
    plain, flips = (case_of(f"return x{op} + 1", x="torch.rand(4)") for op in ("", ".flip(0)"))
    kept = []

    def send(message):
        if isinstance(message, tasks.Reached):
            return message.signal & {REV}
        kept.extend([message] * isinstance(message, tasks.Keep))
        return None

    target = observed_target(settle(["inductor"], "cpu", seconds=1), "inductor")
    with Executor(target) as tested:
        result = tested.execute(combined([plain, flips]), observe=True, dry=True)
        assert result.verdict.status == "passed"
        assert "cpp_fused" in result.code
        batch = [Program(case, tasks.FRESH, number) for number, case in enumerate((plain, flips))]
        Feedback(tested, send, vouches=False).take(batch, result, alone=False)
    assert [(each.case, each.signal) for each in kept] == [(flips, {REV})]


@pytest.mark.parametrize("path", sorted(shipped.FOLDER.glob("*.xz")), ids=lambda path: path.name)
def test_a_shipped_corpus_opens(path, corpus):
    read = shipped.read_shipped(path)
    corpus.add_shipped(read)
    corpus.add_shipped(read)
    assert len(read.programs) >= len(corpus.entries) > 500
    assert corpus.holders.keys() == read.reachers.keys()
    assert all(parse_case(bytes(text).decode(), path.name).calls for _, text in read.programs)


def test_a_focus_puts_the_programs_that_reach_it_first(corpus):
    corpus.add_shipped(shipped.read_shipped(shipped.shipped_path("inductor", "cuda")))
    settings = replace(settle(["aot_eager"], "cpu"), focus=("_inductor/lowering.py:rev",))
    aiming = Aiming(aim_of(settings, "aot_eager"), corpus, Totals("inductor", "cpu"))
    corpus.schedule(aiming.closeness())
    assert corpus.next_batch()[0].key in corpus.reachers(REV)


def test_holders_of_rare_signal_are_varied_most(corpus, case_of):
    common, rare = (case_of(f"return x.{op}()", x="torch.rand(2)") for op in ("abs", "neg"))
    for case, name in ((common, "common"), (rare, "rare")):
        assert corpus.admit(case, {name}, "", passed_alone=False)
    assert not corpus.admit(case_of("return x + x", x="torch.rand(2)"), {"rare"}, "", False)
    corpus.hits["common"] = 100
    choose = random.Random(0)
    assert [corpus.parent(choose, is_guided=True) for _ in range(40)].count(rare) > 30


def test_time_goes_to_the_source_that_yields_and_none_starves():
    mix, choose = Mix(0), random.Random(0)
    mix.credit([tasks.SEED], 50)
    drawn = [mix.by_yield([tasks.FRESH, tasks.SEED], choose, 1000) for _ in range(400)]
    assert 20 < drawn.count(tasks.FRESH) < 100


def test_variations_take_the_lead_once_signal_has_dried_up():
    mix, choose, sources = Mix(0), random.Random(0), [tasks.SEED, tasks.VARIED]
    for _ in range(10):
        mix.credit([tasks.SEED], 50)
    early = [mix.by_yield(sources, choose, 1000) for _ in range(400)].count(tasks.VARIED)
    mix.spent.update(dict.fromkeys(sources, 100))
    late = [mix.by_yield(sources, choose, 1000) for _ in range(400)].count(tasks.VARIED)
    assert early < 100 < 200 < late


def test_the_programs_of_a_compile_share_its_credit():
    mix, choose, sources = Mix(0), random.Random(0), [tasks.FRESH, tasks.SEED]
    mix.credit([tasks.FRESH, *[tasks.SEED] * 3], 80)
    drawn = [mix.by_yield(sources, choose, 1000) for _ in range(1000)]
    assert 200 < drawn.count(tasks.FRESH) < 320


def test_seeds_have_the_lead_while_the_corpus_is_small():
    mix, choose, sources = Mix(0), random.Random(0), [tasks.FRESH, tasks.SEED, tasks.VARIED]
    cold, warm = ([mix.by_yield(sources, choose, size) for _ in range(400)] for size in (10, 1000))
    assert max(sources, key=cold.count) == tasks.SEED
    assert max(sources, key=warm.count) == tasks.VARIED


def test_programs_that_are_compiled_alone_keep_the_shipped_order(tmp_path):
    read = shipped.read_shipped(shipped.shipped_path("nvfuser", "cuda"))
    corpus = Corpus(Database(tmp_path), "", Stamp("now", ""), 1)
    corpus.add_shipped(read)
    corpus.schedule({})
    first = list(corpus.entries)[:40]
    assert len({corpus.entries[key].kind for key in first}) > 1
    assert [corpus.next_batch()[0].key for _ in first] == first
