"""The environments of the evaluations in training, where ``eval_env_kwargs`` makes them differ from the task."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from zoo.agents.fit import layout
from zoo.config.run_config import RunConfig, check
from zoo.errors import InputError, located
from zoo.scoring.episodes import Scorer
from zoo.scoring.matches import make_scorer


@contextmanager
def interim_scorer(config: RunConfig, final: Scorer) -> Iterator[Scorer]:
    """The scorer of the curve and the best model. As in RL Zoo, ``eval_env_kwargs`` replaces all of ``env_kwargs``.

    :param final: the scorer of the task itself, which serves if the configuration has no such setting
    """
    if not config.settings.get("eval_env_kwargs"):
        yield final
        return
    settings, origin = config.settings.copy(), config.settings.origins["eval_env_kwargs"]
    settings.put("env_kwargs", settings.pop("eval_env_kwargs"), origin)
    with located(origin):
        scorer = make_scorer(check(settings), final.n_envs)
    with closing(scorer):
        for what in ("observation", "action"):
            trained, evaluated = (getattr(side.env, f"{what}_space") for side in (final, scorer))
            if layout(trained) != layout(evaluated):  # bounds may differ, as they do with a motor's strength
                raise InputError(
                    f"{origin}: evaluation would have the {what}s {evaluated}, but training has {trained}. "
                    "These arguments replace env_kwargs, so repeat those that set the spaces."
                )
        yield scorer
