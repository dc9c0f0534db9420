"""The campaign as a pytest plugin.

Load it with `pytest_plugins = ["fusecheck.plugin"]` in a conftest.py.
It has no entry point, so installing fusecheck changes no other project's pytest runs.
"""

import argparse
import contextlib
import math
import os
import pickle
import re
import time
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from typing import Any, cast

import psutil
import pytest
from hypothesis.strategies import SearchStrategy
from xdist.scheduler import LoadScopeScheduling

from fusecheck.campaign.corpus import read_corpus
from fusecheck.campaign.drawing import Source
from fusecheck.campaign.interrupts import Interrupts
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.remote import LedgerServer, RemoteLedger
from fusecheck.campaign.settings import Settings, header_lines, settle, slow_from_environment
from fusecheck.campaign.shard import run_shard
from fusecheck.errors import UsageError
from fusecheck.execution import machine
from fusecheck.ir.case import Case
from fusecheck.report.outcome import is_red
from fusecheck.report.progress import Progress, ProgressBar
from fusecheck.report.terminal import finding_line

_SHARD_ID = re.compile(r"-(shard\d+)(?=[-\]])")
# Marks a test that failed for what the closing lines say, and not for a reason of its own.
_VERDICT = ("fusecheck", "red")
_BARE_OPTION = re.compile(r"--fuzz-(?:out|known|backend|import|baseline|history|corpus)")


class _Red(pytest.fail.Exception):  # type: ignore[misc, name-defined]
    """The campaign's own verdict against a shard."""


@dataclass(frozen=True)
class CampaignShard:
    settings: Settings
    ledger: Ledger
    shards: int
    backend: str = ""
    number: int = 0
    source: Source = field(default_factory=Source)
    _strategies: list[object] = field(default_factory=list, init=False, compare=False)

    def run(self, strategy: SearchStrategy[Case] | None = None) -> None:
        """Run the campaign on `strategy`, or on its own.

        Fails on a finding that makes the run red. Any other makes it an expected failure.
        """
        if not isinstance(strategy, SearchStrategy | None):
            pytest.fail(
                f"run takes a Hypothesis strategy of cases, not a {type(strategy).__name__}. "
                "Write campaign_shard.run(cases()).",
                pytrace=False,
            )
        self._strategies.append(strategy)
        if strategy is not self._strategies[0]:
            pytest.fail(
                "a test has the budget for one strategy, and this is its second. Parametrize the "
                "test, or join the strategies with |.",
                pytrace=False,
            )
        settings, ledger = self.settings, self.ledger
        source = replace(self.source, strategy=strategy)
        met, problem = run_shard(settings, self.backend, ledger, self.number, source)
        findings = [r.finding for r in ledger.records(self.backend) if r.finding.id in met]
        if red := [finding for finding in findings if is_red(finding, settings.fail_on)]:
            lines = (finding_line(each, ledger.folder_path(), settings.imports) for each in red)
            raise _Red("\n".join(lines), pytrace=False)
        if problem:
            raise _Red(problem, pytrace=False)
        if findings:
            pytest.xfail(
                f"{len(findings)} {'known' if settings.fail_on == 'new' else 'older'} findings"
            )


@dataclass(frozen=True)
class NoCampaign:
    """Stands in for a campaign that cannot start, so that a project's other tests still run."""

    problem: str

    def run(self, strategy: object = None) -> None:
        pytest.fail(self.problem, pytrace=False)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["fusecheck_problem"] = self.problem


_CAMPAIGN = pytest.StashKey[CampaignShard | NoCampaign]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fusecheck")
    # A project that loads this plugin may have a --slow of its own, which then serves for both.
    with contextlib.suppress(ValueError, argparse.ArgumentError):
        group.addoption("--slow", action="store_true", help="a fresh seed and a deep budget")
    add = group.addoption
    add("--fuzz-backend", action="append", default=[], metavar="NAME", help="may be repeated")
    add(
        "--fuzz-device",
        type=str.lower,
        choices=("cpu", "cuda"),
        help="default: cuda if there is a GPU",
    )
    add("--fuzz-seed", type=int, metavar="N")
    add("--fuzz-programs", type=int, metavar="N", help="programs for each backend")
    add("--fuzz-seconds", type=float, metavar="S", help="seconds for each backend")
    add(
        "--fuzz-known",
        action="append",
        default=[],
        metavar="FILE|shipped|none",
        help="known issues",
    )
    add("--fuzz-out", metavar="DIR", help="default: a new folder under reports/")
    add("--fuzz-import", action="append", default=[], metavar="MODULE", help="registers ops")
    add("--fuzz-baseline", metavar="COMMAND", help="runs a script on the build to compare with")
    add("--fuzz-history", metavar="DIR", help="what earlier runs learnt; made if missing")
    add("--fuzz-corpus", action="append", default=[], metavar="PATH", help="cases to run and vary")
    add("--fuzz-option", action="append", default=[], metavar="NAME=VALUE", help="fixes a switch")
    add("--fuzz-gradients", action="store_const", const=True, help="in every program that has any")
    add("--fuzz-no-gradients", action="store_const", const=True, help="in no program")
    add("--fuzz-fail-on", type=str.lower, choices=("new", "regression"), help="default: new")


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    if os.environ.get("PYTEST_XDIST_AUTO_NUM_WORKERS"):
        return None
    device = config.getoption("fuzz_device") or machine.default_device()
    return machine.automatic_workers(
        device, bool(config.getoption("slow")) or slow_from_environment()
    )


def pytest_configure(config: pytest.Config) -> None:
    given = getattr(config, "workerinput", {})
    if "fusecheck_problem" in given:
        config.stash[_CAMPAIGN] = NoCampaign(given["fusecheck_problem"])
    elif given:
        channel = given["fusecheck_channel"]
        ledger = cast(Ledger, RemoteLedger(channel.send, channel.receive))
        settings = pickle.loads(given["fusecheck_settings"])
        config.stash[_CAMPAIGN] = CampaignShard(settings, ledger, given["workercount"])
    elif not config.option.help:
        try:
            controller = _controller_from_options(config)
        except UsageError as error:
            if _has_fuzz_option(config):
                raise pytest.UsageError(str(error)) from None
            config.stash[_CAMPAIGN] = NoCampaign(str(error))
            config.pluginmanager.register(config.stash[_CAMPAIGN])
            return
        config.pluginmanager.register(controller)
        typed = config.invocation_params
        config.invocation_params = replace(typed, args=_with_values_attached(typed.args))
        config.stash[_CAMPAIGN] = CampaignShard(controller.ledger.settings, controller.ledger, 1)


def _has_fuzz_option(config: pytest.Config) -> bool:
    options = vars(config.option).items()
    return any(name.startswith("fuzz_") and value not in (None, []) for name, value in options)


def _with_values_attached(args: tuple[str, ...]) -> tuple[str, ...]:
    """Workers parse these again, and would take the output folder, by then made, for a test."""
    attached: list[str] = []
    for arg in args:
        if attached and _BARE_OPTION.fullmatch(attached[-1]):
            attached[-1] += f"={arg}"
        else:
            attached.append(str(arg))
    return tuple(attached)


def _controller_from_options(config: pytest.Config) -> "Controller":
    option = config.option
    settings = settle(
        option.fuzz_backend,
        option.fuzz_device,
        seed=option.fuzz_seed,
        programs=option.fuzz_programs,
        seconds=option.fuzz_seconds,
        slow=bool(option.slow),
        known=option.fuzz_known,
        out=option.fuzz_out,
        imports=option.fuzz_import,
        baseline=option.fuzz_baseline,
        history=option.fuzz_history,
        fail_on=option.fuzz_fail_on,
        corpus=option.fuzz_corpus,
        gradients=False if option.fuzz_no_gradients else option.fuzz_gradients,
        options=option.fuzz_option,
    )

    def say(line: str) -> None:
        capture = config.pluginmanager.get_plugin("capturemanager")
        if reporter := config.pluginmanager.get_plugin("terminalreporter"):
            with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
                reporter.write_line(line)

    # pytest captures the usual stream while tests run.
    progress = ProgressBar(os.fdopen(os.dup(1), "w")) if os.isatty(1) else Progress(say)
    corpus = read_corpus(settings)
    ledger = Ledger(settings, progress, time.time() - psutil.Process().create_time(), corpus)
    asked = option.fuzz_backend or option.fuzz_programs or option.fuzz_seconds or option.fuzz_out
    if asked and not option.collectonly:
        # From here on, a run that deselects the campaign has checked nothing, and says so.
        ledger.folder_path()
    return Controller(ledger)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "campaign_shard" not in metafunc.fixturenames:
        return
    campaign = metafunc.config.stash[_CAMPAIGN]
    if isinstance(campaign, NoCampaign):
        metafunc.parametrize("campaign_shard", [campaign], ids=["unavailable"])
        return
    backends = campaign.settings.backends
    shards = [
        pytest.param(
            replace(campaign, backend=backend, number=number), id=f"{backend}-shard{number}"
        )
        for backend in backends
        for number in range(campaign.shards)
    ]
    metafunc.parametrize("campaign_shard", shards)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    if call.excinfo and call.excinfo.errisinstance(_Red):
        item.user_properties.append(_VERDICT)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Give each campaign test its turn, and put the shards first, one backend after another."""
    given = {item: getattr(item, "callspec", None) for item in items}
    shards = {
        item: call.params
        for item, call in given.items()
        if call and isinstance(call.params.get("campaign_shard"), CampaignShard)
    }
    # A test's shards differ in that parameter alone.
    tests = {item: (item.nodeid.partition("[")[0], _SHARD_ID.sub("", item.name)) for item in shards}
    places = dict.fromkeys(items, math.inf)
    for item, params in shards.items():
        shard = params["campaign_shard"]
        peers = (tests[i] for i in shards if shards[i]["campaign_shard"].backend == shard.backend)
        turns = list(dict.fromkeys(peers))
        _, name = tests[item]
        source = Source(None, turns.index(tests[item]), len(turns), name)
        params["campaign_shard"] = replace(shard, source=source)
        places[item] = shard.settings.backends.index(shard.backend)
    # Every worker starts on its shards, so that all share the same stretch of time.
    items.sort(key=places.__getitem__)


class _OneShardEach(LoadScopeScheduling):  # type: ignore[misc]
    """The default scheduler hands neighbouring tests to one worker, which would idle the rest."""

    def _split_scope(self, nodeid: str) -> str:
        shard = _SHARD_ID.search(nodeid)
        return shard[1] if shard else nodeid


class Controller:
    """The hooks of the process that owns the ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.lines: list[str] = []
        self._server = LedgerServer(ledger)
        self._interrupts = Interrupts()

    def pytest_report_header(self) -> list[str]:
        return header_lines(self.ledger.settings)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        channel = node.gateway.newchannel()

        def answer(request: bytes) -> None:
            with contextlib.suppress(OSError):
                channel.send(self._server.answer(request))

        channel.setcallback(answer)
        node.workerinput["fusecheck_channel"] = channel
        node.workerinput["fusecheck_settings"] = pickle.dumps(self.ledger.settings)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        return _OneShardEach(config, log) if config.getoption("dist") == "load" else None

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        if _SHARD_ID.search(crashitem):
            with self._server.lock:
                self.ledger.lose_worker()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        self._interrupts.install()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        # xdist starts a replacement next, which dies with a traceback if it is left half started.
        if error:
            self._interrupts.hold()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self) -> None:
        self._interrupts.release()

    def pytest_unconfigure(self) -> None:
        self._interrupts.uninstall()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        self._server.close()
        if not self.ledger.has_begun:
            return
        finished = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        status, self.lines = self.ledger.finish(interrupted=not finished)
        if status and exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, Any, Any]:
        # JUnit has each shard's findings by now. The terminal gets them once, in our section.
        for report in terminalreporter.stats.get("failed", ()) if self.lines else ():
            if _VERDICT in map(tuple, report.user_properties):
                report.longrepr = "See the fusecheck section below."
        result = yield
        if self.lines:
            terminalreporter.section("fusecheck")
            for line in self.lines:
                terminalreporter.write_line(line)
        return result
