"""Batches of games in plain Python, against ``Position``, which checks each answer by itself."""

import re
import sys

import numpy as np
import pytest

from sb3_ext.games import GameError, MctsPlayer, OpenSpielGame, Position, Positions
from tests.toy_games import Again, Endless, Nim, PlainLines, PlainPig, random_game


@pytest.mark.parametrize(
    "game",
    [Again(9), Endless(), PlainLines(), PlainPig(3, 8), *map(OpenSpielGame, ("clobber", "einstein_wurfelt_nicht"))],
    ids=str,
)
def test_a_batch_makes_the_positions_that_single_moves_do(game):
    course = random_game(game, np.random.default_rng(0))
    batch, slots = Positions.of(course[:-1])
    batch.advance(slots, np.array(course[-1].moves), slots)
    assert batch.over.tolist() == [False] * (len(slots) - 1) + [True]
    assert batch.outcome[-1] == pytest.approx(course[-1].outcome)
    for slot, position in enumerate(course[1:]):
        if position.outcome is None:
            assert (batch.player[slot], batch.legal[slot].tolist()) == (position.player, position.mask().tolist())
        if position.chance is None:
            assert np.array_equal(batch.observe(slots[[slot]])[0], position.observe())
        else:
            assert batch.chance(slots[[slot]])[0] == pytest.approx(position.chance)


def stop():
    return next(iter([]))


def faulty(method, answer):
    """Nim, with a fault where five stones are left."""

    def at_fault(self, state, *action):
        is_there = state[0] - sum(action) - len(action) == 5
        return answer() if is_there else getattr(Nim, method)(self, state, *action)

    return type("Faulty", (Nim,), {method: at_fault})()


@pytest.mark.parametrize(
    ("method", "answer"),
    [
        *((method, stop) for method in ("next_state", "outcome", "chance", "player", "legal_actions", "observe")),
        *(("legal_actions", wrong.copy) for wrong in ([], [0, 0], [2], [-1], [0.0], [True, False], np.ones(2, bool))),
        *(("outcome", wrong.copy) for wrong in ([1], [2, 0], [np.nan, 0])),
        *(("chance", wrong.copy) for wrong in ([0.5, 0.4], [1.5, -0.5])),
        ("player", lambda: 2),
        ("player", lambda: 0.0),
        ("observe", lambda: np.zeros(3)),
    ],
)
def test_a_fault_anywhere_in_a_batch_is_reported_as_a_single_position_reports_it(method, answer):
    game = faulty(method, answer)
    with pytest.raises(GameError, match=r"after the moves \[1\]") as alone:
        Position.after(game, [1]).observe((8,))
    batch, slots = Positions.of([Position(game)] * 2)
    with pytest.raises(GameError, match=re.escape(str(alone.value))):
        batch.advance(slots, np.array([0, 1]), slots) or batch.observe(slots)


@pytest.mark.parametrize("answer", [stop, [].copy, [True, False].copy, np.ones(2, bool).copy])
def test_a_rollout_reports_a_fault_with_its_moves(answer):
    batch, _ = Positions.of([Position(faulty("legal_actions", answer))])
    with pytest.raises(GameError, match=r"after the moves \[(1|0, 0)\]"):
        batch.play_out(np.zeros(20, int), np.random.default_rng(0))


def test_rollouts_keep_to_any_move_limit():
    unlimited, cut_short = Nim(), OpenSpielGame("clobber")
    unlimited.max_moves, cut_short.max_moves = sys.maxsize, 4
    assert MctsPlayer(200).act([Position(unlimited)], np.random.default_rng(0)) == [0]
    assert not Positions.of([Position(cut_short)])[0].play_out(np.zeros(9, int), np.random.default_rng(0)).any()


@pytest.mark.parametrize("game", [Nim(3), OpenSpielGame("nim(pile_sizes=3;0,is_misere=False)")], ids=str)
def test_rollouts_are_uniformly_random(game):
    # From three stones, the first player wins a quarter of random games with two choices, and a half with three.
    outcomes = Positions.of([Position(game)])[0].play_out(np.zeros(3000, int), np.random.default_rng(0))
    assert (outcomes[:, 0] > 0).mean() == pytest.approx(0.25 if isinstance(game, Nim) else 0.5, abs=0.03)
