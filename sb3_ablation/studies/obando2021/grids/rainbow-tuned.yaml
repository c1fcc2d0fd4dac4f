description: Whether the largest effect in the rainbow grid, and Rainbow's lead, survive when each learning rate is tuned.
extends: rainbow
components: {}
variants:
  DQN: {}
  noisy DQN: {policy_kwargs.noisy: on, policy_kwargs.noise_scale: 0.1}
  Rainbow:
    bootstrap: double
    sampling: prioritized
    priority_alpha: 0.5
    priority_beta: 0.5
    n_steps: 3
    loss: huber
    policy_kwargs: {dueling: on, distribution: categorical, noisy: on, noise_scale: 0.1}
tune:
  over:
    learning_rate: [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]
  seeds: 4
