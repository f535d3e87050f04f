"""Counts SIGINT and SIGTERM, so that they are handled between steps and never during one."""

import signal


class Interrupts:
    def __init__(self, listen: bool = True, *, hangup: bool = False) -> None:
        """With `hangup`, a terminal that closes counts too, unless the process was started with nohup."""
        self.count = 0
        hangs_up = [signal.SIGHUP] * (hangup and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
        for number in (signal.SIGTERM, signal.SIGINT, *hangs_up) if listen else ():
            signal.signal(number, self._count)

    def _count(self, *_: object) -> None:
        self.count += 1
