description: How much of the gap to MinAtar's DQN the agent without replay closes, with its learning rate tuned.
extends: minatar
env: [MinAtar/Asterix-v0, MinAtar/Breakout-v0]
variants:
  replay: {}
  no replay:
    replay: off
    learning_starts: 0
    exploration_delay_steps: 0
    tune:
      over:
        learning_rate: [1e-5, 3e-5, 1e-4, 2.5e-4, 1e-3]
sweep: {}
tune: {seeds: 2, score: training_return}
analysis: {score: training_return, training_episodes: 100}
