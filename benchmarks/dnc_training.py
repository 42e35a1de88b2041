"""Training steps a second of DncPPO and of RecurrentPPO with the same rollouts, batches and epochs."""

from functools import partial

import popgym  # noqa: F401 (registers its tasks)
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.timing import in_turns, parser_with_device
from sb3_ext import DncPPO
from sb3_ext.dnc import LSTM

N_ENVS = 16
SHARED = {"n_steps": 128, "batch_size": 512, "n_epochs": 4, "gamma": 0.5, "gae_lambda": 0.8, "seed": 0}
PEER = {"lstm_hidden_size": 64, "net_arch": [64]}
ONE_LSTM = {"shared_lstm": True, "enable_critic_lstm": False}
MAKERS = {
    "DncPPO": partial(DncPPO, "MlpPolicy", sequence_length=64),
    "DncPPO, LSTM core": partial(DncPPO, "MlpPolicy", sequence_length=64, policy_kwargs={"core_class": LSTM}),
    "RecurrentPPO": partial(RecurrentPPO, "MlpLstmPolicy", policy_kwargs=PEER),
    "RecurrentPPO, one shared LSTM": partial(RecurrentPPO, "MlpLstmPolicy", policy_kwargs=PEER | ONE_LSTM),
}


def main() -> None:
    parser = parser_with_device(__doc__)
    parser.add_argument("--envs", nargs="+", default=["popgym-RepeatPreviousEasy-v0", "CartPoleNoVel-v1"])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    rollout = N_ENVS * SHARED["n_steps"]
    for env in args.envs:
        models = {name: make(make_vec_env(env, N_ENVS), device=args.device, **SHARED) for name, make in MAKERS.items()}
        ways = {name: partial(model.learn, rollout, reset_num_timesteps=False) for name, model in models.items()}
        times = in_turns(ways, args.rounds)
        print(env)
        for name, seconds in times.items():
            print(f"  {name:30} {rollout / seconds:7,.0f} steps/s  DncPPO is {seconds / times['DncPPO']:.1f} × as fast")
    kept = sum(state.nbytes for state in models["DncPPO"].rollout_buffer.states)
    every_step = rollout * models["DncPPO"].policy.core.pack(None, 1).nbytes
    print(f"states in a rollout: {kept / 2**10:,.0f} KiB, 1/{every_step / kept:.0f} of one for each step")


if __name__ == "__main__":
    main()
