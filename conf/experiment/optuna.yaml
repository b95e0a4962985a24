# @package _global_
# Sweep: Optuna searches for Ridge's penalty. Needs the extra 'optuna'.
defaults:
  - override /model: ridge
  - override /hydra/sweeper: optuna
hydra:
  sweeper:
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0  # so that the same command proposes the same trials, and finds the finished ones
    params:
      model.alpha: tag(log, interval(1e-4, 1e4))
