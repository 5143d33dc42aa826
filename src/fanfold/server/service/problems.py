"""What a server tells its operator."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from fanfold.errors import FanfoldError

log = logging.getLogger("fanfold.server")


class Problems:
    """What stands in the way of work that is tried again and again. Each is logged once, not at every try."""

    def __init__(self) -> None:
        self.current: dict[str, str] = {}

    @contextmanager
    def of(self, subject: str) -> Iterator[None]:
        """No error gets past this, since the server's other work must go on."""
        try:
            yield
        except Exception as error:
            if self.current.get(subject) != str(error):
                log.error("%s: %s", subject, error, exc_info=not isinstance(error, FanfoldError))
            self.current[subject] = str(error)
        else:
            self.current.pop(subject, None)
