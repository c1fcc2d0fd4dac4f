description: The two longer runs in the study's appendix.
extends: default
sweep: {}
variants:
  replay=off, C=50: {replay: off, target_update_interval: 50, episodes: 500}
  replay=on, C=1: {target_update_interval: 1, episodes: 300}
  replay=on, C=200: {target_update_interval: 200, episodes: 300}
