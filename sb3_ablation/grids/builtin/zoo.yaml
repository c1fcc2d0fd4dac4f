description: The RL Zoo's tuned DQN, rerun on our seeds. Add --set env=... for its other tasks.
env: CartPole-v1
seeds: 10
agent_from: zoo
variants:
  zoo DQN: {}
validation: {every: 1000, episodes: 2, epsilon: 0.05}   # the study's epsilon, so that the two can be compared
