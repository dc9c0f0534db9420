"""Inductor's settings that a user's script makes, as switches of the form NAME=VALUE."""

import ast
import re
from collections.abc import Iterable
from typing import Any

# A case is data, so it may hold no text that Inductor would run or take for a path.
_NUMBER = re.compile(r"True|False|None|-?(0|[1-9]\d{0,17})(\.\d{1,18})?")
_CHOICE = re.compile(r"_(backends?|search_space)=[A-Za-z_,]{1,60}\Z")


def switch_for(name: str, value: object) -> str | None:
    """None if a case cannot hold the setting."""
    switch = f"{name}={value}"
    return switch if settings_in([switch]) == {name: value} else None


def settings_in(switches: Iterable[str]) -> dict[str, Any]:
    """A setting that this torch lacks is left out, as another backend's switch is."""
    settings = {}
    for switch in (switch for switch in switches if "=" in switch):
        from torch._inductor import config

        name, _, text = switch.partition("=")
        is_known = name in config.get_config_copy()
        if is_known and _NUMBER.fullmatch(text):
            settings[name] = ast.literal_eval(text)
        elif is_known and _CHOICE.search(switch):
            settings[name] = text
    return settings
