description: All 64 sets of Rainbow's six tricks, on a smaller network.
extends: rainbow
agent:
  policy_kwargs: {net_arch: [64, 64]}
  batch_size: 64
design: factorial
