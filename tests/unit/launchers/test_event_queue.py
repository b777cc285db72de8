import threading

from meshproof.launchers.event_queue import EventQueue
from meshproof.launchers.events import Created


def test_taking_the_last_event_never_waits_for_another():
    taken = []

    def take_many():
        for _ in range(100_000):
            event_queue = EventQueue()
            event_queue.put(Created())
            taken.extend(event_queue.take(1))

    taker = threading.Thread(target=take_many, daemon=True)
    taker.start()
    taker.join(120)  # only so that a hang ends
    assert len(taken) == 100_000
