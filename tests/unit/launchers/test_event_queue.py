import threading

from meshproof.launchers import Created
from meshproof.launchers.event_queue import Mailbox


def test_taking_the_last_event_never_waits_for_another():
    taken = []

    def take_many():
        for _ in range(100_000):
            mailbox = Mailbox()
            mailbox.put(Created())
            taken.extend(mailbox.take(1))

    taker = threading.Thread(target=take_many, daemon=True)
    taker.start()
    taker.join(120)  # only so that a hang ends
    assert len(taken) == 100_000
