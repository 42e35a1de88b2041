"""Checks of a user's ``Game``, which play it at random to find what it gets wrong."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from sb3_ext.games.chance import CHANCE
from sb3_ext.games.compiled_game import CompiledGame
from sb3_ext.games.game import Game, GameError, Position, Positions, first_turn
from sb3_ext.games.lines import LineGame
from sb3_ext.games.open_spiel import OpenSpielGame
from sb3_ext.games.pig import Pig
from sb3_ext.games.python_rules import PythonPositions
from sb3_ext.games.randomness import generators_in, generators_of, states_of
from sb3_ext.games.symmetry import symmetry_tables

_QUICK_MOVES = 100
_SHORT_GAMES, _SHORT_MOVES = 20, 12  # positions recur most near the start
_REPEATS = 3
_MAX_ROLLS = 2000
_USE_CHANCE = "A game's randomness belongs in Game.chance, which gives the probability of each outcome"

_Courses = dict[tuple[bytes, tuple[int, ...]], Position]
"""Where the moves since a turn led, by that turn's observation."""


def check_game(game: Game, n_games: int = 100, seed: int = 0) -> list[str]:
    """Check that a game follows the ``Game`` interface, as SB3's ``check_env`` does for an environment.

    It finds randomness outside ``chance``, wrong probabilities, simultaneous moves, a ``next_state`` that changes its
    argument, wrong symmetries, observations that hide something which matters, compiled rules that differ from the
    methods, and games that never end. Random play can miss a fault that is rare.

    :param game: the game to check
    :param n_games: the number of random games to play
    :param seed: the seed of their moves
    :return: a message for the first case of each fault, with the moves that led there. It is empty if none was found.
    """
    faults: dict[str, str] = {}
    rng, seen, courses = np.random.default_rng(seed), dict[bytes, Position](), _Courses()
    n_stopped = 0
    for _ in range(n_games):
        try:
            *trajectory, end = _random_game(game, rng)
            n_stopped += end.stopped
            if not _check_symmetries(trajectory):
                faults["start"] = f"{game}'s symmetries change the start, so they may be wrong and cannot be checked."
            _check_courses([*trajectory, end], courses)
            if turns := [position for position in trajectory if position.chance is None]:
                _check_observations(turns, end, seen)
            _check_batch([*trajectory, end])
            _check_display(trajectory[rng.integers(len(trajectory))])
        except GameError as error:
            faults.setdefault(" ".join(str(error).partition("at fault: ")[2].split()[:4]), str(error))
    if n_stopped == n_games:
        faults["never ends"] = f"{game} never ended: every game was stopped at the limit of {game.max_moves} moves."
    return list(faults.values())


def refuse_unplayable(game: Game) -> None:
    """Raise ``GameError`` if a few random moves show a fault that would make search or training wrong.

    Signs of dice that were rolled in advance only get a warning, as an observation that leaves something out gives the
    same signs, and such a game can still be learned.
    """
    rng, n_seen = np.random.default_rng(0), 0
    while n_seen < _QUICK_MOVES:
        trajectory = list(islice(_random_game(game, rng), _QUICK_MOVES))
        if not n_seen:
            _check_symmetries(trajectory)
        if isinstance(game, CompiledGame):
            _check_batch(trajectory)
        n_seen += len(trajectory)
    courses = _Courses()
    for _ in range(0 if type(game) in (LineGame, Pig, OpenSpielGame) else _SHORT_GAMES):
        trajectory = [Position(game)]
        while trajectory[-1].outcome is None and len(trajectory) <= _SHORT_MOVES:
            trajectory.append(trajectory[-1].play(_random_move(trajectory[-1], rng)))
        try:
            _check_courses(trajectory, courses)
        except GameError as error:
            warnings.warn(str(error), stacklevel=3)
            return


def _random_move(position: Position, rng: np.random.Generator) -> int:
    if position.chance is not None:
        return int(rng.choice(len(position.chance), p=position.chance))
    return position.legal[int(rng.integers(len(position.legal)))]


def _random_game(game: Game, rng: np.random.Generator) -> Iterator[Position]:
    """Yield the positions of a random game, and check that its moves are deterministic and leave states unchanged."""
    for name in ("n_players", "n_actions", "max_moves"):
        value = getattr(game, name, None)
        if not isinstance(value, int | np.integer) or value < 1:
            raise GameError(f"{game} is at fault: {name} must be a whole number of at least 1, but it is {value!r}.")
    position, shape, generators = Position(game), first_turn(game).observe().shape, generators_of(game)
    if position.outcome is not None:
        position.blame("the game is over before the first move")
    if _draws(position, generators, game.initial_state):
        position.blame(f"initial_state draws random numbers. {_USE_CHANCE}")
    if any(_describe(Position(game)) != _describe(position) for _ in range(_REPEATS)):
        position.blame(f"initial_state gave different states. {_USE_CHANCE}")
    twin = Position(game)  # another start, which may hide other dice
    yield position
    while position.outcome is None:
        action, before, held = _random_move(position, rng), _describe(position), _held_generators(position)
        following = position.play(action)
        if _held_generators(following)[: len(held)] != held:
            following.blame(f"the state holds a random generator, whose numbers search would foresee. {_USE_CHANCE}")
        if _describe(position) != before:
            following.blame("next_state changed the state that it was given. Copy it first")
        if _draws(following, generators, game.next_state, position.state, action):
            following.blame(f"next_state draws random numbers. {_USE_CHANCE}")
        after = _describe(following)
        if any(_describe(position.play(action)) != after for _ in range(_REPEATS - 1)):
            following.blame(f"the last move had different results. {_USE_CHANCE}")
        if _describe(twin := twin.play(action)) != after:
            following.blame(f"the same moves had different results in another game. {_USE_CHANCE}")
        position = following
        if position.player != CHANCE:
            position.observe(shape)
        yield position


def _draws(position: Position, generators: list[Any], method: Callable[..., Any], *args: Any) -> bool:
    """Tell whether a call takes random numbers, which shows even the chance that seldom has an effect."""
    before = states_of(generators)
    position.ask(method, *args)
    return states_of(generators) != before


def _held_generators(position: Position) -> list[Any]:
    return states_of([*generators_in(position.state)])


def _describe(position: Position) -> tuple[object, ...]:
    """Ask the game anew for all it tells of a state. Its key will not do, as equal states may have different keys."""
    game, state = position.game, position.state
    outcome = position.ask(game.outcome, state)
    if position.player == CHANCE:
        return repr(outcome), position.ask(lambda: np.asarray(game.chance(state), float).tobytes())
    observation = position.observe().tobytes()
    if outcome is not None:
        return observation, repr(outcome)
    return observation, position.ask(game.player, state), position.ask(lambda: sorted(game.legal_actions(state)))


def _check_symmetries(trajectory: list[Position]) -> bool:
    """Play each symmetric copy of a game beside it. Return whether all could be, which takes a symmetric start."""
    all_tried = True
    turns = [position for position in trajectory if position.outcome is None and position.chance is None]
    for cells, actions in list(zip(*symmetry_tables(trajectory[0].game), strict=True))[1:]:
        image = trajectory[0]
        for earlier, position in zip([None, *turns], turns, strict=False):
            if earlier:
                image = image.play(int(np.flatnonzero(actions == position.moves[len(earlier.moves)])[0]))
            # Nothing says how chance's outcomes are mirrored, so any that gives the image will do.
            observation, mask, n_tried = position.observe().ravel()[cells], position.mask()[actions], 0
            for n_tried, found in enumerate(islice(_after_chance(image), _MAX_ROLLS), 1):  # noqa: B007
                is_turn = found.outcome is None and np.array_equal(found.mask(), mask)
                if is_turn and np.array_equal(found.observe().ravel(), observation):
                    image = found
                    break
            else:
                if earlier and n_tried < _MAX_ROLLS:
                    position.blame(f"symmetries gives an image that is not the position {image.where}")
                all_tried &= n_tried == _MAX_ROLLS
                break
    return all_tried


def _after_chance(position: Position) -> Iterator[Position]:
    """Yield all that chance can make of a position, breadth first, as it may roll again and again."""
    waiting = [position] if position.chance is not None else []
    yield from [] if waiting else [position]
    for before in islice(waiting, _MAX_ROLLS):  # the list grows meanwhile
        for following in map(before.play, before.legal):
            if following.chance is None:
                yield following
            else:
                waiting.append(following)


def _check_courses(trajectory: Sequence[Position], courses: _Courses) -> None:
    """Check that the same moves from positions that look the same lead to positions that look the same."""
    seen, n_before = b"", 0
    for position in trajectory:
        if position.stopped:
            return
        twin = courses.setdefault((seen, position.moves[n_before:]), position)
        looks = _looks(position)
        if twin is not position and _looks(twin) != looks:
            position.blame(
                "either observe hides information, or the game reads dice that were rolled in advance, which search "
                f"would foresee. {_USE_CHANCE}. From a position that looks the same, the same move has one result "
                f"{twin.where} and another"
            )
        if position.chance is None:
            seen, n_before = looks, len(position.moves)


def _looks(position: Position) -> bytes:
    if position.outcome is not None:
        return b""
    return (position.observe() if position.chance is None else position.chance).tobytes()


def _check_observations(trajectory: list[Position], end: Position, seen: dict[bytes, Position]) -> None:
    """Check that positions with equal observations have the same moves, and the same outcome for the player to move."""
    pairs = [(position, seen.setdefault(position.observe().tobytes(), position)) for position in trajectory]
    for position, twin in pairs:
        if {*twin.legal} != {*position.legal}:
            position.blame(f"observe hides information: other moves are legal {twin.where}, which looks the same")
    # Only one pair is played out in each game, by preference one in which different players move.
    position, twin = max(pairs, key=lambda pair: (pair[0].player != pair[1].player, pair[0].moves != pair[1].moves))
    other = twin
    for action in end.moves[len(position.moves) :]:
        other = other.play(action) if action in other.legal else other
    if end.outcome is None or other.outcome is None or end.stopped or other.stopped:
        return
    if not np.allclose(np.roll(end.outcome, -position.player), np.roll(other.outcome, -twin.player)):
        position.blame(
            f"observe hides who moves, or other information: the game ends otherwise for the mover {twin.where}, "
            "which looks the same"
        )


def _check_batch(trajectory: list[Position]) -> None:
    """Check that a game's compiled rules make the same positions as its methods do."""
    batch, slots = Positions.of(trajectory[:-1])
    if isinstance(batch, PythonPositions):
        return
    batch.advance(slots, np.array(trajectory[-1].moves), slots)
    for slot, position in enumerate(trajectory[1:]):
        if position.outcome is not None:
            is_same = batch.over[slot] and np.allclose(batch.outcome[slot], position.outcome)
        elif batch.over[slot] or batch.player[slot] != position.player:
            is_same = False
        elif position.chance is not None:
            is_same = np.allclose(batch.chance(slots[[slot]])[0, : len(position.chance)], position.chance)
        else:
            is_same = np.array_equal(batch.legal[slot], position.mask())
            is_same = is_same and np.allclose(batch.observe(slots[[slot]])[0], position.observe(), atol=1e-6)
        if not is_same:
            position.blame("the compiled rules differ from those in Python, as when a small type of integer overflows")


def _check_display(position: Position) -> None:
    names = {*position.action_names().values()}
    if position.chance is not None:
        return
    position.ask(position.game.render, position.state)
    position.board()
    if len(names) < len(position.legal):
        position.blame("action_name gives two legal actions one name")
