"""An insert is all or nothing to an interrupt, to another thread and to a forked child."""

import itertools
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

from tests.support.processes import in_fork
from voxelops import HashTable

OLD = 100
every_insert = pytest.mark.parametrize(
    ("reserved", "valued"),
    [(False, True), (True, True), (True, False)],
    ids=["growing", "in place", "keys alone"],
)


class Insert:
    """A table of `OLD` entries, and an insert that overwrites half of them and adds more."""

    def __init__(self, count, reserved, valued):
        self.table = HashTable(torch.int64, torch.int64, capacity=reserved * (count + 2 * OLD))
        self.keys = torch.arange(OLD // 2 + count)
        self.table.insert(self.keys, -self.keys - 7)  # leaves other bits in unused memory
        if reserved:
            self.table.clear()
        else:
            self.table = HashTable(torch.int64, torch.int64)
        self.before = -1 - self.keys[:OLD]
        self.table.insert(self.keys[:OLD], self.before)
        given = self.keys[OLD // 2 :]
        self.arguments = given, given * 3 if valued else None
        self.after = self.keys * 3 * valued
        self.after[: OLD // 2 if valued else OLD] = self.before[: OLD // 2 if valued else OLD]

    def run(self):
        self.table.insert(*self.arguments)

    def assert_holds(self, expected):
        values, found = self.table.query(self.keys)
        assert torch.equal(found, self.keys < len(expected)), f"{found.sum()} keys are found"
        assert torch.equal(values[found], expected), "the values are wrong"
        assert all(map(torch.equal, self.table.items(), (self.keys[: len(expected)], expected)))

    def assert_all_or_nothing(self):
        self.assert_holds(self.before if len(self.table) == OLD else self.after)
        self.run()
        self.assert_holds(self.after)


def interrupted_at(step, call):
    """Raises KeyboardInterrupt at one of the places where Python would handle a signal.

    Those are the start of a Python function and the return from a native one. Says whether the
    call got that far.
    """
    places = itertools.count()

    def profile(frame, event, _):
        if event in ("call", "c_return") and next(places) == step:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@every_insert
def test_an_interrupt_at_every_step(reserved, valued):
    def child(say):
        for step in itertools.count():
            say(f"step {step}")
            insert = Insert(500, reserved, valued)
            reached = interrupted_at(step, insert.run)
            insert.assert_all_or_nothing()
            if not reached:
                break
        assert step > 2

    in_fork(child, timeout=120)


@every_insert
def test_a_signal_during_two_million_keys(reserved, valued):
    def child(say):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        insert, start = Insert(2_000_000, reserved, valued), time.perf_counter()
        insert.run()
        duration = time.perf_counter() - start
        for part in (0.1, 0.5, 0.9):
            say(f"after {part} of the insert")
            insert = Insert(2_000_000, reserved, valued)
            try:
                signal.setitimer(signal.ITIMER_REAL, part * duration)
                insert.run()
                time.sleep(600)
            except KeyboardInterrupt:
                insert.assert_all_or_nothing()

    in_fork(child, timeout=300)


@contextmanager
def inserting(table, start, batches):
    """Another thread inserts batches of keys from `start` on, with values of key + 1."""

    def work():
        for keys in torch.arange(start, start + sum(batches)).split(batches):
            table.insert(keys, keys + 1)

    with ThreadPoolExecutor(1) as pool:
        yield (future := pool.submit(work))
        future.result()


GROWING = [2**power for power in range(14, 22)]


def test_updates_are_not_lost_while_the_table_grows():
    keys = torch.arange(10_000)
    for _ in range(3):
        table, done = HashTable(torch.int64, torch.int64), 0
        table.insert(keys)
        with inserting(table, len(keys), GROWING) as other:
            while done < len(keys) and not (done and other.done()):
                assert table.update(keys[done : done + 1], keys[done : done + 1] + 1).all()
                done += 1
                time.sleep(1e-4)
        lost = table.query(keys[:done])[0] != keys[:done] + 1
        assert int(lost.sum()) == 0


@pytest.mark.parametrize("capacity", [0, sum(GROWING)], ids=["growing", "in place"])
def test_a_query_sees_all_of_an_insert_or_none(capacity):
    table = HashTable(torch.int64, torch.int64, capacity=capacity)
    keys = torch.arange(0, sum(GROWING), 1024)
    whole = {total // 1024 for total in itertools.accumulate(GROWING, initial=0)}
    with inserting(table, 0, GROWING) as other:
        finished = False
        while not finished:
            finished = other.done()
            values, found = table.query(keys)
            assert int(found.sum()) in whole
            assert torch.equal(values, (keys + 1) * found)
    assert found.all()


@pytest.mark.parametrize("reserved", [False, True], ids=["growing", "in place"])
def test_a_child_forked_during_an_insert_has_a_whole_table(reserved):
    for delay in (0.002, 0.02):
        insert = Insert(2_000_000, reserved, True)
        thread = threading.Thread(target=insert.run)
        thread.start()
        time.sleep(delay)
        try:
            in_fork(lambda _, insert=insert: insert.assert_all_or_nothing())
        finally:
            thread.join()
        insert.assert_holds(insert.after)
