"""Finding a task or a model by its name: one of ours, or the user's own as package.module:factory."""

import importlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ps_trainer.errors import BadInput


def find(flag: str, name: str, ours: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    if name in ours:
        return ours[name]
    module, _, attribute = name.partition(":")
    if not attribute:
        raise BadInput(f"{flag} {name} does not go with this task. Use {' or '.join(ours)}.")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        factory = getattr(importlib.import_module(module), attribute, None)
    except (ImportError, SyntaxError) as error:
        raise BadInput(
            f"{flag} {name}: cannot import {module} ({error}). Install it on every machine, or start from its folder."
        ) from None
    if not callable(factory):
        raise BadInput(f"{flag} {name}: {module} has no function or class {attribute}. Check the name after the colon.")
    return factory  # type: ignore[no-any-return]
