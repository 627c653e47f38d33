"""Training curves as TensorBoard event files, if the optional dependency is installed."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vigat.training.scalars import listen_to_scalars

FLUSH_SECONDS = 5

log = logging.getLogger(__name__)


@contextmanager
def write_training_scalars(root: Path) -> Iterator[None]:
    """Write the scalars that training reports to a new subdirectory of `root`. Without any, nothing is imported."""
    with ExitStack() as stack:

        @cache
        def open_writer() -> Any:
            if not find_spec("tensorboard"):
                return None
            try:
                from torch.utils.tensorboard import SummaryWriter
            except Exception as error:  # a mismatched protobuf raises various types, and must not stop training
                log.warning(f"Warning: TensorBoard gets no curves, because its import failed ({error}). Reinstall it.")
                return None
            directory = root / f"{datetime.now():%Y%m%d-%H%M%S}"
            log.info(f"Training curves: tensorboard --logdir {root}")
            return stack.enter_context(SummaryWriter(str(directory), flush_secs=FLUSH_SECONDS))

        def write_scalar(tag: str, value: float, step: int) -> None:
            if writer := open_writer():
                writer.add_scalar(tag, value, step)

        stack.enter_context(listen_to_scalars(write_scalar))
        yield
