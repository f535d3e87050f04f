"""A program that forks simulators, because importing one costs more CPU than most tests ask of it.

Each message on stdin carries two descriptors: a socket, to be the new process's stdin and stdout, and its stderr.
The process reads its arguments from the socket, as a line of JSON, and writes its ID before anything else.
"""

import gc
import json
import os
import signal
import socket
import sys

from kfp_users.sim.__main__ import main

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    gc.freeze()
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        if os.fork() == 0:
            requests.close()
            for source, target in zip((descriptors[0], *descriptors), (0, 1, 2), strict=True):
                os.dup2(source, target)
            sys.argv[1:] = json.loads(input())
            print(os.getpid(), flush=True)
            sys.exit(main())
        for descriptor in descriptors:
            os.close(descriptor)
