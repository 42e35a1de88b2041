import enum
import io
import random
import sys
import threading
import zipfile
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_ext.common import names
from zoo.runs.snapshot import MismatchError, Snapshot, capture, restore


class Mood(enum.Enum):
    CALM = 1
    CROSS = 2


class Point(NamedTuple):
    x: int
    y: int


@dataclass(slots=True)
class Monster:
    health: int


class World:
    def __init__(self, **state):
        vars(self).update(state)

    def attack(self):
        return self


def carried(old, new=None):
    """``new``, after the state of ``old`` has gone through a file into it."""
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        capture({"root": old}).write(archive, "state")
        return restore(Snapshot.read(archive, "state"), {"root": World() if new is None else new})["root"]


@pytest.mark.parametrize(
    "value",
    [
        Mood.CROSS,
        Point(1, 2),
        [Monster(3)],
        {(1, 2): {b"x"}},
        deque([1], maxlen=2),
        np.float32(0.1),
        float("inf"),
        2**90,
    ],
    ids=repr,
)
def test_a_value_keeps_its_type(value):
    back = carried(World(value=value)).value
    assert (back, repr(back)) == (value, repr(value))


def test_two_names_for_one_thing_stay_so():
    board, monster = np.zeros(2), Monster(1)
    old = World(board=board, again=[board], boss=monster, all=[Monster(2), monster])
    old.me, old.plan = old, old.attack
    new = carried(old)
    assert new.again[0] is new.board
    assert new.all[1] is new.boss
    assert new.me is new.plan() is new


def test_one_thing_that_became_two():
    only = Monster(0)
    new = carried(World(a=Monster(1), b=Monster(2)), World(a=only, b=only))
    assert (new.a.health, new.b.health) == (1, 2)


def test_generators_go_on():
    old = World(a=np.random.default_rng(1), b=np.random.RandomState(2), c=random.Random(3))
    new = carried(old)
    assert [g.random() for g in vars(new).values()] == [g.random() for g in vars(old).values()]


def test_closures_factories_and_tensors_are_kept_in_place():
    def counter(start):
        def count():
            return start

        return count

    new = World(count=counter(0), visits=defaultdict(list), weight=(weight := th.zeros(2, requires_grad=True)))
    carried(World(count=counter(5), visits=defaultdict(list, a=[1]), weight=th.ones(2)), new)
    assert (new.count(), new.visits["a"], new.visits["b"], weight.tolist()) == (5, [1], [], [1, 1])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("side", [3, 50])
def test_an_array_keeps_its_order_in_memory(side, channels):
    image = np.random.default_rng(0).random((side, side, channels)).transpose(2, 0, 1)
    back = carried(World(image=image)).image
    assert np.array_equal(back, image)
    assert back.strides == image.strides


def test_only_the_filled_part_of_a_replay_buffer_is_stored():
    old, new = (ReplayBuffer(100_000, spaces.Box(0, 9, (1,)), spaces.Discrete(2), "cpu") for _ in range(2))
    old.add(np.ones(1), np.ones(1), np.ones(1), np.full(1, 7), np.zeros(1), [{}])
    assert capture({"root": old}).arrays == []
    assert carried(old, new).rewards[:2].ravel().tolist() == [7, 0]
    assert (new.pos, len(new.rewards)) == (1, 100_000)


def test_what_cannot_be_saved_is_named():
    board, chain = np.zeros(4), None
    for _ in range(5000):
        chain = World(next=chain)
    assert capture({"root": chain}).missing
    assert capture({"root": World(dice=random.SystemRandom())}).missing == ["SystemRandom"]
    assert capture({"root": World(lock=threading.Lock())}).missing == ["lock"]
    assert capture({"root": World(steps=iter([1]))}).missing == ["list_iterator"]
    assert capture({"root": World(board=board, corner=board[:2])}).missing == ["arrays that share memory"]


def test_a_mismatch_changes_nothing():
    new = World(score=0, rule=min)
    with pytest.raises(MismatchError, match="max"):
        carried(World(score=5, rule=max), new)
    assert new.score == 0


def test_a_class_that_moved_and_left_its_name_behind_keeps_its_state(monkeypatch):
    snapshot = capture({"root": World(score=5, boss=Monster(3), mood=Mood.CROSS, at=Point(1, 2))})
    for cls in (World, Monster, Mood, Point):
        monkeypatch.setattr(cls, "__module__", "elsewhere")
    new = World(score=0, boss=(boss := Monster(0)), mood=Mood.CALM, at=Point(0, 0))
    restore(snapshot, {"root": new})
    assert (new.score, boss.health, new.mood, new.at) == (5, 3, Mood.CROSS, Point(1, 2))


class Realm:
    def __init__(self, **state):
        vars(self).update(state)


def test_the_tables_of_renames_are_followed(monkeypatch):
    snapshot = capture({"root": World(score=5, cache=[1], kind=World)})
    monkeypatch.setitem(names.RENAMED_CLASSES, names.name_of(World), names.name_of(Realm))
    monkeypatch.setitem(names.RENAMED_ATTRIBUTES, names.name_of(Realm), {"score": "points", "cache": None})
    monkeypatch.delattr(sys.modules[__name__], "World")
    restore(snapshot, {"root": (new := Realm(points=0, kind=Realm))})
    assert vars(new) == {"points": 5, "kind": Realm}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ({"root": World(score=5)}, {"root": Realm(score=0)}, "World for root, which is now a .*Realm"),
        ({"root": [World(score=5)]}, {"root": [Realm(score=0)]}, "World for root"),
        ({"root": [World()]}, {"root": [World(), World()]}, "for root"),
        ({"root": World()}, {"root": World(), "other": World()}, "no state for other"),
        ({"root": World(score=5)}, {"root": World(points=0)}, "had score, and now has points"),
    ],
)
def test_state_that_would_be_lost_is_refused(old, new, message):
    with pytest.raises(MismatchError, match=message):
        restore(capture(old), new)
