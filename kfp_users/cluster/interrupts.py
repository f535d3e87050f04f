"""Counts SIGINT and SIGTERM, so that they are handled between steps and never during one."""

import signal


class Interrupts:
    def __init__(self, listen: bool = True) -> None:
        self.count = 0
        for number in (signal.SIGTERM, signal.SIGINT) if listen else ():
            signal.signal(number, self._count)

    def _count(self, *_: object) -> None:
        self.count += 1
