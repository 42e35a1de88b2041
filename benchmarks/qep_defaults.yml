# QEP's `default` entry alone, for measurements that must not use a task's own.
default:
  n_timesteps: 100_000
  n_envs: 8
