"""All that makes imports quicker or smaller, apart from those that stand inside functions."""

import gc
import importlib
import sys
import threading
from contextlib import suppress
from types import ModuleType

# Libraries load these where they can, and do without otherwise.
_OPTIONAL = ("_pickle", "bz2", "curses", "lzma")


def load(name: str) -> ModuleType:
    """What an import creates lives as long as we do, so looking for garbage in it is wasted time."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def load_ahead(*names: str) -> None:
    for name in names:
        # The import that needs the module reports this.
        with suppress(ImportError):
            load(name)


def load_meanwhile(*names: str, after: float) -> None:
    """For a caller that is about to wait. `after` leaves it the GIL for so many seconds first."""
    threading.Timer(after, load_ahead, names).start()


def leave_out_optional_modules() -> None:
    """They would cost the daemon 1.1 MiB."""
    for name in _OPTIONAL:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
