"""The leaderboard, which compares finished runs. Nothing here imports torch.

``collect`` finds the results, and ``ranking`` turns them into a ``board.Leaderboard`` with the help of ``rows``,
``controllers``, ``logs`` and ``overall``. ``sheets`` formats its numbers with ``labels`` and ``verdicts``, and
``terminal``, ``text`` and ``page`` print them. ``curves`` and ``figure`` serve ``plot``.
"""
