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
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import pytest
from hypothesis.strategies import SearchStrategy
from xdist.scheduler import LoadScopeScheduling

from fusecheck.check.case_files import read_corpus
from fusecheck.errors import UsageError
from fusecheck.execution import machine
from fusecheck.execution.interrupts import Interrupts
from fusecheck.execution.workers import Message, answer, raising
from fusecheck.fuzz.controller import Connection, Controller
from fusecheck.fuzz.engine import run_workers
from fusecheck.fuzz.tasks import Join, Leave, Stop, Test
from fusecheck.ir.case import Case
from fusecheck.options import OPTIONS, given
from fusecheck.report.progress import Progress, ProgressBar
from fusecheck.report.terminal import finding_line
from fusecheck.settings import Settings, settle, slow_from_environment
from fusecheck.store.run import Run
from fusecheck.triage.targets import baseline_build, blank_totals, header_lines, probed

_SHARD_ID = re.compile(r"-(shard\d+)(?=[-\]])")
# Marks a test that failed for what the closing lines say, and not for a reason of its own.
_VERDICT = ("fusecheck", "red")
_TAKE_A_VALUE = {f"--fuzz-{option.flag}" for option in OPTIONS if option.takes_a_value}


class _Red(pytest.fail.Exception):  # type: ignore[misc, name-defined]
    """The campaign's own verdict against a shard."""


@dataclass(frozen=True)
class CampaignShard:
    settings: Settings
    connection: Connection
    shards: int
    backend: str = ""
    number: int = 0
    test: Test = field(default_factory=Test)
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
        settings, test = self.settings, replace(self.test, has_strategy=strategy is not None)
        try:
            with baseline_build(settings, self.backend) as baseline:
                if baseline:
                    # This may be another host than the controller's.
                    probed(settings, self.backend, baseline)
                arguments = (baseline, self.connection, [self.number], test, strategy)
                (end,) = run_workers(settings, self.backend, *arguments)
        except UsageError as error:
            self.connection(-1, Stop(str(error)))
            raise _Red(str(error), pytrace=False) from None
        if red := [finding for finding in end.findings if finding.is_red(settings.fail_on)]:
            lines = (finding_line(each, Path(end.folder), settings.imports) for each in red)
            raise _Red("\n".join(lines), pytrace=False)
        if end.doubts:
            raise _Red("\n".join(end.doubts), pytrace=False)
        if end.findings:
            age = "known" if settings.fail_on == "new" else "older"
            pytest.xfail(f"{len(end.findings)} {age} findings")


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
    for option in OPTIONS:
        flag, name = f"--fuzz-{option.flag}", f"fuzz_{option.name}"
        group.addoption(flag, dest=name, help=option.help, **option.details)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    if os.environ.get("PYTEST_XDIST_AUTO_NUM_WORKERS"):
        return None
    device = config.getoption("fuzz_device") or machine.default_device()
    return machine.automatic_workers(device, _is_slow(config) or slow_from_environment())


def _is_slow(config: pytest.Config) -> bool:
    return bool(config.getoption("slow") or config.getoption("fuzz_slow"))


def pytest_configure(config: pytest.Config) -> None:
    told = getattr(config, "workerinput", {})
    if "fusecheck_problem" in told:
        config.stash[_CAMPAIGN] = NoCampaign(told["fusecheck_problem"])
    elif told:
        connection = partial(_ask_controller, told["fusecheck_channel"])
        settings = pickle.loads(told["fusecheck_settings"])
        config.stash[_CAMPAIGN] = CampaignShard(settings, connection, told["workercount"])
    elif not config.option.help:
        try:
            controller = _controller_from_options(config)
        except UsageError as error:
            if given(vars(config.option), "fuzz_"):
                raise pytest.UsageError(str(error)) from None
            config.stash[_CAMPAIGN] = NoCampaign(str(error))
            config.pluginmanager.register(config.stash[_CAMPAIGN])
            return
        config.pluginmanager.register(ControllerHooks(controller))
        typed = config.invocation_params
        config.invocation_params = replace(typed, args=_with_values_attached(typed.args))
        config.stash[_CAMPAIGN] = CampaignShard(controller.run.settings, controller.handle, 1)


def _ask_controller(channel: Any, worker: int, message: Message[Any]) -> Any:
    channel.send(pickle.dumps((worker, message)))
    return raising(pickle.loads(channel.receive()))


def _with_values_attached(args: tuple[str, ...]) -> tuple[str, ...]:
    """Workers parse these again, and would take the output folder, by then made, for a test."""
    attached: list[str] = []
    for arg in args:
        if attached and attached[-1] in _TAKE_A_VALUE:
            attached[-1] += f"={arg}"
        else:
            attached.append(str(arg))
    return tuple(attached)


def _controller_from_options(config: pytest.Config) -> Controller:
    asked = given(vars(config.option), "fuzz_")
    asked["slow"] = _is_slow(config)
    settings = settle(**asked)

    def say(line: str) -> None:
        capture = config.pluginmanager.get_plugin("capturemanager")
        if reporter := config.pluginmanager.get_plugin("terminalreporter"):
            with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
                reporter.write_line(line)

    # pytest captures the usual stream while tests run.
    progress = ProgressBar(os.fdopen(os.dup(1), "w")) if os.isatty(1) else Progress(say)
    cases, targets = read_corpus(settings), []
    for backend in settings.backends:
        with baseline_build(settings, backend) as baseline:
            targets.append(blank_totals(settings, backend, baseline))
    age = time.time() - psutil.Process().create_time()
    controller = Controller(Run(settings, progress), targets, cases, age)
    if asked.keys() & {"backends", "programs", "seconds", "out"} and not config.option.collectonly:
        # From here on, a run that deselects the campaign has checked nothing, and says so.
        controller.run.begin()
    return controller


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
        test = Test(name, turns.index(tests[item]), len(turns))
        params["campaign_shard"] = replace(shard, test=test)
        places[item] = shard.settings.backends.index(shard.backend)
    # Every worker starts on its shards, so that all share the same stretch of time.
    items.sort(key=places.__getitem__)


class _OneShardEach(LoadScopeScheduling):  # type: ignore[misc]
    """The default scheduler hands neighbouring tests to one worker, which would idle the rest."""

    def _split_scope(self, nodeid: str) -> str:
        shard = _SHARD_ID.search(nodeid)
        return shard[1] if shard else nodeid


class ControllerHooks:
    """The hooks of the process that has the controller."""

    def __init__(self, controller: Controller) -> None:
        self._controller, self._run = controller, controller.run
        self.lines: list[str] = []
        self._interrupts = Interrupts()
        # The workers of each of xdist's nodes that have joined and not left.
        self._workers: dict[object, set[int]] = {}

    def pytest_report_header(self) -> list[str]:
        return header_lines(self._run.settings, [s.totals for s in self._run.stores.values()])

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        channel, workers = node.gateway.newchannel(), self._workers.setdefault(node, set())

        def reply_to(request: bytes) -> None:
            worker, message = pickle.loads(request)
            reply = answer(partial(self._controller.handle, worker), message)
            if isinstance(message, Join) and not isinstance(reply, Exception):
                workers.add(reply.worker)
            if isinstance(message, Leave):
                workers.discard(worker)
            with contextlib.suppress(OSError):
                channel.send(pickle.dumps(reply))

        channel.setcallback(reply_to)
        node.workerinput["fusecheck_channel"] = channel
        node.workerinput["fusecheck_settings"] = pickle.dumps(self._run.settings)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        return _OneShardEach(config, log) if config.getoption("dist") == "load" else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        self._interrupts.install()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object, error: object) -> None:
        self._controller.lose_workers(self._workers.pop(node, ()))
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
        self._controller.close()
        if not self._run.has_begun:
            return
        finished = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        status, self.lines = self._run.finish(interrupted=not finished)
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
