from hypothesis import HealthCheck, settings

pytest_plugins = ["fusecheck.plugin"]

# The harness's own tests are seeded, so that they pass or fail the same way everywhere.
settings.register_profile(
    "harness",
    parent=settings.get_profile("default"),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("harness")


def pytest_configure(config):
    # A timed run must end on time, so it is the campaign alone unless tests are named.
    if config.option.fuzz_seconds and config.args_source == config.ArgsSource.TESTPATHS:
        config.args = ["tests/fuzz"]
