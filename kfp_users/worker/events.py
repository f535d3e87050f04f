"""Steps at the end of a test that need Locust's internals. The plugin listens, and performs them."""

from locust.event import EventHook

# environment. The last call has ended, so Locust's users can be stopped.
calls_ended = EventHook()
# environment. Every user has stopped, so Locust's statistics are final.
users_stopped = EventHook()
