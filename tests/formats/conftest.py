import pytest


def _holds(now, stored):
    """Whether `now` has all that is stored. Later formats add fields."""
    if isinstance(stored, dict):
        return all(key in now and _holds(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(_holds, now, stored))
    return now == stored


@pytest.fixture
def holds():
    return _holds
