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
