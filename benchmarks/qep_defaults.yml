# The defaults of the class, on one environment, with the budget of this project's CartPole entry.
CartPole-v1:
  n_timesteps: 28_800
