description: The study's settings on CartPole, Acrobot and MountainCar.
extends: default
env: [CartPole-v1, Acrobot-v1, MountainCar-v0]
