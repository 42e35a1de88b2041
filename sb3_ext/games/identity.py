"""Tells games apart by how they play, and not by how they were made."""

import hashlib

from sb3_ext.games.game import Game
from sb3_ext.games.position import Position

_MOVES = 300


def fingerprint(game: Game) -> str:
    """A digest of some games whose moves the digest itself picks. Rules that differ only rarely may share one."""
    position = Position(game)
    digest = hashlib.sha256(repr((int(game.n_actions), position.observe().shape)).encode())
    for _ in range(_MOVES):
        if position.outcome is not None:
            digest.update(repr((position.outcome + 0).tolist()).encode())
            position = Position(game)
        legal = sorted(position.legal)
        digest.update(repr((position.player, legal)).encode())
        position = position.play(legal[int.from_bytes(digest.digest()[:4]) % len(legal)])
    return digest.hexdigest()[:16]
