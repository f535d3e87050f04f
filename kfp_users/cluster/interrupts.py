"""SIGINT and SIGTERM as a count, so that they are acted on between steps and never in the middle of one."""

import signal


class Interrupts:
    def __init__(self, listen: bool = True) -> None:
        self.count = 0
        for number in (signal.SIGTERM, signal.SIGINT) if listen else ():
            signal.signal(number, self._note)

    def _note(self, *_: object) -> None:
        self.count += 1
