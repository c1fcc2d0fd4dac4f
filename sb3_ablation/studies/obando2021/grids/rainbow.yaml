description: Revisiting Rainbow on classic control. Each of six tricks is added to DQN, and removed from Rainbow.
env:
  - id: CartPole-v1
    max_episode_steps: 200    # which makes it the paper's CartPole-v0
    policy_kwargs:
      value_range: [-200, 200]
      input_range: [[-2.4, 2.4], [-5, 5], [-0.2618, 0.2618], [-6.283, 6.283]]
    analysis: {score_range: [0, 195], threshold: 195}
  - id: Acrobot-v1
    policy_kwargs:
      value_range: [-200, 200]
      input_range: [[-1, 1], [-1, 1], [-1, 1], [-1, 1], [-5, 5], [-5, 5]]
  - id: MountainCar-v0
    max_episode_steps: 600
    learning_rate: 1e-2
    policy_kwargs:
      value_range: [-100, 100]
      input_range: [[-1.2, 0.6], [-0.07, 0.07]]
    analysis: {score_range: [-600, -110], threshold: -110}
seeds: 10    # the paper has 100
steps: 30_000
agent:
  policy: RainbowPolicy
  policy_kwargs:
    net_arch: [512, 512]
    glorot: on
    optimizer_kwargs: {eps: 3.125e-4}
  # The paper's Rainbow has a smaller rate and twice the updates. Here every variant has those of its DQN.
  learning_rate: 1e-3
  train_freq: 4
  loss: mse
  max_grad_norm: off
  batch_size: 128
  buffer_size: 50_000
  learning_starts: 500
  target_update_interval: 100
  exploration_initial_eps: 0.01
  exploration_final_eps: 0.01
components:
  double: {bootstrap: double}
  priorities: {sampling: prioritized, priority_alpha: 0.5, priority_beta: 0.5}
  dueling: {policy_kwargs.dueling: on}
  n-step: {n_steps: 3}
  C51: {policy_kwargs.distribution: categorical, loss: huber}    # it has its own loss, in the default's place
  noisy: {policy_kwargs.noisy: on, policy_kwargs.noise_scale: 0.1}
design: [add-one, remove-one]
validation: {episodes: 3, epsilon: 0.01, final_episodes: 5}
snapshots: off
