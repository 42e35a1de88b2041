"""Connect Four as a user would write it, with the observations of the built-in game."""

import numpy as np

from sb3_ext.games import CompiledGame, Game

ROWS, COLUMNS = 6, 7
N_MOVES, WINNER = ROWS * COLUMNS, ROWS * COLUMNS + 1


class ConnectFour(Game):
    n_players = 2
    n_actions = COLUMNS

    def initial_state(self):
        state = np.full(ROWS * COLUMNS + 2, -1, np.int8)  # each cell's owner, then the moves made and the winner
        state[N_MOVES] = 0
        return state

    def player(self, state):
        return state[N_MOVES] % 2

    def legal_actions(self, state):
        return [column for column in range(COLUMNS) if state[column] < 0]

    def next_state(self, state, action):
        new, mover, row = state.copy(), self.player(state), ROWS - 1
        while state[row * COLUMNS + action] >= 0:
            row -= 1
        new[row * COLUMNS + action] = mover
        new[N_MOVES] += 1
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
            if self.run(new, row, action, down, right) + self.run(new, row, action, -down, -right) > 4:
                new[WINNER] = mover
        return new

    def run(self, state, row, column, down, right):
        """Count the pieces of one owner from a cell on."""
        owner, length = state[row * COLUMNS + column], 0
        while 0 <= row < ROWS and 0 <= column < COLUMNS and state[row * COLUMNS + column] == owner:
            row, column, length = row + down, column + right, length + 1
        return length

    def outcome(self, state):
        if state[WINNER] >= 0:
            return (1, -1) if state[WINNER] == 0 else (-1, 1)
        return (0, 0) if state[N_MOVES] == ROWS * COLUMNS else None

    def observe(self, state):
        cells, mover = state[: ROWS * COLUMNS], self.player(state)
        return np.concatenate((cells == mover, cells == 1 - mover)).reshape(2, ROWS, COLUMNS)


class CompiledConnectFour(ConnectFour, CompiledGame):
    pass
